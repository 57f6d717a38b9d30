"""An outcome's marginal distribution, which places the knots, and its point masses."""

from dataclasses import dataclass, replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Response
from tramdag_sm.rows.summaries import Tally

# A heap is a value with this share of the rows and this many: (4%, 5) or (2%, 30).
_HEAPS = ((0.04, 5), (0.02, 30))

_MOST_BRACKETS, _ROWS_PER_END = 31, 3


@dataclass(frozen=True)
class Marginal:
    """What a baseline needs to know of the outcome, ignoring covariates."""

    #: Exact values, and the upper ends of left- and interval-censored rows.
    events: Tally
    #: The exact values alone: ``events`` itself, unless some rows are intervals.
    exact: Tally
    #: Times of right censoring.
    survivors: Tally | None = None
    entries: Tally | None = None
    #: The least and greatest finite lower end of a censored row.
    outlived: tuple[float, float] = (np.inf, -np.inf)
    #: The number of left-censored rows.
    n_open_below: float = 0.0
    #: The lower ends that go with ``events``, if those are few.
    starts: Tally | None = None

    @classmethod
    def of(cls, response: Response, counts: Array | None) -> "Marginal":
        """Tally a response; ``counts`` are frequency weights."""

        def tally(values: Array, rows: Array | slice) -> Tally:
            return Tally.of(values[rows], None if counts is None else counts[rows])

        entries = None if response.entry is None else tally(response.entry, slice(None))
        if response.is_exact:
            return cls(events := Tally.of(response.upper, counts), events, None, entries)
        ended, is_range = response.upper < np.inf, response.lower < response.upper
        survivors = None if ended.all() else tally(response.lower, ~ended)
        events, ends = tally(response.upper, ended), response.lower[is_range]
        exact = tally(response.upper, ~is_range) if (ended & is_range).any() else events
        finite = ends[ends > -np.inf]
        extremes = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        is_open = ended & (response.lower == -np.inf)
        n_open = is_open.sum() if counts is None else counts[is_open].sum()
        starts = tally(response.lower, ended) if events.values.size <= _MOST_BRACKETS else None
        return cls(events, exact, survivors, entries, extremes, float(n_open), starts)

    def joined(self) -> "Marginal":
        """Cancel each entry against a row censored at that time, which it continues."""
        if self.entries is None:
            return self
        survivors = self.survivors or Tally(np.empty(0), np.empty(0))
        entries = self.entries.less(survivors)
        is_delayed = entries is not None and entries.values[-1] > -np.inf
        survivors_left = survivors.less(self.entries)
        joined = replace(self, survivors=survivors_left, entries=entries if is_delayed else None)
        if self.has_intervals:
            return joined
        left = survivors_left.values if survivors_left else np.empty(0)
        return replace(joined, outlived=(left.min(initial=np.inf), left.max(initial=-np.inf)))

    @property
    def n_rows(self) -> float:
        """The number of rows."""
        return sum(float(tally.counts.sum()) for tally in (self.events, self.survivors) if tally)

    @property
    def has_intervals(self) -> bool:
        """Whether some row has a censored, finite upper end."""
        return self.exact is not self.events

    @property
    def is_bracketed(self) -> bool:
        """Whether the rows are intervals that share a few ends, as income bands are."""
        ends, exact = self.events, self.exact.values.size
        if not self.has_intervals or exact > 2:
            return False
        return bool(ends.values.size <= min(_MOST_BRACKETS, ends.counts.sum() / _ROWS_PER_END))

    @property
    def is_censored(self) -> bool:
        """Whether the events' own distribution misstates the outcome's."""
        return self.survivors is not None or self.entries is not None

    def gaps(self) -> Array:
        """Return the stretches between brackets that no row lies in, such as from 9 to 10."""
        if self.starts is None or not self.is_bracketed:
            return np.empty((0, 2))
        ends = self.events.values
        above = np.nextafter(ends, np.inf)
        covering = self.events.at_least(above) - self.starts.at_least(above)
        starts = self.starts.values
        resumes = np.append(starts, self.outlived[1])[starts.searchsorted(above)]
        pairs = np.column_stack([ends, resumes])
        is_empty = (covering <= 1e-12 * self.events.counts.sum()) & (resumes > ends)
        return pairs[is_empty & ~np.isin(pairs, self.exact.values).any(axis=1)]

    @property
    def last_value(self) -> float:
        """The greatest value at which any row was seen."""
        return float(self.follow_up if self.follow_up < np.inf else self.events.values[-1])

    @property
    def follow_up(self) -> float:
        """The last censoring time, if some row outlives every event; else infinity."""
        if self.survivors is None or self.survivors.values[-1] < self.events.values[-1]:
            return np.inf
        return float(self.survivors.values[-1])

    def cdf(self) -> Array:
        """Estimate P(Y <= value) at each event by Kaplan-Meier, kept below one."""
        values, counts = self.events.values, self.events.counts
        if not self.is_censored:
            below = self.events.at_most()
            below /= below[-1] + 0.5
            return below
        at_risk = counts[::-1].cumsum()[::-1] + 0.5
        if self.survivors is not None:
            at_risk += self.survivors.at_least(values)
        if self.entries is not None:
            at_risk = np.maximum(at_risk - self.entries.at_least(values), counts + 0.5)
        return np.minimum(1 - np.cumprod(1 - counts / at_risk), 1 - 1e-12)


