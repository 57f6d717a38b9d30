"""Working models of what has no node: exogenous variables, censoring, and a missing status."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.weighting.working import Adjusters
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import MILD_PRIOR
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.rounds import with_learnt_terms
from tramdag_sm.formula.code import Term
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.formula.terms.random import RandomCall
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.inference.checks.node import spline_columns
from tramdag_sm.inference.hypothesis import Hypothesis
from tramdag_sm.node.specification import Kind, Specification
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column, Table, is_number, seen_levels

FEW_VALUES = 7  # a number with no more is treated as levels
_ROWS_PER_COLUMN = 10  # with fewer, the coefficients are shrunk
_LEVEL = 0.01  # of the score tests that add a curve or a scale term


class ImputationKinds(NamedTuple):
    """The kinds of working models, which `models` supplies. AIC chooses within a sequence."""

    #: From the variable's limits, if it has any.
    continuous: Callable[[tuple[float, float] | None], Sequence[Kind]]
    ordinal: Sequence[Kind]
    unordered: Kind
    censoring: Kind

    def for_column(self, observed: Column, is_coded: bool) -> Sequence[Kind]:
        """List the kinds that suit a column, of which a term may take each value as a level."""
        count = len(seen_levels(observed)[0])
        if count <= 2:
            return self.ordinal[:1]
        if is_number(observed) and count > FEW_VALUES and not is_coded:
            # The limits lie just outside, since a lone value may be at one.
            low, high = observed.min(), observed.max()
            limits = (-1e-9 * high * (low == 0), 1 + 1e-9 * (high == 1) if high <= 1 else np.inf)
            return self.continuous(limits if low >= 0 and (low == 0 or high <= 1) else None)
        is_ordered = is_number(observed) or getattr(observed, "ordered", False)
        return [*(self.ordinal if is_ordered else ()), self.unordered]


def reads(adjusters: Adjusters, term: Term) -> set[str]:
    """Return the columns that a term reads."""
    factors = adjusters.factors
    return {
        k
        for code in term
        for k in (factors[code].expression.variables if code in factors else [code])
    }


def with_columns(adjusters: Adjusters, names: list[str]) -> Adjusters:
    """Add a linear term for each of some private columns."""
    terms = [*adjusters.terms, *((name,) for name in names)]
    return replace(adjusters, variables=adjusters.variables + names, terms=terms)


def with_intercepts(
    node: Specification,
    groupings: Iterable[tuple[str, ...]],
    sample: Sample,
    proxies: Sequence[str] = (),
) -> NodeFit | None:
    """Fit the model with random intercepts in place of its ``proxies``, if it can have them."""
    shift = tuple(term for term in node.formula.shift if term[0] not in proxies)
    formula = replace(node.formula, shift=shift, random=tuple(map(RandomCall, groupings)))
    with suppress(ValueError):
        return solved(rebind(replace(node, formula=formula), sample))
    return None


def _aic(fit: NodeFit) -> float:
    return fit.df - fit.loglik


def _problem(
    kind: Kind, response: Formula, adjusters: Adjusters, sample: Sample, searches: bool
) -> Problem:
    specification = next(
        iter(adjusters.specifications(kind, response, sample.counts.nobs, searches))
    )
    problem = rebind(specification, sample)
    is_wide = problem.structure.n_outer * _ROWS_PER_COLUMN > sample.counts.nobs
    return problem.with_ridge("auto" if is_wide else MILD_PRIOR)


def solved(problem: Problem) -> NodeFit:
    """Fit, or raise if that fails to converge."""
    fit = estimate(problem)
    if not fit.report["converged"]:
        raise ValueError(f"The fit did not converge ({fit.report['stop_reason']}).")
    return fit


def _fit(kind: Kind, response: Formula, adjusters: Adjusters, sample: Sample) -> NodeFit:
    return solved(_problem(kind, response, adjusters, sample, False))


def is_needed(fit: NodeFit, shift: Array, scale: Array) -> bool:
    """Whether a score test asks for these further columns."""
    with suppress(ValueError):
        return Hypothesis.adding(fit, *fit.extended(shift, scale)).score_test().pvalue < _LEVEL
    return False


def _enriched(fit: NodeFit, response: Formula, adjusters: Adjusters, sample: Sample) -> NodeFit:
    """Add the curves and spreads that score tests ask for, and what a search finds."""
    none, curved, scale = np.empty((0, sample.table.n_rows)), {}, []
    for name, ends in adjusters.curved.items():
        x = np.asarray(sample.table[name], float)
        if np.unique(x).size > 2 and is_needed(fit, spline_columns(x, sample.row_weights), none):
            curved[name] = ends
    structure = fit.structure
    has_spread = structure.outcome.kind == "plain" and structure.outcome.ordered
    for block in structure.predictors.shift.blocks if has_spread else ():
        if len(block.factors) == 1 and len(block.names) < FEW_VALUES and not structure.has_levels:
            values = {block.factors[0]: block.factors[0].values(sample.table)}
            columns = np.array(list(block.columns(values)), float)
            if np.unique(columns).size == 2 and is_needed(fit, none, columns):
                scale.append((block.term,))
    form = response, replace(adjusters, curved={})
    with suppress(ValueError):
        richer = replace(response, scale=tuple(scale)), replace(adjusters, curved=curved)
        fit, form = _fit(structure.kind, *richer, sample) if curved or scale else fit, richer
    with suppress(ValueError):
        problem = _problem(structure.kind, *form, sample, structure.outcome.kind == "plain")
        if (learnt := with_learnt_terms(problem, None, fit)) is not problem:
            return solved(learnt)
    return fit


def _best_fit(
    kinds: Sequence[Kind], response: Formula, adjusters: Adjusters, sample: Sample
) -> NodeFit:
    fits, failure = [], None
    for kind in kinds:
        try:
            fits.append(_fit(kind, response, replace(adjusters, curved={}), sample))
        except ValueError as error:
            failure = error
    if not fits:
        raise ValueError(
            f"No {response.text} could be fitted, to impute from. {failure}"
        ) from failure
    return min(fits, key=_aic)


def _first_of_each_level(adjusters: Adjusters, table: Table, rows: Array, everyone: Array) -> Array:
    """Add to ``rows`` the first of ``everyone`` at each level that they lack."""
    used = {code for term in adjusters.terms for code in term}
    for factor in (f for code, f in adjusters.factors.items() if code in used and f.width == 1):
        codes = factor.values(table.take(everyone))
        if not (factor.levels or np.unique(codes).size == 2):
            continue
        levels, first = np.unique(codes, return_index=True)
        rows = np.union1d(rows, everyone[first[~np.isin(levels, codes[np.isin(everyone, rows)])]])
    return rows


def working_model(
    kinds: Sequence[Kind],
    response: Formula,
    adjusters: Adjusters,
    cells: Cells,
    table: Table,
    learns: Array,
    describes: Array,
) -> NodeFit:
    """Fit the best of the ``kinds`` on the nodes' own terms, with any curves that the rows show.

    It ``learns`` from the rows so flagged, and can encode all that it ``describes``.
    """
    everyone = np.flatnonzero(describes)
    rows = _first_of_each_level(adjusters, table, np.flatnonzero(learns), everyone)
    sample = cells.sample(table, rows)
    varying = {k for k in adjusters.variables if len(seen_levels(sample.table[k])[0]) > 1}
    terms = [term for term in adjusters.terms if reads(adjusters, term) <= varying]
    factors = {
        code: f for code, f in adjusters.factors.items() if any(code in term for term in terms)
    }
    curved = {name: ends for name, ends in adjusters.curved.items() if name in varying}
    adjusters = replace(adjusters, factors=factors, terms=terms, curved=curved, are_many=False)
    if any(len(term) > 1 for term in terms):
        with suppress(ValueError):  # as when a cell of an interaction has no observed value
            fit = _best_fit(kinds, response, adjusters, sample)
            fit.structure.encode(table.take(everyone))
            return _enriched(fit, response, adjusters, sample)
    adjusters = replace(adjusters, terms=[term for term in terms if len(term) == 1])
    return _enriched(_best_fit(kinds, response, adjusters, sample), response, adjusters, sample)


def censoring_model(
    kind: Kind, response: Formula, adjusters: Adjusters, cells: Cells, table: Table, learns: Array
) -> NodeFit:
    """Fit the hazard of censoring, with no terms unless they improve it."""
    none = replace(adjusters, terms=[], curved={})
    empty = _fit(kind, response, none, cells.sample(table, np.flatnonzero(learns)))
    with suppress(ValueError):
        fit = working_model([kind], response, adjusters, cells, table, learns, learns)
        fit.structure.encode(table)
        return min(empty, fit, key=_aic)
    return empty
