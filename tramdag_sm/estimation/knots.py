"""Choosing a baseline for an outcome."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit, logit

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Warp
from tramdag_sm.estimation.baselines import (
    Baseline,
    bernstein_baseline,
    discrete_baseline,
    spline_baseline,
    with_cells,
)
from tramdag_sm.estimation.brackets import bracket_baseline
from tramdag_sm.estimation.gaps import inner_gaps, outer_gaps
from tramdag_sm.estimation.marginal import Marginal
from tramdag_sm.estimation.ties import find_atoms

MAX_ORDER = 50  # beyond it, Bernstein polynomials lose digits in the power basis
_FREE_CUTPOINTS = 30
_MAX_ENDS = 200
_VALUES_PER_PIECE = _MOST_PIECES_OUTLIVED = 3
_LEAST_SUPPORT = 1e-4  # of the outcome's range, for a straight line
_QUARTILES = np.array([0.25, 0.75])
_UNIT = np.linspace(0.0, 1.0, 129)


@dataclass(frozen=True)
class BaselineChoice:
    """The user's options for a baseline."""

    kind: str = "spline"  # or "bernstein" or "cutpoints"
    ties: str = "auto"
    order: int = 6
    prob: tuple[float, float] = (0.1, 0.9)
    support: tuple[float, float] | None = None
    log_first: bool = False
    #: Start the time axis at the first delayed entry. Right for proportional hazards,
    #: which leave the hazard before it unidentified.
    from_first_entry: bool = False
    #: The most pieces that a spline or a grouped baseline may have.
    most_pieces: int = 100
    #: The outcome's limits, if the user stated them.
    bounds: tuple[float, float] | None = None
    #: Whether to leave h to Cox's partial likelihood; None decides by the strata's sizes.
    partial: bool | None = None


@lru_cache(16)  # the nodes of a DAG share their rows
def _knot_levels(n_rows: float, most: int) -> Array:
    """Probabilities from 3/n to 1 - 3/n, halfway between even and even in logit."""
    count = min(max(round(1.5 * n_rows ** (1 / 3)), 5), most)
    reach = np.log(max(n_rows / 3 - 1, 2.0))
    grid = expit((2 * _UNIT - 1) * reach)
    blend = (_UNIT + (grid - grid[0]) / (grid[-1] - grid[0])) / 2
    return expit((2 * np.interp(np.arange(count) / (count - 1), blend, _UNIT) - 1) * reach)


def _spaced(indices: Array, n_values: int) -> Array:
    """Drop cuts until each piece holds enough distinct values to be identified."""
    kept, previous = [], -1
    for index in indices.tolist():
        if min(index - previous, n_values - 1 - index) >= _VALUES_PER_PIECE:
            kept.append(previous := index)
    return np.array(kept, dtype=int)


