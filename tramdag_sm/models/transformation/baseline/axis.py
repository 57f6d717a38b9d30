"""The map from outcome values to the positions on which h is a piecewise polynomial."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.elementwise import applied, asinh, asinh_slope
from tramdag_sm.models.transformation.kernels.pieces import count_at_most


@dataclass(frozen=True)
class Warp:
    """A fixed increasing change of scale.

    The kinds are ``"linear"``, ``"log"`` of ``y - a``, ``"reflected"`` (minus the log of
    ``b - y``), ``"logit"`` on ``(a, b)``, ``"asinh"`` of ``(y - a) / b``, and ``"root"``, the
    signed power ``b`` of ``y - a``.
    """

    kind: str = "linear"
    a: float = 0.0
    b: float = 0.0

    def __call__(self, y: Array) -> Array:
        """Return the warped values; a logarithm is infinite beyond its origin."""
        if self.kind == "linear":
            return y
        if self.kind == "root":
            return np.copysign(np.abs(y - self.a) ** self.b, y - self.a)
        if self.kind == "asinh":
            return applied(asinh, (y - self.a) / self.b)
        with np.errstate(divide="ignore"):
            rising = 0.0 if self.kind == "reflected" else np.log(np.maximum(y - self.a, 0.0))
            falling = 0.0 if self.kind == "log" else np.log(np.maximum(self.b - y, 0.0))
        return np.asarray(rising - falling)

    def inverse(self, w: Array) -> Array:
        """Return the values that warp to ``w``."""
        if self.kind == "linear":
            return w
        if self.kind == "root":
            return self.a + np.copysign(np.abs(w) ** (1 / self.b), w)
        if self.kind == "asinh":
            return self.a + self.b * np.sinh(w)
        if self.kind == "logit":
            return self.a + (self.b - self.a) * expit(w)
        with np.errstate(over="ignore"):
            return self.a + np.exp(w) if self.kind == "log" else self.b - np.exp(-w)

    def slope(self, y: Array) -> Array:
        """Return the derivative."""
        if self.kind == "linear":
            return np.ones(np.shape(y))
        if self.kind == "root":
            return self.b * np.abs(y - self.a) ** (self.b - 1)
        if self.kind == "asinh":
            return applied(asinh_slope, (y - self.a) / self.b) / self.b
        with np.errstate(divide="ignore", over="ignore"):
            rising = 0.0 if self.kind == "reflected" else np.where(y > self.a, 1 / (y - self.a), 0)
            falling = 0.0 if self.kind == "log" else np.where(y < self.b, 1 / (self.b - y), 0)
        return np.asarray(rising + falling)


@dataclass(frozen=True)
class Tail:
    """Positions beyond the axis: linear in ``warp``, or infinitely steep at a point mass."""

    slope: float = np.inf
    warp: Warp = Warp()


@dataclass(frozen=True)
class Axis:
    """A polyline through ``(values, positions)``, straight on the scale of ``warp``.

    Both coordinates never decrease. A vertical stretch is a point mass, and a
    horizontal one is a gap with no mass.
    """

    values: Array
    positions: Array
    warp: Warp = Warp()
    lower: Tail = Tail()
    upper: Tail = Tail()

    @cached_property
    def _warped(self) -> Array:
        return self.warp(self.values)

    @cached_property
    def _slopes(self) -> Array:
        """Position per warped unit on each stretch, with zeros for the tails' places."""
        slopes = np.zeros(self.values.size + 1)
        run = self._warped[1:] - self._warped[:-1]
        np.divide(self.positions[1:] - self.positions[:-1], run, out=slopes[1:-1], where=run > 0)
        return slopes

    @cached_property
    def atoms(self) -> Array:
        """The values that carry a point mass."""
        inner = self.values[1:][self.values[1:] == self.values[:-1]]
        tails = (0, self.lower), (-1, self.upper)
        ends = [self.values[end] for end, tail in tails if tail.slope == np.inf]
        return np.union1d(inner, ends) if inner.size or ends else inner

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the point masses are all the mass."""
        return bool(self.lower.slope == self.upper.slope == np.inf and not self._slopes.any())

    @property
    def safe_range(self) -> tuple[float, float]:
        """The limits of any logarithmic tails, moved a thousandth of the way to the knots."""
        (first, last), lower, upper = self.values[[0, -1]], self.lower.warp, self.upper.warp
        low = lower.a + (first - lower.a) / 1000 if lower.kind == "log" else -np.inf
        high = upper.b - (upper.b - last) / 1000 if upper.kind == "reflected" else np.inf
        return float(low), float(high)

    def nearest_atom(self, y: Array) -> Array:
        """Return the index of the point mass that is nearest to each value."""
        index, atoms = np.empty(y.size, np.int64), self.atoms
        # The larger of two neighbouring floats must stay above their midpoint.
        between = np.maximum((atoms[1:] + atoms[:-1]) / 2, np.nextafter(atoms[:-1], np.inf))
        count_at_most(between, np.array(y, float), index)
        return index

    def locate(self, y: Array, strict: bool = False) -> tuple[Array, Array]:
        """Return the position of the event Y <= y (``strict``: Y < y), and its slope in y."""
        y = np.array(y, float)  # read-only or strided values would compile the kernel again
        stretch = np.empty(y.size, np.int64)
        count_at_most(self.values, np.nextafter(y, -np.inf) if strict else y, stretch)
        left = stretch - 1
        inside = np.minimum(np.maximum(y, self.values[0]), self.values[-1])
        slope = self._slopes.take(stretch)
        position = self.warp(inside) - self._warped.take(left)
        position *= slope
        position += self.positions.take(left)
        if self.warp.kind != "linear":
            slope *= self.warp.slope(inside)
        for tail, end, place in ((self.lower, 0, 0), (self.upper, -1, self.values.size)):
            rows = (stretch == place).nonzero()[0]
            if rows.size and tail.slope == np.inf:
                position[rows] = np.where(np.isnan(y[rows]), np.nan, np.inf if end else -np.inf)
            elif rows.size:
                distance = tail.warp(y[rows]) - tail.warp(self.values[end])
                position[rows] = self.positions[end] + tail.slope * distance
                slope[rows] = tail.slope * tail.warp.slope(y[rows])
        return position, slope

    def value_at(self, position: Array) -> Array:
        """Return the least value whose position reaches ``position``."""
        stretch = np.empty(position.size, np.int64)
        count_at_most(self.positions, np.nextafter(position, -np.inf), stretch)
        right = np.minimum(stretch, self.values.size - 1)
        y, slope = self.values.take(right), self._slopes.take(stretch)
        rows = slope.nonzero()[0]
        left = stretch[rows] - 1
        warped = self._warped[left] + (position[rows] - self.positions[left]) / slope[rows]
        y[rows] = np.clip(self.warp.inverse(warped), self.values[left], y[rows])
        for tail, end, place in ((self.lower, 0, 0), (self.upper, -1, self.values.size)):
            if tail.slope < np.inf:
                rows = (stretch == place).nonzero()[0]
                distance = (position[rows] - self.positions[end]) / tail.slope
                y[rows] = tail.warp.inverse(tail.warp(self.values[end]) + distance)
        y[np.isnan(position)] = np.nan
        return y
