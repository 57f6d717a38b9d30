"""The latent value of an outcome in each of some rows, and its derivatives."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Response
from tramdag_sm.models.transformation.baseline.transformation import Family, Points
from tramdag_sm.models.transformation.kernels.pieces import count_at_most, invert, invert_cubics
from tramdag_sm.models.transformation.likelihood.events import bounding_positions
from tramdag_sm.node.covariates import Covariates, Layout

Self = TypeVar("Self", bound="LatentScale")


class LatentScale:
    """P(Y <= y) = F(u(y)) in each row, where u(y) = (h(y) + shift) * precision.

    Methods take one value per row, or with ``grid`` in their name the same values for
    all rows. Derivatives are in the internal parameters, on standardised covariates.
    ``strict`` asks about Y < y, which differs from Y <= y at a point mass.
    """

    def __init__(self, family: Family, params: Array, covariates: Covariates) -> None:
        self.family, self.params, self.covariates = family, params, covariates
        self.link, self.transformation = family.link, family.transformation
        self.n_rows = covariates.n_rows
        self._all = slice(0, self.n_rows)
        self.shift = covariates.shift(family.layout, params, self._all)
        precision = covariates.precision(family.layout, params, self._all)
        self.precision = np.broadcast_to(1.0, self.shift.shape) if precision is None else precision

    @cached_property
    def _polynomials(self) -> Array:
        return self.transformation.polynomials(self.params[self.family.layout.n_outer :])

    def take(self: Self, rows: Array | slice) -> Self:
        """Select rows, which may repeat."""
        taken = type(self)(self.family, self.params, self.covariates.take(rows))
        taken._polynomials = self._polynomials  # a step baseline's table is as long as the data
        return taken

    def nudged(self: Self, equation: int, step: float) -> Self:
        """Add ``step`` to every row's shift."""
        offset = self.covariates.offset
        offset = np.full(self.n_rows, step) if offset is None else offset + step
        return type(self)(self.family, self.params, replace(self.covariates, offset=offset))

    def at_shifts(self: Self, row: int, shifts: Array) -> Self:
        """Repeat one row with these ``shifts``, as offsets on covariates that add nothing."""
        covariates = self.covariates.take(np.full(shifts.size, row))
        covariates = replace(covariates, dense=0 * covariates.dense, levels=None, offset=shifts)
        return type(self)(self.family, self.params, covariates)

    def compacted(self: Self) -> Self:
        """Replace the shift's covariates by their sum, as an offset."""
        layout = self.family.layout
        scale = self.covariates.dense[layout.n_dense_shift :].copy()
        covariates = replace(self.covariates, dense=scale, levels=None, offset=self.shift)
        family = replace(self.family, layout=Layout(0, layout.n_scale, np.arange(layout.n_scale)))
        compact = type(self)(family, self.params[layout.n_shift :], covariates)
        compact.shift, compact._polynomials = self.shift, self._polynomials
        return compact

    @cached_property
    def _cutpoints(self) -> Array | None:
        """h between the levels of a discrete outcome, if all rows share one curve."""
        axis, covariates = self.transformation.baselines[0].axis, self.covariates
        if not axis.is_discrete or covariates.stratum is not None or covariates.curves is not None:
            return None
        points = self._curve_points(0, axis.locate(axis.atoms[:-1])[0])
        return points.evaluate(self._polynomials, None, slice(None))

    def _thresholds(self, atoms: Array) -> Array | None:
        """Return u at the `_cutpoints`, which run down, if ``atoms`` are all the levels."""
        levels = self.transformation.baselines[0].axis.atoms
        if not np.array_equal(atoms, levels) or self._cutpoints is None:
            return None
        u = self._cutpoints[:, None] + self.shift
        return u * self.precision if self.family.layout.n_scale else u

    @property
    def differ_only_in_shift(self) -> bool:
        """Whether the rows of a stratum have one distribution but for their shifts."""
        return not self.family.layout.n_scale and self.covariates.curves is None

    def as_shifts(self) -> tuple["LatentScale", sparse.csr_array] | None:
        """Return rows that differ only in their shift, and how these mix those; if that pays."""
        return None

    def strata(self) -> list[tuple[int, Array | slice]]:
        """List the strata that have rows, each with its rows."""
        stratum = self.covariates.stratum
        if stratum is not None and stratum.size and stratum.min() == stratum.max():
            return [(int(stratum[0]), np.arange(stratum.size))]  # spares a pass over all strata
        return self.covariates.strata(len(self.transformation.baselines))

    def _h(self, points: Points) -> Array:
        return points.evaluate(self._polynomials, self.covariates.curve_weights, self._all)

    def latent_at(self, position: Array) -> Array:
        """Return u at a position on the axis."""
        h = self._h(self.transformation.points(position, self.covariates))
        return np.where(np.isinf(position), position, (h + self.shift) * self.precision)

    def latent(self, y: Array, strict: bool = False) -> Array:
        """Return u(y), which is infinite beyond the outcome's range."""
        return self.latent_at(self.transformation.locate(y, self.covariates, strict)[0])

    def latent_bounds(self, response: Response) -> tuple[Array, Array]:
        """Return the latent interval of each observation; a point if it is exact."""
        lower, upper, _ = bounding_positions(self.transformation, response, self.covariates, True)
        top = self.latent_at(upper)
        return top if lower is upper else self.latent_at(lower), top

    def latent_slope(self, y: Array) -> Array:
        """Return u'(y), which times F'(u) is the density apart from point masses."""
        position, slope = self.transformation.locate(y, self.covariates)
        points = self.transformation.slopes(self.transformation.points(position, self.covariates))
        return np.maximum(self._h(points), 0.0) * slope * self.precision

    def from_latent(self, u: Array) -> Array:
        """Return the least outcome at which the latent value reaches ``u``."""
        transformation, h = self.transformation, u / self.precision - self.shift
        if self._cutpoints is not None and np.isfinite(h).all():
            count_at_most(np.nextafter(self._cutpoints, np.inf), h, level := np.empty(h.size, int))
            return transformation.baselines[0].axis.atoms.take(level)
        position, y = self._positions(h), np.empty(self.n_rows)
        for k, rows in self.strata():
            y[rows] = transformation.baselines[k].axis.value_at(position[rows])
        return y

    def _positions(self, h: Array) -> Array:
        """Return the least position at which each row's transformation reaches ``h``."""
        transformation, covariates = self.transformation, self.covariates
        polynomials = self._polynomials[: transformation.n_pieces]
        starts = polynomials @ (-0.5) ** np.arange(polynomials.shape[1])
        upper_tails = transformation.lowest[1:] - 1
        starts[upper_tails] = polynomials[upper_tails, 0]
        position, rest = np.empty(self.n_rows), np.arange(self.n_rows)
        first, count = transformation.lowest[0] + 1, transformation.n_inner[0]
        if count and polynomials.shape[1] == 4 and transformation.lowest.size == 2:  # one spline
            count_at_most(starts[first + 1 : first + count], h, piece := np.empty(h.size, np.int64))
            invert_cubics(polynomials[first:], piece, h, position)
            position += piece + 0.5
            rest = np.isnan(position).nonzero()[0]
        covariates = replace(covariates, dense=covariates.dense[:0], levels=None).take(rest)
        lowest = transformation.lower_tails(covariates)
        lowest = np.broadcast_to(lowest, (lowest.shape[0], rest.size)).copy()
        weights = covariates.curve_weights
        weights = np.ones(lowest.shape) if weights is None else weights
        stratum = np.zeros(rest.size, int) if covariates.stratum is None else covariates.stratum
        n_inner, found = transformation.n_inner[stratum], np.empty(rest.size)
        invert(polynomials, starts, lowest, weights, n_inner, h[rest], found)
        position[rest] = found
        return position

    def draw(self, rng: np.random.Generator, entry: Array | None = None) -> Array:
        """Draw each row's outcome, given that it lies beyond ``entry``."""
        if entry is None:
            return self.from_latent(self.link.draw(rng, self.n_rows))
        ends = self.latent(entry), np.full(self.n_rows, np.inf)
        return np.maximum(self.from_latent(self.link.draw_between(rng, *ends)), entry)

    def latent_jacobian(self, y: Array, strict: bool = False) -> sparse.csr_array:
        """Differentiate u(y): rows by parameters, zero where u is infinite."""
        position = self.transformation.locate(y, self.covariates, strict)[0]
        finite = np.isfinite(position)
        by_h, by_scale = self.precision * finite, None
        if self.family.layout.n_scale:
            by_scale = -np.where(finite, self.latent_at(position), 0.0)
        points = self.transformation.points(position, self.covariates)
        return self.family.row_jacobian(self.covariates, by_h, by_scale, [(points, by_h)])

    def log_slope_jacobian(self, y: Array) -> sparse.csr_array:
        """Differentiate log u'(y): rows by parameters, zero where there is no density."""
        position, slope = self.transformation.locate(y, self.covariates)
        points = self.transformation.slopes(self.transformation.points(position, self.covariates))
        rate = self._h(points)
        positive = (rate > 0) & (slope > 0)
        by_rate = np.divide(1.0, rate, out=np.zeros(self.n_rows), where=positive)
        by_shift, by_scale = np.zeros(self.n_rows), -1.0 * positive
        return self.family.row_jacobian(self.covariates, by_shift, by_scale, [(points, by_rate)])

    def _curve_points(self, stratum: int, position: Array) -> Points:
        """The grid's points on every curve of a stratum."""
        curves = np.arange(self.transformation.n_curves)[:, None]
        grid = Covariates(np.empty((0, position.size)), stratum=np.array([stratum]), curves=curves)
        return self.transformation.points(position, grid)

    def _curve_shares(self, rows: Array | slice) -> Array | None:
        """Rows by curves: each curve's share of h."""
        curves, weights = self.covariates.curves, self.covariates.curve_weights
        if curves is None or weights is None:
            return None
        shares = np.zeros((self.shift[rows].size, self.transformation.n_curves))
        for curve, weight in zip(curves[:, rows], weights[:, rows], strict=True):
            shares[np.arange(curve.size), curve] += weight
        return shares

    def _h_grid(self, points: Points, rows: Array | slice) -> Array:
        by_curve = (Points(piece[None], points.t) for piece in points.piece)
        curves = np.array([p.evaluate(self._polynomials, None, slice(None)) for p in by_curve])
        shares = self._curve_shares(rows)
        return curves if shares is None else shares @ curves

    def latent_grid(self, at: Array, strict: bool = False) -> Array:
        """Return u at the same values for all rows: rows by values."""
        # numpy is fast only along a long axis.
        u = np.empty((self.n_rows, at.size), order="F" if self.n_rows > 8 * at.size else "C")
        for stratum, rows in self.strata():
            position = self.transformation.baselines[stratum].axis.locate(at, strict)[0]
            h = self._h_grid(self._curve_points(stratum, position), rows)
            h = np.where(np.isinf(position), position, h)
            if isinstance(rows, slice):
                np.add(h, self.shift[rows, None], out=u[rows])
            else:
                u[rows] = h + self.shift[rows, None]
        if self.family.layout.n_scale:
            u *= self.precision[:, None]
        return u

    def slope_grid(self, at: Array) -> Array:
        """Return u' at the same values for all rows: rows by values."""
        rates = np.empty((self.n_rows, at.size))
        for stratum, rows in self.strata():
            position, slope = self.transformation.baselines[stratum].axis.locate(at)
            points = self.transformation.slopes(self._curve_points(stratum, position))
            rate = np.maximum(self._h_grid(points, rows), 0.0)
            rates[rows] = rate * slope * self.precision[rows, None]
        return rates

    def masses(self, atoms: Array) -> Array:
        """Return P(Y = atom): rows by atoms."""
        if (u := self._thresholds(atoms)) is None:
            return self.link.between(self.latent_grid(atoms, True), self.latent_grid(atoms))
        # As `Link.between`, but neighbouring levels share their threshold.
        below, above, masses = self.link.cdf(u), self.link.sf(u), np.empty((atoms.size, u.shape[1]))
        masses[0], masses[-1] = below[0], above[-1]
        masses[1:-1] = np.where(u[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1])
        return masses.T

    def _grid_chain(self, at: Array, by_latent: Array, strict: bool) -> tuple[Array, Array | None]:
        """Convert derivatives in ``latent_grid(at)`` to those in h and in the log scale."""
        u = self.latent_grid(at, strict)
        if not (finite := np.isfinite(u)).all() or np.shape(by_latent) != u.shape:
            by_latent, u = np.where(finite, by_latent, 0.0), np.where(finite, u, 0.0)
        if not self.family.layout.n_scale:
            return by_latent, None
        u *= by_latent
        return by_latent * self.precision[:, None], np.negative(u, out=u)

    def _grid_bases(
        self, at: Array, by_h: Array, strict: bool
    ) -> Iterator[tuple[Array | slice, Array, sparse.csr_array]]:
        """Yield each curve's rows, its part of ``by_h``, and its basis: values by parameters."""
        transformation, family = self.transformation, self.family
        lanes = np.arange(transformation.width)
        starts, shape = np.arange(at.size + 1) * lanes.size, (at.size, family.n_params)
        for stratum, rows in self.strata():
            position = transformation.baselines[stratum].axis.locate(at, strict)[0]
            points, shares = self._curve_points(stratum, position), self._curve_shares(rows)
            for curve, piece in enumerate(points.piece):
                values, first = transformation.values(piece, points.t)
                columns = np.minimum(family.layout.n_outer + first[:, None] + lanes, shape[1] - 1)
                basis = sparse.csr_array((values[:, lanes].ravel(), columns.ravel(), starts), shape)
                part = by_h[rows] if shares is None else by_h[rows] * shares[:, curve, None]
                yield rows, part, basis

    def grid_jacobian(
        self, at: Array, by_latent: Array, weights: Array | None = None, strict: bool = False
    ) -> Array:
        """Chain derivatives in ``latent_grid(at)`` to the parameters, summing over ``at``.

        The result is rows by parameters, or ``weights`` (groups by rows) times that.
        """
        by_h, by_scale = self._grid_chain(at, by_latent, strict)
        by_shift, by_scale = by_h.sum(axis=1), None if by_scale is None else by_scale.sum(axis=1)
        if weights is None:
            jacobian = self.family.row_jacobian(self.covariates, by_shift, by_scale, []).toarray()
        else:
            by_scale = None if by_scale is None else weights * by_scale
            jacobian = self.family.summed_jacobian(self.covariates, weights * by_shift, by_scale)
        for rows, part, basis in self._grid_bases(at, by_h, strict):
            if weights is None:
                jacobian[rows] += part @ basis
            else:
                jacobian += (weights[:, rows] @ part) @ basis
        return jacobian

    def column_jacobian(self, at: Array, by_latent: Array, strict: bool = False) -> Array:
        """As ``grid_jacobian``, but summing over the rows: values by parameters."""
        by_h, by_scale = self._grid_chain(at, by_latent, strict)
        by_scale = None if by_scale is None else by_scale.T
        jacobian = self.family.summed_jacobian(self.covariates, by_h.T, by_scale)
        for _, part, basis in self._grid_bases(at, by_h, strict):
            jacobian += basis.toarray() * part.sum(axis=0)[:, None]
        return jacobian

    def column_jacobians(
        self, at: Array, by_latent: Iterable[tuple[bool, Array]], factors: Array
    ) -> Array:
        """Stack `column_jacobian`, with the rows weighted by each row of ``factors``.

        It is added over ``by_latent``, which pairs each ``strict`` with its derivatives.
        """
        jacobians = np.zeros((len(factors), at.size, self.family.n_params))
        totals = np.zeros((2 if self.family.layout.n_scale else 1, at.size, self.n_rows))
        for strict, slopes in by_latent:
            slopes, by_scale = self._grid_chain(at, slopes, strict)
            totals[0] += slopes.T
            if by_scale is not None:
                totals[1] += by_scale.T
            for rows, part, basis in self._grid_bases(at, slopes, strict):
                jacobians += basis.toarray() * (factors[:, rows] @ part)[:, :, None]
        for jacobian, factor in zip(jacobians, factors, strict=True):
            jacobian += self.family.summed_jacobian(self.covariates, *(totals * factor))
        return jacobians
