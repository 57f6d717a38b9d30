"""Products of ramps: their values, and the screening of one more factor for a product."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import inlined, kernel

#: The shapes that screening scores, in the order of its results.
LINE, STEP, HINGE = 0, 1, 2


@kernel
def multiply_ramps(
    values: Array,
    inputs: Array,
    ramps: Array,
    roots: Array,
    picks: Array,
    places: Array,
    out: Array,
) -> None:
    """Fill the rows ``places`` of ``out`` with the ``roots`` that are picked, times their ramps.

    A ramp is a line that is cut off at two heights. ``inputs`` picks its row of ``values``, or is
    -1. ``ramps`` holds its slope, its intercept and the two heights.
    """
    for k in range(inputs.shape[0]):
        product, root = out[places[k]], roots[picks[k]]
        for i in range(root.size):
            product[i] = root[i]
        for place in range(inputs.shape[1]):
            if inputs[k, place] < 0:
                continue
            x = values[inputs[k, place]]
            slope, intercept = ramps[k, place, 0], ramps[k, place, 1]
            low, high = ramps[k, place, 2], ramps[k, place, 3]
            for i in range(x.size):
                height = slope * x[i] + intercept
                height = height if height > low else low
                product[i] *= height if height < high else high


@kernel
def add_to_bins(
    starts: Array,
    cells: Array,
    modes: Array,
    stem: Array,
    weights: Array,
    pulls: Array,
    sums: Array,
) -> None:
    """Sum the stem's information, its score and its squared score in each bin of each input.

    Row i lists its ``cells`` of ``sums`` from ``starts[i]``, but for each input's commonest bin.
    """
    flat, total, pull, squares = sums.reshape(-1), 0.0, 0.0, 0.0
    for i in range(stem.size):
        if stem[i] == 0.0:
            continue
        information, score = stem[i] * stem[i] * weights[i], stem[i] * pulls[i]
        square = score * score
        total, pull, squares = total + information, pull + score, squares + square
        for k in range(starts[i], starts[i + 1]):
            cell = np.uint64(cells[k]) << np.uint64(2)
            flat[cell] += information
            flat[cell + np.uint64(1)] += score
            flat[cell + np.uint64(2)] += square
    for j in range(modes.size):
        for channel, whole in enumerate((total, pull, squares)):
            for b in range(sums.shape[1]):
                whole -= sums[j, b, channel]
            sums[j, modes[j], channel] = whole


@inlined
def _gain(score: float, information: float, floor: float) -> float:
    return score * score / information if information > floor else 0.0


@kernel
def best_shapes(
    sums: Array, grid: Array, sizes: Array, variance: float, gains: Array, knots: Array
) -> None:
    """Find the score statistic of each input's line, best step and best hinge, with their knots.

    A statistic is deflated if the residuals on the knot's smaller side are unusually large.
    """
    for j in range(sums.shape[0]):
        gains[j, :], knots[j, :] = 0.0, 0
        total = score = squares = mean = 0.0
        for b in range(sizes[j]):
            total += sums[j, b, 0]
            score += sums[j, b, 1]
            squares += sums[j, b, 2]
            mean += sums[j, b, 0] * grid[j, b]
        if not total > 0.0:
            continue
        mean, level, floor = mean / total, score / total, 1e-9 * total
        spread = trend = 0.0
        for b in range(sizes[j]):
            spread += sums[j, b, 0] * (grid[j, b] - mean) ** 2
            trend += (sums[j, b, 1] - level * sums[j, b, 0]) * (grid[j, b] - mean)
        if spread <= floor:
            continue
        gains[j, LINE] = trend * trend / spread / max(variance, squares / total)
        # Sums over the bins above the knot: of the information times 1, x and x^2, and so on.
        s0 = s1 = s2 = a0 = a1 = q0 = 0.0
        for b in range(sizes[j] - 2, -1, -1):
            x, information = grid[j, b + 1] - mean, sums[j, b + 1, 0]
            centred = sums[j, b + 1, 1] - level * information
            s0, s1, s2 = s0 + information, s1 + information * x, s2 + information * x * x
            a0, a1, q0 = a0 + centred, a1 + centred * x, q0 + sums[j, b + 1, 2]
            if min(s0, total - s0) <= floor:
                continue
            noise = max(variance, q0 / s0 if 2 * s0 < total else (squares - q0) / (total - s0))
            step = _gain(a0, s0 * (1 - s0 / total), floor) / noise
            if step > gains[j, STEP]:
                gains[j, STEP], knots[j, STEP] = step, b
            if b == 0:
                continue
            knot = grid[j, b] - mean
            pull, along = a1 - knot * a0, s2 - knot * s1
            size = along - knot * (s1 - knot * s0) - (s1 - knot * s0) ** 2 / total
            rising = _gain(pull, size, floor)
            falling = _gain(pull - trend, size - 2 * along + spread, floor)
            bend = _gain(pull - along * trend / spread, size - along * along / spread, floor)
            hinge = max(rising, falling, bend) / noise
            if hinge > gains[j, HINGE]:
                gains[j, HINGE], knots[j, HINGE] = hinge, b


@kernel
def add_local_noise(columns: Array, constant: Array, residuals: Array, noise: Array) -> None:
    """Add each column's robust variance (HC3), from regressing the residuals on it alone.

    The columns and the ``constant`` have unit length.
    """
    for k in range(len(columns)):
        column, mean, slope, total, most = columns[k], 0.0, 0.0, 0.0, 0.0
        for i in range(column.size):
            mean += column[i] * constant[i]
            slope += column[i] * residuals[i]
        inverse = 1 / max(1 - mean * mean, 1e-12)
        for i in range(column.size):
            x = column[i] - mean * constant[i]
            leverage = x * x * inverse
            left_out = (residuals[i] - x * slope * inverse) / max(1 - leverage, 1e-3)
            total += leverage * left_out * left_out
            most = leverage if leverage > most else most
        # A column of one row leaves no residual by which to judge it.
        noise[k] += total + most * (slope * most) ** 2 * inverse


@kernel
def sweep(matrix: Array, k: int) -> None:
    """Sweep a symmetric matrix on ``k``, or undo that if it has been swept."""
    pivot, column = matrix[k, k], matrix[k].copy()
    for i in range(column.size):
        factor, row = column[i] / pivot, matrix[i]
        for j in range(column.size):
            row[j] -= factor * column[j]
    for i in range(column.size):
        matrix[i, k] = matrix[k, i] = column[i] / np.abs(pivot)
    matrix[k, k] = -1 / pivot
