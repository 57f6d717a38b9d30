"""Generalised residuals: the mean of a function of the latent value, given a row's interval.

If the model is right and censoring is not informative, each has the same mean as that function
has among those who reach the row's entry, whatever the kind of censoring or ties.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse, special

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Response
from tramdag_sm.models.transformation.likelihood.conditional import TramConditional
from tramdag_sm.rows.dependence import scale_rows

#: A function's mean between two cumulative hazards, which are standard exponential.
IntervalMean = Callable[[Array, Array], Array]
_STEP = 1e-5
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)  # exact up to degree five


def mean_hazard(low: Array, high: Array) -> Array:
    """Return the cumulative hazard's own mean."""
    width = np.minimum(high - low, 700.0)
    return low + 1 - 1 / special.exprel(width)


def mean_legendre(degree: int, low: Array, high: Array) -> Array:
    """Return the mean of a Legendre polynomial in the outcome's probability."""
    above, below = np.exp(-low)[:, None], np.exp(-high)[:, None]
    points = 1 - (above + below) - (above - below) * _NODES
    return special.eval_legendre(degree, points) @ _WEIGHTS / 2


def _interval_mean(
    rows: TramConditional, mean: IntervalMean, ends: list[tuple[Array, sparse.csr_array]]
) -> tuple[Array, sparse.csr_array]:
    """Return each row's ``mean`` between two latent values, and chain their Jacobians."""

    def at(lower: Array, upper: Array) -> Array:
        return mean(-rows.link.logsf(lower), -rows.link.logsf(upper))

    (lower, by_lower), (upper, by_upper) = ends
    slopes = (
        (at(lower + _STEP, upper) - at(lower - _STEP, upper)) / (2 * _STEP),
        (at(lower, upper + _STEP) - at(lower, upper - _STEP)) / (2 * _STEP),
    )
    return at(lower, upper), scale_rows(slopes[0], by_lower) + scale_rows(slopes[1], by_upper)


def generalised_residuals(
    rows: TramConditional, response: Response, mean: IntervalMean
) -> tuple[Array, sparse.csr_array]:
    """Return each row's residual, and its Jacobian: rows by parameters."""

    def end(y: Array, strict: bool = False) -> tuple[Array, sparse.csr_array]:
        return rows.latent(y, strict), rows.latent_jacobian(y, strict)

    # An exact value begins below its point mass, if it has one.
    is_exact, below, at = (
        response.lower == response.upper,
        end(response.lower, True),
        end(response.lower),
    )
    lower = (
        np.where(is_exact, below[0], at[0]),
        scale_rows(1.0 * is_exact, below[1]) + scale_rows(1.0 * ~is_exact, at[1]),
    )
    never = np.full(rows.n_rows, np.inf)
    entry = -never if response.entry is None else response.entry
    between = partial(_interval_mean, rows, mean)
    seen, expected = between([lower, end(response.upper)]), between([end(entry), end(never)])
    return seen[0] - expected[0], seen[1] - expected[1]
