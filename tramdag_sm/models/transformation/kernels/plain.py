"""Sums for plain models: points and intervals on cubic pieces, and levels between cutpoints.

Level ``k`` lies between the cutpoints ``k - 1`` and ``k``. Arguments are as in ``kernels.sums``.
"""

from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import inlined, kernel
from tramdag_sm.kernels.vector import LANES, add_to, load, multiply_add, store, times
from tramdag_sm.models.transformation.kernels.links import FAR
from tramdag_sm.models.transformation.kernels.pieces import OPEN_ABOVE


@kernel
def point_values(polynomials: Array, piece: Array, t: Array, latent: Array, slope: Array) -> None:
    """Add h to ``latent``, and write its ``slope``."""
    for i in range(t.size):
        c, x = load(polynomials, piece[i] * LANES), t[i]
        high = c[2] + x * c[3]
        middle = c[1] + x * high
        latent[i] += c[0] + x * middle
        slope[i] = middle + x * (high + x * c[3])


@kernel
def open_ends(latent: Array, piece: Array, rows: Array, upper: Array, lower: Array) -> None:
    """Find both ends of the one-sided ``rows``, whose upper ends lie in ``piece``."""
    for i in range(rows.size):
        row = np.uint64(rows[i])
        is_open = piece[row] == OPEN_ABOVE
        upper[i], lower[i] = (FAR, latent[row]) if is_open else (latent[row], -FAR)


@kernel
def scatter_open_terms(terms: Array, rows: Array, out: Array) -> None:
    """Write one-sided rows' ``terms`` as if they were exact, with nothing due to the slope."""
    for i in range(rows.size):
        row = np.uint64(rows[i])
        out[0, row] = terms[0, i]
        out[1, row], out[2, row] = terms[1, i] + terms[2, i], 0.0
        out[3, row], out[4, row] = terms[3, i] + terms[4, i], 0.0


@kernel
def point_moments(
    n_pieces: int,
    piece: Array,
    t: Array,
    by_h: Array,
    by_slope: Array,
    in_h: Array,
    in_slope: Array,
    with_shift: Array,
    dense: Array,
    start: int,
    second: bool,
) -> Array:
    """Sum each piece's terms times the powers of ``t``, which costs less than times the basis.

    The terms are the scores of h and of its slope, their curvatures, and that between h and the
    shift. A piece has vectors for the score; and if ``second``, for the curvature in h (powers 0
    to 6) and in its slope (4, then 0 to 3), and for that with the shift times each covariate.
    """
    height = 1 + second * (3 + dense.shape[0])
    sums = np.zeros((n_pieces, height, LANES))
    for place in range(t.size):
        i = np.uint64(place)
        at, x = piece[i] * height * LANES, t[i]
        square = x * x
        powers, slopes = (1.0, x, square, square * x), (0.0, 1.0, 2.0 * x, 3.0 * square)
        score = multiply_add(by_slope[i], slopes, load(sums, at))
        store(sums, at, multiply_add(by_h[i], powers, score))
        if second:
            curve = times(in_h[i], powers)
            add_to(sums, at + LANES, 1.0, curve)
            add_to(
                sums, at + 2 * LANES, square * square, (curve[0], curve[1], curve[2], in_slope[i])
            )
            add_to(sums, at + 3 * LANES, in_slope[i], powers)
            mixed = times(with_shift[i], powers)
            for j in range(dense.shape[0]):
                add_to(sums, at + (4 + j) * LANES, dense[j, np.uint64(start + place)], mixed)
    return sums


@inlined
def _degree(table: Array) -> int:
    """The powers that count in a piece. In a straight tail, the high ones may have overflowed."""
    bends = 0.0
    for k in range(LANES):
        bends += abs(table[2, k]) + abs(table[3, k])
    return 3 if bends else 1