def _on_lattice(values: Array) -> bool:
    """Whether the values are whole multiples of one step, as counts in any unit are."""
    gaps = np.diff(values)
    steps = gaps / gaps.min()
    return bool(steps.sum() <= 50 * values.size and np.abs(steps - steps.round()).max() < 1e-2)


def _end_heaps(counts: Array) -> Array:
    """Flag a floor or a top code that is small, but stands out from its neighbours.

    Its rows may lie any distance beyond it, so even a few can pull on the coefficients.
    """
    atoms = np.zeros(counts.size, bool)
    if counts.size >= 20:
        for end, near in ((0, counts[1:11]), (-1, counts[-11:-1])):
            atoms[end] = counts[end] >= max(5, 2.5 * near.max())
    return atoms


def _tied(exact: Tally, total: float, force: bool, small_ends: bool) -> Array:
    counts = exact.counts
    heaps = counts >= min(max(share * total, rows) for share, rows in _HEAPS)
    if counts.size > 2 and not heaps.any():
        return np.ones_like(heaps) if force else _end_heaps(counts) & small_ends
    # Ties are judged against the rarest value, so that repeating every row changes nothing.
    rest = counts[~heaps]
    mostly = rest.size < 10 or (rest > rest.min()).mean() > 0.3 or _on_lattice(exact.values)
    return heaps | (mostly and not exact.is_sketch)


def find_atoms(marginal: Marginal, ties: str, small_ends: bool) -> Array:
    """Flag the events' values that are point masses.

    Heaps among otherwise distinct values (zeros, a top code) are point masses within a
    continuous outcome. If the other exact values are counts or mostly tied too, all are.
    ``small_ends`` also looks for smaller heaps at the two extremes.
    """
    events, exact = marginal.events, marginal.exact
    atoms = np.zeros(events.values.size, bool)
    if ties == "exact" or not exact.values.size:
        return atoms
    tied = _tied(exact, events.counts.sum(), ties == "interval", small_ends)
    if exact is events:
        return tied
    # Beside intervals, the outcome is discrete only if several exact values each recur.
    are_repeated = exact.values.size > 2 and exact.counts.sum() > 2 * exact.values.size
    if tied.all() and (ties == "interval" or are_repeated):
        return np.ones_like(atoms)
    return np.isin(events.values, exact.values[tied & (exact.counts >= 5)])
