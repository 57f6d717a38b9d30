"""Bounded summaries of columns. Their sums do not depend on how the rows were split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from tramdag_sm.arrays import Array
from tramdag_sm.rows.table import Column, to_column

#: Up to this many distinct values, a histogram is exact.
EXACT_VALUES = 2**17


@dataclass(frozen=True)
class Tally:
    """Distinct values in increasing order, and the number of rows at each."""

    values: Array
    counts: Array
    #: Whether some values stand for their neighbours too, so that their counts are not ties.
    is_sketch: bool = False

    @classmethod
    def of(cls, values: Array, counts: Array | None = None) -> "Tally":
        """Count ``values``, each standing for ``counts`` rows."""
        if counts is not None:
            distinct, inverse = np.unique(values, return_inverse=True)
            return cls(distinct, np.bincount(inverse, counts, distinct.size))
        ordered = np.sort(values)
        changes = ordered[1:] != ordered[:-1]
        if changes.all():
            return cls(ordered, np.broadcast_to(1.0, ordered.shape))
        edges = np.concatenate([[0], changes.nonzero()[0] + 1, [ordered.size]])
        return cls(ordered[edges[:-1]], (edges[1:] - edges[:-1]).astype(float))

    def at_most(self) -> Array:
        """Count the rows at or below each value."""
        if self.counts.strides == (0,) and (self.counts[:1] == 1).all():  # `of` found no ties
            return np.arange(1.0, self.counts.size + 1)
        return self.counts.cumsum()

    def without(self, flags: Array) -> "Tally":
        """Leave out the flagged values."""
        if not flags.any():
            return self
        return Tally(self.values[~flags], self.counts[~flags], self.is_sketch)

    def less(self, other: "Tally") -> "Tally | None":
        """Take away the rows of ``other`` at each value; None if no row is left."""
        _, here, there = np.intersect1d(self.values, other.values, True, return_indices=True)
        counts = np.array(self.counts)
        counts[here] -= other.counts[there]
        left = counts > 1e-9 * self.counts
        return Tally(self.values[left], counts[left], self.is_sketch) if left.any() else None

    def at_least(self, thresholds: Array) -> Array:
        """Count the rows at or above each threshold."""
        above = np.append(np.cumsum(self.counts[::-1])[::-1], 0.0)
        return above[np.searchsorted(self.values, thresholds)]


@dataclass(frozen=True)
class Moments:
    """The mean, spread and range of each of some columns."""

    weight: float
    mean: Array
    squares: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, columns: Array, weights: Array | None = None) -> "Moments":
        """Summarise a matrix of columns by rows."""
        mean = np.average(columns, axis=1, weights=weights)
        apart = columns - mean[:, None]
        squares = np.einsum("ij,ij->i", apart, apart if weights is None else apart * weights)
        weight = columns.shape[1] if weights is None else weights.sum()
        return cls(float(weight), mean, squares, columns.min(axis=1), columns.max(axis=1))

    def __add__(self, other: "Moments") -> "Moments":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        return Moments(
            weight,
            self.mean + apart * (other.weight / weight),
            self.squares + other.squares + apart**2 * (self.weight * other.weight / weight),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )


def _ordered_bits(values: Array) -> Array:
    """Map floats to integers in the same order."""
    bits, sign = (values + 0.0).view(np.uint64), np.uint64(1 << 63)
    return np.where(bits >= sign, ~bits, bits | sign)


@dataclass(frozen=True)
class Histogram:
    """Cells in increasing order, each with its least and greatest value and its rows.

    Values share a cell if they differ only in their last ``shift`` bits, the fewest that
    leave at most ``limit`` cells. So it needs no range in advance, and no random numbers.
    """

    low: Array
    high: Array
    counts: Array
    limit: int
    shift: int = 0

    @classmethod
    def of(cls, tally: Tally, limit: int = EXACT_VALUES) -> "Histogram":
        """Summarise a tally of at least one value."""
        values = tally.values.astype(float, copy=False)
        return cls(values, values, tally.counts, limit)._pooled()

    def _pooled(self, shift: int = 0) -> "Histogram":
        bits = _ordered_bits(self.low)
        changes = bits[1:] ^ bits[:-1]
        if changes.size >= self.limit:
            shift = max(shift, int(np.partition(changes, -self.limit)[-self.limit]).bit_length())
        starts = np.append(0, np.flatnonzero(changes >> np.uint64(shift)) + 1)
        high, counts = np.maximum.reduceat(self.high, starts), np.add.reduceat(self.counts, starts)
        return Histogram(self.low[starts], high, counts, self.limit, shift)

    def _joined(self, kept: Array | slice, others: Sequence["Histogram"]) -> "Histogram":
        """Put the ``kept`` cells and those of ``others`` in order."""
        low, high, counts = (
            np.concatenate([getattr(self, name)[kept], *(getattr(other, name) for other in others)])
            for name in ("low", "high", "counts")
        )
        order = np.argsort(low, kind="stable")
        return Histogram(low[order], high[order], counts[order], self.limit, self.shift)

    def __add__(self, other: "Histogram") -> "Histogram":
        return self._joined(slice(None), [other])._pooled(max(self.shift, other.shift))

    def refined(self, finer: Mapping[int, "Histogram"]) -> "Histogram":
        """Replace some cells, by index, with histograms of their own values."""
        kept = np.setdiff1d(np.arange(self.low.size), list(finer), assume_unique=True)
        return self._joined(kept, list(finer.values()))

    @property
    def mixed(self) -> Array:
        """Flag the cells that hold several values."""
        return self.low < self.high

    def tally(self) -> Tally:
        """Return true values of the data; a mixed cell's rows are shared by its two ends."""
        if not (mixed := self.mixed).any():
            return Tally(self.low, self.counts)
        values = np.column_stack([self.low, self.high])[np.column_stack([mixed | True, mixed])]
        return Tally(values, np.repeat(self.counts / (1 + mixed), 1 + mixed), is_sketch=True)

    def spread(self) -> Tally:
        """Return values evenly spaced in rank, for knots at quantiles of the distinct values."""
        if not (mixed := self.mixed).any():
            return self.tally()
        distinct = np.where(mixed, np.maximum(self.counts, 2.0), 1.0)
        ends = np.cumsum(distinct)
        ranks = np.linspace(0.0, ends[-1] - 1, int(min(ends[-1], 4 * self.limit)))
        anchors = np.column_stack([ends - distinct, ends - 1]).ravel()
        edges = np.column_stack([self.low, self.high]).ravel()
        values = np.interp(ranks, anchors, edges)
        # A much-tied value is kept as it is, and each cell's rows go to the values nearest to it.
        values = np.union1d(values, self.low[~mixed & (self.counts > 1e-4 * self.counts.sum())])
        below = np.cumsum(self.counts)
        before = np.where(mixed, below - self.counts * (1 - 1 / distinct), below)
        reached = np.interp(values, edges, np.column_stack([before, below]).ravel())
        return Tally(values, np.diff(reached, prepend=0.0), is_sketch=True)


def concatenate(columns: Sequence[Column], name: str) -> Column:
    """Join one column's pieces. Categories that differ between them are united and sorted."""
    if all(isinstance(column, pd.Categorical) for column in columns):
        first = columns[0].categories
        differ = any(not first.equals(column.categories) for column in columns)
        if differ and any(column.ordered for column in columns):
            raise ValueError(
                f"The ordered categories of {name!r} differ between partitions. State them once, "
                "with `.astype(pd.CategoricalDtype([...], ordered=True))`."
            )
        return union_categoricals(list(columns), sort_categories=differ)
    return to_column(pd.concat([pd.Series(column) for column in columns]).rename(name))
