"""Empty stretches among an outcome's values, which a straight piece of h bridges.

A smooth h would have to flatten before such a stretch, distorting the values near it.
"""

from itertools import pairwise

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Warp

_OUTER = 10  # the values at either end that may be outliers


def _just_past(values: Array, k: int) -> float:
    return values[k] + min(values[k] - values[k - 1], values[k + 1] - values[k]) / 2


def outer_gaps(
    values: Array, warp: Warp, least: float, heaps: list[float]
) -> list[tuple[float, float]]:
    """Find the empty stretches longer than ``least`` that cut off a few extreme values."""
    count = min(_OUTER, values.size // 2)
    places = np.array([*range(count), *range(max(values.size - 1 - count, count), values.size - 1)])
    found = places[warp(values[places + 1]) - warp(values[places]) > least].tolist()

    def just_past(k: int) -> float:
        return values[k] if k == values.size - 1 or values[k] in heaps else _just_past(values, k)

    # A value at a knot belongs to the piece on its right. Each stretch must own the value at
    # its outer end, or its density would be estimated as zero.
    gaps, reached = [], -np.inf
    for k in found:
        owns_left = k < count and values[k] not in heaps
        low, high = values[k : k + 2] if owns_left else (just_past(k), just_past(k + 1))
        gaps.append((max(low, reached), high))
        reached = high
    return gaps


def inner_gaps(
    values: Array, cuts: Array, warp: Warp, heaps: list[float]
) -> dict[int, tuple[float, float]]:
    """Find the stretches that part two groups of values, by the last value before each.

    Such a stretch is over twice as long as a piece's worth of values on either side. Pieces
    run between the indices ``cuts``.
    """
    gaps, edges = {}, warp(values[cuts]).tolist()
    widths = [high - low for low, high in pairwise(edges)]
    for piece in range(1, len(widths) - 1):
        if widths[piece] < 2 * min(widths[piece - 1], widths[piece + 1]):
            continue
        first, last = cuts[piece : piece + 2].tolist()
        k = first + int(np.diff(warp(values[first : last + 1])).argmax())
        if not _OUTER < k < values.size - _OUTER - 3:
            continue
        reach = max(last - first, _OUTER)
        around = values.take([k - reach, k, k + 1, k + 1 + reach], mode="clip")
        before, gap, after = np.diff(warp(around))
        beside_heap = any(values[k - 1] < heap < values[k + 2] for heap in heaps)
        if gap > 2 * max(before, after) and not beside_heap:
            gaps[k] = _just_past(values, k), _just_past(values, k + 1)
    return gaps