@kernel
def point_sums(basis: Array, moments: Array) -> Array:
    """Turn `point_moments` into the sums by piece: the score, and any information."""
    second = moments.shape[1] > 1
    sums = np.zeros((moments.shape[0], moments.shape[1] + second, LANES))
    for piece in range(moments.shape[0]):
        own, found, table = moments[piece], sums[piece], basis[piece]
        degree = _degree(table)
        for a in range(degree + 1):
            functions = load(table, a * LANES)
            add_to(found, 0, own[0, a], functions)
            for j in range(4, own.shape[0]):
                add_to(found, (1 + j) * LANES, own[j, a], functions)
            for b in range((degree + 1) * second):
                moment = own[1 + (a + b) // LANES, (a + b) % LANES]
                if a * b:
                    moment += a * b * (own[2, 3] if a + b == 6 else own[3, a + b - 2])
                for k in range(LANES):
                    add_to(found, (1 + k) * LANES, moment * table[b, k], functions)
    return sums


@kernel
def add_between_ends(
    basis: Array, first: Array, upper: Any, lower: Any, weight: Array, corner: Array
) -> None:
    """Add the information between the two ends of intervals, which are each a piece and a ``t``.

    As in `point_moments`, each pair of pieces sums the products of the powers.
    """
    count, size = len(basis), len(corner)
    moments, is_used = np.zeros((count, count, LANES, LANES)), np.zeros((count, count), np.bool_)
    for i in range(weight.size):
        top, bottom, x, y = np.uint32(upper[0][i]), np.uint32(lower[0][i]), upper[1][i], lower[1][i]
        at, row = (top * count + bottom) * LANES**2, times(weight[i], (1.0, y, y * y, y * y * y))
        for power, factor in enumerate((1.0, x, x * x, x * x * x)):
            add_to(moments, at + power * LANES, factor, row)
        is_used[top, bottom] = True
    for pair in np.flatnonzero(is_used):
        p, q, block = pair // count, pair % count, np.zeros((LANES, LANES))
        for a in range(_degree(basis[p]) + 1):
            functions = (0.0, 0.0, 0.0, 0.0)
            for b in range(_degree(basis[q]) + 1):
                functions = multiply_add(moments[p, q, a, b], load(basis[q], b * LANES), functions)
            for j in range(LANES):
                add_to(block, j * LANES, basis[p, a, j], functions)
        for j in range(min(LANES, size - first[p])):
            for k in range(min(LANES, size - first[q])):
                corner[first[p] + j, first[q] + k] += block[j, k]
                corner[first[q] + k, first[p] + j] += block[j, k]


@kernel
def level_ends(bounds: Array, level: Array, shift: Array, upper: Array, lower: Array) -> None:
    """Find each row's latent ends; ``bounds`` is the cutpoints between two open ends."""
    for i in range(level.size):
        k = np.uint64(level[i])
        lower[i], upper[i] = bounds[k] + shift[i], bounds[k + np.uint64(1)] + shift[i]


@kernel
def add_cutpoint_score(level: Array, terms: Array, slope: Array, score: Array) -> None:
    """Add the cutpoints' score, and write each row's ``slope`` in its shift."""
    by_level = np.zeros((score.size + 1, 2))
    for i in range(level.size):
        k, by_upper, by_lower = np.uint64(level[i]), terms[1, i], terms[2, i]
        by_level[k, 0] += by_upper
        by_level[k, 1] += by_lower
        slope[i] = by_upper + by_lower
    for cut in range(score.size):
        score[cut] += by_level[cut, 0] + by_level[cut + 1, 1]


@kernel
def add_cutpoint_information(
    level: Array,
    terms: Array,
    dense: Array,
    start: int,
    columns: Array,
    curve: Array,
    border: Array,
    corner: Array,
    origin: int,
    stride: int,
) -> None:
    """Add the cutpoints' rows of the information, and write each row's ``curve`` in its shift."""
    n_dense, n_outer = dense.shape[0], border.shape[1]
    n_cuts = border.shape[0] - n_outer
    # A level holds aa, bb and ab, then each end's sums with the covariates, in whole vectors.
    width = -(-n_dense // LANES) * LANES
    by_level = np.zeros((n_cuts + 1, LANES + 2 * width))
    last = np.uint64(n_dense - 1)
    for i in range(level.size):
        aa, bb, ab = terms[3, i], terms[4, i], terms[5, i]
        at, row = level[i] * by_level.shape[1], np.uint64(start + i)
        add_to(by_level, at, 1.0, (aa, bb, ab, 0.0))
        for j in range(0, n_dense, LANES):
            x = (
                dense[np.uint64(j), row],
                dense[min(np.uint64(j + 1), last), row],
                dense[min(np.uint64(j + 2), last), row],
                dense[min(np.uint64(j + 3), last), row],
            )
            add_to(by_level, at + LANES + j, aa + ab, x)
            add_to(by_level, at + LANES + width + j, bb + ab, x)
        curve[i] = (aa + ab) + (bb + ab)
    for cut in range(n_cuts):
        diagonal = origin + cut * stride + cut
        corner[diagonal] += by_level[cut, 0] + by_level[cut + 1, 1]
        if cut > 0:
            corner[diagonal - 1] += by_level[cut, 2]
            corner[diagonal - stride] += by_level[cut, 2]
        for j in range(n_dense):
            with_both = by_level[cut, LANES + j] + by_level[cut + 1, LANES + width + j]
            border[n_outer + cut, columns[j]] += with_both
