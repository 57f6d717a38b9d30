"""Robust variances over partitions. Clusters may span any of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.rows.dependence import Dependence, multiply_out, sum_rows
from tramdag_sm.rows.partitions.passes import Job, merge, task, total
from tramdag_sm.rows.partitions.recipe import Recipe
from tramdag_sm.rows.sample import Sample
from tramdag_sm.threads import row_blocks

if TYPE_CHECKING:
    from tramdag_sm.rows.partitions.rows import PartitionedRows

MAX_SIZE = 5000  # the side of a sandwich's middle, which every task returns whole
_BLOCK_ROWS, _ROWS_PER_BUCKET, _MOST_BUCKETS = 65_536, 200_000, 256

#: The labels of some clusters, with a column for each variable, and their sums of the terms.
Totals = tuple[pd.DataFrame, Any]
#: For each clustering, the totals of the clusters whose labels hash alike.
Bucket = dict[int, list[Totals]]
#: Gives some rows' terms of a sum: a dense or sparse matrix with a row for each.
TermsOfSum = Callable[[Sample], Any]
#: The columns that define each clustering: one, or two for the intersections of two-way clusters.
Keys = Sequence[Sequence[str]]


def _add_by_cluster(labels: pd.DataFrame, terms: Any) -> Totals:
    codes = labels.groupby(list(labels.columns), sort=False).ngroup().to_numpy()
    return labels.iloc[np.unique(codes, return_index=True)[1]], sum_rows(terms, codes)


def _hashable(labels: pd.Series) -> pd.Series:
    """Give equal labels one form: a partition with a gap holds integers as floats."""
    if labels.dtype.kind in "mM":
        return labels.dt.as_unit("s")
    return labels + 0.0 if labels.dtype.kind in "iuf" else labels.astype(str)


def _buckets(labels: pd.DataFrame, count: int) -> Array:
    alike = {k: _hashable(column) for k, column in labels.items()}
    hashes = pd.util.hash_pandas_object(pd.DataFrame(alike), index=False).to_numpy()
    return (hashes % np.uint64(count)).astype(int)


def _blocks(recipe: Recipe, part: Sample) -> Iterator[Sample]:
    """Cut a partition up, since its rows' scores take several times its own memory."""
    frame = part.frame
    for rows in row_blocks(len(frame), len(frame) if recipe.has_groups else _BLOCK_ROWS):
        if (sample := recipe.select(frame.iloc[rows], part.partition)).table.n_rows:
            yield sample


def _deal(
    recipe: Recipe, keys: Keys, n_buckets: int, terms_of: TermsOfSum, part: Sample
) -> list[Bucket]:
    """Sum a partition's terms by cluster, and deal the clusters out to buckets."""
    dealt: list[Bucket] = [{} for _ in range(n_buckets)]
    for block in _blocks(recipe, part):
        terms, table = terms_of(block), block.table
        for key, names in enumerate(keys):
            labels = pd.DataFrame({k: np.asarray(table[name]) for k, name in enumerate(names)})
            labels, totals = _add_by_cluster(labels, terms)
            order = np.argsort(buckets := _buckets(labels, n_buckets))
            labels, totals = labels.iloc[order], totals[order]
            edges = np.searchsorted(buckets[order], np.arange(n_buckets + 1))
            for bucket, start, stop in zip(dealt, edges, edges[1:], strict=False):
                if start < stop:
                    bucket.setdefault(key, []).append((labels[start:stop], totals[start:stop]))
    return dealt


def _bucket(number: int, dealt: list[Bucket] | None) -> Bucket:
    return {} if dealt is None else dealt[number]


def _ones(part: Sample) -> Array:
    return np.ones((part.table.n_rows, 1))


def _products(totals: Any) -> Array:
    return multiply_out([(totals, totals)])


def _square(summarise: Callable[[Any], Any], *pieces: Bucket) -> dict[int, tuple[int, Any]]:
    """Finish a bucket's clusters. For each clustering, return their number and their summary."""
    squares = {}
    for key, partial_totals in reduce(merge, pieces).items():
        labels, terms = zip(*partial_totals, strict=True)
        stacked = sparse.vstack(terms, "csr") if sparse.issparse(terms[0]) else np.vstack(terms)
        totals = _add_by_cluster(pd.concat(labels), stacked)[1]
        squares[key] = totals.shape[0], summarise(totals)
    return squares


def by_cluster(
    rows: "PartitionedRows",
    keys: Keys,
    terms_of: TermsOfSum = _ones,
    summarise: Callable[[Any], Any] = _products,
) -> Job:
    """For each of ``keys``, count the clusters and summarise their totals of the terms."""
    count = int(np.clip(rows.counts.used // _ROWS_PER_BUCKET, 1, _MOST_BUCKETS))
    dealt = rows.each(partial(_deal, rows.recipe, keys, count, terms_of))
    buckets = ([task(partial(_bucket, k), part) for part in dealt] for k in range(count))
    return total([task(partial(_square, summarise), *pieces) for pieces in buckets])


def row_products(recipe: Recipe, terms_of: TermsOfSum, part: Sample) -> Array:
    """Sum the outer products of the terms of a partition's independent rows."""
    blocks = _blocks(recipe, part)
    products = (Dependence().products(terms_of(block), block.repeats, 0.0) for block in blocks)
    return reduce(merge, map(multiply_out, products))


def per_copy(terms_of: TermsOfSum, part: Sample) -> Any:
    """Scale the terms of a person who stands for several, whose squares then add up."""
    repeats = part.repeats
    return terms_of(part) if repeats is None else sparse.diags(repeats**-0.5) @ terms_of(part)


def row_summary(
    recipe: Recipe, terms_of: TermsOfSum, summarise: Callable[[Any], Any], part: Sample
) -> Any:
    return reduce(merge, (summarise(terms_of(block)) for block in _blocks(recipe, part)))
