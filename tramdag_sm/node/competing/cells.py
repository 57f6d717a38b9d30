"""From the causes' cumulative hazards to the chance of ending in each cell, by each cause.

This is the product integral of Aalen and Johansen (1978). Within a stretch of time the causes
share the failures as they share the hazard. At a point mass each has the discrete hazard of its
own model, and those add. Either way the chances and the survival add up to one.
"""

from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.node.competing.grid import Grid

_TINY = 1e-300


class Span:
    """The grid's cells up to the last of ``at``, and then one from the grid to each of ``at``."""

    def __init__(self, grid: Grid, at: Array) -> None:
        #: How many of the grid's cells end by each time, and by the last.
        self.counts = grid.times.searchsorted(at, "right")
        self.size = size = int(self.counts.max(initial=0))
        self.ends = np.append(grid.times[:size], at)
        #: The number of the grid's cells before each cell.
        self.before = np.append(np.arange(size), self.counts)
        self.is_atom = np.append(grid.is_atom[:size], np.zeros(at.size, bool))
        self.starts = np.append(-np.inf, grid.times)[self.before]
        is_point = self.is_atom | np.isinf(self.starts)
        #: The mean time of the failures in each cell.
        self.centres = np.where(is_point, self.ends, (self.starts + self.ends) / 2)

    def payoffs(self, integrate: bool) -> Array:
        """Return what a failure in each cell adds to the incidence or its integral, by times."""
        at, cells = self.ends[self.size :], np.arange(self.size)[:, None]
        counted = np.vstack([cells < self.counts, np.eye(at.size)])
        return counted * (at - self.centres[:, None]) if integrate else counted


class Cells:
    """The cells of a `Span` in some rows. Arrays run by cause, row and cell.

    Parameters
    ----------
    span : Span
    cumulative : ndarray
        The cumulative hazards at the cells' ends.
    is_open : ndarray of bool
        False where a cause's baseline has ended.
    """

    def __init__(self, span: Span, cumulative: Array, is_open: Array) -> None:
        self.span, self.is_open = span, is_open
        cumulative = np.minimum(cumulative, 1 / _TINY)
        started = np.pad(cumulative, ((0, 0), (0, 0), (1, 0))).take(span.before, axis=2)
        self.rises = np.maximum(cumulative - started, 0.0) * is_open
        #: The causes' shares are proportional to these.
        self.rates = self.rises
        if span.is_atom.any():
            self.rates = np.where(span.is_atom, -np.expm1(-self.rises), self.rises)
        self.total = total = np.maximum(self.rates.sum(axis=0), _TINY)
        # Discrete hazards that add up to more than one are scaled down.
        self.failing = np.where(span.is_atom, np.minimum(total, 1.0), -np.expm1(-total))
        self.staying = np.where(span.is_atom, 1 - self.failing, np.exp(-total))
        reached = np.pad(self.staying[:, : span.size], ((0, 0), (1, 0)), constant_values=1.0)
        #: The survival up to each cell.
        self.alive = reached.cumprod(axis=1).take(span.before, axis=1)

    @cached_property
    def masses(self) -> Array:
        """The chance of ending in each cell by each cause."""
        return self.rates * (self.alive * self.failing / self.total)

    @property
    def survival(self) -> Array:
        """The chance of outliving each of the span's own times: rows by times."""
        return (self.alive * self.staying)[:, self.span.size :]

    def pull_back(self, payoffs: Array) -> Array:
        """Differentiate each row's sum of ``payoffs * masses`` in the cumulative hazards."""
        span, total, size = self.span, self.total, self.span.size
        mean = (payoffs * self.rates).sum(axis=0) / total
        later = self._by_start(mean * self.alive * self.failing)[:, ::-1].cumsum(axis=1)[:, ::-1]
        later = np.pad(later, ((0, 0), (0, span.counts.size)))
        # The total hazard raises the failures in its cell, and takes from all the later ones.
        by_total = self.alive * mean * self.staying - later
        if span.is_atom.any():
            of_atoms = self.alive * mean - later / np.maximum(self.staying, _TINY)
            by_total = np.where(span.is_atom, np.where(total < 1, of_atoms, 0.0), by_total)
        slopes = (payoffs - mean) * (self.alive * self.failing / total) + by_total
        if span.is_atom.any():
            slopes *= np.where(span.is_atom, 1 - self.rates, 1.0)
        slopes *= self.is_open
        slopes[..., :size] -= self._by_start(slopes)
        return slopes

    def _by_start(self, values: Array) -> Array:
        """Add up, for each of the grid's cells, the values of the cells that start at its end."""
        size, counts = self.span.size, self.span.counts
        sums = np.zeros((*values.shape[:-1], size))
        sums[..., :-1] = values[..., 1:size]
        for k in np.flatnonzero(counts):
            sums[..., counts[k] - 1] += values[..., size + k]
        return sums
