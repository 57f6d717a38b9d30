"""Evaluating and inverting piecewise polynomials.

``polynomials[piece]`` holds the coefficients of one piece, lowest power first, in a
local coordinate ``t``.
"""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import kernel

# The first pieces are constants that stand for infinite ends, and have no basis.
OPEN_BELOW, OPEN_ABOVE, OPEN_PIECES = 0, 1, 2
_CHUNK = 256  # rows whose coefficients stay in the first-level cache


@kernel
def combine(basis: Array, first: Array, theta: Array, polynomials: Array) -> None:
    """Add each piece's basis polynomials, weighted by ``theta``, to ``polynomials``."""
    for piece in range(basis.shape[0]):
        for lane in range(min(basis.shape[2], theta.size - first[piece])):
            coefficient = theta[first[piece] + lane]
            for power in range(basis.shape[1]):
                polynomials[piece, power] += coefficient * basis[piece, power, lane]


@kernel
def evaluate(polynomials: Array, piece: Array, t: Array, out: Array) -> None:
    """Evaluate each row's piece at its ``t``."""
    degree = polynomials.shape[1] - 1
    if degree == 3:  # the default baseline, unrolled
        for i in range(t.size):
            j, x = np.uint32(piece[i]), t[i]
            high = polynomials[j, 2] + x * polynomials[j, 3]
            out[i] = polynomials[j, 0] + x * (polynomials[j, 1] + x * high)
        return
    for i in range(t.size):
        j, value = np.uint32(piece[i]), 0.0
        for power in range(degree, -1, -1):
            value = value * t[i] + polynomials[j, np.uint32(power)]
        out[i] = value


@kernel
def split(
    position: Array, left: Array, n_inner: Array, lowest: Array, piece: Array, t: Array
) -> None:
    """Find each position's piece and ``t``, on curves that are given as in ``invert``.

    ``n_inner`` and ``lowest`` may have one entry for all rows, and ``left`` may be empty.
    """
    # Simple loops over the rows compile to vector instructions; `t` first holds the piece's number.
    for i in range(t.size):
        t[i] = np.floor(position[i])
    for i in range(left.size):
        t[i] -= left[i] & (t[i] == position[i])
    shares_count = n_inner.size == 1
    for i in range(t.size):
        count = float(n_inner[0] if shares_count else n_inner[i])
        whole = t[i] if t[i] > -1.0 else -1.0
        t[i] = whole if whole < count else count
    for slot in range(lowest.shape[0]):
        first, pieces, shares_curve = lowest[slot], piece[slot], lowest.shape[1] == 1
        for i in range(t.size):
            inner = (first[0] if shares_curve else first[i]) + np.int32(t[i]) + 1
            open_piece = OPEN_ABOVE if position[i] > 0 else OPEN_BELOW
            pieces[i] = open_piece if abs(position[i]) == np.inf else inner
    for i in range(t.size):
        count = float(n_inner[0] if shares_count else n_inner[i])
        centre = t[i] + 0.5 if t[i] > -0.5 else 0.0
        centre = centre if centre < count else count
        t[i] = 0.0 if abs(position[i]) == np.inf else position[i] - centre


@kernel
def count_at_most(points: Array, values: Array, out: Array) -> None:
    """``searchsorted(points, values, "right")`` without unpredictable branches."""
    for i in range(values.size):
        out[i] = 0
    for start in range(0, values.size, 1024):
        found, wanted = out[start : start + 1024], values[start : start + 1024]
        length = points.size
        while length > 0:
            half = max(length // 2, 1)
            for i in range(wanted.size):
                found[i] += half * (points[np.uint64(found[i] + half - 1)] <= wanted[i])
            length -= half


@kernel
def invert_cubics(polynomials: Array, piece: Array, target: Array, t: Array) -> None:
    """Find where each row's cubic ``piece`` reaches ``target``, or write NaN if that is hard.

    A fixed number of Newton steps has no branches, so it takes many rows at once.
    """
    work = np.empty((5, _CHUNK))
    for start in range(0, t.size, _CHUNK):
        x, (c0, c1, c2, c3, moved) = t[start : start + _CHUNK], work
        for i in range(x.size):
            j = np.uint64(piece[start + i])
            c0[i], c1[i] = polynomials[j, 0] - target[start + i], polynomials[j, 1]
            c2[i], c3[i], x[i] = polynomials[j, 2], polynomials[j, 3], 0.0
        for _ in range(6):
            for i in range(x.size):
                high = c2[i] + x[i] * c3[i]
                middle = c1[i] + x[i] * high
                moved[i] = (c0[i] + x[i] * middle) / (middle + x[i] * (high + x[i] * c3[i]))
                x[i] -= moved[i]
        for i in range(x.size):
            x[i] = x[i] if (abs(moved[i]) < 1e-13) & (abs(x[i]) < 0.5) else np.nan


@kernel
def invert(
    polynomials: Array,
    starts: Array,
    lowest: Array,
    weights: Array,
    n_inner: Array,
    target: Array,
    out: Array,
) -> None:
    """Find the least position at which a mixture of increasing curves reaches ``target``.

    Row ``i`` mixes the curves whose lower tails are the pieces ``lowest[:, i]``, by
    ``weights[:, i]``. Each has ``n_inner[i]`` unit pieces between two linear tails.
    ``starts`` holds every piece's value at its left end.
    """
    n_terms = polynomials.shape[1]
    mixed = np.empty(n_terms)
    for i in range(target.size):
        below, above = 0, n_inner[i] + 2
        while above - below > 1:
            middle, value = (below + above) // 2, 0.0
            for slot in range(lowest.shape[0]):
                value += weights[slot, i] * starts[lowest[slot, i] + middle]
            if value < target[i]:
                below = middle
            else:
                above = middle
        for power in range(n_terms):
            mixed[power] = 0.0
            for slot in range(lowest.shape[0]):
                mixed[power] += weights[slot, i] * polynomials[lowest[slot, i] + below, power]
        gap = target[i] - mixed[0]
        if below == 0 or below == n_inner[i] + 1:
            edge = 0.0 if below == 0 else n_inner[i]
            out[i] = edge + (0.0 if gap == 0.0 else gap / abs(mixed[1]))
            continue
        t, left, right = 0.0, -0.5, 0.5
        for _ in range(100):  # Newton's method, bisecting when it leaves the bracket
            value, slope = 0.0, 0.0
            for power in range(n_terms - 1, -1, -1):
                slope = slope * t + value
                value = value * t + mixed[power]
            if value < target[i]:
                left = t
            else:
                right = t
            proposal = t + (target[i] - value) / slope
            if not left <= proposal <= right:
                proposal = 0.5 * (left + right)
            moved, t = abs(proposal - t), proposal
            if moved < 1e-13:
                break
        out[i] = below - 0.5 + t
