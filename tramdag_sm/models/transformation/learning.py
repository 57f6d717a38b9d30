"""Choosing a baseline for each stratum, from rows in memory or from summaries of partitions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Outcome, Response
from tramdag_sm.formula.terms.strata import Strata
from tramdag_sm.models.transformation.baseline.bases import Baseline
from tramdag_sm.models.transformation.baseline.knots import choose_baseline
from tramdag_sm.models.transformation.baseline.marginal import Marginal
from tramdag_sm.models.transformation.baseline.transformation import Family, Transformation
from tramdag_sm.models.transformation.likelihood.links import LINKS
from tramdag_sm.models.transformation.options import Preset
from tramdag_sm.models.transformation.partial.small_strata import refuse_small_strata
from tramdag_sm.models.transformation.structure import TramStructure
from tramdag_sm.node.predictors import MAX_PARAMS
from tramdag_sm.node.structure import Survey
from tramdag_sm.rows.partitions.passes import compute, merge
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.summaries import EXACT_VALUES, Histogram, Tally

_TRIDIAGONAL_FROM = 60
_CI_COEFFICIENTS = 200  # about the most that the curves of ci() have in all, for speed


def smooth_structure(kind: Preset, survey: Survey, marginals: list[Marginal]) -> TramStructure:
    """Choose each stratum's baseline, and refuse a model past the limits."""
    outcome, predictors = survey.outcome, survey.predictors
    choice, link, n_curves = kind.choice, LINKS[kind.link], predictors.n_curves
    if outcome.labels is not None and not kind.is_linear:
        choice = replace(choice, kind="cutpoints")
    elif not outcome.is_quantity:
        raise ValueError(
            f"{kind.name} needs a numeric outcome, and {outcome.name!r} is not. Use Polr."
        )
    if outcome.causes is not None and choice.kind == "spline":
        # No data limit a spline's mass before the first entry, and it would enter every incidence.
        choice = replace(choice, from_first_entry=True)
    if predictors.changes_baseline:
        most = min(max(_CI_COEFFICIENTS // n_curves - 2, 8), choice.most_pieces)
        choice = replace(choice, most_pieces=most)
    refuse_small_strata(kind, predictors, marginals, penalized=True)  # before any baseline fails
    baselines = []
    for marginal, stratum in zip(marginals, predictors.strata.names, strict=True):
        try:
            baselines.append(choose_baseline(marginal, choice, link))
        except ValueError as error:
            where = f" in the stratum {stratum}" if stratum else ""
            n_times = marginal.events.values.size
            is_last = n_times == 1 and marginal.survivors and marginal.follow_up == np.inf
            if outcome.causes is not None and (is_last or not n_times):
                when = " before the last time" if is_last else ""
                raise ValueError(
                    f"No row{where} has {outcome.causes.words}{when}, so it has no baseline for "
                    "that cause. Merge strata or causes, or use Coxph with `partial=True`."
                ) from None
            raise ValueError(f"The outcome {outcome.quoted}{where} {error}.") from None
    is_penalized = 2 * sum(baseline.is_penalized for baseline in baselines) > len(baselines)
    refuse_small_strata(kind, predictors, marginals, is_penalized)
    n_baseline = n_curves * sum(baseline.size for baseline in baselines)
    tridiagonal = (
        n_baseline >= _TRIDIAGONAL_FROM
        and n_curves == 1
        and all(baseline.kind == "cutpoints" for baseline in baselines)
        and not any(marginal.has_intervals for marginal in marginals)
    )
    n_dense = predictors.layout.n_outer + (0 if tridiagonal else n_baseline)
    if n_dense > MAX_PARAMS:
        raise ValueError(
            f"{survey.formula!r} would have {n_dense:,} parameters, and the limit is "
            f"{MAX_PARAMS:,}. Use fewer levels or strata."
        )
    family = Family(link, Transformation(baselines, n_curves), predictors.layout, tridiagonal)
    follow_up = max(marginals, key=lambda marginal: marginal.last_value).follow_up
    outlived = np.array([marginal.follow_up < np.inf for marginal in marginals])
    return TramStructure(
        **vars(survey),
        family=family,
        follow_up=follow_up,
        outlived=None if outcome.causes is None else outlived,
    )


def by_stratum(
    response: Response, codes: Array | None, repeats: Array | None
) -> Iterator[tuple[int, Response, Array | None]]:
    """Yield each stratum that has rows, with their response and frequency weights."""
    if codes is None:
        yield 0, response, repeats
        return
    order = np.argsort(codes, kind="stable")
    for stratum, rows in enumerate(np.split(order, np.cumsum(np.bincount(codes))[:-1])):
        if rows.size:
            yield stratum, response.take(rows), None if repeats is None else repeats[rows]


_MOST_REFINEMENTS = 6
_REFINED_VALUES = 2**20  # in all the cells that one pass looks into
_HEAVY = 0.01  # a share of the rows, below that of any point mass
_END_CELLS = 12  # outliers, floors and top codes are judged among so many values


@dataclass(frozen=True)
class MarginalSummary:
    """The parts of a `Marginal`, in a form that adds up."""

    #: Histograms of the marginal's tallies that have rows, by their names.
    histograms: dict[str, Histogram]
    has_intervals: bool
    outlived: tuple[float, float]
    n_open_below: float

    @classmethod
    def of(cls, response: Response, repeats: Array | None, limit: int) -> "MarginalSummary":
        """Summarise some rows."""
        marginal = Marginal.of(response, repeats)
        tallies = {k: getattr(marginal, k) for k in ("events", "survivors", "entries", "starts")}
        if not response.is_exact:  # another partition may hold intervals
            tallies["exact"] = marginal.exact
        return cls(
            {k: Histogram.of(t, limit) for k, t in tallies.items() if t and t.values.size},
            marginal.has_intervals,
            marginal.outlived,
            marginal.n_open_below,
        )

    def __add__(self, other: "MarginalSummary") -> "MarginalSummary":
        lows, highs = zip(self.outlived, other.outlived, strict=True)
        return MarginalSummary(
            merge(self.histograms, other.histograms),
            self.has_intervals or other.has_intervals,
            (min(lows), max(highs)),
            self.n_open_below + other.n_open_below,
        )

    def marginal(self) -> Marginal:
        """Return what chooses the baseline."""
        tallies = {name: histogram.tally() for name, histogram in self.histograms.items()}
        events, exact = (tallies.get(k, Tally(*np.empty((2, 0)))) for k in ("events", "exact"))
        exact = exact if self.has_intervals else events
        survivors, entries, starts = map(tallies.get, ("survivors", "entries", "starts"))
        return Marginal(events, exact, survivors, entries, self.outlived, self.n_open_below, starts)


def summarise_strata(outcome: Outcome, strata: Strata, part: Sample) -> dict[int, MarginalSummary]:
    """Summarise a partition's response in each stratum."""
    limit = max(EXACT_VALUES // strata.cells.size, 2**12)
    groups = by_stratum(outcome.response(part.table), strata.codes(part.table), part.repeats)
    return {k: MarginalSummary.of(response, repeats, limit) for k, response, repeats in groups}


def _unresolved(events: Histogram, baseline: Baseline) -> Array:
    """Find the mixed cells that matter: at a knot, at either end, or heavy enough for a tie."""
    wanted = events.counts >= _HEAVY * events.counts.sum()
    wanted[:_END_CELLS] = wanted[-_END_CELLS:] = True
    knots = baseline.axis.values if baseline.support is None else baseline.support
    wanted[np.maximum(np.searchsorted(events.low, knots, "right") - 1, 0)] = True
    return np.flatnonzero(wanted & events.mixed)


#: By stratum, some cells of its histogram: their indices, lows and highs.
_Cells = Mapping[int, tuple[Array, Array, Array]]


def _look_closer(
    outcome: Outcome, strata: Strata, cells: _Cells, limit: int, part: Sample
) -> dict[int, dict[int, Histogram]]:
    """Make a histogram within each stratum's ``cells``."""
    found: dict[int, dict[int, Histogram]] = {}
    groups = by_stratum(outcome.response(part.table), strata.codes(part.table), part.repeats)
    for stratum, response, repeats in groups:
        events, (indices, lows, highs) = Marginal.of(response, repeats).events, cells[stratum]
        starts = np.searchsorted(events.values, lows)
        stops = np.searchsorted(events.values, highs, "right")
        found[stratum] = {
            int(k): Histogram.of(Tally(events.values[a:b], events.counts[a:b]), limit)
            for k, a, b in zip(indices, starts, stops, strict=True)
            if a < b
        }
    return found


def refined_structure(
    kind: Preset, survey: Survey, rows: PartitionedRows, found: Mapping[int, MarginalSummary]
) -> TramStructure:
    """Choose the baselines. While one depends on a cell of several values, a pass looks into it."""
    outcome, strata = survey.outcome, survey.predictors.strata
    summaries = [found[stratum] for stratum in range(strata.cells.size)]
    stratifying = [name for factor in strata.factors for name in factor.expression.variables]
    narrow = rows.reading(dict.fromkeys(outcome.variables + stratifying))
    for remaining in range(_MOST_REFINEMENTS, -1, -1):
        marginals = [summary.marginal() for summary in summaries]
        structure, cells = smooth_structure(kind, survey, marginals), {}
        for stratum, baseline in enumerate(structure.baselines):
            events = summaries[stratum].histograms["events"]
            if baseline.axis.is_discrete and events.mixed.any():
                raise ValueError(
                    f"The outcome {outcome.name!r} has over {events.limit:,} distinct values, too "
                    "many to be levels on a Dask DataFrame. Round it, or use Colr's defaults."
                )
            indices = _unresolved(events, baseline)
            cells[stratum] = indices, events.low[indices], events.high[indices]
        count = sum(indices.size for indices, _, _ in cells.values())
        if not count or not remaining:
            break
        limit = max(_REFINED_VALUES // count, 64)
        (finer,) = compute(narrow.total(partial(_look_closer, outcome, strata, cells, limit)))
        for stratum, within_cells in finer.items():
            histograms = summaries[stratum].histograms
            histograms["events"] = histograms["events"].refined(within_cells)
    return structure
