"""The one contract between likelihoods and solvers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tramdag_sm.arrays import Array

VALUE, SCORE, INFORMATION = 0, 1, 2  # how many derivatives an evaluation takes


@dataclass
class Sums:
    """A log-likelihood with its score and information, additive over blocks of rows.

    ``border`` is the information's columns for the parameters before the baseline.
    ``corner`` is the baseline's block: square, or its three diagonals if ``tridiagonal``.
    Derivatives that were not asked for are empty.
    """

    loglik: float
    score: Array
    border: Array
    corner: Array
    tridiagonal: bool = False

    @classmethod
    def zeros(cls, n_outer: int, n_baseline: int, tridiagonal: bool, order: int) -> "Sums":
        """Start sums with derivatives up to ``order``."""
        size, full = n_outer + n_baseline, order == INFORMATION
        border = np.zeros((size * full, n_outer))
        corner = np.zeros((n_baseline * full, 3 if tridiagonal else n_baseline))
        return cls(0.0, np.zeros(size * (order >= SCORE)), border, corner, tridiagonal)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.loglik + other.loglik,
            self.score + other.score,
            self.border + other.border,
            self.corner + other.corner,
            self.tridiagonal,
        )

    def __sub__(self, other: "Sums") -> "Sums":
        return self + Sums(-other.loglik, -other.score, -other.border, -other.corner)

    @property
    def n_outer(self) -> int:
        """The number of parameters before the baseline's."""
        return self.border.shape[1]

    @property
    def flat_corner(self) -> tuple[Array, int, int]:
        """The corner as kernels take it: flat, with its origin and stride."""
        origin, stride = (1, 2) if self.tridiagonal else (0, self.corner.shape[1])
        return self.corner.reshape(-1), origin, stride

    def information(self) -> Array:
        """Return minus the Hessian as a full matrix."""
        size, m = self.border.shape
        matrix = np.zeros((size, size))
        matrix[:, :m], matrix[:m, m:] = self.border, self.border[m:].T
        if self.tridiagonal:
            k = np.arange(m, size)
            matrix[k, k] = self.corner[:, 1]
            matrix[k[:-1], k[1:]] = matrix[k[1:], k[:-1]] = self.corner[:-1, 2]
        else:
            matrix[m:, m:] = self.corner
        return matrix

    def dot(self, vectors: Array) -> Array:
        """Multiply the information by the columns ``vectors``, without forming it."""
        m, corner = self.n_outer, self.corner
        product, inner = self.border @ vectors[:m], vectors[m:]
        product[:m] += self.border[m:].T @ inner
        if not self.tridiagonal:
            product[m:] += corner @ inner
            return product
        product[m:] += corner[:, 1:2] * inner
        product[m:-1] += corner[:-1, 2:] * inner[1:]
        product[m + 1 :] += corner[:-1, 2:] * inner[:-1]
        return product

    def moved(self, params: Array, origin: Array) -> "Sums":
        """Carry sums that were taken at ``origin`` to ``params``, as if they were quadratic."""
        move = params - origin
        change = self.dot(move[:, None])[:, 0] if self.tridiagonal else self.information() @ move
        loglik = self.loglik + float((self.score - change / 2) @ move)
        return Sums(loglik, self.score - change, self.border, self.corner, self.tridiagonal)

    def penalized(self, penalty: Array | None, params: Array) -> "Sums":
        """Subtract half the quadratic form ``penalty``.

        It covers all parameters, or only those before the baseline's.
        """
        if penalty is None:
            return self
        size, m = penalty.shape[0], self.n_outer
        pull = penalty @ params[:size]
        score, border, corner = self.score.copy(), self.border.copy(), self.corner
        if score.size:
            score[:size] -= pull
        if corner.size:
            border[:size] += penalty[:, :m]
            corner = corner + penalty[m:, m:] if size > m else corner
        loglik = self.loglik - 0.5 * float(pull @ params[:size])
        return Sums(loglik, score, border, corner, self.tridiagonal)


#: A log-likelihood: from the parameters to its sums.
Evaluate = Callable[[Array], Sums]
