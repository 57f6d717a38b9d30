"""Least squares in whitened rows, to which columns are added with or without a normal prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array

SPANNED = 1e-9  # the share of a column's square that is left if others span it
_NEGLIGIBLE = 0.01  # degrees of freedom
_VARIANCES = np.geomspace(1e-2, 1e9, 45)  # times the inverse of the largest eigenvalue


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

    def clustered(self, codes: Array, residuals: Array) -> "Whitening":
        """Allow for a random intercept, whose variance the whitened ``residuals`` show."""
        units, totals = self._groups(codes)
        if not 1 < totals.size < codes.size:
            return self
        squares = np.square(units @ residuals.T).mean(axis=1)
        within = (np.square(residuals).mean(axis=0).sum() - squares.sum()) / (
            codes.size - totals.size
        )
        ratio = max((squares - within).sum(), 0.0) / totals.sum() / max(within, 1e-12)
        shares = 1 - 1 / np.sqrt(1 + ratio * totals)
        return replace(self, groupings=[*self.groupings, (units, shares)])

    @property
    def df(self) -> int:
        """The number of means that are taken out in full."""
        return sum(int((shares == 1).sum()) for _, shares in self.groupings)

    def centred(self, columns: Array, step: int = 1) -> Array:
        """Whiten ``columns``, by rows, that have their weights already."""
        for units, shares in self.groupings[::step]:
            columns = columns - (units.T @ (shares[:, None] * (units @ columns.T))).T
        return columns

    def __call__(self, columns: Array) -> Array:
        return self.centred(columns * self.roots)

    def pulls(self, residuals: Array) -> Array:
        """Return what multiplies a raw column to give its product with whitened ``residuals``."""
        return self.centred(residuals, -1) * self.roots


@dataclass(frozen=True, eq=False)
class Regression:
    """Responses, by rows, less their fit on some columns.

    A prior counts as rows of its own. The ``basis`` is orthonormal with those rows, which no
    later column shares, so they need not be kept.
    """

    basis: Array
    residuals: Array
    #: The sum of the squared residuals and the penalty.
    squares: float
    #: The rows, less the columns that have no prior.
    df: float
    #: Minus twice the log of the prior chance of the columns, with their Occam factors.
    cost: float = 0.0

    @classmethod
    def of(cls, responses: Array, df: float) -> "Regression":
        """Start with no columns."""
        return cls(responses[:0], responses, float(np.square(responses).sum()), df)

    @property
    def count(self) -> float:
        """The residual degrees of freedom of all responses."""
        return max(self.df, 1.0) * len(self.residuals)

    @property
    def variance(self) -> float:
        """The variance of the noise."""
        return self.squares / self.count

    def left(self, columns: Array) -> Array:
        """Return what the basis leaves of ``columns``."""
        return columns - (columns @ self.basis.T) @ self.basis

    def gram(self, columns: Array) -> Array:
        """Return the products of ``columns``, given the basis."""
        along = columns @ self.basis.T
        return columns @ columns.T - along @ along.T

    def _with(self, columns: Array, df: float, cost: float) -> "Regression":
        """Add columns that are orthonormal, given the basis."""
        along, units = self.residuals @ columns.T, self.left(columns)
        squares = max(self.squares - np.square(along).sum(), 1e-14 * self.squares)
        basis, residuals = np.vstack([self.basis, units]), self.residuals - along @ units
        return Regression(basis, residuals, squares, self.df - df, self.cost + cost)

    def with_free(self, columns: Array, cost: float = 0.0) -> "Regression":
        """Add columns that have no prior."""
        lengths = np.linalg.norm(columns, axis=1, keepdims=True)
        columns = columns / np.maximum(lengths, 1e-150)
        values, vectors = np.linalg.eigh(self.gram(columns))
        kept = values > SPANNED / 100
        return self._with((vectors[:, kept] / np.sqrt(values[kept])).T @ columns, kept.sum(), cost)

    def with_prior(self, columns: Array, cost: float) -> tuple["Regression", Array]:
        """Add columns under the common prior variance that has the most evidence, if any is worth
        its ``cost``. Also returns combinations of them whose prior variance is the noise's.
        """
        values, vectors = np.linalg.eigh(self.gram(columns))
        if not values.size or values[-1] <= SPANNED * np.square(columns).sum():
            return self, np.empty((0, values.size))
        values, variances = values.clip(0), _VARIANCES[:, None] / values[-1]
        pulls = np.square(self.residuals @ columns.T @ vectors).sum(axis=0)
        explained = (pulls / (values + 1 / variances)).sum(axis=1) / self.squares
        costs = len(self.residuals) * np.log1p(variances * values).sum(axis=1) + cost
        losses = self.count * np.log(np.maximum(1 - explained, 1e-14)) + costs
        if losses[best := losses.argmin()] >= 0:
            return self, np.empty((0, values.size))
        ratios = variances[best] * values
        kept = ratios > _NEGLIGIBLE
        mixing = vectors[:, kept].T * np.sqrt(variances[best])
        units = (mixing / np.sqrt(1 + ratios[kept, None])) @ columns
        return self._with(units, 0, costs[best]), mixing

    def loss(self, count: float) -> float:
        """Return minus twice the log evidence, for comparing fits to ``count`` responses."""
        return count * np.log(self.squares) + self.cost
