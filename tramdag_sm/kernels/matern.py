"""The Matérn 5/2 covariance, in two steps around numpy's faster exponential."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import kernel


@kernel
def _to_distances(products: Array, left: Array, right: Array) -> None:
    """Turn inner products into minus root 5 times the distances, given the squared lengths."""
    for i in range(left.size):
        row = products[i]
        for j in range(right.size):
            square = left[i] + right[j] - 2 * row[j]
            row[j] = -np.sqrt(5 * square if square > 0 else 0.0)


@kernel
def _finish(exponents: Array, decays: Array) -> None:
    for i in range(exponents.size):
        slope = (1 - exponents[i]) * decays[i]
        exponents[i], decays[i] = slope + exponents[i] ** 2 * decays[i] / 3, slope * (5 / 3)


def matern(points: Array, centres: Array) -> tuple[Array, Array]:
    """Return the covariances, centres by points; and their fall with half the squared distance."""
    values = centres.T @ points
    _to_distances(values, np.square(centres).sum(axis=0), np.square(points).sum(axis=0))
    slopes = np.exp(values)
    _finish(values.reshape(-1), slopes.reshape(-1))
    return values, slopes
