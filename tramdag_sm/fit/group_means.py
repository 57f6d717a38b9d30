"""Mundlak's (1978) adjustment of a mixed model for what its groups' effects confound.

A column's control is its mean in each group, less what the other covariates explain within groups.
With it, a linear model gives that column the coefficient that an indicator of each group would.
The usual form takes the mean of every covariate, for which few groups do not suffice.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.fit.estimate import SolverOptions
from tramdag_sm.fit.fitting import fit_problem
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import RIDGE
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.wald import wald_statistic
from tramdag_sm.formula.expression import Expression
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Block, Design
from tramdag_sm.optimize.curvature import whitening
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.groups import group_codes
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import factorize

# Shares of a coefficient's information that come from between groups. Under the first, a bias that
# the test misses is harmless. Over the second, the exposure is in effect given to whole groups.
_SLIGHT, _ALL = 0.05, 0.9
_LEVEL = 0.01
_NEGLIGIBLE = 1e-9  # of a column's variance
_SWEEPS = 200  # over crossed groupings


def _standardised(columns: Array, weights: Array) -> Array:
    """Give rows by columns a mean of zero and a variance of one. Constants become zero."""
    centred = columns - np.average(columns, 0, weights)
    spread = np.sqrt(np.average(centred**2, 0, weights))
    return centred / np.where(np.ptp(columns[weights > 0], axis=0) > 0, spread, np.inf)


def _within(column: Array, groupings: Sequence[Array], weights: Array) -> Array:
    """Take out an effect for each group. Nested groupings need one sweep."""
    totals = [np.maximum(np.bincount(codes, weights), 1e-300) for codes in groupings]
    for _ in range(_SWEEPS):
        before = column
        for codes, total in zip(groupings, totals, strict=True):
            column = column - (np.bincount(codes, weights * column) / total)[codes]
        if len(groupings) == 1 or np.abs(column - before).max() < _NEGLIGIBLE:
            break
    return column


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The controls of a fit for the variables ``exposures``, in the rows of its DAG."""

    fit: NodeFit
    exposures: Collection[str]
    #: The codes of each grouping, in all rows of the DAG; and where the fit's are among those.
    groupings: Sequence[Array]
    places: Array | slice

    @property
    def _sample(self) -> Sample:
        return self.fit.require_rows("").sample

    @cached_property
    def _weights(self) -> Array:
        """Only survivors have later episodes, so a mean over those would read the outcome."""
        episodes = self.fit.structure.episodes
        return self._sample.row_weights * (episodes.first_of(self._sample) if episodes.parts else 1)

    def _is_exposed(self, block: Block) -> bool:
        return not {*block.variables}.isdisjoint(self.exposures)

    def _columns(self) -> tuple[Array, Array]:
        """Return the exposures with their terms, and the covariates."""
        structure, table = self.fit.structure, self._sample.table
        own: list[Array] = []
        for name in filter(self.exposures.__contains__, structure.predictors.variables):
            if name in structure.ranges and not structure.types[name].levels:
                own.append(table[name])
            else:
                codes = factorize(table[name])[0]
                own += (codes == code for code in np.unique(codes)[1:])
        blocks = [block for block in structure.predictors.shift.blocks if block.reference is None]
        terms = Design([b for b in blocks if self._is_exposed(b) and not b.is_smooth]).matrix(table)
        others = Design([b for b in blocks if not self._is_exposed(b)]).matrix(table)
        return np.column_stack([*own, terms]).astype(float), others

    @cached_property
    def controls(self) -> Array:
        """Orthonormal columns that span the groups' means, by rows of the fit."""
        weights = self._weights / self._weights.sum()
        columns, covariates = (_standardised(each, weights) for each in self._columns())
        codes = [each[self.places] for each in self.groupings]
        both = [_within(column, codes, weights) for column in (*columns.T, *covariates.T)]
        inner, known = np.split(np.transpose(both), [columns.shape[1]], axis=1)
        weighted = known.T * weights
        slopes = linalg.pinvh(weighted @ known, _NEGLIGIBLE, 0) @ (weighted @ inner)
        within = inner - known @ slopes
        between = (columns - covariates @ slopes - within)[:, weights @ within**2 > _NEGLIGIBLE]
        values, vectors = np.linalg.eigh(between.T * weights @ between)
        kept = values > _NEGLIGIBLE
        return between @ (vectors[:, kept] / np.sqrt(values[kept]))

    @cached_property
    def _named(self) -> dict[str, Array]:
        prefix = f"\0group mean for {self.fit.structure.outcome.quoted}"
        return {f"{prefix} {k}": column.copy() for k, column in enumerate(self.controls.T)}

    @cached_property
    def _added(self) -> Array:
        """The places of the controls' coefficients."""
        return len(self.fit.structure.predictors.shift.names) + np.arange(len(self._named))

    @cached_property
    def refitted(self) -> NodeFit:
        """The fit with the controls as further covariates."""
        fit, structure, count = self.fit, self.fit.structure, len(self._named)
        if fit.penalties is not None and RIDGE in fit.penalties.terms:
            raise ValueError("The fit has a ridge penalty.")
        blocks = [Block(k, [k], [Factor(Expression(k, [k], {}))], [None]) for k in self._named]
        predictors, old, end = structure.predictors, structure.coordinates, [self._added[0]] * count
        centre, spread = np.insert(old.centre, end, 0.0), np.insert(old.spread, end, 1.0)
        structure = structure.with_predictors(
            replace(predictors, shift=Design([*predictors.shift.blocks, *blocks])),
            replace(old, centre=centre, spread=spread, n_shift=old.n_shift + count),
        )
        rows = replace(self._sample, table=self._sample.table.assign(self._named))
        problem = Problem.of_structure(structure, rows)
        again = fit_problem(SolverOptions(), fit.dependence or Dependence(), problem)
        if not again.report["converged"] or len(again.separated) > len(fit.separated):
            raise ValueError("The groups' own rows do not determine the effect.")
        return replace(again, use_t=fit.use_t, known_cohort=fit.cohort)

    @property
    def _share_between(self) -> float:
        """The most that an exposure's coefficient owes to the comparison of whole groups."""
        again, added = self.refitted, self._added
        blocks = again.structure.predictors.blocks
        own = again.structure.estimated(
            k for b, places in blocks if self._is_exposed(b) for k in places
        )
        covariance = again.inverse.dot(np.eye(again.params.size))
        if not own:  # the exposures are strata
            own = list(range(again.structure.n_outer, again.params.size))
        shared = covariance[own][:, added] @ whitening(covariance[np.ix_(added, added)])
        return float(np.max(np.square(shared).sum(axis=1) / covariance.diagonal()[own]))

    @property
    def are_related(self) -> bool:
        """Whether the outcome depends on the controls, by the model's own Wald test."""
        again, picks = self.refitted, np.eye(self.refitted.params.size)[self._added]
        test = wald_statistic(picks @ again.params, picks @ again.inverse.dot(picks.T))
        return bool(test.pvalue < _LEVEL)

    @property
    def may_confound(self) -> bool:
        """The test alone would miss a bias of several errors, wherever the share is large."""
        return bool(self._named) and (_SLIGHT < self._share_between < _ALL or self.are_related)

    def in_all_rows(self) -> dict[str, Array]:
        """Name the controls. A row that the fit lacked takes its groups', or else the average."""
        cells = group_codes(self.groupings)
        by_cell = np.zeros((len(self._named), cells.max() + 1))
        by_cell[:, cells[self.places]] = self.controls.T
        return {name: values[cells] for name, values in zip(self._named, by_cell, strict=True)}
