"""Choosing a baseline for an outcome."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from operator import sub
from statistics import median

import numpy as np
from scipy.special import expit, logit

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.axis import Axis, Tail, Warp
from tramdag_sm.models.transformation.baseline.bases import (
    Baseline,
    OutcomeCounts,
    bernstein_baseline,
    discrete_baseline,
    spline_baseline,
    tail,
    with_cells,
)
from tramdag_sm.models.transformation.baseline.marginal import Marginal, find_atoms
from tramdag_sm.models.transformation.baseline.scales import straightest
from tramdag_sm.models.transformation.likelihood.links import Link

MAX_ORDER = 50  # beyond it, Bernstein polynomials lose digits in the power basis
_FREE_CUTPOINTS = 30
_MAX_ENDS = 200
_ENOUGH_AT_RISK = 300  # the usual prior adds a risk of about 0.6 over this number at the start
_MOST_QUANTILES = 56  # with more, choosing the prior wakes BLAS threads that slow the row blocks
_LEAST_SUPPORT = 1e-4  # of the outcome's range, for a straight line
_UNIT = np.linspace(0.0, 1.0, 129)
Pair = tuple[float, float]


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
    count = min(max(round(1.5 * n_rows ** (1 / 3)), 3), most)
    reach = np.log(max(n_rows / 3 - 1, 2.0))
    grid = expit((2 * _UNIT - 1) * reach)
    blend = (_UNIT + (grid - grid[0]) / (grid[-1] - grid[0])) / 2
    return expit((2 * np.interp(np.arange(count) / (count - 1), blend, _UNIT) - 1) * reach)


def _starts_late(marginal: Marginal, floor: float) -> bool:
    """Whether few rows are at risk from the ``floor`` of the time axis on."""
    if marginal.entries is None or not -np.inf < floor < marginal.events.values[0]:
        return False
    rows = marginal.n_rows
    delayed = marginal.entries.counts[marginal.entries.values > -np.inf].sum()
    return bool(rows - delayed < min(_ENOUGH_AT_RISK, rows / 2))


def _limits(marginal: Marginal, choice: BaselineChoice) -> Pair:
    """The values between which the outcome must lie."""
    values, (lowest, outlived) = marginal.events.values, marginal.outlived
    low, high = choice.bounds or (0.0 if values[0] > 0 and lowest >= 0 else -np.inf, np.inf)
    if values[0] < low or values[-1] > high or outlived >= high:
        found = values[0] if values[0] < low else max(values[-1], outlived)
        raise ValueError(f"reaches {found:g}, which bounds={choice.bounds} does not allow")
    if marginal.entries is not None and choice.from_first_entry:
        low = max(low, marginal.entries.values[0])
    if marginal.is_bracketed:  # the likelihood is greatest with no mass beyond closed brackets
        low = low if marginal.n_open_below else max(low, lowest)
        high = values[-1] if outlived < values[-1] and marginal.survivors is None else high
    return float(low), float(high)


def _graded(knots: list[float], most: int) -> list[float]:
    """Add knots until no piece is far wider than a neighbour, so that h can bend at a gap."""
    least = median(map(sub, knots[1:], knots)) / 30  # values that nearly tie need no finer mesh
    for _ in ("upwards", "downwards"):
        k, growth = 2, 2.0
        while k < len(knots) < most:
            before, width = max(abs(knots[k - 1] - knots[k - 2]), least), knots[k] - knots[k - 1]
            if is_wide := abs(width) > 1.5 * growth * before:
                knots.insert(k, knots[k - 1] + math.copysign(growth * before, width))
            k, growth = k + 1, growth * 1.25 if is_wide else 2.0
        knots.reverse()
    return knots


def _with_wide_ends(knots: Array, warp: Warp) -> Array:
    """Merge narrow outer pieces, in which a few values that lie close would cut the tail off."""
    kept, warped = knots.tolist(), warp(knots).tolist()
    for end, side in [(0, 1), (-1, -1)] * 2:  # each end, twice
        if len(kept) > 6:
            outer, second, third = (side * (b - a) for a, b in pairwise(warped[end::side][:4]))
            is_bounded = warp.kind == "linear" and 1.5 * second < third  # as near a bound
            if 1.5 * outer < second and not is_bounded:
                del kept[end + side], warped[end + side]
    return np.array(kept)


def _empty_stretches(knots: Array, values: Array, atoms: Array, warp: Warp) -> list[Array]:
    """Find the empty stretches far longer than a piece's worth of values on either side."""
    widths, found = np.diff(warp(knots)), {}
    for piece in 1 + (widths[1:-1] > 1.5 * np.minimum(widths[:-2], widths[2:])).nonzero()[0]:
        first, last = values.searchsorted(knots[piece : piece + 2], "right")
        k = first - 1 + np.diff(warp(values[first - 1 : last + 1])).argmax()
        if (reach := max(last - first, 10)) <= k < values.size - 1 - reach:
            around = warp(values[[k - reach, k, k + 1, k + 1 + reach]])
            before, gap, after = np.diff(around)
            if gap > 1.5 * max(before, after) and not atoms[k : k + 2].any():
                found[k] = warp.inverse(around[1:3] + np.array([before, -after]) * 2 / reach)
    return list(found.values())


