"""What a default fit adds to the log-likelihood, so that a sample's accidents do not shape h."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.curvature import Inverse
from tramdag_sm.estimation.sums import SCORE, VALUE, Sums

_SPARSE_FROM = 60


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on the log increments of h, and an allowance for the fitted coefficients.

    The allowance is REML's. Fitted shifts leave residuals that are too small, so some rows'
    worth of the log spread of h is taken from the log-likelihood, with their share of the scale.
    """

    #: Each penalised increment ends at these baseline coefficients, one row for each curve.
    ends: Array
    centre: Array
    precision: Array
    #: The rows' worth that each log increment gives up by itself.
    tilt: Array
    #: Strata by baseline coefficients: the spread of h. Then the rows that each stratum gives up.
    spreads: Array
    spent: Array
    #: The scale's parameters, by index, with the slope and the curvature of their cost.
    scale: Array
    scale_slope: Array
    scale_precision: Array

    @cached_property
    def steps(self) -> Any:
        """The matrix from the baseline's coefficients to the increments, averaged over curves."""
        n_curves, count = self.ends.shape
        matrix, rows = np.zeros((count, self.spreads.shape[1])), np.arange(count)
        matrix[rows, self.ends], matrix[rows, self.ends - 1] = 1 / n_curves, -1 / n_curves
        return matrix if count < _SPARSE_FROM else sparse.csr_array(matrix)

    def theta(self, params: Array) -> Array:
        """Return the baseline's coefficients, which come last."""
        return params[params.size - self.spreads.shape[1] :]

    def cost(self, params: Array) -> float:
        """Return what is taken from the log-likelihood."""
        return -self.added_to(Sums.zeros(0, 0, False, VALUE), params).loglik

    def pull(self, params: Array) -> Array:
        """Return the gradient of `cost`."""
        return -self.added_to(Sums.zeros(params.size, 0, False, SCORE), params).score

    def added_to(self, sums: Sums, params: Array, exact: bool = True) -> Sums:
        """Add the prior. Unless ``exact``, the roughness has its expected curvature."""
        theta, gamma = self.theta(params), params[self.scale]
        increments, spreads = self.steps @ theta, self.spreads @ theta
        if min(increments.min(initial=1.0), spreads.min(initial=1.0)) <= 0:
            return replace(sums, loglik=-np.inf)
        departure = np.log(increments) - self.centre
        pull, held = self.precision @ departure, self.scale_precision * gamma
        cost = pull @ departure / 2 + self.spent @ np.log(spreads)
        cost += self.tilt @ departure
        pull += self.tilt
        cost += gamma @ (self.scale_slope + held / 2)
        score, border, corner = sums.score.copy(), sums.border, sums.corner
        if score.size:
            self.theta(score)[:] -= (pull / increments) @ self.steps
            self.theta(score)[:] -= (self.spent / spreads) @ self.spreads
            score[self.scale] -= self.scale_slope + held
        if corner.size and gamma.size:
            border = border.copy()
            border[self.scale, self.scale] += self.scale_precision
        if corner.size and theta.size:
            # The logarithm's own curvature counts as far as the likelihood pulls back, which at
            # the optimum is fully. Far from it, the whole would lead Newton's method astray.
            opposed = increments * self.theta(sums.score)[::-1].cumsum()[::-1][self.ends].sum(0)
            felt = np.minimum(pull, np.maximum(opposed, 0.0)) * exact
            corner = corner + self._roughness(increments, felt)
            corner -= (self.spreads.T * (self.spent / spreads**2)) @ self.spreads
        return Sums(sums.loglik - float(cost), score, border, corner, sums.tridiagonal)

    def _roughness(self, increments: Array, pull: Array | float) -> Array:
        curvature = self.precision.copy()
        curvature.flat[:: increments.size + 1] -= pull
        return self.steps.T @ (curvature / increments / increments[:, None]) @ self.steps

    def matrix(self, params: Array) -> Array:
        """Return the prior's precision near ``params``, for as many of them as it covers."""
        theta = self.theta(params)
        matrix = np.zeros((params.size if theta.size else self.scale.max() + 1,) * 2)
        matrix[self.scale, self.scale] = self.scale_precision
        if theta.size:
            matrix[-theta.size :, -theta.size :] = self._roughness(self.steps @ theta, 0.0)
        return matrix

    def shrinkage(self, inverse: Inverse, params: Array) -> float:
        """Return the degrees of freedom that the prior takes from a fit."""
        matrix = self.matrix(params)
        return float((inverse.dot(np.eye(params.size, len(matrix)))[: len(matrix)] * matrix).sum())

    @cached_property
    def _root(self) -> Array:
        values, vectors = np.linalg.eigh(self.precision)
        kept = values > 1e-12 * values.max(initial=0.0)  # each spline's level is free
        return vectors[:, kept] / np.sqrt(values[kept])

    def recentred(self, random: np.random.Generator) -> "Prior":
        """Return the prior with a draw from it as its centre."""
        centre = self.centre + self._root @ random.normal(size=self._root.shape[1])
        slope = self.scale_slope + random.normal(0, np.sqrt(self.scale_precision))
        return replace(self, centre=centre, scale_slope=slope)

    def inserting(self, places: Array) -> "Prior":
        """Return the prior of a model with more coefficients, put in as by ``np.insert``."""
        return replace(self, scale=self.scale + np.searchsorted(places, self.scale, "right"))

    def moving_scale(self, added: Array) -> "Prior":
        """Return the same prior, after ``added`` is added to the scale's columns and h grows."""
        total = self.spent.sum() + self.tilt.sum()
        return replace(self, scale_slope=self.scale_slope - total * added)


def with_prior(
    evaluate: Callable[..., Sums], prior: Prior | None, exact: bool = True
) -> Callable[..., Sums]:
    """Return ``evaluate`` with the prior added, if there is one."""
    if prior is None:
        return evaluate
    return lambda params, *order: prior.added_to(evaluate(params, *order), params, exact)
