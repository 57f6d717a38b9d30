"""Noticing that the rows dropped for missing values are unlike the rest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from tramdag_sm.arrays import Array
from tramdag_sm.errors import MissingDataWarning, listing, warn
from tramdag_sm.rows.dependence import cluster_options
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample, complete_rows, per_row
from tramdag_sm.rows.source import RowSource
from tramdag_sm.rows.table import fetch, missing_rows

_IMPUTE = "A fit with missing='impute' keeps them"
_SHARE = 0.05
_SHARE_OF_CAUSES = 0.01  # lower, because such blanks are seldom at random
_LEVEL = 0.01  # the chance of a warning when rows are dropped completely at random
_NOTABLE = 0.1  # a standardised difference
_MOST_ROWS, _MOST_LEVELS, _FEWEST = 20_000, 20, 5


def _features(values: pd.Series) -> Iterator[Array]:
    """Yield a number's ranks and their distance from the middle, or each level's indicator."""
    codes, levels = pd.factorize(values)
    if values.dtype.kind in "iufmM" and len(levels) > 2:
        ranks = values.rank().to_numpy(float)
        yield from (ranks, np.abs(ranks - ranks.mean()))
    elif len(levels) <= _MOST_LEVELS:
        yield from (codes == k for k in range(len(levels) == 2, len(levels)))


def _pvalue(x: Array, is_dropped: Array, clusters: Array | None) -> float:
    """Test that dropped and used rows have the same mean of ``x``."""
    dropped, total = int(is_dropped.sum()), is_dropped.size
    means = np.where(is_dropped, x[is_dropped].mean(), x[~is_dropped].mean())
    difference = np.ptp(means)
    pvalue = 2 * special.ndtr(-difference / x.std() * np.sqrt(dropped * (1 - dropped / total)))
    if x.dtype == bool:  # the normal approximation fails for a rare level
        count, law = x[is_dropped].sum(), (total, x.sum(), dropped)
        pvalue = 2 * min(stats.hypergeom.cdf(count, *law), stats.hypergeom.sf(count - 1, *law))
    if clusters is None:
        return pvalue
    # Clusters that are dropped whole differ by chance far more than rows do.
    sums = np.bincount(
        clusters, (x - means) * np.where(is_dropped, 1 / dropped, 1 / (dropped - total))
    )
    df = max(min(np.unique(clusters[side]).size for side in (is_dropped, ~is_dropped)) - 1, 1)
    error = np.sqrt(np.square(sums).sum() * (1 + 1 / df)) or 1e-300
    return max(pvalue, 2 * special.stdtr(df, -difference / error))


def _unlike(sample: Sample, groups: Any) -> list[str]:
    """List the variables in which the dropped rows differ, the most different first."""
    frame, offered = sample.frame, complete_rows(sample.frame, [], sample.selection.subset)
    rows, clusters = offered[:: -(-offered.size // _MOST_ROWS)], None
    for option in list(cluster_options(groups).values())[:1]:
        with suppress(ValueError):  # they may be given for the complete rows alone
            clusters = pd.factorize(per_row(frame, option, "groups").iloc[rows])[0] + 1
    columns = {name: fetch(frame, name).iloc[rows] for name in sample.variables}
    gaps = {name: missing_rows(values) for name, values in columns.items()}
    is_used, found = sample.mask[rows], []
    is_compared = np.any(
        [is_used, *(flags for flags in gaps.values() if flags is not None)], axis=0
    )
    for name, values in columns.items():
        kept = is_compared if gaps[name] is None else is_compared & ~np.asarray(gaps[name])
        is_dropped = ~is_used[kept]
        if _FEWEST <= is_dropped.sum() <= is_dropped.size - _FEWEST:
            for x in (x for x in _features(values[kept]) if x.std()):
                size = abs(x[is_dropped].mean() - x[~is_dropped].mean()) / x.std()
                found.append(
                    (
                        size,
                        _pvalue(x, is_dropped, None if clusters is None else clusters[kept]),
                        name,
                    )
                )
    notable = (
        name for size, p, name in sorted(found)[::-1] if size > _NOTABLE and p * len(found) < _LEVEL
    )
    return list(dict.fromkeys(notable))


def _blank_share(sample: Sample, cause: str, times: list[str]) -> float:
    """Return the share of the rows that have a time, but no cause."""
    frame, subset = sample.frame, sample.selection.subset
    offered, timed, known = (
        complete_rows(frame, names, subset).size for names in ([], times, [*times, cause])
    )
    return (timed - known) / max(offered, 1)


def warn_of_dropped_rows(
    rows: RowSource,
    groups: Any = None,
    remedy: str = _IMPUTE,
    causes: Sequence[tuple[str, list[str]]] = (),
) -> None:
    """Warn if over 5% of the rows were dropped for missing values, and differ from the rest.

    Warn instead if over 1% have a time but no cause, for ``causes`` as `Outcome.cause_columns`.
    """
    counts = rows.counts
    total = counts.used + counts.missing
    if counts.missing <= (_SHARE_OF_CAUSES if causes else _SHARE) * total:
        return
    sample = rows.thinned(_MOST_ROWS) if isinstance(rows, PartitionedRows) else rows.in_memory("")
    for cause, times in causes:
        if (share := _blank_share(sample, cause, times)) > _SHARE_OF_CAUSES:
            warn(
                f"{cause!r} is blank in {share:.1%} of the rows although they have a time, and "
                "those were dropped. If they are events of unknown cause, the incidences are too "
                "low. A fit with missing='impute', blank_cause='event' keeps them; see 'Competing "
                "risks' in the manual.",
                MissingDataWarning,
            )
            return
    if counts.missing > _SHARE * total and (names := _unlike(sample, groups)):
        warn(
            f"{counts.missing:,} of {total:,} rows ({counts.missing / total:.0%}) were dropped for "
            f"missing values, and they differ from the rest in {listing(names, 5)}. So the rest "
            f"may give biased coefficients and effects. {remedy}; see 'Missing values' in the "
            "manual.",
            MissingDataWarning,
        )
