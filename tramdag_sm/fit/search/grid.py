"""The parents of a term in the rows from which it learns: as inputs, in bins, and simulated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.expansion import MAX_DEGREE, Inputs, Products
from tramdag_sm.rows.table import name_order

_FEWEST_BINS, _MOST_BINS, _ROWS_PER_BIN = 32, 128, 8
_TAIL, _FENCE = 0.01, 2.0  # an outlier lies over twice the central range beyond it
_BACKGROUND_ROWS = 512

#: A line, a hinge that rises after its knot or falls to it, and a step up or down after it.
LINEAR, RISING, FALLING, UP, DOWN = range(5)


class Ramp(NamedTuple):
    """One factor of a product. Its ``knot`` is a bin of its ``input``."""

    input: int
    shape: int
    knot: int = 0


#: The ramps of a product, sorted.
Ramps = tuple[Ramp, ...]


def is_line(ramps: Ramps) -> bool:
    """Whether a product is one straight line."""
    return len(ramps) == 1 and ramps[0].shape == LINEAR


def learn_inputs(
    factors: Sequence[Factor], values: Mapping[Factor, Array], weights: Array
) -> Inputs:
    """Standardise each number, and each level's indicator. What does not vary is left out."""
    found = []
    for place, factor in enumerate(factors):
        # Sorted by name, the levels' order changes nothing. Two levels need one indicator.
        levels = [-1] if factor.levels is None else name_order(factor.levels).tolist()
        for level in levels[len(levels) == 2 :]:
            column = np.asarray(values[factor] == level if level >= 0 else values[factor], float)
            if not np.isfinite(column).all():
                raise ValueError(f"{factor.name!r} has infinite or undefined values.")
            if column.min() < column.max():
                origin = np.average(column, weights=weights)
                unit = np.sqrt(np.average((column - origin) ** 2, weights=weights))
                found.append((place, level, origin, unit))
    owners, codes, origins, units = np.reshape(found, (-1, 4)).T
    return Inputs(list(factors), owners.astype(int), codes.astype(int), origins, units)


def _range(column: Array) -> tuple[float, float]:
    """Return the least and greatest value, short of any that lie far from all the rest."""
    low, high = np.quantile(column, [_TAIL, 1 - _TAIL], method="nearest")
    reach = _FENCE * (high - low) or np.inf
    return max(column.min(), low - reach), min(column.max(), high + reach)


