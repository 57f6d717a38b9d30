"""Solving with the information matrix."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import blas, lapack

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.sums import Sums

# Multiples of the diagonal, tried in turn until the information is positive definite.
_DAMPING = (0.0, 1e-13, 1e-10, 1e-7, 1e-4, 1e-2, 1e-1, 2.0, 1e1, 1e3, 1e6, 1e12, 1e30)
# At these sizes BLAS would start threads that gain nothing, and that then spin on the cores
# which the row blocks need. Packed routines, einsum and sparse products use one thread. Larger
# matrices stay with numpy: scipy has a second pool of threads, and the two slow each other.
UNTHREADED = range(60, 160)


def largest(values: Array) -> float:
    """Return the largest absolute value."""
    return abs(values.item(blas.idamax(values)))


def _factor(matrix: Array) -> tuple[Array, int]:
    """Return the upper Cholesky factor, and whether that failed."""
    if (size := len(matrix)) < UNTHREADED.start:
        return lapack.dpotrf(matrix)
    if size in UNTHREADED:
        packed, failed = lapack.dpptrf(size, lapack.dtrttp(matrix)[0])
        return lapack.dtpttr(size, packed)[0], failed
    try:
        return np.linalg.cholesky(matrix).T, 0
    except np.linalg.LinAlgError:
        return matrix, 1


def _invert_triangle(upper: Array) -> Array:
    """Invert an upper triangle by halves, since numpy has only the general inverse."""
    if len(upper) < UNTHREADED.stop:
        return lapack.dtrtri(upper)[0]
    k, inverse = len(upper) // 2, np.zeros(upper.shape)
    inverse[:k, :k], inverse[k:, k:] = map(_invert_triangle, (upper[:k, :k], upper[k:, k:]))
    inverse[:k, k:] = -inverse[:k, :k] @ upper[:k, k:] @ inverse[k:, k:]
    return inverse


def from_factor(factor: Array) -> Array:
    """Return the inverse of the matrix whose upper Cholesky factor this is."""
    root = _invert_triangle(factor)
    return np.einsum("ik,jk->ij", root, root) if len(root) in UNTHREADED else root @ root.T


def invert(matrix: Array) -> tuple[Array, float] | None:
    """Return the inverse and the log determinant, if ``matrix`` is positive definite."""
    factor, failed = _factor(matrix)
    return None if failed else (from_factor(factor), 2 * float(np.log(factor.diagonal()).sum()))


def scaled_cholesky(matrix: Array, held: Array | None = None) -> tuple[Array, Array, float]:
    """Factor ``matrix`` scaled to a unit diagonal: the factor, the scales and the damping.

    Curvature along ``held`` coordinates does not matter, so they are stiffened first.
    """
    scales = 1 / np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-30))
    scaled = matrix * scales * scales[:, None]
    factor, failed = _factor(scaled)
    if not failed:
        return factor, scales, 0.0
    for damping in _DAMPING[1:]:
        for stiffness in (0.0,) if held is None else (0.0, 1e8 * held):
            factor, failed = _factor(scaled + np.eye(scales.size) * (damping + stiffness))
            if not failed:
                return factor, scales, damping
    raise np.linalg.LinAlgError("The information matrix is not finite.")


def damped_inverse(matrix: Array, held: Array | None = None) -> tuple[Array, float]:
    """Invert ``matrix``, adding to its diagonal if need be. Also returns that damping."""
    if not matrix.size:
        return matrix, 0.0
    factor, scales, damping = scaled_cholesky(matrix, held)
    return from_factor(factor) * scales * scales[:, None], damping


def whitening(matrix: Array, floor: float = 1e-12) -> Array:
    """Return columns R such that ``R.T @ matrix @ R`` is the identity, for its positive part."""
    scales = np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
    kept = values > floor
    return scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def positive_part(matrix: Array) -> Array:
    """Set the negative eigenvalues of a symmetric matrix to zero."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.maximum(values, 0.0)) @ vectors.T


