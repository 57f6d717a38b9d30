"""Baselines: increasing functions h(y), linear in increasing coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import polynomial

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.axis import Axis, Tail, Warp


@dataclass(frozen=True)
class OutcomeCounts:
    """How many rows there are, and how many are neither right-censored nor on a point mass."""

    rows: float
    resolved: float
    #: Whether the first knot, and the last, lies at an exact value without a point mass.
    exact_below: bool
    exact_above: bool
    #: Whether most rows enter late, so that few are at risk where the time axis starts.
    starts_late: bool = False
    is_bracketed: bool = False


@dataclass(frozen=True)
class Baseline:
    """A piecewise polynomial of the position on ``axis``.

    Inner piece ``j`` covers positions ``j - 1`` to ``j``, with its local coordinate
    centred there. The first and last pieces are linear tails, whose local coordinate
    starts at the edge. ``basis[piece, power, lane]`` is the polynomial that multiplies
    coefficient ``first[piece] + lane``.
    """

    kind: str  # "spline", "bernstein", "cutpoints" or "grouped"
    axis: Axis
    basis: Array
    first: Array
    #: A rough marginal probability for each coefficient, from which fits start.
    start: Array
    #: The interval of a Bernstein polynomial.
    support: Array | None = None
    #: What a continuous baseline was made from. A spline without it has no prior.
    counts: OutcomeCounts | None = None

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.start.size

    @property
    def is_penalized(self) -> bool:
        """Whether a fit gives its increments a prior."""
        return self.kind == "spline" and self.counts is not None

    @property
    def n_inner(self) -> int:
        """The number of pieces between the tails."""
        return self.first.size - 2


@cache
def _tangents(n_terms: int) -> Array:
    """The maps from a piece's polynomial to its tangents at its left and right ends."""
    powers, ends = np.arange(n_terms), np.array([[-0.5], [0.5]])
    maps = np.zeros((2, n_terms, n_terms))
    maps[:, 0], maps[:, 1] = ends**powers, powers * ends ** (powers - 1.0)
    return maps


def _with_tails(inner: Array, first: Array) -> tuple[Array, Array]:
    """Continue the outermost pieces along their tangents."""
    left, right = _tangents(inner.shape[1])
    basis = np.concatenate([left @ inner[:1], inner, right @ inner[-1:]])
    return basis, np.concatenate([first[:1], first, first[-1:]])


@cache
def _bernstein(order: int) -> Array:
    """Bernstein polynomials on (-1/2, 1/2), by power and index."""
    columns = []
    for k in range(order + 1):
        rising, falling = polynomial.polypow([0.5, 1], k), polynomial.polypow([0.5, -1], order - k)
        columns.append(math.comb(order, k) * polynomial.polymul(rising, falling))
    return np.column_stack(columns)


def _natural_spline(knots: Array) -> tuple[Array, Array]:
    """Cubic pieces of a natural B-spline, with one coefficient per knot.

    The first and last coefficients are the values at the ends.
    """
    width = knots[1:] - knots[:-1]
    # Mirroring the widths at the ends leaves no curvature there.
    padded = np.concatenate([width[:1], width, width[-1:]])
    span = padded[:-2] + width + padded[2:]
    left, right = padded[:-2] / span, padded[2:] / span
    # Each piece's four Bezier points, as averages of four coefficients. The inner two cut the
    # chord between the coefficients of its own knots, and the outer two join those of neighbours.
    bezier, joints = np.zeros((width.size, 4, 4)), np.zeros((knots.size, 3))
    bezier[:, 1, 1], bezier[:, 1, 2] = 1 - left, left
    bezier[:, 2, 1], bezier[:, 2, 2] = right, 1 - right
    both = width[:-1] + width[1:]
    joints[1:-1, 0], joints[1:-1, 2] = right[:-1] * width[1:] / both, left[1:] * width[:-1] / both
    joints[:, 1] = 1 - joints[:, 0] - joints[:, 2]
    bezier[:, 0, :3], bezier[:, 3, 1:] = joints[:-1], joints[1:]
    # The first piece has no coefficient to its left, so its lanes move down by one.
    bezier[0, :, :3], bezier[0, :, 3] = bezier[0, :, 1:], 0.0
    first = np.arange(-1, width.size - 1)
    first[0] = 0
    return _bernstein(3) @ bezier, first


