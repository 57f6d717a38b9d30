"""The joint distribution of a time and its cause, in each of some rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.node.competing.cells import Cells, Span
from tramdag_sm.node.competing.grid import Grid
from tramdag_sm.node.conditional import OrderedConditional
from tramdag_sm.threads import row_blocks

_CELLS = 2**16  # held at once, so that they stay in the cache
_LEAST_ALIVE = 1e-10  # below this, differences of incidences are rounding error


def no_horizon(outcome: Outcome, what: str) -> ValueError:
    """Word the refusal of something that depends on the hazards after all follow-up."""
    assert outcome.causes is not None
    name, causes = outcome.name, outcome.causes
    return ValueError(
        f"{what} has no horizon, and {name!r} has competing risks. Ask for a cumulative incidence, "
        f'as in "{name} <= 5 and {causes.name} == {causes.labels[0]!r}", or give `time_lost=` or '
        "`rmst=`."
    )


@dataclass(frozen=True, eq=False)
class CompetingConditional:
    """It answers as an `OrderedConditional` does for the time to any cause, and also by cause.

    Nothing follows a censored node in a graph, so it has no derivatives of its draws.
    """

    outcome: Outcome
    grid: Grid
    causes: Sequence[OrderedConditional]
    #: As `Structure.closings`, for each cause.
    closings: Sequence[Array]

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.causes[0].n_rows

    def _with(self, causes: Any) -> "CompetingConditional":
        return CompetingConditional(self.outcome, self.grid, list(causes), self.closings)

    def take(self, rows: Array | slice) -> "CompetingConditional":
        return self._with(cause.take(rows) for cause in self.causes)

    def nudged(self, equation: int, step: float) -> "CompetingConditional":
        """Add ``step`` to one cause's linear predictor."""
        return self._with(c.nudged(0, step * (k == equation)) for k, c in enumerate(self.causes))

    def given(self, effects: Array) -> "CompetingConditional":
        """Condition on the random effects, of which each cause has its own."""
        own = np.split(effects, len(self.causes), axis=1)
        return self._with(cause.given(each) for cause, each in zip(self.causes, own, strict=True))

    def compacted(self) -> "CompetingConditional":
        return self._with(cause.compacted() for cause in self.causes)

    def _blocks(self, span: Span) -> Iterator[tuple[slice, "CompetingConditional", Cells]]:
        for rows in row_blocks(self.n_rows, _CELLS // span.ends.size + 1):
            part = self.take(rows)
            stratum = part.causes[0].covariates.stratum
            ends = np.array(self.closings)[:, [0] if stratum is None else stratum]
            cumulative = np.array([-cause.sf(span.ends, log=True) for cause in part.causes])
            # A cause's hazard stays at zero once its steps end.
            yield rows, part, Cells(span, cumulative, span.ends < ends[..., None])

    def incidence(self, at: Array, integrate: bool = False) -> Array:
        """Return the cumulative incidences, or their integrals: causes by rows by times."""
        span, found = Span(self.grid, at), np.empty((len(self.causes), self.n_rows, at.size))
        payoffs = span.payoffs(integrate)
        for rows, _, cells in self._blocks(span):
            found[:, rows] = cells.masses @ payoffs
        return found

    def incidence_sum(
        self, at: Array, factors: Array, weights: Any, integrate: bool = False
    ) -> tuple[Array, Any]:
        """Sum ``factors * incidence`` in each row. Also return the gradient under ``weights``."""
        span, values = Span(self.grid, at), np.empty(self.n_rows)
        payoffs, shape = span.payoffs(integrate).T, (len(self.causes), self.n_rows, at.size)
        is_shared = np.ndim(factors) < 2 or factors.shape[-2] == 1
        factors = np.broadcast_to(factors, shape)
        is_matrix, size = sparse.issparse(weights), sum(c.params.size for c in self.causes)
        sums: Any = sparse.csc_array(weights) if is_matrix else np.atleast_2d(weights)
        gradient = np.zeros((sums.shape[0], size))
        for rows, part, cells in self._blocks(span):
            by_mass = factors[:, slice(1) if is_shared else rows] @ payoffs
            values[rows] = (by_mass * cells.masses).sum(axis=(0, 2))
            if weights is not None:
                some = sums[:, rows]
                used = np.unique(some.indices) if is_matrix else slice(None)
                slopes = zip(part.causes, cells.pull_back(by_mass), strict=True)
                gradient[used] += np.hstack(
                    [cause.hazard_jacobian(span.ends, each, some[used]) for cause, each in slopes]
                )
        return values, gradient if is_matrix else gradient[0]

    def remaining(
        self, at: Array, drops: Array, since: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """As `OrderedConditional.remaining`, with ``drops`` that may run by cause."""
        drops = np.broadcast_to(drops, (len(self.causes), at.size))
        ahead, times = drops[..., None] * (at[:, None] > since), np.append(at, since)
        later, passed = np.split(self.incidence(times), [at.size], axis=2)
        totals, alive = ahead.sum(axis=1)[:, None], np.maximum(1 - passed.sum(0), _LEAST_ALIVE)
        means = (later @ ahead - passed * totals).sum(axis=0) / alive

        def gradient(weights: Array) -> Array:
            weights = weights / alive
            factors = np.dstack([weights @ ahead.swapaxes(1, 2), weights * (means - totals)])
            return self.incidence_sum(times, factors, np.ones(self.n_rows))[1]

        return means, gradient

    def probability(
        self, truth: Callable[[Array], Array], cuts: Array, weights: Any
    ) -> tuple[Array, Any]:
        """As `Conditional.probability`. The ``truth`` may run by cause and then by row."""
        if cuts.size and np.ptp(cuts, axis=1).any():
            raise ValueError(
                f"{self.outcome.name!r} has competing risks, so it is compared only with times "
                "that are the same in every row. Ask for an incidence at a fixed time."
            )
        at = np.union1d(np.nextafter(cuts[:, :1], -np.inf), cuts[:, :1])
        truths = np.stack([truth(np.full(self.n_rows, y)) for y in (*at, np.inf)], axis=-1)
        truths = np.broadcast_to(truths, (len(self.causes), *truths.shape[-2:]))
        if np.ptp(truths[..., -1], axis=0).any():
            raise no_horizon(self.outcome, "The event")
        values, gradient = self.incidence_sum(at, -np.diff(truths), weights)
        return np.clip(values + truths[0, :, -1], 0.0, 1.0), gradient

    def cdf(self, at: Array) -> Array:
        return 1 - self.sf(at)

    def sf(self, at: Array) -> Array:
        found = np.empty((self.n_rows, at.size))
        for rows, _, cells in self._blocks(Span(self.grid, at)):
            found[rows] = cells.survival
        return found

    def masses(self, atoms: Array) -> Array:
        return self.sf(np.nextafter(atoms, -np.inf)) - self.sf(atoms)

    def pdf(self, at: Array) -> Array:
        hazards = (cause.pdf(at) / np.maximum(cause.sf(at), 1e-300) for cause in self.causes)
        return sum(hazards) * self.sf(at)

    def cdf_sum(self, at: Array, factors: Array, weights: Any) -> tuple[Array, Any]:
        """As `OrderedConditional.cdf_sum`, with ``factors`` that may run by cause."""
        if factors.ndim > 1:
            return self.incidence_sum(at, factors[:, None], weights)
        is_finite = at < np.inf
        values, gradient = self.incidence_sum(at[is_finite], factors[is_finite], weights)
        return values + factors[~is_finite].sum(), gradient

    def mean(self, limit: float, weights: Any) -> tuple[Array, Any]:
        if limit == np.inf:
            raise no_horizon(self.outcome, "The mean")
        lost, gradient = self.incidence_sum(np.array([limit]), np.ones(1), weights, True)
        return limit - lost, -gradient

    def invert(self, noise: Array, entry: Array | None = None) -> tuple[Array, Array]:
        """Return the time and the cause's place that two uniform numbers a row lead to.

        The first is the quantile of the time, beyond any ``entry``. A row that outlives the
        steps of every baseline has an infinite time, and the place -1.
        """
        span = Span(self.grid, self.grid.times[-1:])
        times, places = np.empty(self.n_rows), np.empty(self.n_rows, int)
        starts = np.where(span.is_atom | np.isinf(span.starts), span.ends, span.starts)
        for rows, _, cells in self._blocks(span):
            each, level = np.arange(len(cells.alive)), 1 - noise[rows, 0]
            if entry is not None:
                cell = self.grid.times.searchsorted(entry[rows], "right")
                width = np.maximum(span.ends - starts, 1e-300)[cell]
                passed = np.clip(entry[rows] - starts[cell], 0.0, width) / width
                level = level * cells.alive[each, cell] * cells.staying[each, cell] ** passed
            cell = (cells.alive[:, 1:] > level[:, None]).sum(axis=1)
            with np.errstate(all="ignore"):  # the hazard is constant within a cell
                passed = np.log(cells.alive[each, cell] / level) / cells.total[each, cell]
            found = starts[cell] + np.nan_to_num(passed).clip(0, 1) * (span.ends - starts)[cell]
            shares = cells.rates[:, each, cell].cumsum(axis=0)
            cause = (shares[:-1] <= noise[rows, 1] * shares[-1]).sum(axis=0)
            times[rows] = np.where(cell < span.size, found, np.inf)
            places[rows] = np.where(cell < span.size, cause, -1)
        return times if entry is None else np.maximum(times, entry), places

    def quantile(self, p: float) -> Array:
        """Return each row's quantile, to within a cell's error."""
        return self.invert(np.full((self.n_rows, 2), p))[0]
