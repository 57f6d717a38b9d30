"""Sums over a block of rows: the score and the information.

``dense`` holds one covariate per row, shift covariates first and scale covariates from
``n_shift`` on; the block is its columns from ``start``. ``columns`` maps those
covariates to parameters. ``border`` holds the information's columns for all
parameters that precede the baseline. The baseline's own block is flat, with entry
``(i, j)`` at ``origin + i * stride + j``, which serves a square and a tridiagonal layout.
"""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import kernel
from tramdag_sm.kernels.vector import LANES, multiply_add

_CHUNK = 512  # rows whose covariates stay in the first-level cache


@kernel
def add_products(dense: Array, start: int, first: int, coefficients: Array, out: Array) -> None:
    """Add the covariates from ``first`` on, times ``coefficients``, to ``out``."""
    for j in range(coefficients.size):
        column, coefficient = dense[first + j, start : start + out.size], coefficients[j]
        for i in range(out.size):
            out[i] += coefficient * column[i]


@kernel
def chain_shift(
    terms: Array, moves: Array, slope: Array, with_upper: Array, with_lower: Array, curve: Array
) -> None:
    """Chain a row's derivatives to its shift, which ``moves`` the lower end or not."""
    for i in range(moves.size):
        slope[i] = terms[1, i] + moves[i] * terms[2, i]
    for i in range(moves.size):
        with_upper[i] = terms[3, i] + moves[i] * terms[5, i]
    for i in range(moves.size):
        with_lower[i] = terms[5, i] + moves[i] * terms[4, i]
    for i in range(moves.size):
        curve[i] = with_upper[i] + moves[i] * with_lower[i]


@kernel
def add_covariate_sums(
    dense: Array,
    start: int,
    n_shift: int,
    columns: Array,
    slopes: Array,
    curves: Array,
    score: Array,
    border: Array,
) -> None:
    """Add the dense covariates' score and, unless ``curves`` is empty, their Gram matrix.

    ``slopes`` has a row for the shift and one for the scale; ``curves`` has rows for
    shift-shift, shift-scale and scale-scale.
    """
    weighted = np.empty(_CHUNK)
    n_dense, n_rows = dense.shape[0], slopes.shape[1]
    for low in range(0, n_rows, _CHUNK):
        high = min(low + _CHUNK, n_rows)
        left, right = start + low, start + high
        for j in range(n_dense):
            kind = 0 if j < n_shift else 1
            x, slope, total = dense[j, left:right], slopes[kind, low:high], 0.0
            for i in range(x.size):
                total += slope[i] * x[i]
            score[columns[j]] += total
            if curves.shape[0] == 0:
                continue
            for other in range(kind + 1):
                curve = curves[kind + other, low:high]
                for i in range(x.size):
                    weighted[i] = curve[i] * x[i]
                stop = j + 1 if other == kind else n_shift
                for k in range(other * n_shift, stop, 4):  # four sums share each load
                    x0, x1 = dense[k, left:right], dense[min(k + 1, j), left:right]
                    x2, x3 = dense[min(k + 2, j), left:right], dense[min(k + 3, j), left:right]
                    s0 = s1 = s2 = s3 = 0.0
                    for i in range(x.size):
                        s0 += weighted[i] * x0[i]
                        s1 += weighted[i] * x1[i]
                        s2 += weighted[i] * x2[i]
                        s3 += weighted[i] * x3[i]
                    totals = (s0, s1, s2, s3)
                    for m in range(k, min(k + 4, stop)):
                        border[columns[j], columns[m]] += totals[m - k]
                        if m != j:
                            border[columns[m], columns[j]] += totals[m - k]


@kernel
def add_piece_sums(
    basis: Array,
    piece: Array,
    t: Array,
    slope: Array,
    curve: Array,
    mixed: Array,
    dense: Array,
    start: int,
    n_shift: int,
    width: int,
    n_dense: int,
    sums: Array,
) -> None:
    """Add one end of each row to its piece's sums, four basis functions at a time.

    ``sums[piece]`` has a row for the score (weighted by ``slope``), a row for each of
    ``width`` basis functions (``curve``), and a row for each of ``n_dense`` covariates
    (``mixed``: shift, then scale). Sums by piece never overlap in memory, which
    keeps the stores fast.
    """
    degree, lanes = basis.shape[1] - 1, basis.shape[2]
    height = sums.shape[1]
    values = np.empty(lanes)
    for i in range(t.size):
        table, row = piece[i] * (degree + 1) * lanes, np.uint64(start + i)
        for lane in range(0, lanes, LANES):
            top = table + degree * lanes + lane
            multiply_add(values, lane, t[i], basis, top, basis, top - lanes)
            for power in range(degree - 2, -1, -1):
                multiply_add(values, lane, t[i], values, lane, basis, table + power * lanes + lane)
        for lane in range(0, lanes, LANES):
            at = piece[i] * height * lanes + lane
            multiply_add(sums, at, slope[i], values, lane, sums, at)
            for k in range(width):
                at += lanes
                multiply_add(sums, at, curve[i] * values[np.uint64(k)], values, lane, sums, at)
            weight = mixed[0, i]
            for j in range(n_dense):
                if j == n_shift:
                    weight = mixed[1, i]
                at += lanes
                multiply_add(sums, at, weight * dense[np.uint64(j), row], values, lane, sums, at)


