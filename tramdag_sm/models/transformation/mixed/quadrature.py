"""Adaptive Gauss-Hermite quadrature over nested random effects, with an order for each unit.

The nodes follow the normal approximation to the posterior. A rule is checked by two identities:
the slope of the log posterior has mean zero, and its covariance with the variable is -1. A unit
that misses either gets more nodes. So the likelihood is accurate wherever it is evaluated.

The score is the posterior mean of the score given the effects. The information is the mean
information, less the variance of that score (Louis 1982).
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from tramdag_sm.arrays import Array, Result
from tramdag_sm.kernels.covariates import add_covariate_sums
from tramdag_sm.models.transformation.kernels.groups import LOADING, add_leaf_sums
from tramdag_sm.models.transformation.mixed.grouping import run_starts
from tramdag_sm.models.transformation.mixed.modes import Mode
from tramdag_sm.models.transformation.mixed.rows import Cells
from tramdag_sm.optimize.curvature import UNTHREADED
from tramdag_sm.optimize.sums import INFORMATION, SCORE
from tramdag_sm.rows.groups import ranges
from tramdag_sm.threads import row_blocks, thread_map

_ORDERS = np.array([3, 5, 8, 12, 16, 24, 36, 56, 88, 140, 220, 340])
#: By the number of levels: the error that a group may have, and the highest order's place.
TOLERANCES = 2e-6, 2e-5, 2e-4
_HIGHEST = 11, 8, 5
_CELLS = 60_000  # rows times nodes at once
_NEGLIGIBLE = 1e-30  # a node's chance, below which its rows' derivatives may be infinite


class Integral(NamedTuple):
    """The log-likelihood of each unit, and the derivatives that were asked for."""

    values: Array
    #: In the channels: rows by channels.
    slopes: Array
    information: Array
    #: The greatest error of the rules that could not be made accurate.
    error: float = 0.0


@cache
def _grid(orders: tuple[int, ...]) -> tuple[Array, list[Array]]:
    """Return the nodes, levels by nodes; and each level's log weights over the normal density."""
    rules = [special.roots_hermitenorm(order) for order in orders]
    nodes = np.reshape(np.meshgrid(*(t for t, _ in rules), indexing="ij"), (len(rules), -1))
    return nodes, [np.log(w / w.sum()) + t**2 / 2 for t, w in rules]


def _gram(values: Array, weights: Array) -> Array:
    """Sum the weighted products of ``values``, which run by parameter first."""
    values, weights, size = values.reshape(len(values), -1), weights.reshape(1, -1), len(values)
    if size >= UNTHREADED.stop:
        return (values * weights) @ values.T
    gram = np.zeros((size, size))
    add_covariate_sums(values, 0, size, np.arange(size), weights, weights, np.zeros(size), gram)
    return gram


