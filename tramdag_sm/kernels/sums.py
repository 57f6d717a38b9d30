"""Sums over a block of rows: the score and the information.

``dense`` holds one covariate per row, shift covariates first and scale covariates from
``n_shift`` on; the block is its columns from ``start``. ``columns`` maps those
covariates to parameters. ``border`` holds the information's columns for all
parameters that precede the baseline. The baseline's own block is flat, with entry
``(i, j)`` at ``origin + i * stride + j``, which serves a square and a tridiagonal layout.
"""

from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import inlined, kernel
from tramdag_sm.kernels.pieces import OPEN_PIECES
from tramdag_sm.kernels.vector import LANES, add_to, load, multiply_add, store, times

_CHUNK = 512  # rows whose covariates stay in the first-level cache


@kernel
def add_products(dense: Array, start: int, first: int, coefficients: Array, out: Array) -> None:
    """Add the covariates from ``first`` on, times ``coefficients``, to ``out``."""
    rows, last = slice(start, start + out.size), coefficients.size - 1
    for j in range(0, last + 1, 3):  # three covariates share each store
        k, m = min(j + 1, last), min(j + 2, last)
        x0, x1, x2 = dense[first + j, rows], dense[first + k, rows], dense[first + m, rows]
        c0, c1, c2 = coefficients[j], coefficients[k] * (k > j), coefficients[m] * (m > k)
        for i in range(out.size):
            out[i] += c0 * x0[i] + c1 * x1[i] + c2 * x2[i]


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
    n_rows, bounds = slopes.shape[1], (0, n_shift, dense.shape[0])
    for low in range(0, n_rows, _CHUNK):
        high = min(low + _CHUNK, n_rows)
        rows = slice(start + low, start + high)
        for kind in range(2):
            last = bounds[kind + 1] - 1
            for j in range(bounds[kind], last + 1, 3):
                x0, x1 = dense[j, rows], dense[min(j + 1, last), rows]
                x2, slope = dense[min(j + 2, last), rows], slopes[kind, low:high]
                a0 = a1 = a2 = 0.0
                for i in range(slope.size):
                    a0 += slope[i] * x0[i]
                    a1 += slope[i] * x1[i]
                    a2 += slope[i] * x2[i]
                for row in range(j, min(j + 3, last + 1)):
                    score[columns[row]] += (a0, a1, a2)[row - j]
                for other in range(kind + 1 if curves.shape[0] else 0):
                    curve, stop = curves[kind + other, low:high], min(j + 3, bounds[other + 1])
                    for k in range(bounds[other], stop, 3):  # nine sums fill the registers
                        z0, z1 = dense[k, rows], dense[min(k + 1, last), rows]
                        z2 = dense[min(k + 2, last), rows]
                        a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = 0.0
                        for i in range(curve.size):
                            a, b, c = curve[i] * x0[i], curve[i] * x1[i], curve[i] * x2[i]
                            a0, a1, a2 = a0 + a * z0[i], a1 + a * z1[i], a2 + a * z2[i]
                            b0, b1, b2 = b0 + b * z0[i], b1 + b * z1[i], b2 + b * z2[i]
                            c0, c1, c2 = c0 + c * z0[i], c1 + c * z1[i], c2 + c * z2[i]
                        tile = (a0, a1, a2, b0, b1, b2, c0, c1, c2)
                        for row in range(j, min(j + 3, last + 1)):
                            for column in range(k, min(k + 3, stop, row + 1)):
                                total = tile[3 * (row - j) + column - k]
                                border[columns[row], columns[column]] += total
                                if column != row:
                                    border[columns[column], columns[row]] += total


@inlined
def _horner(basis: Array, table: int, degree: int, lanes: int, t: float) -> Any:
    """Four basis functions, whose constant terms start at the flat index ``table``."""
    if degree == 3:  # the default baseline, unrolled
        values = multiply_add(t, load(basis, table + 3 * lanes), load(basis, table + 2 * lanes))
        values = multiply_add(t, values, load(basis, table + lanes))
    else:
        values, at = load(basis, table + degree * lanes), table + (degree - 1) * lanes
        while at > table:
            values, at = multiply_add(t, values, load(basis, at)), at - lanes
    return multiply_add(t, values, load(basis, table))


@kernel
def add_piece_sums(
    basis: Array,
    end: tuple[Array, Array, Array, Array],
    partner: tuple[Array, Array, Array, Array, Array] | None,
    sums: Array,
) -> None:
    """Add the baseline's score and its own information to each row's piece.

    An end is each row's piece, its ``t``, and the weights of the score and of the
    information. ``partner`` is the row's other end, if that involves the same coefficients
    or is open, and last the weight between the two. ``sums[piece]`` has a row for the
    score and, if there is room, one for each basis function. Sums by piece never overlap
    in memory, which keeps the stores fast.
    """
    piece, t, slope, curve = end
    degree, lanes, height = basis.shape[1] - 1, basis.shape[2], sums.shape[1]
    size = (degree + 1) * lanes
    for lane in range(0, lanes, LANES):
        for other in range(0, lanes if height > 1 else 1, LANES):
            for i in range(t.size):
                home = piece[i]
                own = a = _horner(basis, home * size + lane, degree, lanes, t[i])
                if other != lane:
                    a = _horner(basis, home * size + other, degree, lanes, t[i])
                score, by_a = times(slope[i], own), times(curve[i], own)
                b = by_b = own
                if partner is not None:
                    mate, where = partner[0][i], partner[1][i]
                    second = b = _horner(basis, mate * size + lane, degree, lanes, where)
                    if other != lane:
                        b = _horner(basis, mate * size + other, degree, lanes, where)
                    score = multiply_add(partner[2][i], second, score)
                    by_a = multiply_add(partner[4][i], second, by_a)
                    by_b = multiply_add(partner[3][i], second, times(partner[4][i], own))
                    home = mate if home < OPEN_PIECES else home
                at = home * height * lanes + lane
                if other == 0:
                    add_to(sums, at, 1.0, score)
                if height > 1:
                    for k in range(LANES):
                        row = at + (1 + other + k) * lanes
                        total = multiply_add(a[k], by_a, load(sums, row))
                        if partner is not None:
                            total = multiply_add(b[k], by_b, total)
                        store(sums, row, total)


