"""What is taken from a log-likelihood before it is maximised: penalties, and a family's prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.curvature import Covariance
from tramdag_sm.optimize.newton import TOLERANCE, CachingSolver, Geometry, Optimum, maximize
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.optimize.smoothing import PenalizedSolver
from tramdag_sm.optimize.sums import SCORE, VALUE, Evaluate, Sums
from tramdag_sm.optimize.surrogate import Surrogate


class Prior(ABC):
    """A prior that need not be quadratic, such as that of a smooth baseline."""

    @abstractmethod
    def added_to(self, sums: Sums, params: Array, exact: bool = True) -> Sums:
        """Add the prior. Unless ``exact``, it has its expected curvature."""

    @abstractmethod
    def matrix(self, params: Array) -> Array:
        """Return the prior's precision near ``params``, for as many of them as it covers."""

    @abstractmethod
    def recentred(self, random: np.random.Generator) -> "Prior":
        """Return the prior with a draw from it as its centre."""

    @abstractmethod
    def inserting(self, places: Array) -> "Prior":
        """Return the prior of a model with more coefficients, put in as by ``np.insert``."""

    def cost(self, params: Array) -> float:
        """Return what is taken from the log-likelihood."""
        return -self.added_to(Sums.zeros(0, 0, False, VALUE), params).loglik

    def pull(self, params: Array) -> Array:
        """Return the gradient of `cost`."""
        return -self.added_to(Sums.zeros(params.size, 0, False, SCORE), params).score

    def shrinkage(self, inverse: Covariance, params: Array) -> float:
        """Return the degrees of freedom that the prior takes from a fit."""
        matrix = self.matrix(params)
        return float((inverse.dot(np.eye(params.size, len(matrix)))[: len(matrix)] * matrix).sum())


def with_prior(
    evaluate: Callable[..., Sums], prior: Prior | None, exact: bool = True
) -> Callable[..., Sums]:
    """Return ``evaluate`` with the prior added, if there is one."""
    if prior is None:
        return evaluate
    return lambda params, *order: prior.added_to(evaluate(params, *order), params, exact)


@dataclass(frozen=True, eq=False)
class Regularizer:
    """A fit's penalties and prior as they were chosen. Every refit holds them so."""

    penalties: Penalties | None = None
    prior: Prior | None = None

    def cost(self, params: Array) -> float:
        """Return what is taken from the log-likelihood."""
        return sum(part.cost(params) for part in (self.penalties, self.prior) if part)

    def added_to(self, sums: Sums, params: Array, exact: bool = True) -> Sums:
        """Add the prior and the penalties."""
        sums = sums if self.prior is None else self.prior.added_to(sums, params, exact)
        return sums.penalized(self.penalties.matrix if self.penalties else None, params)

    def maximize(
        self, evaluate: Evaluate, geometry: Geometry, start: Array, **options: Any
    ) -> Optimum:
        """Refit, as `newton.maximize` does. The sums include the prior, but not the penalties."""
        evaluate = with_prior(evaluate, self.prior)
        if self.penalties is None:
            return maximize(evaluate, geometry, start, polish=False, **options)
        return PenalizedSolver(evaluate, geometry).maximize(self.penalties, start, **options)

    def objective(self, optimum: Optimum) -> float:
        """Return the height that `maximize` reached."""
        return optimum.sums.loglik - (self.penalties.cost(optimum.params) if self.penalties else 0)

    def inserting(self, places: Array) -> "Regularizer":
        """Return the regularizer of a model with more coefficients, put in as by ``np.insert``."""
        if (penalties := self.penalties) is not None:
            penalties = replace(penalties, contrasts=np.insert(penalties.contrasts, places, 0, 1))
        return Regularizer(penalties, self.prior and self.prior.inserting(places))

    def bias_variance(self, params: Array) -> Array | None:
        """Return what their bias adds to the middle of a sandwich, in the leading parameters."""
        parts = [] if self.penalties is None else [self.penalties.matrix]
        parts += [] if self.prior is None else [self.prior.matrix(params)]
        if not (size := max(map(len, parts), default=0)):
            return None
        precision = np.sum([np.pad(part, (0, size - len(part))) for part in parts], 0)
        if self.penalties is None:
            return precision
        contrasts = self.penalties.padded(size)
        excess = self.penalties.pull_variances - self.penalties.precisions
        return precision + (contrasts.T * excess) @ contrasts

    def bias_along(self, params: Array, directions: Array) -> Array:
        """As `bias_variance` along some columns, without the digits that large weights lose."""
        variance = np.zeros((directions.shape[1],) * 2)
        if self.penalties is not None:
            pulls = self.penalties.contrasts @ directions[: self.penalties.size]
            variance += (pulls.T * self.penalties.pull_variances) @ pulls
        if self.prior is not None:
            precision = self.prior.matrix(params)
            variance += directions[: len(precision)].T @ precision @ directions[: len(precision)]
        return variance


class Solver(CachingSolver):
    """Newton's method from a cold start. A family's subclass may choose a ``prior`` as it goes."""

    prior: Prior | None = None
    #: A large fit's subsample, on which steps are worked out before a pass confirms them.
    surrogate: Surrogate | None = None

    @property
    def evaluate(self) -> Evaluate:
        """The sums with the present prior."""
        return with_prior(self.sums, self.prior)

    def choose(self, params: Array, penalties: Penalties | None = None) -> None:
        """Choose the prior anew, from ``params`` near the optimum under the present one."""

    def nearby(self, origin: Array) -> Evaluate | None:
        """Return what can stand in for `sums` near ``origin``, if anything can."""
        return None if self.surrogate is None else self.surrogate.near(self.sums(origin), origin)

    def optimum_of(self, nearby: Evaluate | None, start: Array) -> Optimum | None:
        """Maximise a stand-in under the present prior; None if that is not soon done."""
        if nearby is None:
            return None
        evaluate = with_prior(nearby, self.prior)
        found = maximize(evaluate, self.geometry, start, maxiter=10, tol=1e-7, polish=False)
        return found if found.converged else None

    def guide(self, params: Array) -> Optimum | None:
        """Find the optimum as well as the sums at ``params`` and the surrogate can."""
        return self.optimum_of(self.nearby(params), params)

    def maximize(self, start: Array, maxiter: int = 200, tol: float = TOLERANCE) -> Optimum:
        """Fit under the present prior. The sums that come back leave it out."""
        found = maximize(self.evaluate, self.geometry, start, None, maxiter, tol, guide=self.guide)
        # A last step too short to change the sums was not evaluated.
        sums = self._last[1] if self._last and found.converged else self.sums(found.params)
        return replace(found, sums=sums)