def _main_knots(marginal: Marginal, atoms: Array, most: int, limits: Pair) -> Array:
    """Place knots at the brackets' ends, or else at the extremes and between quantiles."""
    values, (floor, ceiling) = marginal.events.values, limits
    if marginal.is_bracketed:
        is_closed_below = not (atoms[0] or marginal.n_open_below)
        inner = np.append(marginal.gaps(), values)
        inner = np.append(inner, (floor + values[0]) / 2) if is_closed_below else inner
    else:
        events = marginal.events.without(atoms)
        below = events.at_most()
        levels = _knot_levels(below[-1], min(most, _MOST_QUANTILES))
        cuts = below.searchsorted(levels * (below[-1] + 0.5) * (1 - 1e-9))
        inner = events.values.take([cuts, cuts + 1], mode="clip").sum(axis=0) / 2
    knots = np.unique(np.append(inner, [values[0], max(values[-1], marginal.outlived[1])]))
    if knots[-1] in marginal.gaps() or (atoms[-1] and marginal.follow_up == values[-1]):
        # Rows outlive a last gap or heap, and their tail needs a piece to start from.
        return np.append(knots, min(knots[-1] + np.diff(knots).max(), (knots[-1] + ceiling) / 2))
    if knots[-1] == ceiling and not atoms[-1]:  # h is infinite there
        knots[-1] = (knots[-2] + ceiling) / 2
    return knots


def _adjusted_knots(
    marginal: Marginal, knots: Array, atoms: Array, warp: Warp
) -> tuple[Array, list[float]]:
    """Adapt knots to the ends, heaps and empty stretches. Also return the stretches' starts."""
    values = marginal.events.values
    knots = knots if marginal.is_bracketed else _with_wide_ends(knots, warp)
    stretches = [] if marginal.has_intervals else _empty_stretches(knots, values, atoms, warp)
    for low, high in stretches:  # a straight piece bridges it, so that h need not flatten before
        knots = np.append(knots[(knots < low) | (knots > high)], [low, high])
    return np.union1d(knots, values[atoms]), [low for low, _ in stretches]