@kernel
def fold_piece_sums(
    sums: Array,
    first: Array,
    width: int,
    columns: Array,
    score: Array,
    border: Array,
    corner: Array,
    origin: int,
    stride: int,
) -> None:
    """Move sums by piece to the parameters that each piece involves."""
    n_outer = border.shape[1]
    for piece in range(sums.shape[0]):
        for lane in range(min(width, score.size - n_outer - first[piece])):
            k = first[piece] + lane
            score[n_outer + k] += sums[piece, 0, lane]
            if corner.size == 0:
                continue
            for other in range(width):
                at = origin + k * stride + first[piece] + other
                if at < corner.size:  # lanes past the layout hold zeros
                    corner[at] += sums[piece, 1 + other, lane]
            for j in range(columns.size):
                border[n_outer + k, columns[j]] += sums[piece, 1 + width + j, lane]


@kernel
def basis_values(basis: Array, piece: Array, t: Array, out: Array) -> None:
    """Evaluate each row's non-zero basis functions."""
    degree, lanes = basis.shape[1] - 1, basis.shape[2]
    for i in range(t.size):
        for lane in range(0, lanes, LANES):
            at, top = i * lanes + lane, (piece[i] * (degree + 1) + degree) * lanes + lane
            multiply_add(out, at, t[i], basis, top, basis, top - lanes)
            for power in range(2, degree + 1):
                multiply_add(out, at, t[i], out, at, basis, top - power * lanes)


@kernel
def add_pair_sums(
    values_a: Array,
    first_a: Array,
    values_b: Array,
    first_b: Array,
    width: int,
    weight: Array,
    corner: Array,
    origin: int,
    stride: int,
) -> None:
    """Add the products of two different ends of each row, in both orders."""
    for i in range(weight.size):
        if weight[i] == 0.0:
            continue
        for a in range(width):
            left, k = weight[i] * values_a[i, a], first_a[i] + a
            for b in range(width):
                product, m = left * values_b[i, b], first_b[i] + b
                above, below = origin + k * stride + m, origin + m * stride + k
                if product != 0.0 and max(above, below) < corner.size:
                    corner[np.uint64(above)] += product
                    corner[np.uint64(below)] += product


@kernel
def add_level_sums(level: Array, values: Array, first: Array, weight: Array, border: Array) -> None:
    """Add the information between a factor's levels and the baseline.

    ``level`` is each row's parameter, or -1 for the reference level.
    """
    n_outer = border.shape[1]
    for i in range(weight.size):
        if level[i] >= 0:
            for lane in range(min(values.shape[1], border.shape[0] - n_outer - first[i])):
                border[n_outer + first[i] + lane, level[i]] += weight[i] * values[i, lane]


@kernel
def add_factor_sums(
    levels: Array,
    dense: Array,
    start: int,
    n_shift: int,
    columns: Array,
    slopes: Array,
    curves: Array,
    score: Array,
    border: Array,
) -> None:
    """Add the factors' score, and their information with all covariates."""
    with_dense = np.zeros((border.shape[1], dense.shape[0]))
    for factor in range(levels.shape[0]):
        for i in range(slopes.shape[1]):
            level = levels[factor, start + i]
            if level < 0:
                continue
            score[level] += slopes[0, i]
            if curves.shape[0] == 0:
                continue
            for other in range(levels.shape[0]):
                if levels[other, start + i] >= 0:
                    border[level, levels[other, start + i]] += curves[0, i]
            for j in range(dense.shape[0]):
                with_dense[level, j] += curves[0 if j < n_shift else 1, i] * dense[j, start + i]
    for level in range(with_dense.shape[0]):
        for j in range(dense.shape[0]):
            border[level, columns[j]] += with_dense[level, j]
            border[columns[j], level] += with_dense[level, j]
