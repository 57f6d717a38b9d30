"""Sums over the rows of groups, at each node of a rule for their random effects.

A row depends on the parameters through a few linear *channels*: h at its upper and lower end, its
log scale, its shift, and its loading on each standard normal variable. Each *entry* of a row adds
``values[row, e] * params[index[row, e]]`` to the channel ``channel[e]``.

``rows`` lists the rows at hand, and ``leaf`` gives each one's innermost group. ``nodes`` holds the
variables: groups by variables by nodes. Cells run by row and then by node, and their ``terms`` are
as in ``kernels.links``.
"""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import kernel
from tramdag_sm.kernels.vector import LANES, add_to, load

UPPER, LOWER, SCALE, SHIFT, LOADING = range(5)


@kernel
def add_channels(values: Array, index: Array, channel: Array, params: Array, out: Array) -> None:
    """Add the entries to ``out``, which is channels by rows."""
    for i in range(values.shape[0]):
        for e in range(channel.size):
            out[np.uint64(channel[e]), i] += values[i, e] * params[np.uint64(index[i, e])]


@kernel
def cell_ends(
    ends: Array, loadings: Array, rows: Array, leaf: Array, nodes: Array, a: Array, b: Array
) -> None:
    """Write each cell's ends. ``ends`` has the rows' own, and whether the lower one moves."""
    for i in range(rows.size):
        row, at = np.uint64(rows[i]), nodes[np.uint64(leaf[i])]
        upper, lower, moves = ends[0, row], ends[1, row], ends[2, row]
        for t in range(a.shape[1]):
            shift = loadings[0, row] * at[0, t]
            for k in range(1, at.shape[0]):
                shift += loadings[k, row] * at[k, t]
            a[i, t], b[i, t] = upper + shift, lower + moves * shift


@kernel
def add_leaf_sums(
    terms: Array,
    weights: Array,
    moves: Array,
    loadings: Array,
    rows: Array,
    leaf: Array,
    out: Array,
) -> None:
    """Add each group's log-likelihood and then its derivative in each variable, by node."""
    for i in range(rows.size):
        row, group = np.uint64(rows[i]), np.uint64(leaf[i])
        weight, move = weights[row], moves[row]
        for t in range(terms.shape[2]):
            out[0, group, t] += weight * terms[0, i, t]
        for k in range(loadings.shape[0]):
            loading = weight * loadings[k, row]
            for t in range(terms.shape[2]):
                out[k + 1, group, t] += loading * (terms[1, i, t] + move * terms[2, i, t])


@kernel
def cell_slopes(
    terms: Array,
    a: Array,
    b: Array,
    state: tuple[Array, Array, Array],
    rows: Array,
    leaf: Array,
    nodes: Array,
    chances: Array,
    means: Array,
    entries: tuple[Array, Array, Array],
    scores: Array,
) -> None:
    """Write the ``means`` of the derivatives in the channels, which are rows by channels.

    ``state`` holds the rows' weights, precisions and moves. If there is room, also add each
    group's score at each node to ``scores``, which is parameters by groups by nodes. That leaves
    out the slope of h at exact rows, whose score is the same at all nodes.
    """
    weights, precisions, moves = state
    values, index, channel = entries
    count, n_channels = terms.shape[2], means.shape[1]
    slopes, whole = np.empty((n_channels, count)), count - count % LANES
    for i in range(rows.size):
        row, group = np.uint64(rows[i]), np.uint64(leaf[i])
        weight, move = weights[row], moves[row]
        factor, at_upper, at_lower, at_scale = weight * precisions[row], 0.0, 0.0, 0.0
        for t in range(count):
            by_a, by_b, chance = terms[1, i, t], terms[2, i, t], chances[group, t]
            by_scale = -weight * (a[i, t] * by_a + b[i, t] * by_b)
            slopes[UPPER, t], slopes[LOWER, t] = factor * by_a, factor * by_b
            slopes[SCALE, t], slopes[SHIFT, t] = by_scale, factor * (by_a + move * by_b)
            at_upper += chance * by_a
            at_lower += chance * by_b
            at_scale += chance * by_scale
        means[i, UPPER], means[i, LOWER] = factor * at_upper, factor * at_lower
        means[i, SCALE], means[i, SHIFT] = at_scale, factor * (at_upper + move * at_lower)
        for k in range(n_channels - LOADING):
            total = 0.0
            for t in range(count):
                slope = slopes[LOADING + k, t] = slopes[SHIFT, t] * nodes[group, k, t]
                total += chances[group, t] * slope
            means[i, LOADING + k] = total
        for e in range(channel.size if scores.size else 0):
            value, own, place = values[row, e], np.int64(channel[e]), np.int64(index[row, e])
            if value == 0.0 or (own == LOWER and not move):
                continue
            first = (place * scores.shape[1] + leaf[i]) * count
            for t in range(0, whole, LANES):
                add_to(scores, first + t, value, load(slopes, own * count + t))
            for t in range(whole, count):
                scores[place, group, t] += value * slopes[own, t]


