"""Working models of what has no node: exogenous variables, censoring, and a missing status."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramdag_sm.causal.weighting.working import Adjusters
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import WEAK_PRIOR
from tramdag_sm.formula.code import Term
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.inference.checks.node import spline_columns
from tramdag_sm.inference.hypothesis import Hypothesis
from tramdag_sm.node.specification import Kind
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column, is_number, seen_levels

FEW_VALUES = 7  # a number with no more is treated as levels
_ROWS_PER_COLUMN = 10  # with fewer, the coefficients are shrunk
_LEVEL = 0.01  # of the score tests that add a curve or a scale term


class ImputationKinds(NamedTuple):
    """The kinds of working models, which `models` supplies. AIC chooses within a sequence."""

    continuous: Sequence[Kind]
    ordinal: Sequence[Kind]
    unordered: Kind
    censoring: Kind

    def for_column(self, observed: Column, is_coded: bool) -> Sequence[Kind]:
        """List the kinds that suit a column, of which a term may take each value as a level."""
        count = len(seen_levels(observed)[0])
        if count <= 2:
            return self.ordinal[:1]
        if is_number(observed) and count > FEW_VALUES and not is_coded:
            return self.continuous
        is_ordered = is_number(observed) or getattr(observed, "ordered", False)
        return [*(self.ordinal if is_ordered else ()), self.unordered]


def _aic(fit: NodeFit) -> float:
    return fit.df - fit.loglik


def _fit(kind: Kind, response: Formula, adjusters: Adjusters, sample: Sample) -> NodeFit:
    specification = next(iter(adjusters.specifications(kind, response, sample.counts.nobs, False)))
    problem = rebind(specification, sample)
    is_wide = problem.structure.n_outer * _ROWS_PER_COLUMN > sample.counts.nobs
    fit = estimate(problem.with_ridge("auto" if is_wide else WEAK_PRIOR))
    if not fit.report["converged"]:
        raise ValueError(f"The fit did not converge ({fit.report['stop_reason']}).")
    return fit


def _is_needed(fit: NodeFit, shift: np.ndarray, scale: np.ndarray) -> bool:
    with suppress(ValueError):
        return Hypothesis.adding(fit, *fit.extended(shift, scale)).score_test().pvalue < _LEVEL
    return False


def _enriched(fit: NodeFit, response: Formula, adjusters: Adjusters, sample: Sample) -> NodeFit:
    """Add the curves, and the groups' own spreads, that score tests ask for."""
    none, curved, scale = np.empty((0, sample.table.n_rows)), {}, []
    for name, ends in adjusters.curved.items():
        x = np.asarray(sample.table[name], float)
        if np.unique(x).size > 2 and _is_needed(fit, spline_columns(x, sample.row_weights), none):
            curved[name] = ends
    structure = fit.structure
    has_spread = structure.outcome.kind == "plain" and structure.outcome.ordered
    for block in structure.predictors.shift.blocks if has_spread else ():
        if len(block.factors) == 1 and len(block.names) < FEW_VALUES and not structure.has_levels:
            values = {block.factors[0]: block.factors[0].values(sample.table)}
            columns = np.array(list(block.columns(values)), float)
            if np.unique(columns).size == 2 and _is_needed(fit, none, columns):
                scale.append((block.term,))
    if curved or scale:
        richer = replace(response, scale=tuple(scale)), replace(adjusters, curved=curved)
        with suppress(ValueError):
            return _fit(structure.kind, *richer, sample)
    return fit


def working_model(
    kinds: Sequence[Kind], response: Formula, adjusters: Adjusters, sample: Sample
) -> NodeFit:
    """Fit the best of the ``kinds`` on the nodes' own terms, with any curves that the rows show."""
    # A term that is constant in these rows, as it may be among the observed ones, has no use.
    varying = {k for k in adjusters.variables if len(seen_levels(sample.table[k])[0]) > 1}
    reads = {code: {*factor.expression.variables} for code, factor in adjusters.factors.items()}
    terms = [t for t in adjusters.terms if all(reads.get(code, {code}) <= varying for code in t)]
    curved = {name: ends for name, ends in adjusters.curved.items() if name in varying}
    adjusters = replace(adjusters, terms=terms, curved=curved, are_many=False)
    fits, failure = [], None
    main: list[Term] = [term for term in terms if len(term) == 1]
    for some in (terms, main):
        for kind in kinds:
            try:
                fits.append(_fit(kind, response, replace(adjusters, terms=some, curved={}), sample))
            except ValueError as error:
                failure = error
        if fits:
            return _enriched(min(fits, key=_aic), response, replace(adjusters, terms=some), sample)
    raise ValueError(f"No {response.text} could be fitted, to impute from. {failure}") from failure


def censoring_model(kind: Kind, response: Formula, adjusters: Adjusters, sample: Sample) -> NodeFit:
    """Fit the hazard of censoring, with no terms unless they improve it."""
    empty = _fit(kind, response, replace(adjusters, terms=[], curved={}), sample)
    with suppress(ValueError):
        return min(empty, working_model([kind], response, adjusters, sample), key=_aic)
    return empty
