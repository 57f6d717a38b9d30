"""Penalised fits, with the penalties' weights chosen by marginal likelihood.

Each pass over the rows gives a quadratic approximation of the log-likelihood. Under it
the marginal likelihood has a closed form, which is maximised without the rows. One
Newton step under the new weights follows, until neither moves.

Clustered or weighted rows tell less than their likelihood claims. Each component then has a
design effect, which plays the part of a quasi-likelihood's dispersion.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.curvature import Covariance, invert
from tramdag_sm.optimize.newton import CachingSolver, Geometry, Optimum, maximize
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.optimize.sums import Evaluate, Sums

_ROUGH = 30.0  # a decrement after whose step the quadratic approximation will do
_DAMPING = 0.05  # beside the curvature of a typical row, about a third
_LOG_WEIGHTS = (-20.0, 30.0)
_FLAT = 1e-3  # a slope of the log marginal likelihood, in a log weight, that counts as none
_SETTLED = 0.05  # a change in the effective degrees of freedom that counts as none
_MOST_ROUNDS, _MOST_STEPS = 40, 200
_STIFF = 1e8  # a factor on the starting weights that holds their contrasts at zero


class PenalizedSolver(CachingSolver):
    """Newton's method under changing penalties.

    A flexible curve can leave a lone row far in a tail, where it has a score but no
    curvature, so that Newton's step overshoots. Until the end, steps are therefore damped
    in how far they move the rows' shifts, which the centred products ``gram`` measure.
    ``variability`` gives the robust variance of the score, if that is not the information.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        geometry: Geometry,
        gram: Array | None = None,
        variability: Callable[[Array], Array] | None = None,
    ) -> None:
        super().__init__(evaluate, geometry)
        self._gram, self._variability = gram, variability
        self._damping, self._steps = _DAMPING, 0

    def penalized(self, penalties: Penalties, params: Array, damping: float = 0.0) -> Sums:
        """Return the sums with the penalty."""
        sums = self.sums(params)
        penalized = sums.penalized(penalties.matrix, params)
        if damping and self._gram is not None:
            # The whole shift may grow freely, as it does together with h.
            size = len(self._gram)
            along = self._gram @ params[:size]
            growth = np.outer(along, along) / max(along @ params[:size], 1e-300)
            penalized.border[:size, :size] += damping * (self._gram - growth)
        loglik, score = sums.loglik - penalties.cost(params), sums.score - penalties.pull(params)
        return replace(penalized, loglik=loglik, score=score)

    def maximize(self, penalties: Penalties, start: Array, **options: Any) -> Optimum:
        """Maximise under fixed weights; the options are those of `newton.maximize`."""
        evaluate = partial(self.penalized, penalties)
        optimum = maximize(evaluate, self.geometry, start, polish=False, **options)
        iterations = self._steps + optimum.iterations
        return replace(optimum, sums=self.sums(optimum.params), iterations=iterations)

    def approach(
        self, penalties: Penalties, params: Array, fixed: Array | None = None
    ) -> tuple[Array, float]:
        """Take damped steps until one gains little. Returns the end, and that step's decrement."""
        decrement = np.inf
        while decrement > _ROUGH and self._steps < _MOST_STEPS:
            here = self.penalized(penalties, params, self._damping)
            # The geometry's own damping depends on the coding, which the weights would magnify.
            step = self.geometry.step(here, params, fixed, 20 if self._gram is None else 1e9)
            decrement, self._steps = step.decrement, self._steps + 1
            for length in 0.4 ** np.arange(20):
                trial = params + length * step.direction
                gain = self.sums(trial).loglik - penalties.cost(trial) - here.loglik
                if gain >= 0.1 * length * decrement - 1e-6 - self.geometry.noise:
                    break
            else:
                return params, 0.0
            params = trial
            self._damping = self._damping / 3 if length == 1 else min(self._damping * 10, _DAMPING)
        return params, decrement

    def _design_effects(self, penalties: Penalties, params: Array) -> Array | None:
        """Compare the robust with the model's variance of what each component penalises."""
        if self._variability is None:
            return None
        inverse = self.geometry.inverse(self.penalized(penalties, params), params)
        moves = inverse.dot(penalties.padded(params.size).T)
        robust = penalties.profiles @ (moves * (self._variability(params) @ moves)).sum(axis=0)
        plain = penalties.profiles @ (moves * self.sums(params).dot(moves)).sum(axis=0)
        # Residuals of a close fit understate the noise, which must not invite a closer one.
        counts = penalties.automatic & (robust > plain) & (plain > 0)
        return np.divide(robust, plain, out=np.ones(plain.size), where=counts)

    def choose_weights(self, penalties: Penalties, params: Array) -> tuple[Penalties, Array]:
        """Choose the automatic weights. Also returns parameters near the optimum under them."""
        reach = np.full(penalties.weights.size, 6.0) * penalties.automatic
        previous = np.zeros(reach.size)
        is_first = penalties.design_effects is None
        if is_first and self._variability is not None and reach.any():
            # A flexible curve can pass through every cluster, and so hide how they differ.
            stiff = replace(penalties, weights=penalties.weights * _STIFF**penalties.automatic)
            effects = self._design_effects(stiff, self.approach(stiff, params)[0])
            penalties = replace(penalties, design_effects=effects)
        for count in range(_MOST_ROUNDS * bool(reach.any())):
            params, decrement = self.approach(penalties, params)
            if count or not is_first:
                effects = self._design_effects(penalties, params)
                penalties = replace(penalties, design_effects=effects)
            damped = self.penalized(penalties, params, self._damping)
            covariance = penalties.covariance(self.geometry.inverse(damped, params))
            evidence = _Evidence.near(penalties, covariance, params[: penalties.size])
            if evidence is None:
                break
            logs = np.log(penalties.weights)
            low, high = np.clip([logs - reach, logs + reach], *_LOG_WEIGHTS)
            move, change, gain = evidence.climb(logs, np.minimum(low, logs), np.maximum(high, logs))
            penalties = replace(penalties, weights=np.exp(logs + move))
            is_pilot = is_first and not count and self._variability is not None
            if (change < _SETTLED or gain < _SETTLED / 10) and decrement < 0.5 and not is_pilot:
                break
            # A weight that swings back and forth gets ever less room, which ends any cycle.
            # A move that fills its room is exactly half the last, so the threshold lies below that.
            swings = (move * previous < 0) & (np.abs(move) > 0.45 * np.abs(previous))
            if decrement < 5.0:
                reach[swings] = np.abs(move[swings]) / 2
            previous = move
        return penalties, params