@kernel
def add_piece_products(
    basis: Array,
    end: tuple[Array, Array, Array],
    partner: tuple[Array, Array, Array] | None,
    dense: Array,
    start: int,
    first: int,
    stop: int,
    sums: Array,
) -> None:
    """Add the information between the baseline and the covariates ``first`` to ``stop``.

    Ends are as in ``add_piece_sums``, with one weight each. The covariates' rows of
    ``sums[piece]`` follow the basis functions'.
    """
    piece, t, weight = end
    degree, lanes, height = basis.shape[1] - 1, basis.shape[2], sums.shape[1]
    size = (degree + 1) * lanes
    weighted, homes = np.empty(_CHUNK * LANES), np.empty(_CHUNK, np.int64)
    for lane in range(0, lanes, LANES):
        for low in range(0, t.size, _CHUNK):
            count = min(_CHUNK, t.size - low)
            for i in range(count):
                row = np.uint64(low + i)
                home = piece[row]
                own = times(weight[row], _horner(basis, home * size + lane, degree, lanes, t[row]))
                if partner is not None:
                    mate = partner[0][row]
                    second = _horner(basis, mate * size + lane, degree, lanes, partner[1][row])
                    own = multiply_add(partner[2][row], second, own)
                    home = mate if home < OPEN_PIECES else home
                store(weighted, i * LANES, own)
                homes[i] = (home * height + 1 + lanes) * lanes + lane
            rows = slice(start + low, start + low + count)
            for j in range(first, stop - 3, 4):  # four covariates share each load
                x0, x1, x2, x3 = (
                    dense[j, rows],
                    dense[j + 1, rows],
                    dense[j + 2, rows],
                    dense[j + 3, rows],
                )
                for i in range(count):
                    at, own = homes[i] + j * lanes, load(weighted, i * LANES)
                    add_to(sums, at, x0[i], own)
                    add_to(sums, at + lanes, x1[i], own)
                    add_to(sums, at + 2 * lanes, x2[i], own)
                    add_to(sums, at + 3 * lanes, x3[i], own)
            for j in range(stop - (stop - first) % 4, stop):
                x0 = dense[j, rows]
                for i in range(count):
                    add_to(sums, homes[i] + j * lanes, x0[i], load(weighted, i * LANES))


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
                border[n_outer + k, columns[j]] += sums[piece, 1 + sums.shape[2] + j, lane]


@kernel
def basis_values(basis: Array, piece: Array, t: Array, out: Array) -> None:
    """Evaluate each row's non-zero basis functions."""
    degree, lanes = basis.shape[1] - 1, basis.shape[2]
    for i in range(t.size):
        for lane in range(0, lanes, LANES):
            table = piece[i] * (degree + 1) * lanes + lane
            store(out, i * lanes + lane, _horner(basis, table, degree, lanes, t[i]))


@kernel
def add_pair_sums(
    values_a: Array,
    first_a: Array,
    values_b: Array,
    first_b: Array,
    width: int,
    weight: Array,
    pairs: Array,
    origin: int,
    stride: int,
) -> None:
    """Add the products of two different ends of each row, in one order.

    ``pairs`` is laid out as the baseline's block, with a row of lanes to spare.
    """
    lanes = values_b.shape[1]
    for i in range(weight.size):
        if weight[i] == 0.0:
            continue
        for a in range(width):
            value = values_a[i, np.uint64(a)]
            at = origin + (first_a[i] + a) * stride + first_b[i]
            if value != 0.0 and at + lanes <= pairs.size:  # padding may lie outside the layout
                for lane in range(0, lanes, LANES):
                    add_to(pairs, at + lane, weight[i] * value, load(values_b, i * lanes + lane))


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
    """Add the factors' score and, unless ``curves`` is empty, their information."""
    for factor in range(levels.shape[0]):
        for i in range(slopes.shape[1]):
            if levels[factor, start + i] >= 0:
                score[levels[factor, start + i]] += slopes[0, i]
    if curves.shape[0] == 0:  # then ``border`` has no rows
        return
    with_dense = np.zeros((border.shape[1], dense.shape[0]))
    for factor in range(levels.shape[0]):
        for i in range(slopes.shape[1]):
            level = levels[factor, start + i]
            if level < 0:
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
