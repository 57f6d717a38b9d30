"""What is averaged: a mean, the chance of an event, or the distribution function."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.events import Operation, Scales
from tramdag_sm.causal.integration import WeightedPoints
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.node.competing.conditional import no_horizon
from tramdag_sm.rows.table import Table, is_single, level_codes

#: A target's value at each point, and with ``weights`` their sum's gradient in the outcome's
#: parameters, with the points held fixed.
ValuesAndGradient = tuple[Array, Array | float]

_PANELS, (_NODES, _WEIGHTS) = 8, np.polynomial.legendre.leggauss(2)


class Steps(NamedTuple):
    """The function ``last + sum(drops * (y <= at))`` of the outcome y."""

    last: float
    at: Array
    #: For competing risks they may run by cause, and count only where that is the cause.
    drops: Array


@dataclass(frozen=True)
class Mean:
    """The mean of the outcome, capped at ``limit``."""

    limit: float = np.inf

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        return points.outcome.mean(self.limit, weights)

    def observed(self, table: Table, y: Array) -> Array:
        """Return the function's value in each row, whose outcome is ``y``."""
        return np.minimum(y, self.limit)

    def steps(self, breaks: Array) -> Steps:
        """Approximate the function from the first of ``breaks`` on, by Gauss' rule between them."""
        breaks = np.union1d(breaks, np.linspace(breaks[0], self.limit, _PANELS + 1))
        widths = np.diff(breaks)[:, None]
        nodes = breaks[:-1, None] + widths * (_NODES + 1) / 2
        return Steps(self.limit, nodes.ravel(), -(widths * _WEIGHTS / 2).ravel())

    @property
    def horizon(self) -> float:
        """The outcome beyond which the function is constant."""
        return self.limit


@dataclass(frozen=True)
class Mass:
    """The probability of one of the outcome's numbers."""

    number: float

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        cuts = np.full((1, points.outcome.n_rows), self.number)
        return points.outcome.probability(lambda y: 1.0 * (y == self.number), cuts, weights)

    def observed(self, table: Table, y: Array) -> Array:
        return 1.0 * (y == self.number)


@dataclass(frozen=True, eq=False)
class Cumulative:
    """A linear combination of the distribution function at some numbers."""

    at: Array
    factors: Array

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        return points.outcome.cdf_sum(self.at, self.factors, weights)

    def observed(self, table: Table, y: Array) -> Array:
        return (y[:, None] <= self.at) @ self.factors

    def steps(self, breaks: Array) -> Steps:
        return Steps(0.0, self.at, self.factors)

    @property
    def horizon(self) -> float:
        return float(self.at.max())


@dataclass(frozen=True, eq=False)
class Risk:
    """The probability of an event."""

    event: Operation
    scales: Scales
    outcome: str

    def _numbers(self, table: Table, name: str) -> Array:
        if name in self.scales:
            return level_codes(table[name], self.scales[name][0], name).astype(float)
        return table[name] if is_single(table[name]) else np.asarray(table[name], dtype=float)

    def _truth(self, numbers: Mapping[str, Array], size: int) -> Array:
        return np.broadcast_to(self.event.evaluate(numbers), size).astype(float)

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        rows, size = points.outcome, points.outcome.n_rows
        known = [k for k in self.event.variables if k != self.outcome or k in points.steps]
        numbers = {name: self._numbers(points.table, name) for name in known}
        if len(known) == len(self.event.variables):
            return self._truth(numbers, size), 0.0
        # The event's truth changes only where the outcome passes a threshold.
        terms = self.event.thresholds(self.outcome) or []
        cuts = np.array([np.broadcast_to(term.evaluate(numbers), size) for term in terms], float)
        cuts = np.nan_to_num(cuts, posinf=1e300, neginf=-1e300)
        return rows.probability(
            lambda y: self._truth({**numbers, self.outcome: y}, size), cuts, weights
        )

    def observed(self, table: Table, y: Array) -> Array:
        known = {k: self._numbers(table, k) for k in self.event.variables if k != self.outcome}
        return self._truth({**known, self.outcome: y}, y.size)

    @cached_property
    def fixed_cuts(self) -> Array | None:
        """The outcomes at which the event's truth changes, if it reads nothing else."""
        if list(self.event.variables) != [self.outcome]:
            return None
        if terms := self.event.thresholds(self.outcome):
            return np.unique([float(term.evaluate({})) for term in terms])
        # The outcome is within arithmetic, so scan for the changes and then bisect.
        grid = np.geomspace(1e-12, 1e15, 50_000)
        grid = np.concatenate([-grid[::-1], [0.0], grid])
        with np.errstate(all="ignore"):
            truth = self._truth({self.outcome: grid}, grid.size)
            changes = np.diff(truth).nonzero()[0]
            low, high = grid[changes], grid[changes + 1]
            for _ in range(64):
                middle = (low + high) / 2
                is_same = self._truth({self.outcome: middle}, middle.size) == truth[changes]
                low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
        return low if low.size else None

    def _truths(self, y: Array) -> Array:
        return self._truth({self.outcome: y}, y.size)

    def steps(self, breaks: Array) -> Steps:
        assert self.fixed_cuts is not None
        at = np.union1d(np.nextafter(self.fixed_cuts, -np.inf), self.fixed_cuts)
        truth = self._truths(np.append(at, np.inf))
        drops = -np.diff(truth)
        kept = np.atleast_2d(drops).any(axis=0)
        return Steps(truth.flat[-1], at[kept], drops[..., kept])

    @property
    def horizon(self) -> float:
        return np.inf if self.fixed_cuts is None else float(self.fixed_cuts[-1])