def _choose_warp(points: Array, probabilities: Array, values: Array, outlived: float) -> Warp:
    """Pick the scale on which the quantiles ``points`` are most evenly spread.

    Cubic pieces cannot follow a logarithm across orders of magnitude. Every candidate
    moves with the data's units and origin, so neither changes the fit. A bounded scale ends
    past the last value ``outlived``: h is steep near its end, and nothing could survive there.
    """
    logits = logit(probabilities)
    steps = logits[1:] - logits[:-1]

    def unevenness(warp: Warp) -> float:
        warped = warp(points)
        gaps = (warped[1:] - warped[:-1]) / steps
        if not all(0 < gap < math.inf for gap in gaps.tolist()):
            return math.inf
        spread = np.log(gaps)
        spread -= math.fsum(spread) / spread.size
        return float(spread.dot(spread)) / spread.size

    if points.size < 5 or (plain := unevenness(Warp())) < 1.0:
        return Warp()
    low, high = values[0], max(values[-1], outlived)
    below, above = low - (values[1] - low), high + (values[-1] - values[-2])
    quarter, middle, three_quarters = points[np.array([1, 2, 3]) * (points.size - 1) // 4]
    if 0 < low < 1e-9 * middle:
        below = 0.0
    if 0 < -high < -1e-9 * middle:
        above = 0.0
    near = np.diff(points)[(points.size - 1) // 2]
    candidates = [
        Warp("log", below),
        Warp("reflected", 0.0, above),
        Warp("logit", below, above),
        Warp("asinh", middle, 2 * near),
        Warp("asinh", middle, min(middle - quarter, three_quarters - middle)),
    ]
    best = min(candidates, key=unevenness)
    return best if unevenness(best) < plain - 0.5 else Warp()


def _floor(marginal: Marginal, choice: BaselineChoice) -> float | None:
    """The value below which the outcome cannot lie, if there is one."""
    if choice.from_first_entry and marginal.entries is not None:
        first_entry = float(marginal.entries.values[0])
        if first_entry > -np.inf:
            return first_entry
    lowest = np.inf if marginal.lower_ends is None else marginal.lower_ends[0]
    if marginal.survivors is not None:
        lowest = min(lowest, marginal.survivors.values[0])
    return 0.0 if marginal.events.values[0] > 0 and lowest >= 0 else None


def _split_valleys(knots: Array, warp: Warp, values: Array) -> Array:
    """Halve pieces that are far wider than a neighbour, as between two modes.

    Quantiles are sparse where the density is low, which is also where it bends most.
    """
    for _ in range(3 if knots.size > 4 else 0):
        warped = warp(knots)
        widths = warped[1:] - warped[:-1]
        wide = 1 + (widths[1:-1] > 3 * np.minimum(widths[:-2], widths[2:])).nonzero()[0]
        if not wide.size:
            break
        middles = warp.inverse(warped[wide] + widths[wide] / 2)
        held = np.diff(np.searchsorted(values, [knots[wide], middles, knots[wide + 1]]), axis=0)
        knots = np.union1d(knots, middles[held.min(axis=0) >= 2 * _VALUES_PER_PIECE])
    return knots


def _outlasts(outlived: float, runs: list[Array], warp: Warp) -> bool:
    """Whether rows outlive the last knot by many pieces, as when some patients are cured."""
    if outlived <= runs[-1][-1]:
        return False
    knots = np.concatenate(runs)[-2:]
    width = np.diff(warp(knots))[0]
    return bool((outlived - knots[1]) * warp.slope(knots[1]) > _MOST_PIECES_OUTLIVED * width)


def _spline(marginal: Marginal, choice: BaselineChoice, atoms: Array | None) -> Baseline:
    every_value, cdf = marginal.events.values, marginal.cdf()
    values, counts = every_value, marginal.events.counts
    if marginal.lower_ends is not None:
        # Beyond the last lower end nothing bounds h, so no knot goes there.
        known = slice(max(np.searchsorted(values, marginal.lower_ends[1], "right"), 2))
        every_value, values, counts, cdf = values[known], values[known], counts[known], cdf[known]
    placement = cdf
    if atoms is not None or marginal.is_censored:
        smooth = slice(None) if atoms is None else ~atoms
        mass = np.diff(cdf, prepend=0.0)[smooth]
        values, counts = values[smooth], counts[smooth]
        # Half the weight goes to the events themselves, so that no piece runs short.
        placement = np.cumsum(mass / mass.sum() + counts / counts.sum()) / 2
        placement *= 1 - 0.5 / max(counts.sum(), 1.0)
    levels = _knot_levels(counts.sum(), choice.most_pieces)
    cuts = _spaced(placement.searchsorted(levels * placement[-1] * (1 - 1e-9)), values.size)
    warp = _choose_warp(values[cuts], placement[cuts], every_value, marginal.last_outlived)
    inner = warp.inverse((warp(values[cuts]) + warp(values[cuts + 1])) / 2)
    inner = np.minimum(np.maximum(inner, values[cuts]), values[cuts + 1])
    inner = _split_valleys(inner, warp, values)
    heaps = [] if atoms is None else every_value[atoms].tolist()
    joints = [(heap, heap) for heap in heaps]
    if marginal.lower_ends is None and values.size >= 20:
        quartiles = warp(values[placement.searchsorted(placement[-1] * _QUARTILES)])
        joints += outer_gaps(every_value, warp, 3 * (quartiles[1] - quartiles[0]), heaps)
        for k, gap in inner_gaps(values, cuts, warp, heaps).items():
            joints.append(gap)
            before, after = values[k + 1 - _VALUES_PER_PIECE], values[k + 1 + _VALUES_PER_PIECE]
            inner = inner[(inner < before) | (inner > after)]
    edges = [every_value[0], *(edge for joint in sorted(joints) for edge in joint), every_value[-1]]
    runs, start = [], []
    for k, (low, high) in enumerate(zip(edges[::2], edges[1::2], strict=True)):
        knots = np.concatenate([[low], inner[(inner > low) & (inner < high)], [high]])
        runs.append(knots if low < high else knots[:1])
        at = every_value.searchsorted(runs[-1], "right") - 1
        at[-1] -= 2 * k + 2 < len(edges) and edges[2 * k + 2] == high  # a point mass comes next
        start.append(cdf[at])
    # A point mass at either end needs no coefficient on its far side.
    start = start[edges[0] in heaps : len(start) - (edges[-1] in heaps)]
    if _outlasts(marginal.last_outlived, runs, warp):
        # A straight piece takes the last event to the end of follow-up, so that the spline
        # need not flatten for the survivors' sake. An outlier's piece is just made longer.
        if runs[-1].size == 1:
            runs, start = runs[:-1], start[:-1]
        runs, start = [*runs, np.array([marginal.last_outlived])], [*start, cdf[-1:]]
    return spline_baseline(runs, warp, _floor(marginal, choice), np.concatenate(start))


def _quantiles(marginal: Marginal, probabilities: Array) -> Array:
    """R's default quantiles, or Kaplan-Meier's within follow-up."""
    values = marginal.events.values
    if marginal.is_censored:
        cdf = marginal.cdf()
        return values[np.searchsorted(cdf, probabilities * cdf[-1])]
    below = np.cumsum(marginal.events.counts)
    rank = probabilities * max(below[-1] - 1, 0.0)
    floor = np.floor(rank)
    low, high = values[
        np.minimum(np.searchsorted(below, [floor, floor + 1], "right"), below.size - 1)
    ]
    return low + (rank - floor) * (high - low)


def _bernstein(marginal: Marginal, choice: BaselineChoice, atoms: Array | None) -> Baseline:
    values = marginal.events.values
    if choice.log_first and _floor(marginal, BaselineChoice()) is None:
        raise ValueError("has values that are not positive, and this model takes its logarithm")
    if values.size <= choice.order:
        raise ValueError(f"has {values.size} distinct values, too few for order={choice.order}")
    support = np.array(choice.support or _quantiles(marginal, np.array(choice.prob)), dtype=float)
    if support[0] == support[1]:
        support = values[[0, -1]]  # one value holds all of the central mass
    warp = Warp("log") if choice.log_first else Warp()
    if choice.order == 1 and choice.support is None:
        # Any support gives the same line, but one that outliers dwarf loses its slope's digits.
        (low, high), (least, greatest) = warp(support), warp(values[[0, -1]])
        if (width := _LEAST_SUPPORT * (greatest - least)) > high - low:
            support = warp.inverse(np.array([low, low + width]))
    # Start on the chord between the extremes, which keeps outliers' latent values small.
    cdf = marginal.cdf()[[0, -1]]
    ends = warp(np.array([values[0], max(values[-1], marginal.last_outlived)]))
    places = (np.linspace(warp(support[0]), warp(support[1]), choice.order + 1) - ends[0]) / (
        ends[1] - ends[0]
    )
    low, high = np.clip(logit(cdf), -4.0, 4.0)
    start = expit(np.clip(low + places * max(high - low, 1.0), -30.0, 30.0))
    baseline = bernstein_baseline(support, warp, start)
    return baseline if atoms is None else with_cells(baseline, values, atoms)


def _discrete(marginal: Marginal, most_pieces: int | None) -> Baseline:
    """Cutpoints; beyond a few dozen, those between knots follow the marginal logits."""
    levels, cdf = marginal.events.values, marginal.cdf()
    if marginal.follow_up < np.inf:
        # Those who outlive every event are placed one step after the end of follow-up.
        step = np.diff(levels).min() if levels.size > 1 else 1.0
        levels = np.append(levels, marginal.follow_up + step)
    cdf = cdf[: levels.size - 1]
    chosen = np.arange(cdf.size)
    if most_pieces is None or cdf.size <= min(_FREE_CUTPOINTS, most_pieces):
        return discrete_baseline(levels, chosen.astype(float), cdf)
    # Straight pieces need more knots than cubic ones.
    targets = _knot_levels(27 * marginal.events.counts.sum(), most_pieces)
    cuts = np.searchsorted(cdf, cdf[0] + targets * (cdf[-1] - cdf[0]))
    chosen = np.unique(np.concatenate([[0], cuts, [cdf.size - 1]]))
    boundaries = np.interp(logit(cdf), logit(cdf[chosen]), np.arange(chosen.size))
    return discrete_baseline(levels, boundaries, cdf[chosen])


def choose_baseline(marginal: Marginal, choice: BaselineChoice) -> Baseline:
    """Build the baseline that ``choice`` asks for.

    Raises
    ------
    ValueError
        With a message that continues "The outcome ...".
    """
    marginal = marginal.joined()  # so that splitting follow-up into episodes changes no knot
    n_values = marginal.events.values.size
    if n_values == 0:
        raise ValueError("is censored in every row, so nothing bounds it from above")
    if marginal.lower_ends is not None and marginal.lower_ends[1] < marginal.events.values[0]:
        raise ValueError("is censored in every row, and one value fits all the intervals")
    if n_values == 1 and marginal.follow_up == np.inf:
        raise ValueError("is constant")
    if choice.kind == "cutpoints" and marginal.lower_ends is not None and n_values > _MAX_ENDS:
        raise ValueError(
            f"has {n_values} distinct upper ends, and cutpoints allow {_MAX_ENDS} with interval "
            "censoring. Use a smooth baseline, such as Colr's"
        )
    if choice.kind == "cutpoints" or n_values == 1:
        return _discrete(marginal, None)
    if choice.kind == "spline" and marginal.bracket_starts is not None:
        if n_values == 2 and marginal.last_outlived < marginal.events.values[1]:
            return _discrete(marginal, None)  # two brackets tell h at one point only
        brackets = bracket_baseline(marginal, choice.most_pieces, _floor(marginal, choice))
        if brackets is not None:
            return brackets
    atoms = None
    if choice.ties != "exact" and marginal.lower_ends is None:
        atoms = find_atoms(marginal.events, choice.ties == "interval", choice.kind == "spline")
    is_discrete = atoms is not None and atoms.all()
    if is_discrete and choice.kind == "spline":
        return _discrete(marginal, choice.most_pieces)
    if is_discrete and n_values - 1 < choice.order + 1:
        return _discrete(marginal, None)
    if atoms is not None and marginal.follow_up < np.inf:
        atoms[-1] = False  # its cell cannot be open-ended: some rows outlive it
    build = _spline if choice.kind == "spline" else _bernstein
    return build(marginal, choice, atoms if atoms is not None and atoms.any() else None)
