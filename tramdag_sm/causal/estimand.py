"""Averages over a population under interventions, as functions of the parameters.

An average is a sum over blocks of rows: `BlockSums` need one block and no other rows.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from tramdag_sm.arrays import Array, Result
from tramdag_sm.causal.gradients import choose_methods, differentiate
from tramdag_sm.causal.integration import MIN_POINTS_PER_ROW, IntegrationRule, Scenario
from tramdag_sm.causal.mixture import Mixture
from tramdag_sm.causal.network import Params
from tramdag_sm.causal.plan import Plan
from tramdag_sm.causal.targets import Target
from tramdag_sm.causal.walk import Walk
from tramdag_sm.node.conditional import Conditional
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import thread_map

MAX_KEPT_POINTS = 2**22  # beyond this, points are made anew in each pass
_MIN_POINTS_PER_GROUP = 2**13
_AMPLE_POINTS = 2**16  # beyond this, a graph with many steps takes fewer points for each row
_MAX_KEPT_NOISE = 2**23  # numbers
_MAX_BLOCKS_AT_ONCE = 4  # with many steps, so that memory does not grow with the threads


@dataclass(frozen=True)
class Quantile:
    """A quantile of the marginal distribution: the one target that is not an average."""

    p: float


@dataclass(frozen=True, eq=False)
class BlockSums:
    """What some rows add to averages, which run by target and then by scenario."""

    weight: float
    mean: Array
    #: The weighted sums of the gradients: averages by parameters, for each node.
    gradients: dict[str, Array]
    #: The products of (1, values - mean), weighted as for the variance of a weighted sum.
    products: Array
    #: For quantile targets, their values. The averages are then their linearisations.
    quantiles: Array | None = None
    #: If they were asked for, each block's rows with their weights and values.
    by_row: tuple[tuple[Array, Array, Array], ...] = ()

    def _products_about(self, centre: Array) -> Array:
        move = np.eye(centre.size + 1)
        move[1:, 0] = self.mean - centre
        return move @ self.products @ move.T

    def __add__(self, other: "BlockSums") -> "BlockSums":
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * (other.weight / weight)
        gradients = {name: total + other.gradients[name] for name, total in self.gradients.items()}
        products = self._products_about(mean) + other._products_about(mean)
        return BlockSums(weight, mean, gradients, products, None, self.by_row + other.by_row)


#: The sums of each subgroup, by its label.
GroupSums = Mapping[Hashable, BlockSums]


def row_values(
    block: IntegrationRule,
    scenarios: Sequence[Scenario],
    targets: Sequence[Sequence[Target]],
    params: Params,
    weights: Array | None = None,
) -> tuple[Array, dict[str, Array]]:
    """Return averages by rows; and, with ``weights``, the gradients of their weighted sums.

    ``targets`` has a list for each scenario, and ``params`` holds the nodes to differentiate in.
    """
    shape, nodes = (len(targets[0]), len(scenarios)), [] if weights is None else list(params)
    values = np.zeros((*shape, block.n_distinct))
    gradients = {name: np.zeros((*shape, params[name].size)) for name in nodes}
    pooled, methods = None if weights is None else block.pool(weights), None
    for batch in block.batches():
        for s, scenario in enumerate(scenarios):
            walk = Walk(batch, scenario, params, is_recorded=pooled is not None)
            if pooled is None:
                values[:, s, batch.rows] += [walk.by_row(walk.values(t)[0]) for t in targets[s]]
            else:
                # All scenarios share the methods, so that their errors cancel in a contrast.
                methods = methods or choose_methods(walk, block.all_points)
                found, slopes = differentiate(walk, targets[s], pooled[batch.rows], methods)
                values[:, s, batch.rows] += found
                for name, gradient in slopes.items():
                    gradients[name][:, s] += gradient
            del walk  # its record would stay while the next is made
    flat = {name: gradients[name].reshape(-1, params[name].size) for name in nodes}
    return values.reshape(-1, block.n_distinct)[:, block.rank], flat


def row_influence(sums: GroupSums, totals: GroupSums, places: Array, n_rows: int) -> Array:
    """Return what some rows add to the ``totals`` of each group: ``n_rows`` by answers.

    The rows are those of ``sums``, and lie at ``places``.
    """
    parts = []
    for label, total in totals.items():
        parts.append(part := np.zeros((n_rows, total.mean.size)))
        for rows, weights, values in sums[label].by_row if label in sums else ():
            part[places[rows]] = (values.T - total.mean) * (weights / total.weight)[:, None]
    return np.hstack(parts)


@dataclass(frozen=True, eq=False)
class Estimand:
    """Some targets, under some scenarios, in some groups of one partition of a population.

    For many evaluations, ``dataclasses.replace`` gives one with fewer ``points``.
    """

    plan: Plan
    scenarios: Sequence[Scenario]
    targets: Sequence[Target | Quantile]
    table: Table
    #: The rows that ``table`` comes from, and those of each group.
    sample: Sample
    groups: Mapping[Hashable, Array]
    #: The fitted rows' number, which sets the scale of sampling error.
    nobs: float
    points: int
    #: Set on Dask, where a partition cannot share out ``points`` by the groups' total weights.
    points_per_row: float | None = None

    def _weights(self, rows: Array, factors: Array | None = None) -> Array:
        weights = np.ones(rows.size) if self.sample.weights is None else self.sample.weights[rows]
        return weights if factors is None else weights * factors[rows]

    @cached_property
    def _totals(self) -> dict[Hashable, float]:
        return {group: float(self._weights(rows).sum()) for group, rows in self.groups.items()}

    @cached_property
    def _kept(self) -> dict[tuple[Hashable, int], IntegrationRule]:
        return {}

    @cached_property
    def _density(self) -> float:
        """The multiple of ``points`` that is used. Smooth functions of the noise need fewest."""
        plan, ample = self.plan, _AMPLE_POINTS / self.points
        if not plan.has_many_steps:
            return 1.0
        if plan.rough.isdisjoint(plan.drawn):
            return min(max(ample, 0.25), 1.0)
        # Down a chain with jumps, ever fewer points differ between the scenarios.
        return min(max(ample, 1.0), 2.0) if plan.is_deep else min(max(ample, 0.5), 1.0)

    @property
    def n_draws(self) -> int:
        """About the number of Sobol points, or else of rows."""
        plan, n_rows = self.plan, self.table.n_rows
        points = self.points * self._density * bool(plan.drawn or plan.fills)
        return int(max(n_rows * (MIN_POINTS_PER_ROW if plan.drawn else 1), points))

    @property
    def _n_components(self) -> int:
        return self.n_draws * self.plan.schedule()[-1].width

    def _pieces(self, group: Hashable) -> list[tuple[int, Plan, Array]]:
        blocks = self.plan.blocks(self.table, self.groups[group])
        return [(number, *block) for number, block in enumerate(blocks)]

    def _block(self, group: Hashable, number: int, plan: Plan, rows: Array) -> IntegrationRule:
        if (group, number) in self._kept:
            return self._kept[group, number]
        weights, total = self._weights(rows), self._totals[group]
        budget = self.points * self._density
        due = budget * total / sum(self._totals.values())
        points = max(due, min(budget, _MIN_POINTS_PER_GROUP)) * (weights.sum() / total)
        if self.points_per_row is not None:
            points = max(self.points_per_row * self._density * rows.size, _MIN_POINTS_PER_GROUP)
        n_draws = self.n_draws + _MIN_POINTS_PER_GROUP * (len(self.groups) - 1) * bool(plan.drawn)
        cells = n_draws * sum(plan.drawn.values()) + self.table.n_rows * len(self.table.columns)
        is_kept = cells <= _MAX_KEPT_NOISE
        keep = is_kept and self.table.n_rows * len(self.scenarios) <= MAX_KEPT_POINTS // 8
        seed, table = (self.sample.partition, number), self.table.take(rows)
        block = IntegrationRule(plan, table, weights, points, seed, budget, keep)
        if is_kept:
            self._kept[group, number] = block
        return block

    def _map(
        self, group: Hashable, function: Callable[[IntegrationRule, Array], Result]
    ) -> Iterator[Result]:
        def work(piece: tuple[int, Plan, Array]) -> Result:
            return function(self._block(group, *piece), piece[2])

        pieces = self._pieces(group)
        size = _MAX_BLOCKS_AT_ONCE if self.plan.has_many_steps else max(len(pieces), 1)
        for start in range(0, len(pieces), size):
            yield from thread_map(work, pieces[start : start + size])

    def parts(
        self, scenario: Scenario, params: Params, group: Hashable = 0, factors: Array | None = None
    ) -> Iterator[tuple[Conditional, Array]]:
        """Yield the components of the outcome's `Mixture` in one group, with their weights."""
        total = self._weights(self.groups[group], factors).sum()
        for number, plan, rows in self._pieces(group):
            block = self._block(group, number, plan, rows)
            weights = block.pool(self._weights(rows, factors))
            for batch in block.batches():
                points = Walk(batch, scenario, params).points
                yield points.outcome, weights[batch.rows][points.owner] * points.share / total

    def mixture(
        self,
        scenario: Scenario,
        draws: Sequence[Params],
        group: Hashable = 0,
        factors: Array | None = None,
    ) -> Mixture:
        """Return the outcome's marginal distribution, averaged over some sets of parameters."""

        def parts() -> Iterator[tuple[Conditional, Array]]:
            for params in draws:
                for rows, weights in self.parts(scenario, params, group, factors):
                    yield rows.compacted(), weights / len(draws)

        is_small = self._n_components * len(draws) <= 2 * MAX_KEPT_POINTS  # they are compact
        structure = self.plan.structures[self.plan.outcome]
        return Mixture(structure, partial(iter, list(parts())) if is_small else parts)

    def _mixtures(
        self, params: Params, group: Hashable, factors: Array | None
    ) -> Iterator[Mixture]:
        """Yield the outcome's marginal distribution under each scenario."""
        return (self.mixture(scenario, [params], group, factors) for scenario in self.scenarios)

    @property
    def _averages(self) -> list[Target]:
        return [target for target in self.targets if not isinstance(target, Quantile)]

    def _group_values(self, group: Hashable, params: Params, factors: Array | None) -> Array:
        if not (averages := self._averages):
            mixtures = self._mixtures(params, group, factors)
            return np.array(
                [[m.smooth_quantile(p) for p in self.quantile_levels] for m in mixtures]
            ).T

        def total(block: IntegrationRule, rows: Array) -> Array:
            values = row_values(block, self.scenarios, [averages] * len(self.scenarios), params)[0]
            return values @ self._weights(rows, factors)

        weight = self._weights(self.groups[group], factors).sum()
        return (reduce(add, self._map(group, total)) / weight).reshape(len(averages), -1)

    @property
    def quantile_levels(self) -> list[float]:
        """The quantiles' probabilities. The targets are all quantiles, or none is."""
        return [target.p for target in self.targets if isinstance(target, Quantile)]

    def values(self, params: Params, factors: Array | None = None) -> Array:
        """Return groups by targets by scenarios; ``factors`` multiply the rows' weights."""
        return np.array([self._group_values(group, params, factors) for group in self.groups])

    def _group_sums(self, group: Hashable, params: Params, by_row: bool) -> BlockSums:
        targets: list[Sequence[Target]] = [self._averages] * len(self.scenarios)
        quantiles = []
        for s, mixture in (
            enumerate(self._mixtures(params, group, None)) if self.quantile_levels else ()
        ):
            found = [mixture.linearised_quantile(p, self.nobs) for p in self.quantile_levels]
            quantiles.append([value for value, _ in found])
            targets[s] = [target for _, target in found]

        def work(block: IntegrationRule, rows: Array) -> BlockSums:
            weights = self._weights(rows)
            repeats = None if self.sample.repeats is None else self.sample.repeats[rows]
            values, gradients = row_values(block, self.scenarios, targets, params, weights)
            mean = values @ weights / weights.sum()
            terms = np.vstack([np.ones(weights.size), values - mean[:, None]]) * weights
            products = (terms if repeats is None else terms / repeats) @ terms.T
            kept = ((rows, weights, values),) if by_row else ()
            return BlockSums(float(weights.sum()), mean, gradients, products, by_row=kept)

        sums = reduce(add, self._map(group, work))
        return replace(sums, quantiles=np.array(quantiles).T.ravel()) if quantiles else sums

    def sums(self, params: Params, by_row: bool = False) -> GroupSums:
        """Return each group's answers with their derivatives in ``params``."""
        return {group: self._group_sums(group, params, by_row) for group in self.groups}