@dataclass(frozen=True, eq=False)
class CauseRisk(Risk):
    """The probability of an event in a time and its cause: a sum of cumulative incidences."""

    response: Outcome

    def __post_init__(self) -> None:
        reads_others = {*self._causes[0].event.variables} - {self.outcome}
        if not reads_others and np.ptp(self._truths(np.array([np.inf]))):
            raise no_horizon(self.response, "The event")

    @cached_property
    def _causes(self) -> list[Risk]:
        """The event, given each cause."""
        causes = self.response.causes
        assert causes is not None
        events = (self.event.given(causes.name, float(k)) for k in range(len(causes.labels)))
        return [Risk(event, self.scales, self.outcome) for event in events]

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        first, size = self._causes[0].event, points.outcome.n_rows
        numbers = {k: self._numbers(points.table, k) for k in first.variables if k != self.outcome}
        cuts, terms = self.fixed_cuts, first.thresholds(self.outcome)
        if cuts is None and terms is None and numbers:
            raise ValueError(f"Compare {self.outcome!r} itself with a time, outside arithmetic.")
        at = [term.evaluate(numbers) for term in terms or ()] if cuts is None else cuts

        def truth(y: Array) -> Array:
            return np.array([k._truth({**numbers, self.outcome: y}, size) for k in self._causes])

        by_row = np.array([np.broadcast_to(cut, size) for cut in at], float).reshape(-1, size)
        return points.outcome.probability(truth, by_row, weights)

    def observed(self, table: Table, y: Array) -> Array:
        each = np.array([cause.observed(table, y) for cause in self._causes])
        return each[self.response.cause_places(table), np.arange(y.size)]

    @cached_property
    def fixed_cuts(self) -> Array | None:
        cuts = [cause.fixed_cuts for cause in self._causes if cause.fixed_cuts is not None]
        return np.unique(np.concatenate(cuts)) if cuts else None

    def _truths(self, y: Array) -> Array:
        return np.array([cause._truths(y) for cause in self._causes])


@dataclass(frozen=True, eq=False)
class TimeLost:
    """The time before ``limit`` that is lost to one cause: its incidence's integral."""

    limit: float
    response: Outcome
    #: By cause: one for that cause, and zero for the others.
    chosen: Array

    def evaluate(self, points: WeightedPoints, weights: Array | None) -> ValuesAndGradient:
        at, factors = np.array([self.limit]), self.chosen[:, None, None]
        return points.outcome.incidence_sum(at, factors, weights, integrate=True)

    def observed(self, table: Table, y: Array) -> Array:
        return np.maximum(self.limit - y, 0.0) * self.chosen[self.response.cause_places(table)]

    def steps(self, breaks: Array) -> Steps:
        _, at, drops = Mean(self.limit).steps(breaks)
        return Steps(0.0, at, -self.chosen[:, None] * drops)

    @property
    def horizon(self) -> float:
        return self.limit


#: A conditional expectation of a function of the outcome.
Target = Mean | Mass | Cumulative | Risk | TimeLost
