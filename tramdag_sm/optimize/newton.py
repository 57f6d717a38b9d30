"""Newton's method within the constraints of a geometry."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.curvature import Covariance, largest
from tramdag_sm.optimize.sums import Evaluate, Sums

TOLERANCE = 1e-9
_UNSEEN = 1e-17  # a decrement, per unit of log-likelihood, whose step would not change the sums
_DIVERGED = 1e7  # a baseline coefficient, on the latent scale


@dataclass(frozen=True)
class NewtonStep:
    """A Newton step that keeps the constraints."""

    direction: Array
    #: The score times the step: twice the gain expected of it.
    decrement: float
    #: The length of the score, less what pushes against active constraints.
    gradient_norm: float
    damping: float


class Geometry(ABC):
    """Coordinates in which the constraints are bounds: all past ``n_free`` may not be negative."""

    n_outer: int
    n_free: int
    #: The parameters of the scale. They make the problem non-convex, so a cold start holds them.
    scale: Array
    #: The matrices from these coordinates to the parameters, and back.
    expand: Any
    reduce: Any
    #: The error that a numerical integral may leave in the log-likelihood.
    noise = 0.0

    @property
    def unrestricted(self) -> Any:
        """The geometry of the model that fixes no value."""
        return self

    def feasible(self, params: Array) -> Array:
        """Return ``params`` with any values that the model fixes."""
        return params

    @abstractmethod
    def step(
        self, sums: Sums, params: Array, fixed: Array | None = None, reach: float = 20
    ) -> NewtonStep:
        """Maximise the quadratic approximation at ``params``, moving by at most about ``reach``."""

    @abstractmethod
    def inverse(self, sums: Sums, params: Array) -> Covariance:
        """Invert the information."""

    @abstractmethod
    def affine_moves(self, params: Array) -> Array:
        """Return the moves of the baseline that, with the coefficients, make a linear model."""


@dataclass(frozen=True)
class Optimum:
    """Where a solver stopped, and why."""

    params: Array
    #: The sums at ``params``, without the penalty.
    sums: Sums
    #: The Newton step that remains.
    step: NewtonStep
    converged: bool
    stop_reason: str
    iterations: int


class CachingSolver:
    """A solver that never evaluates the same point twice running."""

    def __init__(self, evaluate: Evaluate, geometry: Geometry) -> None:
        self._evaluate, self.geometry = evaluate, geometry
        self._last: tuple[Array, Sums] | None = None

    def sums(self, params: Array) -> Sums:
        """Return what ``evaluate`` gives, with nothing added."""
        if self._last is None or not np.array_equal(self._last[0], params):
            self._last = params, self._evaluate(params)
        return self._last[1]


def maximize(
    evaluate: Evaluate,
    geometry: Geometry,
    start: Array,
    fixed: Array | None = None,
    maxiter: int = 200,
    tol: float = TOLERANCE,
    polish: bool = True,
    guide: Callable[[Array], Optimum | None] | None = None,
) -> Optimum:
    """Maximise ``evaluate``.

    Parameters before the baseline can be held ``fixed``, by index. The solver stops when
    the Newton decrement is under ``tol``. With ``polish`` it takes that last step too,
    which squares the remaining error. A ``guide`` may know of a better step from a point.
    """
    sums = evaluate(params := geometry.feasible(start))
    if not np.isfinite(sums.loglik):
        raise ValueError("The likelihood is zero at the starting values; h must increase.")
    iterations, cuts, settled = 0, 0, False
    while True:
        step = geometry.step(sums, params, fixed)
        small = step.decrement < tol
        if small and (settled or not polish):
            break
        if small and step.decrement < _UNSEEN * min(abs(sums.loglik), 1e7) + geometry.noise:
            params = params + step.direction
            break
        size = largest(params[sums.n_outer :])
        # Where a noisy sum has lost its accuracy, every step is cut many times.
        if iterations + cuts * bool(geometry.noise) >= maxiter or size > _DIVERGED:
            reason = "diverging parameters" if size > _DIVERGED else "iteration limit"
            return Optimum(params, sums, step, small, "decrement" if small else reason, iterations)
        settled, length = small, 1.0
        # Near the optimum the gain is below the rounding error of the sum.
        noise = 1e-13 * (abs(sums.loglik) + size) + tol + geometry.noise
        if guide and not small and (hint := guide(params)):
            trial = hint.params + hint.step.direction
            if (trial_sums := evaluate(trial)).loglik - sums.loglik >= step.decrement / 10 - noise:
                params, sums, iterations = trial, trial_sums, iterations + 1
                continue
            guide = None
        while True:
            trial = params + length * step.direction
            trial_sums = evaluate(trial)
            if trial_sums.loglik - sums.loglik >= 1e-4 * length * step.decrement - noise:
                break
            length, cuts = length / 2, cuts + 1
            if length < 1e-12:
                reason = "decrement" if small else "no step improves the likelihood"
                return Optimum(params, sums, step, small, reason, iterations)
        params, sums, iterations = trial, trial_sums, iterations + 1
    if step.damping > 1e-7:
        return Optimum(params, sums, step, False, "saddle point", iterations)
    return Optimum(params, sums, step, True, "decrement", iterations)