@dataclass(frozen=True)
class _Point:
    """The log marginal likelihood at some log weights, with its derivatives."""

    value: float
    slope: Array
    hessian: Array
    #: The degrees of freedom that the penalty takes from each contrast.
    shrinkage: Array


@dataclass(frozen=True)
class _Evidence:
    """A normal likelihood of the contrasts, with the other parameters integrated out."""

    information: Array
    score: Array
    profiles: Array

    @classmethod
    def near(cls, penalties: Penalties, covariance: Array, mode: Array) -> "_Evidence | None":
        """Take the present penalty out of a normal posterior."""
        if (inverted := invert(covariance)) is None:
            return None
        precision = inverted[0]
        deflation = np.sqrt(penalties.precisions / penalties.pull_variances)
        score = precision @ (penalties.contrasts @ mode * deflation)
        return cls(precision - np.diag(penalties.precisions), score, penalties.profiles)

    def at(self, logs: Array) -> _Point | None:
        parts = np.exp(logs)[:, None] * self.profiles
        prior = parts.sum(axis=0)
        if (inverted := invert(self.information + np.diag(prior))) is None:
            return None
        covariance, log_determinant = inverted
        mode, shares = covariance @ self.score, parts / prior
        slope = parts @ (1 / prior - covariance.diagonal() - mode**2) / 2
        pulls = parts * mode
        hessian = (parts @ covariance**2 @ parts.T - shares @ shares.T) / 2
        hessian += pulls @ covariance @ pulls.T + np.diag(slope)
        value = (mode @ self.score - log_determinant + np.log(prior).sum()) / 2
        return _Point(float(value), slope, hessian, prior * covariance.diagonal())

    def plausible(self, logs: Array, moving: Array) -> float:
        """Return the posterior median of a move in log weights, under a flat prior on the sd."""
        grid = np.arange(-30.0, 10.0)
        points = (self.at(logs + move * moving) for move in grid)
        heights = np.array([point.value if point else -np.inf for point in points]) - grid / 2
        below = np.exp(heights - heights.max()).cumsum()
        return float(np.interp(below[-1] / 2, below, grid + 0.5))

    def climb(self, start: Array, low: Array, high: Array) -> tuple[Array, float, float]:
        """Take Newton steps within bounds. Returns the move, its size in edf, and its gain."""
        logs, first = start, self.at(start)
        if (point := first) is None or first is None:
            return np.zeros(start.size), 0.0, 0.0
        for _ in range(8):
            # Where a weight has no more to gain by rising, or to lose by falling, it stays.
            rises = (point.slope > _FLAT) & (logs < high)
            moving = rises | ((point.slope < -_FLAT / 10) & (logs > low))
            if not moving.any():
                break
            values, vectors = np.linalg.eigh(point.hessian[np.ix_(moving, moving)])
            # Without some stiffness, rounding would decide where flat directions lead.
            stiffness = min(np.abs(point.slope[moving]).max() / 6, 0.1)
            along = point.slope[moving] @ vectors / (np.abs(values) + stiffness)
            step = np.zeros(logs.size)
            step[moving] = vectors @ np.clip(along, -3.0, 3.0)
            for length in (1.0, 0.3, 0.1, 0.01):
                trial = np.clip(logs + length * step, low, high)
                if (found := self.at(trial)) is not None and found.value > point.value:
                    break
            else:
                break
            gain, logs, point = found.value - point.value, trial, found
            if gain < _FLAT:
                break
        change = float(np.abs(point.shrinkage - first.shrinkage).sum())
        return logs - start, change, point.value - first.value


