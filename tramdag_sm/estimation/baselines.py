"""Baselines: increasing functions h(y), linear in increasing coefficients."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Axis, Tail, Warp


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

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.start.size

    @property
    def n_inner(self) -> int:
        """The number of pieces between the tails."""
        return self.first.size - 2


def _with_tails(inner: Array, first: Array) -> tuple[Array, Array]:
    """Continue the outermost pieces along their tangents."""
    powers = np.arange(inner.shape[1])
    basis = np.zeros((inner.shape[0] + 2, *inner.shape[1:]))
    basis[1:-1] = inner
    for end, t in ((0, -0.5), (-1, 0.5)):
        basis[end, 0] = t**powers @ inner[end]
        basis[end, 1] = (powers * t ** (powers - 1.0)) @ inner[end]
    return basis, np.concatenate([first[:1], first, first[-1:]])


@cache
def _bernstein(order: int) -> Array:
    """Bernstein polynomials on (-1/2, 1/2), by power and index."""
    columns = [
        math.comb(order, k)
        * polynomial.polymul(
            polynomial.polypow([0.5, 1], k), polynomial.polypow([0.5, -1], order - k)
        )
        for k in range(order + 1)
    ]
    return np.column_stack(columns)


def _natural_spline(knots: Array) -> tuple[Array, Array]:
    """Cubic pieces of a natural B-spline, with one coefficient per knot.

    The first and last coefficients are the values at the ends.
    """
    n_pieces = knots.size - 1
    ends = knots[:1], knots[-1:]
    padded = np.concatenate([ends[0], ends[0], knots, ends[1], ends[1]])
    far_left, left, width, right, far_right = (
        padded[k + 1 : k + 1 + n_pieces] - padded[k : k + n_pieces] for k in range(5)
    )
    # Each piece's four Bezier points, as averages of its four B-spline coefficients.
    bezier = np.zeros((n_pieces, 4, 4))
    span = left + width + right
    bezier[:, 1, 1], bezier[:, 1, 2] = (width + right) / span, left / span
    bezier[:, 2, 1], bezier[:, 2, 2] = right / span, (left + width) / span
    before, after = width / (left + width), width / (width + right)
    bezier[:, 0] = bezier[:, 1] * (left / (left + width))[:, None]
    share = width / (far_left + left + width)
    bezier[:, 0, 0] += before * share
    bezier[:, 0, 1] += before * (1 - share)
    bezier[:, 3] = bezier[:, 2] * (right / (width + right))[:, None]
    share = width / (width + right + far_right)
    bezier[:, 3, 3] += after * share
    bezier[:, 3, 2] += after * (1 - share)
    # No curvature at the ends: the second coefficient from each end lies on a chord.
    reduction = np.zeros((n_pieces + 3, n_pieces + 5))
    reduction[np.arange(2, n_pieces + 1), np.arange(1, n_pieces)] = 1.0
    reduction[0, 0] = reduction[-1, n_pieces] = 1.0
    low = width[0] / (2 * width[0] + right[0] + (width[0] if n_pieces == 1 else 0))
    high = width[-1] / (2 * width[-1] + left[-1] + (width[0] if n_pieces == 1 else 0))
    reduction[1, :2] = 1 - low, low
    reduction[-2, n_pieces - 1 : n_pieces + 1] = high, 1 - high
    pieces, lanes = np.arange(n_pieces), np.arange(4)
    first = np.maximum(pieces - 1, 0)
    local = reduction[pieces[:, None, None] + lanes[:, None], first[:, None, None] + lanes]
    return _bernstein(3) @ bezier @ local, first


def spline_baseline(runs: list[Array], warp: Warp, floor: float | None, start: Array) -> Baseline:
    """Join natural splines on runs of knots, by straight pieces.

    Where two runs meet at one value, h jumps: it is a point mass. So is a first or last
    value that stands alone and again in the next run. Otherwise h goes on linearly, and
    below the knots in ``log(y - floor)`` if there is a ``floor``.
    """
    open_below = runs[0].size > 1 or runs[0][0] < runs[1][0]
    open_above = runs[-1].size > 1 or runs[-2][-1] < runs[-1][0]
    runs = runs[0 if open_below else 1 : None if open_above else -1]
    straight = np.zeros((1, 4, 4))
    straight[0, :2, :2] = _bernstein(1)
    parts, firsts, values, positions, size = [], [], [], [], 0
    for knots in runs:
        if size:
            parts.append(straight)
            firsts.append(np.array([size - 1]))
        if knots.size > 1:
            pieces, first = _natural_spline(warp(knots))
            parts.append(pieces)
            firsts.append(size + first)
        values.append(knots)
        positions.append(size + np.arange(knots.size, dtype=float))
        size += knots.size
    knots = np.concatenate(values)
    edges = knots[[0, -1]]
    widths = warp(knots[[1, -1]]) - warp(knots[[0, -2]])
    slopes = warp.slope(edges) / np.where(widths > 0, widths, np.nan)
    lower = Tail(slopes[0]) if open_below else Tail()
    if open_below and floor is not None:
        lower = Tail(slopes[0] * (edges[0] - floor), Warp("log", floor))
    upper = Tail(slopes[1]) if open_above else Tail()
    axis = Axis(knots, np.concatenate(positions), warp, lower, upper)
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
    return Baseline(
        "cutpoints" if size == boundaries.size else "grouped", axis, basis, first, start
    )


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
