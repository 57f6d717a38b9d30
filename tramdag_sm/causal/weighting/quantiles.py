"""Quantiles of an augmented distribution function."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.mixture import HEAVY_LEVEL, Mixture
from tramdag_sm.causal.targets import Cumulative
from tramdag_sm.causal.weighting.augmented import Cell, Weighted
from tramdag_sm.errors import ModelNeeded

_FEW_BEYOND = 3  # an arm's rows on either side of a quantile
_HEAP = 5  # tied rows, and how many times as many as at the next values


def model_mixture(weighted: Weighted, cell: Cell, in_arm: bool = False) -> Mixture:
    """Return the model's distribution in a cell's population, or in its arm."""
    estimand = weighted.estimand(cell, in_arm)
    return estimand.mixture(estimand.scenarios[0], [weighted.params])


@dataclass(frozen=True, eq=False)
class ArmMixture(Mixture):
    """A cell's distribution, as an estimator finds it. It jumps at the outcomes of the arm."""

    below: Callable[[float], float]
    #: The distinct outcomes that were observed in the arm, and how many rows have each.
    outcomes: Array
    ties: Array
    #: Where the follow-up ends, if the arm's last row is censored.
    end: float | None

    @classmethod
    def of(cls, weighted: Weighted, cell: Cell, model: Mixture | None) -> "ArmMixture":
        """Correct the ``model`` of the population by the arm's residuals, or only weight."""
        rows, weights = weighted.rows(cell, True)
        in_arm = None if model is None else model_mixture(weighted, cell, True)

        @cache
        def below(y: float) -> float:
            at = np.array([y])
            share = weighted.observed(Cumulative(at, np.ones(1)), rows)[0] @ weights / weights.sum()
            return share + (model.cdf(at)[0] - in_arm.cdf(at)[0] if model and in_arm else 0.0)

        response, plan = weighted.response.take(rows), weighted.estimator.estimand.plan
        outcomes, codes = np.unique(response.upper, return_inverse=True)
        seen, ties = outcomes < np.inf, np.bincount(codes, weighted.copies[rows])
        last = response.lower.max()
        end = last if np.isinf(response.upper[response.lower == last]).any() else None
        return cls(plan.structures[plan.outcome], list, below, outcomes[seen], ties[seen], end)

    def cdf(self, at: Array) -> Array:
        return np.array([self.below(float(y)) for y in at])

    def pmf(self, at: Array) -> Array:
        return self.cdf(at) - self.cdf(np.nextafter(at, -np.inf))

    @cached_property
    def highest(self) -> float:
        """The last probability that has a quantile within the follow-up."""
        if self.end is None:
            return 1.0
        return self.below(float(self.outcomes[-1])) if self.outcomes.size else 0.0

    def slope(self, p: float, value: float, nobs: float) -> float:
        return self.secant(p, nobs, self.highest)

    def heap_limit(self, value: float, reach: float) -> float:
        """The rows may be heaped although the model is continuous, or they may be rounded."""
        place = min(int(self.outcomes.searchsorted(value)), self.outcomes.size - 1)
        if value in self.structure.atoms or self.ties[place] < _HEAP:
            return super().heap_limit(value, reach)
        neighbours = np.pad(self.ties, 1)[[place, place + 2]]
        return reach if self.ties[place] >= _HEAP * neighbours.max() else HEAVY_LEVEL

    def interpolate(self, p: float) -> tuple[float, Cumulative]:
        """Interpolate between the middles of the jumps, as the usual sample median does."""
        if self.structure.is_discrete:
            return super().interpolate(p)
        outcomes = self.outcomes
        place = min(bisect_left(outcomes, p - 1e-12, key=self.below), outcomes.size - 1)
        near = outcomes[max(place - 1, 0) : place + 2]
        middles = np.maximum.accumulate(self.cdf(near) - self.pmf(near) / 2)
        return float(np.interp(p, middles, near)), Cumulative(outcomes[[place]], np.ones(1))


class CellQuantile(NamedTuple):
    """One quantile of one cell."""

    value: float
    #: The model's own, and an average that has the value's derivatives.
    model: float
    target: Cumulative
    #: Whether the arm's rows reach it; if not, how far beyond them it lies.
    is_reached: bool = True
    extrapolated: float = 0.0


def _beyond_the_rows(model: Mixture, arm: ArmMixture | None, p: float, nobs: float) -> CellQuantile:
    own, target = model.linearised_quantile(p, nobs)
    if arm is None:
        return CellQuantile(own, own, target, False)
    value = max(own, arm.end) if arm.end is not None and p >= arm.highest else own
    nearest = arm.smooth_quantile(min(p, arm.highest)) if arm.outcomes.size else 0.0
    return CellQuantile(value, own, target, False, max(abs(own - nearest), abs(value - nearest)))


def cell_quantiles(
    weighted: Weighted, cell: Cell, levels: Sequence[float]
) -> Iterator[CellQuantile]:
    """Yield a cell's quantiles. The model gives those that the arm's rows do not reach."""
    estimator, nobs = weighted.estimator, weighted.estimator.estimand.nobs
    model = None if estimator.name == "weighting" else model_mixture(weighted, cell)
    rows, weights = weighted.rows(cell, True) if estimator.arms else np.empty((2, 0), int)
    arm, copies = ArmMixture.of(weighted, cell, model) if rows.size else None, weighted.copies[rows]
    for p in levels:
        if arm is not None and copies.sum() * min(p, 1 - p) >= _FEW_BEYOND and p < arm.highest:
            value, target = arm.linearised_quantile(
                p, weights.sum() ** 2 / (weights**2 / copies).sum()
            )
            yield CellQuantile(value, model.smooth_quantile(p) if model else value, target)
        elif model is None:
            raise ModelNeeded(f"too few of some arm's rows are seen beyond the {p:g} quantile")
        else:
            yield _beyond_the_rows(model, arm, p, nobs)


def quantile_values(
    weighted: Weighted, cell: Cell, levels: Sequence[float], found: Sequence[CellQuantile]
) -> Array:
    """Find again, under other weights, the quantiles that were ``found``."""
    model = None if weighted.estimator.name == "weighting" else model_mixture(weighted, cell)
    arm = ArmMixture.of(weighted, cell, model) if any(q.is_reached for q in found) else None
    mixtures: list[Any] = [arm if quantile.is_reached else model for quantile in found]
    shifts = [0.0 if q.is_reached else q.value - q.model for q in found]
    return np.add([m.smooth_quantile(p) for m, p in zip(mixtures, levels, strict=True)], shifts)