@kernel
def cell_curves(
    terms: Array,
    a: Array,
    b: Array,
    state: tuple[Array, Array, Array],
    rows: Array,
    leaf: Array,
    nodes: Array,
    chances: Array,
    has_scale: bool,
    out: Array,
) -> None:
    """Write minus the mean second derivatives, as in `cell_slopes`: rows by channels twice."""
    weights, precisions, moves = state
    count, n_channels = terms.shape[2], out.shape[1]
    with_shift = np.zeros((LOADING, count))
    for i in range(rows.size):
        row, group = np.uint64(rows[i]), np.uint64(leaf[i])
        move, once = moves[row], weights[row] * precisions[row]
        twice, uu, ll, ul, us, ls, ss = once * precisions[row], 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for t in range(count):
            chance = twice * chances[group, t]
            aa, bb, ab = chance * terms[3, i, t], chance * terms[4, i, t], chance * terms[5, i, t]
            uu, ll, ul = uu + aa, ll + bb, ul + ab
            with_shift[UPPER, t], with_shift[LOWER, t] = aa + move * ab, ab + move * bb
            with_shift[SHIFT, t] = aa + move * (2 * ab + bb)
        for t in range(count if has_scale else 0):
            chance, aa, bb, ab = chances[group, t], terms[3, i, t], terms[4, i, t], terms[5, i, t]
            upper = chance * (terms[1, i, t] - aa * a[i, t] - ab * b[i, t])
            lower = chance * (terms[2, i, t] - ab * a[i, t] - bb * b[i, t])
            us, ls, ss = us + upper, ls + lower, ss - a[i, t] * upper - b[i, t] * lower
            with_shift[SCALE, t] = once * (upper + move * lower)
        out[i, UPPER, UPPER], out[i, LOWER, UPPER], out[i, LOWER, LOWER] = uu, ul, ll
        out[i, SCALE, UPPER], out[i, SCALE, LOWER] = once * us, once * ls
        out[i, SCALE, SCALE] = weights[row] * ss
        out[i, SHIFT, UPPER], out[i, SHIFT, LOWER] = uu + move * ul, ul + move * ll
        out[i, SHIFT, SCALE], out[i, SHIFT, SHIFT] = (
            once * (us + move * ls),
            uu + move * (2 * ul + ll),
        )
        for k in range(n_channels - LOADING):
            for other in range(LOADING):
                total = 0.0
                for t in range(count if has_scale or other != SCALE else 0):
                    total += nodes[group, k, t] * with_shift[other, t]
                out[i, LOADING + k, other] = total
            for j in range(k + 1):
                total = 0.0
                for t in range(count):
                    total += nodes[group, k, t] * nodes[group, j, t] * with_shift[SHIFT, t]
                out[i, LOADING + k, LOADING + j] = total
        for c in range(n_channels):
            for other in range(c):
                out[i, other, c] = out[i, c, other]


@kernel
def add_score(entries: tuple[Array, Array, Array], rows: Array, slopes: Array, out: Array) -> None:
    """Chain the rows' derivatives in their channels to the parameters."""
    values, index, channel = entries
    for i in range(rows.size):
        row = np.uint64(rows[i])
        for e in range(channel.size):
            out[np.uint64(index[row, e])] += values[row, e] * slopes[i, np.uint64(channel[e])]


@kernel
def add_half_information(
    entries: tuple[Array, Array, Array], rows: Array, curves: Array, out: Array
) -> None:
    """Chain the second derivatives. The information is ``out`` plus its transpose."""
    values, index, channel = entries
    for i in range(rows.size):
        row = np.uint64(rows[i])
        for e in range(channel.size):
            value, own, place = values[row, e], np.uint64(channel[e]), np.uint64(index[row, e])
            if value == 0.0:
                continue
            for f in range(e):
                product = value * values[row, f] * curves[i, own, np.uint64(channel[f])]
                out[place, np.uint64(index[row, f])] += product
            out[place, place] += 0.5 * value * value * curves[i, own, own]


@kernel
def add_quadratic_forms(
    matrix: tuple[Array, Array, Array], middle: Array, left: Array, right: Array, out: Array
) -> None:
    """Add ``x[left] @ middle @ x[right]`` for pairs of rows of a compressed sparse ``matrix``."""
    data, columns, starts = matrix
    total = 0.0
    for i in range(left.size):
        if i == 0 or left[i] != left[i - 1] or right[i] != right[i - 1]:
            total = 0.0
            for e in range(starts[right[i]], starts[right[i] + 1]):
                row, own = middle[columns[e]], slice(starts[left[i]], starts[left[i] + 1])
                values, places, inner = data[own], columns[own], 0.0
                for f in range(values.size):
                    inner += values[f] * row[np.uint64(places[f])]
                total += data[e] * inner
        out[i] += total


@kernel
def subtract_gram(matrix: tuple[Array, Array, Array], out: Array) -> None:
    """Subtract ``x.T @ x`` for a compressed sparse ``matrix``."""
    data, columns, starts = matrix
    for i in range(starts.size - 1):
        for e in range(starts[i], starts[i + 1]):
            value, row = data[e], out[np.uint64(columns[e])]
            for f in range(starts[i], starts[i + 1]):
                row[np.uint64(columns[f])] -= value * data[f]