def weight_effects(penalties: Penalties, inverse: Covariance, params: Array) -> Array:
    """Return columns whose products are the covariance that the chosen weights add.

    It is the delta method in the log weights, whose errors are capped where the marginal
    likelihood is flat.
    """
    evidence = _Evidence.near(penalties, penalties.covariance(inverse), params[: penalties.size])
    point = evidence and evidence.at(np.log(penalties.weights))
    if not point:
        return np.zeros((params.size, 0))
    chosen, contrasts = penalties.automatic, penalties.padded(params.size)
    pulls = (penalties.weights[:, None] * penalties.profiles * (contrasts @ params))[chosen]
    values, vectors = np.linalg.eigh(-point.hessian[np.ix_(chosen, chosen)])
    effects = inverse.dot(contrasts.T @ pulls.T) @ vectors / np.sqrt(np.maximum(values, 0.0) + 0.1)
    if evidence is None or penalties.design_effects is None:
        return effects
    return np.hstack([effects, _rougher_fit(penalties, evidence, inverse, params)])


def _rougher_fit(
    penalties: Penalties, evidence: _Evidence, inverse: Covariance, params: Array
) -> Array:
    """Return columns whose products are the error added by rougher curves that fit as well.

    Few clusters often cannot tell a curve from a line, and a line's band would then miss it.
    """
    logs = np.log(penalties.weights)
    lower = logs.copy()
    for term in dict.fromkeys(penalties.terms):
        if (moving := (np.array(penalties.terms) == term) & penalties.automatic).any():
            lower[moving] += min(evidence.plausible(logs, moving), 0.0)
    covariance = penalties.covariance(inverse)
    rougher = invert(evidence.information + np.diag(np.exp(lower) @ penalties.profiles))
    if rougher is None:
        return np.zeros((params.size, 0))
    values, vectors = np.linalg.eigh(rougher[0] - covariance)
    moved = (rougher[0] - covariance) @ evidence.score
    columns = np.column_stack([moved, vectors * np.sqrt(np.maximum(values, 0.0))])
    columns *= np.sqrt(penalties.pull_variances / penalties.precisions)[:, None]
    return inverse.dot(penalties.padded(params.size).T) @ np.linalg.solve(covariance, columns)