class Rule:
    """Some units under the same orders. Its posteriors are zero in those that it leaves."""

    def __init__(self, mode: Mode, units: Array, rungs: Array) -> None:
        grouping, depth = mode.grouping, mode.grouping.depth
        self.mode, self.units, self._orders = mode, units, tuple(_ORDERS[rungs].tolist())
        ends = np.append(grouping.firsts[-1], grouping.order.size)
        leaves = ranges(*grouping.ancestors[-1][0].searchsorted([units, units + 1]))
        self.rows = ranges(ends[leaves], ends[leaves + 1])
        self.leaf = np.arange(leaves.size).repeat(ends[leaves + 1] - ends[leaves])
        #: The variables of each innermost group; and by level, each group's first such group.
        self.ancestors = grouping.ancestors[-1][:, leaves]
        self._starts = [run_starts(own) for own in self.ancestors]
        self._grid, self._log_weights = _grid(self._orders)
        self._powers, self._sds = grouping.powers[self.ancestors], []
        #: Innermost groups by variables by nodes.
        self.nodes = np.empty((leaves.size, depth, self._grid.shape[1]))
        for k, own in enumerate(self.ancestors):
            root = mode.curvature.root_of(k, own) * np.sqrt(self._powers[: k + 1])
            self.nodes[:, k] = mode.values[own, None] + root.T @ self._grid[: k + 1]
            self._sds.append(root[k])
        self._chunks = row_blocks(self.rows.size, 4 * _CELLS // self._grid.shape[1] + 1)
        self._kept: Cells | None = None
        sums, state = np.zeros((1 + depth, leaves.size, self._grid.shape[1])), mode.state
        for _, cells in self._cells():
            by_row = state.rows.weights, state.ends[2], state.latent_loadings
            add_leaf_sums(cells.terms, *by_row, cells.rows, cells.leaf, sums)
        self._integrate(np.where(np.isnan(sums[0]), -np.inf, sums[0]))
        #: Levels by units.
        self.errors = np.array([self._errors(k, sums[1 + k]) for k in range(depth)])

    def _cells(self) -> Iterator[tuple[slice, Cells]]:
        """Yield the rows at their nodes. Those of a very large unit are made anew each time."""
        for chunk in self._chunks:
            cells = self._kept or self.mode.state.cells(
                self.rows[chunk], self.leaf[chunk], self.nodes
            )
            self._kept = cells if len(self._chunks) == 1 else None
            yield chunk, cells

    def _into_parents(self, k: int, values: Array, axis: int = 0) -> Array:
        """Add up the groups of level ``k`` by their parents."""
        if not k or self._starts[k].size == self._starts[k - 1].size:
            return values
        return np.add.reduceat(values, self._starts[k].searchsorted(self._starts[k - 1]), axis)

    def _integrate(self, heights: Array) -> None:
        """Integrate from the innermost level outwards, and then find the posteriors inwards."""
        self._conditional: list[Array] = []
        for k, starts in reversed([*enumerate(self._starts)]):
            shape, power = (starts.size, -1, self._orders[k]), self._powers[k, starts, None]
            nodes = self.nodes[starts, k, :: math.prod(self._orders[k + 1 :])]
            logs = (heights / power - nodes**2 / 2).reshape(shape) + self._log_weights[k]
            peak = np.maximum(logs.max(axis=2, keepdims=True), -1e300)
            chances = np.exp(logs - peak)
            total = np.maximum(chances.sum(axis=2, keepdims=True), 1e-300)
            self._conditional.insert(0, chances / total)
            logs = (peak + np.log(total))[..., 0] + np.log(self._sds[k][starts, None])
            heights = self._into_parents(k, power * logs)
        self.values, self._joint = heights[:, 0], [self._conditional[0][:, 0]]
        for k, starts in [*enumerate(self._starts)][1:]:
            outer = self._joint[-1][self._starts[k - 1].searchsorted(starts, "right") - 1]
            self._joint.append((outer[..., None] * self._conditional[k]).reshape(starts.size, -1))
        #: The posterior of each innermost group's nodes.
        self.chances = self._joint[-1]
        self.chances[self.chances < _NEGLIGIBLE] = 0.0

    def _errors(self, k: int, slopes: Array) -> Array:
        """Return by how much each unit's groups of level ``k`` miss the identities."""
        starts, factors = self._starts[k], np.array([np.ones(self._grid.shape[1]), self._grid[k]]).T
        of_rows = np.add.reduceat(
            (self.chances * np.where(self.chances, slopes, 0.0)) @ factors, starts
        )
        of_prior = (self.chances[starts] * self.nodes[starts, k]) @ factors
        moments = (of_rows / self._powers[k, starts, None] - of_prior) * self._sds[k][starts, None]
        errors = np.hypot(moments[:, 0], moments[:, 1] + 1)
        return np.maximum.reduceat(errors, starts.searchsorted(self._starts[0]))

    def leave(self, flags: Array) -> None:
        """Leave the flagged units to another rule."""
        self.values[flags] = self.errors[:, flags] = 0.0
        for starts, joint in zip(self._starts, self._joint, strict=True):
            joint[flags[self._starts[0].searchsorted(starts, "right") - 1]] = 0.0

    def derivatives(self, order: int) -> tuple[Array, Array | float]:
        """Return the rows' derivatives in their channels and, by ``order``, the information."""
        state, chances, size = self.mode.state, self.chances, self.mode.state.rows.n_params
        slopes = np.empty((self.rows.size, LOADING + len(self.ancestors)))
        scores = np.zeros((size, *chances.shape)) if order == INFORMATION else None
        information = np.zeros((size, size))
        for chunk, cells in self._cells():
            if not np.isfinite(cells.terms[1:].sum()) or cells.terms[0].min() < -1e6:
                cells.terms[:, chances[cells.leaf] == 0] = 0.0
            slopes[chunk] = state.slopes(cells, chances, scores)
            if scores is not None:
                information += state.information(cells.rows, state.curves(cells, chances))
        for k, starts in reversed([*enumerate(self._starts)]) if scores is not None else ():
            by_node = np.reshape(scores, (size, *self._conditional[k].shape))  # type: ignore[arg-type]
            means = np.einsum("pgaq,gaq->pga", by_node, self._conditional[k])
            weights = self._joint[k] / self._powers[k, starts, None]
            outer = weights.reshape(self._conditional[k].shape).sum(axis=2)
            information += _gram(means, outer) - _gram(by_node, weights)
            scores = self._into_parents(k, means, 1)
        return slopes, information


def _first_rungs(mode: Mode) -> Array:
    """Guess each unit's orders, levels by units, from how far its latent values are in doubt."""
    state, grouping = mode.state, mode.grouping
    if state.rows.is_exact and state.rows.link.name == "probit":  # the posterior is normal
        return np.zeros((grouping.depth, grouping.firsts[0].size), int)
    rungs = []
    for k, firsts in enumerate(grouping.firsts):
        reach = np.maximum.reduceat(np.abs(state.latent_loadings[k]), firsts)
        doubt = reach * mode.curvature.roots[k][k] * np.sqrt(grouping.powers[grouping.level(k)])
        doubt = np.maximum.reduceat(doubt, firsts.searchsorted(grouping.firsts[0]))
        wanted = (3 + 8 * doubt + 12 * doubt**2) / grouping.depth**0.5
        rungs.append(_ORDERS.searchsorted(wanted).clip(1, _HIGHEST[grouping.depth - 1]))
    return np.array(rungs)


def _batches(mode: Mode, units: Array, rungs: Array) -> Iterator[tuple[Array, Array]]:
    """Cut ``units`` into batches that share their orders."""
    sizes = np.diff(mode.grouping.firsts[0], append=mode.grouping.order.size)
    codes = np.ravel_multi_index(tuple(rungs[:, units]), [_ORDERS.size] * len(rungs))
    for code in np.unique(codes):
        alike = units[codes == code]
        # A group's scores at the nodes take as much room as some rows do.
        load = np.cumsum(sizes[alike] + mode.state.rows.n_params / 16)
        load *= _ORDERS[rungs[:, alike[0]]].prod() / _CELLS
        batches = np.floor(load * np.ceil(load[-1]) / (load[-1] * (1 + 1e-9)))
        yield from ((some, rungs[:, some[0]]) for some in np.split(alike, run_starts(batches)[1:]))


def with_accurate_rules(mode: Mode, work: Callable[[Rule], Result]) -> Iterator[Result]:
    """Apply ``work`` to rules among which each unit counts once."""
    rungs, level = _first_rungs(mode), mode.grouping.depth - 1
    units = np.arange(rungs.shape[1])

    def run(batch: tuple[Array, Array]) -> tuple[Array, list[Result]]:
        with np.errstate(all="ignore"):
            rule = Rule(mode, *batch)
            rises = 1 * (rule.errors > TOLERANCES[level]) + (rule.errors > 300 * TOLERANCES[level])
            raised = np.minimum(batch[1][:, None] + rises, _HIGHEST[level])
            rule.leave(is_left := (raised > batch[1][:, None]).any(axis=0))
            return raised, [] if is_left.all() else [work(rule)]

    while units.size:
        before, batches = rungs.copy(), list(_batches(mode, units, rungs))
        for (some, _), (raised, results) in zip(batches, thread_map(run, batches), strict=True):
            rungs[:, some] = raised
            yield from results
        units = np.flatnonzero((rungs != before).any(axis=0))


def integrate(mode: Mode, order: int) -> Integral:
    """Integrate every unit, with derivatives up to ``order``."""
    grouping, size = mode.grouping, mode.state.rows.n_params

    def work(rule: Rule) -> tuple[Array, Array, Integral]:
        slopes, information = rule.derivatives(order) if order >= SCORE else (0.0, 0.0)
        return rule.units, rule.rows, Integral(rule.values, slopes, information, rule.errors.max())  # type: ignore[arg-type]

    values, information, error = np.zeros(grouping.firsts[0].size), np.zeros((size, size)), 0.0
    slopes = np.zeros((grouping.order.size * (order >= SCORE), LOADING + grouping.depth))
    for units, rows, part in with_accurate_rules(mode, work):
        values[units] += part.values
        information, error = information + part.information, max(error, part.error)
        if slopes.size:
            slopes[rows] += part.slopes
    return Integral(values, slopes, information, error)


def posterior_moments(mode: Mode) -> tuple[Array, Array]:
    """Return the variables' posterior means, and each row's covariance: levels twice, by rows."""
    grouping = mode.grouping

    def work(rule: Rule) -> tuple[Array, Array, Array]:
        apart = rule.nodes - mode.values[rule.ancestors.T, None]
        weighted = apart * rule.chances[:, None]
        leaves = rule.ancestors[-1] - grouping.offsets[-2]
        return leaves, weighted.sum(axis=2), weighted @ apart.swapaxes(1, 2)

    firsts = np.zeros(grouping.ancestors[-1].T.shape)
    seconds = np.zeros((*firsts.shape, grouping.depth))
    for leaves, first, second in with_accurate_rules(mode, work):
        firsts[leaves] += first
        seconds[leaves] += second
    means = mode.values.copy()
    means[grouping.ancestors[-1]] += firsts.T
    covariances = seconds - firsts[:, None] * firsts[..., None]
    return means, covariances[grouping.variables[-1] - grouping.offsets[-2]].T
