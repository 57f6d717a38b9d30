"""The rows from which terms are learnt, and the least-squares problem that a pilot fit poses."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.regression import Regression, Whitening
from tramdag_sm.formula.terms.design import Block
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import name_order

MOST_ROWS = 50_000
_COPIES = 0.2  # of the differences in outcome that chance would give
_WEIGHT_BINS = 10
_LAGS_PER_CLUSTER = 4


def _drawn(rate: float, part: Sample) -> list[pd.DataFrame]:
    is_drawn = np.random.default_rng(part.partition).random(part.table.n_rows) < rate
    return [part.frame.iloc[part.positions][is_drawn]]


def gathered(rows: PartitionedRows, dependence: Dependence) -> tuple[Sample, Dependence]:
    """Bring a random sample of partitioned rows into memory."""
    frame = pd.concat(rows.reduce(partial(_drawn, MOST_ROWS / rows.counts.used)), ignore_index=True)
    sample = replace(rows.recipe, is_part=False).select(frame)
    codes = [pd.factorize(sample.values(name, name))[0] for name in dependence.columns]
    return sample, replace(dependence, groups=np.array(codes) if codes else None)


def _keys(problem: Problem) -> tuple[Array, Array]:
    """Return a number that tells the rows' covariates apart in any units, and the outcome."""
    sample, structure = problem.sample, problem.structure
    key = np.zeros(sample.table.n_rows)
    for k, factor in enumerate(sorted(structure.predictors.factors, key=lambda f: f.name)):
        values = factor.values(sample.table)
        if factor.levels is not None:
            values = name_order(factor.levels).argsort()[values]
        values = np.reshape(values, (key.size, -1)).sum(axis=1, dtype=float)
        if np.isfinite(values).all() and (spread := np.ptp(values)):
            key += np.cos(k + 1) * (values - values.min()) / spread
    response = structure.outcome.response(sample.table)
    if not structure.outcome.ordered:
        return key, name_order(structure.levels).argsort()[response.lower.astype(int)]
    return key, np.where(np.isfinite(response.lower), response.lower, response.upper)


def _are_copies(key: Array, outcome: Array) -> bool:
    """Whether rows that share their covariates share their outcome far more than by chance."""
    order = key.argsort(kind="stable")
    is_repeat = np.diff(key[order]) == 0
    shares = np.unique(outcome, return_counts=True)[1] / outcome.size
    expected = is_repeat.sum() * (1 - shares @ shares)
    return expected > 5 and (np.diff(outcome[order])[is_repeat] != 0).sum() < _COPIES * expected


def _shuffled(problem: Problem) -> tuple[Array, Array]:
    """Pick rows as often as their frequency weights say, in an order that their values decide.

    Copies of a row would pass for outcomes without noise, so each is picked once. Also returns
    the weights.
    """
    (key, outcome), sample = _keys(problem), problem.sample
    order = np.lexsort((key, outcome))
    ends = sample.copies[order].cumsum()
    count = int(np.clip(round(ends[-1]), 1, MOST_ROWS))
    rows = order[ends.searchsorted((np.arange(count) + 0.5) * ends[-1] / count)]
    random, weights = np.random.default_rng(0), (sample.row_weights / sample.copies)[rows]
    shuffle = random.permutation(count)
    if _are_copies(key[rows[shuffle]], outcome[rows[shuffle]]):
        starts = np.flatnonzero(
            np.append(True, (np.diff(key[rows]) != 0) | (np.diff(outcome[rows]) != 0))
        )
        rows, weights = rows[starts], np.add.reduceat(weights, starts)
        shuffle = np.random.default_rng(0).permutation(starts.size)
    return rows[shuffle], weights[shuffle]


def _expected(information: Array, shift: Array) -> Array:
    """Smooth the rows' information along their shift, so that it no longer reads their outcome."""
    shift = shift.round(8)
    edges = np.quantile(shift, np.linspace(0, 1, _WEIGHT_BINS, endpoint=False)[1:], method="lower")
    bins = np.unique(edges.searchsorted(shift), return_inverse=True)[1]
    middles, means = (np.bincount(bins, x) / np.bincount(bins) for x in (shift, information))
    return np.interp(shift, middles, means)


