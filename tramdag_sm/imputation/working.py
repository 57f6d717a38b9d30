"""Working models of what has no node: exogenous variables, censoring, and a missing status."""

from collections.abc import Sequence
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
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.inference.checks.node import spline_columns
from tramdag_sm.inference.hypothesis import Hypothesis
from tramdag_sm.node.specification import Kind
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column, Table, is_number, seen_levels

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
    fit = estimate(problem.with_ridge("auto" if is_wide else MILD_PRIOR))
    if not fit.report["converged"]:
        raise ValueError(f"The fit did not converge ({fit.report['stop_reason']}).")
    return fit


def _is_needed(fit: NodeFit, shift: Array, scale: Array) -> bool:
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
    for factor in (f for code, f in adjusters.factors.items() if f.levels and code in used):
        codes = factor.values(table.take(everyone))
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
    reads = {code: {*factor.expression.variables} for code, factor in adjusters.factors.items()}
    terms = [t for t in adjusters.terms if all(reads.get(code, {code}) <= varying for code in t)]
    curved = {name: ends for name, ends in adjusters.curved.items() if name in varying}
    adjusters = replace(adjusters, terms=terms, curved=curved, are_many=False)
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
