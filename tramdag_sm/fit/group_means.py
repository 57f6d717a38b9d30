"""Mundlak's (1978) adjustment of a model for what the effects of some groups confound.

A column's control is its mean in each group, less what the other covariates explain within groups.
With it, a linear model gives that column the coefficient that an indicator of each group would.
The usual form takes the mean of every covariate, for which few groups do not suffice.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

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
from tramdag_sm.optimize.curvature import Widened, whitening
from tramdag_sm.rows.dependence import Dependence, sum_rows
from tramdag_sm.rows.groups import group_codes, outermost
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import factorize

_LEVEL = 0.01
_NEGLIGIBLE = 1e-9  # of a column's variance
_SWEEPS = 200  # over crossed groupings
_UNDETERMINED = "The groups' own rows do not determine the effect."


def _standardised(columns: Array, weights: Array) -> Array:
    """Give rows by columns a mean of zero and a variance of one. Constants become zero."""
    centred = columns - weights @ columns
    spread = np.sqrt(weights @ centred**2)
    return centred / np.where(np.ptp(columns[weights > 0], axis=0) > 0, spread, np.inf)


def _within(column: Array, groupings: Sequence[Array], weights: Array) -> Array:
    """Take out an effect for each group."""
    totals = [np.maximum(np.bincount(codes, weights), 1e-300) for codes in groupings]
    for _ in range(_SWEEPS if len(groupings) > 1 else 1):
        before = column
        for codes, total in zip(groupings, totals, strict=True):
            column = column - (np.bincount(codes, weights * column) / total)[codes]
        if np.abs(column - before).max() < _NEGLIGIBLE:
            break
    return column


def _slopes(columns: Array, given: Array, weights: Array) -> Array:
    """Regress on centred columns that have a variance of at most one."""
    weighted = given.T * weights
    inverse = linalg.pinvh(weighted @ given, _NEGLIGIBLE, 0) if given.size else np.zeros((0, 0))
    return inverse @ (weighted @ columns)


def _axes(columns: Array, weights: Array) -> tuple[Array, Array]:
    """Return uncorrelated combinations with a variance of one, and those that vanish."""
    values, vectors = np.linalg.eigh(columns.T * weights @ columns)
    varies = values > _NEGLIGIBLE
    return vectors[:, varies] / np.sqrt(values[varies]), vectors[:, ~varies]


class _Columns(NamedTuple):
    """Each is rows by columns."""

    controls: Array
    #: The exposures' combinations that are constant in each group, with a variance of one.
    whole: Array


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
        episodes, weights = self.fit.structure.episodes, self._sample.row_weights
        weights = weights * episodes.first_of(self._sample) if episodes.parts else weights
        return weights / weights.sum()

    def _is_exposed(self, block: Block) -> bool:
        return not {*block.variables}.isdisjoint(self.exposures)

    def _is_term(self, block: Block) -> bool:
        return self._is_exposed(block) and not block.is_smooth and block.reference is None

    def _design(self) -> tuple[Array, Array]:
        """Return the exposures with their terms, and the covariates."""
        structure, table = self.fit.structure, self._sample.table
        own: list[Array] = []
        for name in filter(self.exposures.__contains__, structure.predictors.variables):
            if name in structure.ranges and not structure.types[name].levels:
                own.append(table[name])
            else:
                codes = factorize(table[name])[0]
                own += (codes == code for code in np.unique(codes)[1:])
        blocks = structure.predictors.shift.blocks
        terms = Design([*filter(self._is_term, blocks)]).matrix(table)
        others = [b for b in blocks if b.reference is None and not self._is_exposed(b)]
        return np.column_stack([*own, terms]).astype(float), Design(others).matrix(table)

    @cached_property
    def _columns(self) -> _Columns:
        weights, codes = self._weights, [each[self.places] for each in self.groupings]
        columns, covariates = (_standardised(each, weights) for each in self._design())
        both = [_within(column, codes, weights) for column in (*columns.T, *covariates.T)]
        inner, known = np.split(np.transpose(both), [columns.shape[1]], axis=1)
        whole = columns @ _axes(inner, weights)[1]
        whole = whole @ _axes(whole, weights)[0]
        slopes = _slopes(inner, known, weights)
        within = inner - known @ slopes
        varying = np.linalg.qr(_axes(within, weights)[0])[0]
        means = (columns - covariates @ slopes - within) @ varying
        # An arm of whole groups may change the means, and so must keep the credit for that.
        means -= whole @ _slopes(means, whole, weights)
        new = means - covariates @ _slopes(means, covariates, weights)
        return _Columns(means @ _axes(new, weights)[0], whole)

    @property
    def has_whole_arms(self) -> bool:
        """Whether some comparison of the exposures can be made only between groups."""
        return bool(self._columns.whole.size)

    def times_size(self) -> Array:
        """Return the exposures times their groups' sizes, apart from both: rows by columns."""
        codes = [each[self.places] for each in self.groupings]
        sizes = np.transpose([np.bincount(each, self._weights)[each] for each in codes])
        # Between groups, the model counts each about once.
        weights = self._weights / sizes.min(axis=1)
        weights /= weights.sum()
        sizes = (sizes / sizes.max(axis=0)).round(9)  # equal sizes must give a constant
        columns, sizes = (_standardised(each, weights) for each in (self._design()[0], sizes))
        products = _standardised(np.hstack([columns * size[:, None] for size in sizes.T]), weights)
        products -= (known := np.hstack([columns, sizes])) @ _slopes(products, known, weights)
        return products @ _axes(products, weights)[0]

    @cached_property
    def named(self) -> dict[str, Array]:
        """The controls in the fit's rows. The causes of competing risks share them."""
        prefix, controls = f"\0group mean for {self.fit.structure.outcome.name}", self._columns[0]
        return {f"{prefix} {k}": column.copy() for k, column in enumerate(controls.T)}

    def in_all_rows(self) -> dict[str, Array]:
        """As `named`. A row that the fit lacked takes its groups' controls, or else the average."""
        cells = group_codes(self.groupings)
        by_cell = np.zeros((len(self.named), cells.max() + 1))
        by_cell[:, cells[self.places]] = self._columns.controls.T
        return {name: values[cells] for name, values in zip(self.named, by_cell, strict=True)}

    @cached_property
    def _blocks(self) -> Design:
        """Where an exposure has a random slope, that may follow the controls too."""
        factors = [Factor(Expression(name, [name], {})) for name in self.named]
        blocks = [Block(f.name, [f.name], [f], [None]) for f in factors]
        slopes = (b for term in self.fit.structure.predictors.random for b in term.slopes.blocks)
        for slope in {b.term: b for b in slopes if self._is_exposed(b)}.values():
            for f in factors:
                term, names = f"{slope.term}:{f.name}", [f"{k}:{f.name}" for k in slope.names]
                blocks.append(Block(term, names, [*slope.factors, f], [*slope.contrasts, None]))
        return Design(blocks)

    @property
    def _added(self) -> Array:
        """The places of their coefficients, in a model of one equation."""
        return len(self.fit.structure.predictors.shift.names) + np.arange(len(self._blocks.names))

    @cached_property
    def refitted(self) -> NodeFit:
        """The fit with the controls as further covariates."""
        fit, structure, blocks = self.fit, self.fit.structure, self._blocks
        if fit.penalties is not None and RIDGE in fit.penalties.terms:
            raise ValueError("The fit has a ridge penalty.")
        rows = replace(self._sample, table=self._sample.table.assign(self.named))
        predictors, old, count = structure.predictors, structure.coordinates, len(blocks.names)
        end, spread = [self._added[0]] * count, blocks.matrix(rows.table).std(axis=0)
        centre, spread = np.insert(old.centre, end, 0.0), np.insert(old.spread, end, spread)
        structure = structure.with_predictors(
            replace(predictors, shift=Design([*predictors.shift.blocks, *blocks.blocks])),
            replace(old, centre=centre, spread=spread, n_shift=old.n_shift + count),
        )
        try:
            problem = Problem.of_structure(structure, rows)
            again = fit_problem(SolverOptions(), fit.dependence or Dependence(), problem)
        except ValueError as error:
            raise ValueError(_UNDETERMINED) from error
        if not again.report["converged"] or len(again.separated) > len(fit.separated):
            raise ValueError(_UNDETERMINED)
        if predictors.random and self.has_whole_arms:
            again = replace(again, covariance=Widened(again.covariance, self._chance_moves(again)))
        return replace(again, use_t=fit.use_t, known_cohort=fit.cohort)

    def _chance_moves(self, again: NodeFit) -> Array:
        """Return the errors from the means' chance differences between arms of whole groups."""
        (controls, whole), weights, structure = self._columns, self._weights, again.structure
        coordinates, own = structure.coordinates, self._added[: len(self.named)]
        shifts = controls @ (again.params[own] / coordinates.spread[own])
        codes = self.groupings[outermost(self.groupings)[0]][self.places]
        by_group = sum_rows(whole * (weights * shifts)[:, None], codes, codes.max() + 1)
        changes = whole @ linalg.qr(by_group, mode="economic")[1].T
        terms = [
            (b, places) for b, places in structure.predictors.shift.placed() if self._is_term(b)
        ]
        places = [k for _, some in terms for k in some]
        columns = Design([block for block, _ in terms]).matrix(self._sample.table)
        columns = (columns - coordinates.centre[places]) / coordinates.spread[places]
        solution = np.linalg.lstsq(np.c_[columns, np.ones(len(columns))], changes, None)[0]
        moves = np.zeros((again.params.size, changes.shape[1]))
        moves[places], moves[structure.n_outer :] = solution[:-1], solution[-1]
        return moves

    @cached_property
    def share_between(self) -> float:
        """The most of an exposure's information that came from comparing whole groups."""
        structure, inverse, added = self.fit.structure, self.refitted.inverse, self._added
        blocks = (places for b, places in structure.predictors.blocks if self._is_exposed(b))
        own = np.array(structure.estimated(k for places in blocks for k in places), int)
        if not own.size:  # the exposures are strata
            own = np.arange(structure.n_outer, structure.n_params)
        own += added.size * (own >= added[0])
        columns = inverse.dot(np.eye(inverse.size, added.size, -added[0]))
        shared = columns[own] @ whitening(columns[added])
        return float(np.max(np.square(shared).sum(axis=1) / inverse.diagonal()[own]))

    @property
    def are_related(self) -> bool:
        """Whether the outcome depends on the controls, by the model's own Wald test."""
        again, added = self.refitted, self._added
        covariance = again.inverse.dot(np.eye(again.params.size, added.size, -added[0]))[added]
        return bool(wald_statistic(again.params[added], covariance).pvalue < _LEVEL)