def _knots_within_brackets(knots: Array, warp: Warp, logits: Array, gaps: Array) -> Array:
    """The data fix h only at the brackets' ends; knots in between let its errors show that."""
    parts = np.clip(np.diff(logits) // 0.6, 2, 6).astype(int) * ~np.isin(knots[:-1], gaps[:, 0])
    brackets = zip(pairwise(warp(knots)), parts, strict=True)
    return warp.inverse(np.hstack([np.linspace(*ends, n + 1)[1:-1] for ends, n in brackets]))


def _grading_knots(knots: Array, warp: Warp, bridged: list[float], most: int) -> Array:
    """Return the knots that `_graded` adds: up to ``most`` between two bridges."""
    warped = warp(knots)
    runs = np.split(warped, knots.searchsorted(bridged) + 1)
    graded = [knot for run in runs for knot in _graded(run.tolist(), run.size + most)]
    return warp.inverse(np.array([*set(graded) - set(warped.tolist())]))


def _spline_axis(
    marginal: Marginal, knots: Array, atoms: Array, warp: Warp, limits: Pair, powers: Array
) -> Axis:
    """A point mass gets a knot on either side, or at an end takes the place of the tail."""
    values = marginal.events.values
    heaps = values[atoms]
    knots = np.sort(np.append(knots, heaps[(heaps > knots[0]) & (heaps < knots[-1])]))
    ends_in_atom = atoms[-1] and knots[-1] == values[-1]
    lower = Tail() if atoms[0] else tail(knots[:2], warp, limits[0], powers[0])
    upper = Tail() if ends_in_atom else tail(knots[:-3:-1], warp, limits[1], powers[1])
    is_gap = (knots[:-1, None] == marginal.gaps()[:, 0]).any(axis=1)
    return Axis(knots, np.append(0.0, np.cumsum(~is_gap)), warp, lower, upper)


def _spline(marginal: Marginal, choice: BaselineChoice, atoms: Array, link: Link) -> Baseline:
    values, cdf, limits = marginal.events.values, marginal.cdf(), _limits(marginal, choice)
    knots = _main_knots(marginal, atoms, choice.most_pieces, limits)
    warp, powers = straightest(knots, logit(np.interp(knots, values, cdf)), values, link)
    warp = Warp("log", limits[0]) if _starts_late(marginal, limits[0]) else warp
    knots, bridged = _adjusted_knots(marginal, knots, atoms, warp)
    logits = logit(np.interp(knots, values, cdf))
    if marginal.is_bracketed:
        added = _knots_within_brackets(knots, warp, logits, marginal.gaps())
    else:
        added = _grading_knots(knots, warp, bridged, min(choice.most_pieces // 2, 30))
    axis = _spline_axis(marginal, np.union1d(knots, added), atoms, warp, limits, powers)
    # Fits start from P(Y <= knot), or from P(Y < knot) on the lower side of a point mass.
    start = expit(np.interp(warp(axis.values), warp(knots), logits))
    below_atom = np.append(axis.values[1:] == axis.values[:-1], axis.upper.slope == np.inf)
    start[below_atom] = cdf[values.searchsorted(axis.values[below_atom]) - 1]
    is_new = np.append(True, axis.positions[1:] > axis.positions[:-1])  # h is flat across a gap
    return spline_baseline(axis, start[is_new], bridged)


def _quantiles(marginal: Marginal, probabilities: Array) -> Array:
    """R's default quantiles, or Kaplan-Meier's within follow-up."""
    values = marginal.events.values
    if marginal.is_censored:
        cdf = marginal.cdf()
        return values[np.searchsorted(cdf, probabilities * cdf[-1])]
    below = marginal.events.at_most()
    rank = probabilities * max(below[-1] - 1, 0.0)
    floor = np.floor(rank)
    places = np.searchsorted(below, [floor, floor + 1], "right")
    low, high = values[np.minimum(places, below.size - 1)]
    return low + (rank - floor) * (high - low)


def _bernstein(marginal: Marginal, choice: BaselineChoice, atoms: Array) -> Baseline:
    values = marginal.events.values
    if choice.log_first and not (values[0] > 0 and marginal.outlived[0] >= 0):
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
    first, last = warp(np.array([values[0], max(values[-1], marginal.outlived[1])]))
    points = np.linspace(warp(support[0]), warp(support[1]), choice.order + 1)
    places = (points - first) / (last - first)
    low, high = np.clip(logit(marginal.cdf()[[0, -1]]), -4.0, 4.0)
    start = expit(np.clip(low + places * max(high - low, 1.0), -30.0, 30.0))
    baseline = bernstein_baseline(support, warp, start)
    return with_cells(baseline, values, atoms) if atoms.any() else baseline


def _discrete(marginal: Marginal, most_pieces: int | None) -> Baseline:
    """Cutpoints; beyond a few dozen, those between knots follow the marginal logits."""
    levels, cdf = marginal.events.values, marginal.cdf()
    if marginal.follow_up < np.inf:
        # Those who outlive every event are placed one step after the end of follow-up.
        step = np.diff(levels).min() if levels.size > 1 else 1.0
        levels = np.append(levels, marginal.follow_up + step)
    cdf = cdf[: levels.size - 1]
    if most_pieces is None or cdf.size <= min(_FREE_CUTPOINTS, most_pieces):
        return discrete_baseline(levels, np.arange(cdf.size, dtype=float), cdf)
    # Straight pieces need more knots than cubic ones.
    targets = _knot_levels(27 * marginal.events.counts.sum(), most_pieces)
    cuts = np.searchsorted(cdf, cdf[0] + targets * (cdf[-1] - cdf[0]))
    chosen = np.unique(np.concatenate([[0], cuts, [cdf.size - 1]]))
    boundaries = np.interp(logit(cdf), logit(cdf[chosen]), np.arange(chosen.size))
    counts = OutcomeCounts(marginal.n_rows, float(marginal.events.counts[1:-1].sum()), False, False)
    return replace(discrete_baseline(levels, boundaries, cdf[chosen]), counts=counts)


def choose_baseline(marginal: Marginal, choice: BaselineChoice, link: Link) -> Baseline:
    """Build the baseline that ``choice`` asks for.

    Raises
    ------
    ValueError
        With a message that continues "The outcome ...".
    """
    marginal = marginal.joined()  # so that splitting follow-up into episodes changes no knot
    events, is_spline = marginal.events, choice.kind == "spline"
    n_values = events.values.size
    if n_values == 0:
        raise ValueError("is censored in every row, so nothing bounds it from above")
    if marginal.exact.values.size == 0 and marginal.outlived[1] < events.values[0]:
        raise ValueError("is censored in every row, and one value fits all the intervals")
    if n_values == 1 and marginal.follow_up == np.inf:
        raise ValueError("is constant")
    if choice.kind == "cutpoints" and marginal.has_intervals and n_values > _MAX_ENDS:
        raise ValueError(
            f"has {n_values} distinct upper ends, and cutpoints allow {_MAX_ENDS} with interval "
            "censoring. Use a smooth baseline, such as Colr's"
        )
    floor, ceiling = _limits(marginal, choice)
    if choice.kind == "cutpoints" or n_values == 1:
        return _discrete(marginal, None)
    atoms = find_atoms(marginal, choice.ties, is_spline)
    if is_spline:  # a value at a limit can only be a point mass
        atoms[0] |= events.values[0] == floor
        atoms[-1] |= ceiling in marginal.exact.values[-1:]
    elif not atoms.all():
        atoms[-1] &= marginal.follow_up == np.inf  # the last cell would hold the survivors too
    if is_spline and n_values == 2 and marginal.has_intervals and marginal.follow_up == np.inf:
        atoms[:] = True  # two brackets tell h at one point only
    if atoms.all() and (is_spline or n_values <= choice.order + 1):
        return _discrete(marginal, choice.most_pieces if is_spline else None)
    resolved = max(float(events.without(atoms).counts.sum()) - marginal.n_open_below, 0.0)
    exact_below = not (marginal.has_intervals or atoms[0])
    exact_above = not (marginal.has_intervals or atoms[-1] or marginal.follow_up < np.inf)
    starts_late = _starts_late(marginal, floor)
    counts = OutcomeCounts(
        marginal.n_rows, resolved, exact_below, exact_above, starts_late, marginal.is_bracketed
    )
    if is_spline:
        return replace(_spline(marginal, choice, atoms, link), counts=counts)
    return replace(_bernstein(marginal, choice, atoms), counts=counts)
