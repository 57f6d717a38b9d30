"""The directions in the parameters along which a few rows or clusters can have much leverage."""

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.sums import Sums
from tramdag_sm.estimation.transformation import Family


def information_dot(sums: Sums, vectors: Array) -> Array:
    """Multiply the information by the columns ``vectors``, without forming it."""
    m, corner = sums.n_outer, sums.corner
    product, inner = sums.border @ vectors[:m], vectors[m:]
    product[:m] += sums.border[m:].T @ inner
    if not sums.tridiagonal:
        product[m:] += corner @ inner
        return product
    product[m:] += corner[:, 1:2] * inner
    product[m:-1] += corner[:-1, 2:] * inner[1:]
    product[m + 1 :] += corner[:-1, 2:] * inner[:-1]
    return product


def affine_moves(family: Family, params: Array) -> Array:
    """Return columns that lift each stratum's h, and that stretch each curve about its anchor.

    With the coefficients, they span the parameters of a linear model for h(y).
    """
    transformation, m = family.transformation, family.layout.n_outer
    curves, n_curves = np.split(params[m:], transformation.offsets[1:-1]), transformation.n_curves
    lifts = [np.ones((n_curves * own.size, 1)) for own in transformation.baselines]
    stretches = [(curve - curve[curve.size // 2])[:, None] for curve in curves]
    moves = np.hstack([linalg.block_diag(*lifts), linalg.block_diag(*stretches)])
    return np.pad(moves[:, moves.any(axis=0)], ((m, 0), (0, 0)))


def whitening(matrix: Array) -> Array:
    """Return columns R such that ``R.T @ matrix @ R`` is the identity, for its positive part."""
    scales = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    scales[matrix.diagonal() <= 0] = 0.0
    values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
    kept = values > 1e-12
    return scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
