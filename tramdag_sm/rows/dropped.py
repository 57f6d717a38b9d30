"""Noticing that the rows dropped for missing values are unlike the rest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special, stats

from tramdag_sm.arrays import Array
from tramdag_sm.errors import MissingDataWarning, listing, warn
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample, complete_rows
from tramdag_sm.rows.source import RowSource
from tramdag_sm.rows.table import fetch, missing_rows

_IMPUTE = "A fit with missing='impute' keeps them"
_SHARE = 0.05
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


def _differences(values: pd.Series, is_dropped: Array) -> Iterator[tuple[float, float]]:
    """Yield each feature's standardised difference between dropped and used rows, and p-value."""
    dropped, total = int(is_dropped.sum()), is_dropped.size
    for x in _features(values) if _FEWEST <= dropped <= total - _FEWEST else ():
        if spread := x.std():
            difference = abs(x[is_dropped].mean() - x[~is_dropped].mean()) / spread
            pvalue = 2 * special.ndtr(-difference * np.sqrt(dropped * (1 - dropped / total)))
            if x.dtype == bool:  # the normal approximation fails for a rare level
                count, law = x[is_dropped].sum(), (total, x.sum(), dropped)
                tails = stats.hypergeom.cdf(count, *law), stats.hypergeom.sf(count - 1, *law)
                pvalue = 2 * min(tails)
            yield difference, pvalue


def _unlike(sample: Sample) -> list[str]:
    """List the variables in which the dropped rows differ, the most different first."""
    offered = complete_rows(sample.frame, [], sample.selection.subset)
    rows = offered[:: -(-offered.size // _MOST_ROWS)]
    columns = {name: fetch(sample.frame, name).iloc[rows] for name in sample.variables}
    gaps = {name: missing_rows(values) for name, values in columns.items()}
    is_used, is_blank = sample.mask[rows], np.zeros(rows.size, bool)
    for flags in (flags for flags in gaps.values() if flags is not None):
        is_blank |= flags
    found = []
    for name, values in columns.items():
        kept = (is_used | is_blank) & (True if gaps[name] is None else ~np.asarray(gaps[name]))
        found += [(*each, name) for each in _differences(values[kept], ~is_used[kept])]
    notable = (
        name for size, p, name in sorted(found)[::-1] if size > _NOTABLE and p * len(found) < _LEVEL
    )
    return list(dict.fromkeys(notable))


def warn_of_dropped_rows(rows: RowSource, remedy: str = _IMPUTE) -> None:
    """Warn if over 5% of the rows were dropped for missing values, and differ from the rest."""
    counts = rows.counts
    if counts.missing <= _SHARE * (total := counts.used + counts.missing):
        return
    sample = rows.thinned(_MOST_ROWS) if isinstance(rows, PartitionedRows) else rows.in_memory("")
    if names := _unlike(sample):
        warn(
            f"{counts.missing:,} of {total:,} rows ({counts.missing / total:.0%}) were dropped for "
            f"missing values, and they differ from the rest in {listing(names, 5)}. So the rest "
            f"may give biased coefficients and effects. {remedy}; see 'Missing values' in the "
            "manual.",
            MissingDataWarning,
        )
