"""Least squares in whitened rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array

SPANNED = 1e-9  # the share of a column's square that is left if others span it
_MOST_DEFLATION = 100.0  # of a cluster's mean square, which `dispersion` makes up for


@dataclass(frozen=True, eq=False)
class Whitening:
    """Weighs the rows, and takes out some of each group's mean."""

    roots: Array
    #: For each grouping, its groups' unit vectors as rows, and the share that each loses.
    groupings: Sequence[tuple[sparse.csr_array, Array]] = ()

    def _groups(self, codes: Array) -> tuple[sparse.csr_array, Array]:
        codes = np.unique(codes, return_inverse=True)[1]
        totals = np.bincount(codes, self.roots**2)
        entries = self.roots / np.sqrt(totals)[codes], (codes, np.arange(codes.size))
        return sparse.csr_array(entries), totals

    def without(self, codes: Array) -> "Whitening":
        """Take out the groups' means, which the model fits freely."""
        units, totals = self._groups(codes)
        return replace(self, groupings=[*self.groupings, (units, np.ones(totals.size))])

    def clustered(self, codes: Array, residuals: Array | None) -> "Whitening":
        """Note some clusters, and allow for any random intercept in whitened ``residuals``."""
        units, totals = self._groups(codes)
        if not 1 < totals.size < codes.size:
            return self
        if residuals is None:
            return replace(self, groupings=[*self.groupings, (units, np.zeros(totals.size))])
        squares = np.square(units @ residuals.T).mean(axis=1)
        within = (np.square(residuals).mean(axis=0).sum() - squares.sum()) / (
            codes.size - totals.size
        )
        ratio = max((squares - within).sum(), 0.0) / totals.sum() / max(within, 1e-12)
        shares = 1 - 1 / np.sqrt(1 + np.minimum(ratio * totals, _MOST_DEFLATION))
        return replace(self, groupings=[*self.groupings, (units, shares)])

    @property
    def df(self) -> int:
        """The number of means that are taken out in full."""
        return sum(int((shares == 1).sum()) for _, shares in self.groupings)

    def dispersion(self, residuals: Array) -> float:
        """Return how many rows count as one, if whitened ``residuals`` still agree in clusters."""
        squares = (np.square(units @ residuals.T).mean() for units, _ in self.groupings)
        return max([1.0, *(square / (np.square(residuals).mean() + 1e-200) for square in squares)])

    def design_effects(self, columns: Array) -> Array:
        """Return how much more each raw column would seem to tell, were the clusters ignored."""
        plain = replace(self, groupings=[pair for pair in self.groupings if (pair[1] == 1).all()])
        if len(plain.groupings) == len(self.groupings):
            return np.ones(len(columns))
        return np.square(plain(columns)).sum(axis=1) / np.square(self(columns)).sum(axis=1)

    def centred(self, columns: Array, step: int = 1) -> Array:
        """Whiten ``columns``, by rows, that have their weights already."""
        for units, shares in self.groupings[::step]:
            squares = np.einsum("ij,ij->i", columns, columns)
            columns = columns - (units.T @ (shares[:, None] * (units @ columns.T))).T
            columns[np.einsum("ij,ij->i", columns, columns) < SPANNED / 100 * squares] = 0.0
        return columns

    def __call__(self, columns: Array) -> Array:
        return self.centred(columns * self.roots)

    def pulls(self, residuals: Array) -> Array:
        """Return what multiplies a raw column to give its product with whitened ``residuals``."""
        return self.centred(residuals, -1) * self.roots


@dataclass(frozen=True, eq=False)
class Regression:
    """Responses, by rows, less their fit on an orthonormal ``basis``."""

    basis: Array
    residuals: Array
    #: The residual degrees of freedom of each response.
    df: float
    #: How many rows count as one: because their residuals agree, and under uneven sample weights.
    dispersion: float = 1.0
    unevenness: float = 1.0
    #: Noise that the model implies and the residuals do not show, as a sum of squares.
    unseen: float = 1e-200

    @cached_property
    def squares(self) -> float:
        """The sum of the squared residuals."""
        return float(np.square(self.residuals).sum()) + self.unseen

    @property
    def count(self) -> float:
        """The residual degrees of freedom of all responses."""
        return max(self.df, 1.0) * len(self.residuals)

    @property
    def independent_rows(self) -> float:
        """How many independent rows the residuals are worth."""
        return self.df / self.dispersion

    @property
    def variance(self) -> float:
        """The variance of the noise."""
        return self.squares / self.count

    def left(self, columns: Array) -> Array:
        """Return what the basis leaves of ``columns``."""
        return columns - (columns @ self.basis.T) @ self.basis

    def with_free(self, columns: Array) -> "Regression":
        """Add columns to the basis, unless it spans them."""
        lengths = np.linalg.norm(columns, axis=1, keepdims=True)
        columns = self.left(columns / lengths.clip(1e-150))
        values, vectors = np.linalg.eigh(columns @ columns.T)
        kept = values > SPANNED / 100
        units = (vectors[:, kept] / np.sqrt(values[kept])).T @ columns
        residuals = self.residuals - (self.residuals @ units.T) @ units
        basis = np.vstack([self.basis, units])
        return replace(self, basis=basis, residuals=residuals, df=self.df - len(units))


def _inverse_triangle(upper: Array) -> Array:
    if (half := len(upper) // 2) < 32:
        return np.linalg.inv(upper)
    inverse = np.zeros(upper.shape)
    first = inverse[:half, :half] = _inverse_triangle(upper[:half, :half])
    last = inverse[half:, half:] = _inverse_triangle(upper[half:, half:])
    inverse[:half, half:] = -first @ upper[:half, half:] @ last
    return inverse


def inverse_root(matrix: Array) -> Array:
    """Return an upper triangle R such that R R' is the inverse of ``matrix``.

    It keeps to numpy: scipy has a BLAS of its own, and in turns their threads halve the speed.
    """
    return _inverse_triangle(np.linalg.cholesky(matrix).T)