@dataclass(frozen=True, eq=False)
class Grid:
    """Inputs by rows, and the bins of about equal counts into which they fall."""

    inputs: Inputs
    values: Array
    #: Rows by inputs.
    bins: Array
    #: Inputs by bins: their means and their shares of the rows, padded beyond ``sizes``.
    means: Array
    shares: Array
    sizes: Array
    #: Each input's `_range`.
    ends: Array
    #: For a term with ``by``: the range of each input, beyond which products stay level.
    limits: Array | None = None
    _layouts: dict[Ramps, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, factors: Sequence[Factor], values: Mapping[Factor, Array], weights: Array
    ) -> "Grid":
        """Learn the inputs and their bins."""
        inputs = learn_inputs(factors, values, weights)
        matrix = inputs.matrix(values)
        most = int(np.clip(weights.size // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        bins = np.empty(matrix.shape[::-1], np.uint8)
        means, shares = np.zeros((2, len(matrix), most))
        ends = np.reshape([_range(column) for column in matrix], (-1, 2))
        for j, column in enumerate(map(np.clip, matrix, *ends.T)):
            _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            if counts.size > most:
                middles = (2 * counts.cumsum() - counts) * most // (2 * column.size)
                codes = np.unique(middles, return_inverse=True)[1][codes]
            bins[:, j], totals = codes, np.bincount(codes, weights)
            means[j, : totals.size] = np.bincount(codes, column * weights) / totals
            shares[j, : totals.size] = totals / totals.sum()
        return cls(inputs, matrix, bins, means, shares, np.count_nonzero(shares, axis=1), ends)

    def within_overlap(self, arms: Array) -> "Grid":
        """Limit products to one standard deviation beyond the values that two ``arms`` reach."""
        each = [self.values[:, arms == arm] for arm in np.unique(arms)]
        lows, highs = (np.sort([end(x, axis=1) for x in each], axis=0) for end in (np.min, np.max))
        limits = np.column_stack([lows[:2][-1], highs[-2:][0]])
        limits = (np.sort(limits, axis=1) + np.array([-1, 1])).clip(
            self.ends[:, :1], self.ends[:, 1:]
        )
        return replace(self, limits=limits, _layouts={})

    def spread_knots(self, j: int, count: int) -> list[int]:
        """Return inner bins of an input, evenly spread and reaching into the tails."""
        levels = special.ndtr(np.linspace(-1.7, 1.7, count))
        bins = np.unique(self.shares[j].cumsum().searchsorted(levels))
        return bins[(bins > 0) & (bins < self.sizes[j] - 1)].tolist()

    def _line(self, ramp: Ramp, is_alone: bool) -> tuple[float, float, float, float]:
        """Return a ramp as `multiply_ramps` takes it. Only a lone one goes on beyond the data."""
        ends = self.ends if self.limits is None else self.limits
        low, high = (-np.inf, np.inf) if is_alone else ends[ramp.input]
        if ramp.shape == LINEAR:
            return 1.0, 0.0, low, high
        knot = self.means[ramp.input, ramp.knot]
        if ramp.shape == RISING:
            return 1.0, -knot, 0.0, max(high - knot, 0.0)
        if ramp.shape == FALLING:
            return -1.0, knot, 0.0, max(knot - low, 0.0)
        # A step climbs from one bin to the next, so that the shift stays continuous.
        slope = 1 / (self.means[ramp.input, ramp.knot + 1] - knot)
        is_up = ramp.shape == UP
        return (slope, -slope * knot, 0.0, 1.0) if is_up else (-slope, 1 + slope * knot, 0.0, 1.0)

    def products(self, every: Sequence[Ramps]) -> Products:
        """Lay out some products for evaluation."""
        for ramps in every:
            if ramps not in self._layouts:
                lines = [(ramp.input, *self._line(ramp, len(ramps) == 1)) for ramp in ramps]
                self._layouts[ramps] = np.array(lines + [(-1.0,) * 5] * (MAX_DEGREE - len(ramps)))
        table = np.array([self._layouts[ramps] for ramps in every]).reshape(-1, MAX_DEGREE, 5)
        return Products(table[..., 0].astype(int), np.ascontiguousarray(table[..., 1:]))

    @cached_property
    def cells(self) -> tuple[Array, Array, Array]:
        """The bins as `add_to_bins` takes them."""
        modes = self.shares.argmax(axis=1)
        rows, inputs = (self.bins != modes).nonzero()
        cells = inputs * self.means.shape[1] + self.bins[rows, inputs]
        starts = rows.searchsorted(np.arange(len(self.bins) + 1))
        return starts.astype(np.uint64), cells.astype(np.uint32), modes

    def cells_of(self, j: int) -> tuple[Array, Array, Array]:
        """Return the `cells` of one input alone."""
        starts = np.arange(len(self.bins) + 1, dtype=np.uint64)
        return starts, self.bins[:, j].astype(np.uint32), self.cells[2][:0]

    def warp(self, j: int) -> tuple[Array, Array]:
        """Return knots and standardised positions that even out a skewed or gappy input."""
        means, shares = self.means[j, : self.sizes[j]], self.shares[j, : self.sizes[j]]

        def standardised(x: Array) -> Array:
            return (x - shares @ x) / np.sqrt(shares @ (x - shares @ x) ** 2)

        ranks = standardised(np.arange(means.size)) + standardised(shares.cumsum() - shares / 2) / 2
        knots = np.concatenate([self.ends[j, :1], means.clip(*self.ends[j]), self.ends[j, 1:]])
        positions = np.pad(ranks, 1, "edge") + knots / 2
        positions /= np.sqrt(shares @ positions[1:-1] ** 2)
        padding = 0, self.means.shape[1] - means.size
        return np.pad(knots, padding, "edge"), np.pad(positions, padding, "edge")

    def simulated(self, inputs: Array, count: int) -> Array:
        """Return ``count`` rows of some inputs, by a Gaussian copula with exact margins."""
        below = self.shares[inputs].cumsum(axis=1)
        middles = special.ndtri(np.clip(below - self.shares[inputs] / 2, 1e-6, 1 - 1e-6))
        scores = np.take_along_axis(middles, self.bins[:, inputs].T.astype(int), axis=1)
        values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(scores)))
        noise = np.random.default_rng(0).normal(size=(count, inputs.size))
        left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
        drawn = (vectors * np.sqrt(values.clip(0))) @ vectors.T @ (left @ right).T
        levels = (drawn.argsort(axis=1).argsort(axis=1) + 0.5) / count
        bins = [np.searchsorted(*pair) for pair in zip(below, levels, strict=True)]
        return np.take_along_axis(self.means[inputs], np.array(bins), axis=1)

    @cached_property
    def background(self) -> Array:
        """Simulated rows of all inputs."""
        every = np.arange(len(self.values))
        return self.simulated(every, _BACKGROUND_ROWS) if every.size else self.values[:, :1]
