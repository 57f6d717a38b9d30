"""Quantiles of an augmented distribution function."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.mixture import Mixture
from tramdag_sm.causal.targets import Cumulative
from tramdag_sm.causal.weighting.augmented import Cell, Weighted
from tramdag_sm.errors import ModelNeeded

_FEW_BEYOND = 3  # an arm's rows on either side of a quantile


def model_mixture(weighted: Weighted, cell: Cell, in_arm: bool = False) -> Mixture:
    """Return the model's distribution in a cell's population, or in its arm."""
    estimand = weighted.estimand(cell, in_arm)
    return estimand.mixture(estimand.scenarios[0], [weighted.params])


@dataclass(frozen=True, eq=False)
class ArmMixture(Mixture):
    """A cell's distribution, as an estimator finds it. It jumps at the outcomes of the arm."""

    below: Callable[[float], float]
    #: The distinct outcomes that were observed in the arm.
    outcomes: Array
    is_censored: bool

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

        outcomes, plan = np.unique(weighted.response.upper[rows]), weighted.estimator.estimand.plan
        is_open = np.isinf(weighted.response.upper[rows][weighted.response.lower[rows].argmax()])
        return cls(plan.structures[plan.outcome], list, below, outcomes[outcomes < np.inf], is_open)

    def cdf(self, at: Array) -> Array:
        return np.array([self.below(float(y)) for y in at])

    def pmf(self, at: Array) -> Array:
        return self.cdf(at) - self.cdf(np.nextafter(at, -np.inf))

    @cached_property
    def highest(self) -> float:
        """The last probability that has a quantile within the follow-up."""
        if not self.is_censored:
            return 1.0
        return self.below(float(self.outcomes[-1])) if self.outcomes.size else 0.0

    def slope(self, p: float, value: float, nobs: float) -> float:
        return self.secant(p, nobs, self.highest)

    def interpolate(self, p: float) -> tuple[float, Cumulative]:
        """Interpolate between the middles of the jumps, as the usual sample median does."""
        if self.structure.is_discrete:
            return super().interpolate(p)
        outcomes = self.outcomes
        place = min(bisect_left(outcomes, p - 1e-12, key=self.below), outcomes.size - 1)
        near = outcomes[max(place - 1, 0) : place + 2]
        middles = np.maximum.accumulate(self.cdf(near) - self.pmf(near) / 2)
        return float(np.interp(p, middles, near)), Cumulative(outcomes[[place]], np.ones(1))


def cell_quantiles(
    weighted: Weighted, cell: Cell, levels: Sequence[float], linearise: bool
) -> tuple[Array, Array, list[Cumulative]]:
    """Return a cell's quantiles; if ``linearise``, also the model's, and their linearisations."""
    estimator = weighted.estimator
    model = None if estimator.name == "weighting" else model_mixture(weighted, cell)
    mixture, size = model, estimator.estimand.nobs
    if estimator.name != "model":
        rows, weights = weighted.rows(cell, True)
        copies = (
            np.ones(rows.size) if weighted.part.repeats is None else weighted.part.repeats[rows]
        )
        level = estimator.propensity.levels[estimator.arms[cell[1]]]
        arm = f"the rows with {estimator.propensity.treatment} = {level!r}"
        if copies.sum() * min(*levels, 1 - max(levels)) < _FEW_BEYOND:
            raise ModelNeeded(f"too few of {arm} lie beyond the quantile")
        mixture, size = (
            ArmMixture.of(weighted, cell, model),
            weights.sum() ** 2 / (weights**2 / copies).sum(),
        )
        if linearise and max(levels) >= mixture.highest:
            raise ModelNeeded(f"the quantile lies beyond the last event among {arm}")
    assert mixture is not None
    if not linearise:
        return np.array([mixture.smooth_quantile(p) for p in levels]), np.empty(0), []
    values, targets = zip(*(mixture.linearised_quantile(p, size) for p in levels), strict=True)
    compared = [model.smooth_quantile(p) for p in levels] if model else values
    return np.array(values), np.array(compared), list(targets)
