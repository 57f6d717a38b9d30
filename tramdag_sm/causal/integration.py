"""Integrating over the nodes between a population's rows and an outcome.

Each row becomes a set of weighted points. Nodes with few levels are summed over, and the
others take scrambled Sobol points, the same in every scenario. The outcome itself is not
drawn: each point carries its whole conditional distribution.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import qmc

from tramdag_sm.arrays import Array
from tramdag_sm.causal.interventions import Do
from tramdag_sm.causal.plan import Plan
from tramdag_sm.node.covariates import Covariates
from tramdag_sm.rows.table import Table, factorize, name_order

MIN_POINTS_PER_ROW = 4
_MAX_POINTS_PER_BLOCK = 2**18
#: About how many numbers a batch holds while it is differentiated.
BATCH_CELLS = 2**23
_CELLS_PER_STEP = 5  # beside a point's covariates and noise


@dataclass(frozen=True, eq=False)
class Scenario:
    """An intervention, or for mediation a mixture of two."""

    do: Do
    #: It overrides ``do`` in the outcome's equation only.
    direct: Do = field(default_factory=dict)
    #: If it is given, the mediators in `Plan.through` take their values under it.
    reference: Do | None = None


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Weighted points, with the outcome's distribution at each."""

    #: The outcome's parents, and the variables that are wanted.
    table: Table
    outcome: Any
    #: Each point's row in its batch, and its share of that row.
    owner: Array
    share: Array
    #: The nodes that were integrated over.
    steps: Collection[str]


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of an `IntegrationRule`'s points: few enough to pass through the graph at once."""

    plan: Plan
    #: The places of its rows among the distinct ones, and their columns.
    rows: Array
    table: Table
    #: Each row's number of points here, and their share of all its points.
    counts: Array
    share: Array
    #: For each drawn node, points by components. A row's points are consecutive.
    noise: dict[str, Array]
    #: If it is not None, it remembers what does not depend on the parameters.
    encoded: dict[Scenario, tuple[Table, Covariates]] | None = None

    @cached_property
    def at_medians(self) -> "Batch":
        """The same rows, each with one point at the medians of the noise."""
        size, structures = self.rows.size, self.plan.structures
        noise = {
            name: structures[name].noise_from_uniform(np.full((1, each.shape[1]), 0.5))
            for name, each in self.noise.items()
        }
        noise = {name: np.broadcast_to(each, (size, each.size)) for name, each in noise.items()}
        return replace(self, counts=np.ones(size, int), share=np.ones(size), noise=noise)


def distinct_rows(table: Table, plan: Plan) -> tuple[Array, Array]:
    """Sort the distinct rows. Return one place of each, and each row's rank."""
    rank = np.zeros(table.n_rows, np.int64)
    for name, column in table.columns.items():
        codes, levels = factorize(column)
        if name in plan.structures and not plan.structures[name].outcome.ordered:
            # Sorted by name, the levels get the same points in whatever order they stand.
            codes = np.append(name_order(levels).argsort(), -1)[codes]
        rank = np.unique(rank * (len(levels) + 1) + codes, return_inverse=True)[1]
    return np.unique(rank, return_index=True)[1], rank


def _batch_size(plan: Plan) -> int:
    """The number of Sobol points, or else of rows, in a batch: a power of two."""
    cells = sum(plan.drawn.values())
    for step in plan.schedule():
        if step.setting is None:
            columns = plan.structures[step.name].predictors.layout.columns.size + len(step.reads)
            levels = plan.summed.get(step.name, 0) + plan.drawn.get(step.name, 0)
            cells += step.width * (columns + levels + _CELLS_PER_STEP)
    return max(2 ** ((BATCH_CELLS // cells) | 1).bit_length() // 2, MIN_POINTS_PER_ROW)


class IntegrationRule:
    """Some rows of a population, with their integration points.

    Equal rows are merged and the rest sorted, so that neither the rows' order nor
    frequency weights in place of copies change the points.

    Parameters
    ----------
    plan : Plan
    table : Table
    weights : ndarray
        They only share out the points; sums may use others.
    points : float
        About how many Sobol points to use.
    seed : tuple of int
    all_points : float
        About how many the whole population has.
    keep : bool
        Remember what does not depend on the parameters.
    """

    def __init__(
        self,
        plan: Plan,
        table: Table,
        weights: Array,
        points: float,
        seed: tuple[int, ...],
        all_points: float,
        keep: bool = False,
    ) -> None:
        self.plan, self.rank, self.all_points = plan, np.arange(table.n_rows), all_points
        if plan.drawn or plan.summed or not table.columns:
            first, self.rank = distinct_rows(table, plan)
            table = table.take(first)
        self._table, self._seed, self.n_distinct = table, seed, table.n_rows
        self._counts = np.ones(table.n_rows, int)
        if plan.drawn:
            most = _MAX_POINTS_PER_BLOCK * (4 if plan.has_many_steps else 1)
            due = self.pool(weights) / weights.sum() * min(points, most)
            self._counts = 2 ** np.rint(np.log2(np.maximum(due, MIN_POINTS_PER_ROW))).astype(int)
        self._kept = list(self._batches(keep)) if keep else None

    def pool(self, weights: Array) -> Array:
        """Add up the rows' weights by distinct row."""
        return np.bincount(self.rank, weights, self.n_distinct)

    def batches(self) -> Iterator[Batch]:
        """Yield the points. An average is a sum over batches, however they are cut."""
        return self._batches(False) if self._kept is None else iter(self._kept)

    def _batches(self, keep: bool) -> Iterator[Batch]:
        plan, counts = self.plan, self._counts
        if not (plan.drawn or plan.summed):
            every = np.arange(self.n_distinct)
            yield Batch(plan, every, self._table, counts, 1.0 * counts, {}, {} if keep else None)
            return
        # Longer runs come first, so that each row's run of Sobol points is itself balanced.
        order = np.argsort(-counts, kind="stable")
        owner, ends = np.repeat(order, counts[order]), np.cumsum([0, *plan.drawn.values()])
        size = min(_batch_size(plan), 2 ** (owner.size - 1).bit_length())
        if plan.drawn:
            sobol = qmc.Sobol(int(ends[-1]), seed=np.random.default_rng(self._seed))
        for start in range(0, owner.size, size):
            some, noise = owner[start : start + size], {}
            if plan.drawn:
                uniform = sobol.random(some.size if start else size)[: some.size]
                for name, low, high in zip(plan.drawn, ends, ends[1:], strict=False):
                    if (structure := plan.structures.get(name)) is not None:
                        noise[name] = structure.noise_from_uniform(uniform[:, low:high] + 2.0**-31)
                del uniform
            firsts = np.flatnonzero(np.diff(some, prepend=-1))
            rows, here = some[firsts], np.diff(firsts, append=some.size)
            yield Batch(plan, rows, self._table.take(rows), here, here / counts[rows], noise)
