"""A row's distribution, averaged over its random effects: that of a row from a new group."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.likelihood.conditional import TramConditional
from tramdag_sm.models.transformation.mixed.attenuation import Attenuation
from tramdag_sm.node.conditional import Conditional, Slopes
from tramdag_sm.rows.dependence import scale_rows

_REACH, _SPACING = 9.0, 0.6  # of a rule for the random effects, in their or the noise's units
_WIDE = 8.0  # a standard deviation for which that rule would be too long


class AveragedConditional(TramConditional):
    """Its latent value is the `Attenuation` of the one that a group without effects has."""

    _cutpoints = None

    @cached_property
    def _inner(self) -> TramConditional:
        return TramConditional(self.family, self.params, self.covariates)

    @cached_property
    def _loadings(self) -> Array:
        """What each standard normal variable adds to the shift: variables by rows."""
        return self.family.layout.cholesky(self.params).T @ self.covariates.random

    @cached_property
    def _variances(self) -> Array:
        return np.square(self._loadings * self.precision).sum(axis=0)

    @cached_property
    def _attenuation(self) -> Attenuation:
        return Attenuation(self.link, self._variances)

    @cached_property
    def _variance_jacobian(self) -> sparse.csr_array:
        layout, covariates = self.family.layout, self.covariates
        effect, variable = layout.random_entries
        by_factor = (
            self.precision**2 * np.asarray(covariates.random)[effect] * self._loadings[variable]
        )
        by_scale = -self._variances * covariates.dense[layout.n_dense_shift :]
        places = np.r_[layout.random, layout.n_shift : layout.n_outer]
        data = 2 * np.vstack([by_factor, by_scale]).T.ravel()
        parts = data, np.tile(places, self.n_rows), np.arange(self.n_rows + 1) * places.size
        return sparse.csr_array(parts, (self.n_rows, self.params.size))

    def given(self, effects: Array) -> Any:
        offset = (self._loadings * effects.T).sum(axis=0)
        offset += 0.0 if self.covariates.offset is None else self.covariates.offset
        return TramConditional(self.family, self.params, replace(self.covariates, offset=offset))

    def compacted(self) -> "AveragedConditional":
        return self

    @property
    def differ_only_in_shift(self) -> bool:
        return super().differ_only_in_shift and not np.ptp(self._variances)

    def as_shifts(self) -> tuple[TramConditional, sparse.csr_array] | None:
        """Take the trapezoidal rule in the random effects, if their variance differs by row."""
        sds, layout = np.sqrt(self._variances), self.family.layout
        if not (super().differ_only_in_shift and np.ptp(sds) and sds.max() < _WIDE):
            return None
        half = int(_REACH * max(sds.max(), 1.0) / _SPACING)
        nodes, each = (
            np.linspace(-_REACH, _REACH, 2 * half + 1),
            np.arange(self.n_rows).repeat(2 * half + 1),
        )
        # A standard deviation is the sum of its derivatives times the parameters, as a shift is.
        slopes = self._variance_jacobian[:, layout.random].toarray().T / np.maximum(2 * sds, 1e-150)
        covariates = self.covariates.take(each)
        dense = np.vstack([covariates.dense, np.kron(slopes, nodes)])
        family = replace(
            self.family, layout=replace(layout, columns=np.r_[layout.columns, layout.random])
        )
        chances = np.tile(special.softmax(-(nodes**2) / 2), self.n_rows)
        averaging = sparse.csr_array(
            (chances, np.arange(each.size), np.arange(self.n_rows + 1) * nodes.size)
        )
        return TramConditional(
            family, self.params, replace(covariates, dense=dense, random=None)
        ), averaging

    def latent_at(self, position: Array) -> Array:
        return self._attenuation(self._inner.latent_at(position))

    def latent_grid(self, at: Array, strict: bool = False) -> Array:
        return self._attenuation(self._inner.latent_grid(at, strict))

    def _rates(self, latent: Array) -> Array:
        return self._attenuation.with_slope(latent)[1]

    def latent_slope(self, y: Array) -> Array:
        return self._rates(self._inner.latent(y)) * self._inner.latent_slope(y)

    def slope_grid(self, at: Array) -> Array:
        return self._rates(self._inner.latent_grid(at)) * self._inner.slope_grid(at)

    def from_latent(self, u: Array) -> Array:
        return self._inner.from_latent(self._attenuation.inverse(u))

    def _chain(self, y: Array, strict: bool, by_u: Array, by_t: Array) -> sparse.csr_array:
        through_latent = scale_rows(by_u, self._inner.latent_jacobian(y, strict))
        return through_latent + scale_rows(by_t, self._variance_jacobian)

    def latent_jacobian(self, y: Array, strict: bool = False) -> sparse.csr_array:
        found = self._attenuation.with_derivatives(self._inner.latent(y, strict))
        return self._chain(y, strict, found.by_u, found.by_t)

    def log_slope_jacobian(self, y: Array) -> sparse.csr_array:
        found = self._attenuation.with_derivatives(self._inner.latent(y))
        inverse = np.divide(1.0, found.by_u, out=np.zeros(self.n_rows), where=found.by_u > 0)
        added = self._chain(y, False, found.by_uu * inverse, found.by_ut * inverse)
        return self._inner.log_slope_jacobian(y) + added

    def _split(self, at: Array, by_latent: Array, strict: bool) -> tuple[Array, Array]:
        """Convert derivatives in a grid's latent values to the inner ones, and the variances."""
        found = self._attenuation.with_derivatives(self._inner.latent_grid(at, strict))
        by_latent = np.where(np.isfinite(found.value), by_latent, 0.0)
        return by_latent * found.by_u, by_latent * found.by_t

    def grid_jacobian(
        self, at: Array, by_latent: Array, weights: Any = None, strict: bool = False
    ) -> Array:
        by_u, by_t = self._split(at, by_latent, strict)
        added = scale_rows(by_t.sum(axis=1), self._variance_jacobian)
        added = added if weights is None else weights @ added
        added = added.toarray() if sparse.issparse(added) else added
        return self._inner.grid_jacobian(at, by_u, weights, strict) + added

    def column_jacobian(self, at: Array, by_latent: Array, strict: bool = False) -> Array:
        by_u, by_t = self._split(at, by_latent, strict)
        return self._inner.column_jacobian(at, by_u, strict) + by_t.T @ self._variance_jacobian

    def slopes_from_noise(self, numbers: Array, by_noise: Array, below: bool = False) -> Slopes:
        rates = self._rates(self._inner.latent(numbers, below)) * self.precision
        return Slopes(-by_noise[:, 0] @ self.latent_jacobian(numbers, below), -by_noise * rates)

    def mass_slopes(self, atoms: Array, weights: Array) -> Slopes:
        latent, rates = self._attenuation.with_slope(self._inner.latent_grid(at := atoms[:-1]))
        by_latent = (weights[:, :-1] - weights[:, 1:]) * self.link.pdf(latent).T
        jacobian = [self.grid_jacobian(at, each.T, np.ones((1, self.n_rows))) for each in by_latent]
        by_shift = (by_latent * rates.T).sum(axis=1, keepdims=True) * self.precision
        return Slopes(np.vstack(jacobian), by_shift)

    def scores(self, numbers: Array) -> sparse.csr_array:
        upper, lower = self.latent(numbers), self.latent(numbers, True)
        has_mass = lower < upper
        ends = np.clip([upper, np.where(has_mass, lower, 1.0)], -1e100, 1e100)
        by_upper, by_lower = self.link.row_terms(ends[0], ends[1], has_mass)[1:3]
        return (
            scale_rows(by_upper, self.latent_jacobian(numbers))
            + scale_rows(by_lower * has_mass, self.latent_jacobian(numbers, True))
            + scale_rows(1.0 * ~has_mass, self.log_slope_jacobian(numbers))
        )

    def score_sums(self, numbers: Array, weights: Array) -> Array:
        return Conditional.score_sums(self, numbers, weights)