def holding(sums: Sums, fixed: Array | None) -> Sums:
    """Return sums under which a Newton step leaves the ``fixed`` parameters alone."""
    if fixed is None:
        return sums
    score, border = sums.score.copy(), sums.border.copy()
    score[fixed], border[fixed], border[:, fixed] = 0.0, 0.0, 0.0
    border[fixed, fixed] = 1.0
    return Sums(sums.loglik, score, border, sums.corner, sums.tridiagonal)


class Covariance(ABC):
    """A symmetric matrix of ``size`` rows, which may be too large to form."""

    size: int
    #: Whether it holds each row's score.
    holds_rows = False

    @abstractmethod
    def dot(self, vectors: Array) -> Array:
        """Multiply by a vector or a matrix."""

    @abstractmethod
    def diagonal(self) -> Array:
        """Return the diagonal."""

    def leading_diagonal(self, count: int) -> Array:
        """Return the first ``count`` entries of the diagonal."""
        return self.diagonal()[:count]


class DenseInverse(Covariance):
    """An inverse information matrix, held whole."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.size = matrix, matrix.shape[0]

    def dot(self, vectors: Array) -> Array:
        return self.matrix @ vectors

    def diagonal(self) -> Array:
        return self.matrix.diagonal()


class Widened(Covariance):
    """A covariance plus the products of some ``columns``."""

    def __init__(self, base: Covariance, columns: Array) -> None:
        self.base, self.columns, self.size = base, columns, base.size
        self.holds_rows = base.holds_rows

    def dot(self, vectors: Array) -> Array:
        return self.base.dot(vectors) + self.columns @ (self.columns.T @ vectors)

    def diagonal(self) -> Array:
        return self.base.diagonal() + np.square(self.columns).sum(axis=1)


class Summed(Covariance):
    """A sum of covariances times their ``factors``. A smaller one covers the leading parameters."""

    def __init__(self, parts: list[Covariance], factors: Array) -> None:
        self.parts, self.factors, self.size = parts, factors, parts[0].size if parts else 0
        self.holds_rows = any(part.holds_rows for part in parts)

    def dot(self, vectors: Array) -> Array:
        total = np.zeros(vectors.shape)
        for part, factor in zip(self.parts, self.factors, strict=True):
            total[: part.size] += factor * part.dot(vectors[: part.size])
        return total

    def diagonal(self) -> Array:
        return self.factors @ [np.pad(p.diagonal(), (0, self.size - p.size)) for p in self.parts]


class BorderedInverse(Covariance):
    """The inverse of a tridiagonal matrix with a border, in linear time and memory."""

    def __init__(self, border: Array, corner: Array) -> None:
        self.border, self.corner, self.size = border, corner, border.shape[0]
        m = border.shape[1]
        for damping in _DAMPING:
            self._main, self._off = corner[:, 1] + damping * np.abs(corner[:, 1]), corner[:-1, 2]
            *self._factor, failed = lapack.dpttrf(self._main, self._off)
            if not failed:
                break
        self._coupling = self._solve_corner(border[m:]) if m else border
        self._outer, outer_damping = damped_inverse(border[:m] - border[m:].T @ self._coupling)
        self.damping = max(damping, outer_damping)

    def _solve_corner(self, vectors: Array) -> Array:
        return lapack.dpttrs(*self._factor, vectors)[0]

    def dot(self, vectors: Array) -> Array:
        m = self.border.shape[1]
        outer = self._outer @ (vectors[:m] - self._coupling.T @ vectors[m:])
        return np.concatenate([outer, self._solve_corner(vectors[m:]) - self._coupling @ outer])

    def diagonal(self) -> Array:
        """Return the diagonal, from the pivots of eliminating from each end."""
        backward = lapack.dpttrf(self._main[::-1], self._off[::-1])[0][::-1]
        of_corner = 1 / (self._factor[0] + backward - self._main)
        shared = ((self._coupling @ self._outer) * self._coupling).sum(axis=1)
        return np.concatenate([self._outer.diagonal(), of_corner + shared])