def tail(edge: Array, warp: Warp, limit: float, power: float) -> Tail:
    """Leave the outermost knot ``edge[0]``, at the slope of its piece up to ``edge[1]``.

    The tail is logarithmic towards a finite ``limit``. Otherwise a warped scale goes on as a root.
    """
    rate, side = float(warp.slope(edge[0])), np.sign(edge[0] - edge[1])
    beyond = Warp() if warp.kind == "linear" else Warp("root", edge[0] - side / rate, power)
    # A limit that is out of reach would only cost the tail its shape and its digits.
    reach = 1e4 * max(abs(edge[0] - edge[1]), (warp.kind != "linear") / rate)
    if is_limited := abs(limit - edge[0]) < reach:
        beyond = Warp("log", limit) if side < 0 else Warp("reflected", 0.0, limit)
    (outer, inner), (near, far) = warp(edge), beyond(edge)
    slope = rate / abs(outer - inner) / float(beyond.slope(edge[0]))
    # Towards a limit, the warp's own origin may be nearer and too steep; the chord is not.
    return Tail(min(slope, 1 / abs(near - far)) if is_limited else slope, beyond)


def spline_baseline(axis: Axis, start: Array, bridged: Sequence[float] = ()) -> Baseline:
    """Lay natural splines between the point masses and gaps of ``axis``, whose values are knots.

    The pieces that start at the knots ``bridged`` are straight, and part the splines too.
    """
    knots, places = axis.values, axis.positions.astype(int)
    is_straight, parts, firsts = knots[1:] == knots[:-1], [], []
    is_straight[knots.searchsorted(bridged)] = True
    breaks = 1 + (is_straight | (places[1:] == places[:-1])).nonzero()[0]
    for low, high in pairwise([0, *breaks, knots.size]):
        if low and is_straight[low - 1]:
            parts.append(np.pad(_bernstein(1), (0, 2))[None])
            firsts.append(places[low - 1 : low])
        if high - low > 1:
            pieces, first = _natural_spline(axis.warp(knots[low:high]))
            parts.append(pieces)
            firsts.append(places[low] + first)
    basis, first = _with_tails(np.concatenate(parts), np.concatenate(firsts))
    return Baseline("spline", axis, basis, first, start)


def bernstein_baseline(support: Array, warp: Warp, start: Array) -> Baseline:
    """One Bernstein polynomial of ``warp(y)`` on ``support``, linear outside it."""
    low, high = warp(support)
    tail = Tail(1 / (high - low), warp)
    axis = Axis(support, np.array([0.0, 1.0]), warp, tail, tail)
    basis, first = _with_tails(_bernstein(start.size - 1)[None], np.zeros(1, int))
    return Baseline("bernstein", axis, basis, first, start, support)


def discrete_baseline(levels: Array, boundaries: Array, start: Array) -> Baseline:
    """Point masses at ``levels``, divided at the positions ``boundaries``.

    h is linear between whole positions, so whole ``boundaries`` are plain cutpoints.
    """
    size = start.size
    basis = np.zeros((size + 1, 2, 2))
    basis[1:-1], basis[[0, -1], 0, 0] = _bernstein(1), 1.0
    first = np.maximum(np.arange(size + 1) - 1, 0)
    axis = Axis(np.repeat(levels, 2)[1:-1], np.repeat(boundaries, 2))
    kind = "cutpoints" if size == boundaries.size else "grouped"
    return Baseline(kind, axis, basis, first, start)


def with_cells(baseline: Baseline, values: Array, is_atom: Array) -> Baseline:
    """Give each atom among the distinct ``values`` the mass between its midpoints."""
    axis, inner = baseline.axis, values[:-1] + np.diff(values) / 2
    edges = np.concatenate([values[:1], inner, values[-1:]])
    atoms = is_atom.nonzero()[0]
    below, above = edges[atoms], edges[atoms + 1]
    points = np.column_stack([below, values[atoms], values[atoms], above]).ravel()
    positions = axis.locate(np.column_stack([below, below, above, above]).ravel())[0]
    keep = slice(2 if is_atom[0] else 0, -2 if is_atom[-1] else None)
    lower, upper = Tail() if is_atom[0] else axis.lower, Tail() if is_atom[-1] else axis.upper
    return replace(baseline, axis=Axis(points[keep], positions[keep], axis.warp, lower, upper))
