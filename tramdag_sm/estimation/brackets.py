"""A baseline for outcomes that are known only by bracket, as with income bands or yearly visits.

The data fix h at the brackets' ends alone, and a spline with fewer knots would misstate the
brackets' probabilities. Each end gets its own coefficient, which is the ordinal fit.
"""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Axis, Tail, Warp
from tramdag_sm.estimation.baselines import Baseline, polyline_baseline
from tramdag_sm.estimation.marginal import Marginal, Tally

_ROWS_PER_END = 3  # on average; with fewer, the rows have ranges of their own


def _resumptions(ends: Array, uppers: Tally, lowers: Tally, outlived: float) -> Array:
    """Find where the mass goes on after each end: later, if no row's bracket covers the stretch."""
    just_above = np.nextafter(ends, np.inf)
    covering = uppers.at_least(just_above) - lowers.at_least(just_above)
    following = np.append(lowers.values, outlived)[lowers.values.searchsorted(just_above)]
    return np.where(covering > 1e-12 * uppers.counts.sum(), ends, following)


def bracket_baseline(marginal: Marginal, most: int, floor: float | None) -> Baseline | None:
    """Join the ends by straight pieces, if the rows share at most ``most`` of them."""
    uppers, lowers, outlived = marginal.events, marginal.bracket_starts, marginal.last_outlived
    count = int(uppers.values.searchsorted(outlived, "right"))
    shared = uppers.counts.sum() >= _ROWS_PER_END * uppers.values.size
    if lowers is None or not shared or not 2 <= count <= most:
        return None
    ends = uppers.values[:count]
    resumes = _resumptions(ends, uppers, lowers, outlived)
    values, first = np.unique(np.column_stack([ends, resumes]), return_index=True)
    # The likelihood is greatest with no mass beyond the outermost brackets.
    floor = float(lowers.values[0]) if lowers.values[0] > -np.inf else floor
    slopes = 1 / (ends[1:] - resumes[:-1])
    lower, upper = Tail.below(values[0], slopes[0], floor), Tail(slopes[-1])
    if count < uppers.values.size:
        ceiling = float(uppers.values[count])
        upper = Tail(slopes[-1] * (ceiling - values[-1]), Warp("reflected", 0.0, ceiling))
    axis = Axis(values, 1.0 * (first // 2), Warp(), lower, upper)
    return polyline_baseline(axis, marginal.cdf()[:count])