@dataclass(frozen=True, eq=False)
class LearningRows:
    """Some of the rows of a problem in memory, whose terms of many parents have no columns yet."""

    problem: Problem
    dependence: Dependence
    #: Where the rows are, and their sample weights.
    places: Array
    weights: Array

    @classmethod
    def of(cls, problem: Problem, dependence: Dependence) -> "LearningRows":
        """Pick the rows."""
        return cls(problem, dependence, *_shuffled(problem))

    @property
    def _clusters(self) -> list[Array]:
        if lags := self.dependence.maxlags:
            return [self.places // (_LAGS_PER_CLUSTER * (lags + 1))]
        return (
            [] if self.dependence.groups is None else list(self.dependence.groups[:, self.places])
        )

    @cached_property
    def _others(self) -> list[tuple[Block, Array]]:
        """The shift's other blocks that have dense columns, with those."""
        predictors = self.problem.structure.predictors
        dense, columns = self.problem.likelihood.covariates.dense, predictors.layout.columns
        return [
            (block, dense[np.ix_(np.isin(columns, places), self.places)])
            for block, places in predictors.shift.placed()
            if places and block.reference is None
        ]

    def _regression(
        self, whitening: Whitening, responses: Array, without: Block | None
    ) -> Regression:
        read = set() if without is None else {*without.variables}
        others = [columns for block, columns in self._others if read.isdisjoint(block.variables)]
        free = whitening(np.vstack([np.ones(self.places.size), *others]))
        return Regression(
            free[:0], whitening(responses), self.places.size - whitening.df
        ).with_free(free)

    def linear_terms(self, whitening: Whitening) -> dict[str, Regression]:
        """Regress each term that may be a treatment on the terms that read other variables."""
        predictors = self.problem.structure.predictors
        learnt = [term for term in predictors.smooths if term.is_learnt]
        parents, labels = {k for term in learnt for k in term.variables}, {t.label for t in learnt}
        return {
            ":".join(block.variables): self._regression(whitening, columns, block)
            for block, columns in self._others[::-1]
            if (not block.is_smooth or block.term in labels) and parents.isdisjoint(block.variables)
        }

    def on_own_scale(self, whitening: Whitening) -> Regression | None:
        """Return the regression of the outcome itself, if it is a measurement that is all seen."""
        structure = self.problem.structure
        response = structure.outcome.response(self.problem.sample.table)
        if structure.has_levels or not response.is_exact:
            return None
        values = response.upper[None, self.places]
        return self._regression(whitening, (values - values.mean()) / (values.std() or 1.0), None)

    def working(self, pilot: NodeFit) -> tuple[Whitening, Regression]:
        """Return the regression whose solution is a step of Fisher scoring from ``pilot``."""
        structure, likelihood = pilot.structure, pilot.require_rows("").likelihood
        covariates, layout = likelihood.covariates.take(self.places), structure.predictors.layout
        scores, information = likelihood.shift_derivatives(pilot.params)
        weights = self.problem.sample.row_weights
        scores, information = (
            (scores / weights)[:, self.places],
            (information / weights)[self.places],
        )
        slopes = pilot.params[: structure.n_outer].reshape(len(scores), -1)
        shifts = (
            slopes[:, layout.columns[: layout.n_dense_shift]]
            @ covariates.dense[: layout.n_dense_shift]
        )
        across = structure.equation_contrasts
        shifts, scores = across @ shifts, np.linalg.solve(across.T, scores)
        if len(scores) == 1:
            total = covariates.shift(layout, pilot.params, slice(0, self.places.size))
            information = _expected(information, total)
        information = information.clip(max(1e-3 * information.mean(), 1e-9))
        # Several equations are taken in coordinates in which their scores are uncorrelated.
        values, vectors = linalg.eigh(scores @ scores.T + 1e-12 * np.eye(len(scores)))
        root = vectors * np.sqrt(values * len(scores) / values.sum())
        responses = root.T @ shifts + np.linalg.solve(root, scores) / information
        whitening = Whitening(
            np.sqrt(information * self.weights),
            np.square(self.weights).mean() / self.weights.mean() ** 2,
        )
        for codes in [
            covariates.stratum,
            *(() if covariates.levels is None else covariates.levels),
        ]:
            whitening = whitening if codes is None else whitening.without(codes)
        for codes in self._clusters:
            whitening = whitening.clustered(
                codes, whitening(np.linalg.solve(root, scores) / information)
            )
        return whitening, self._regression(whitening, responses, None)
