"""The transformation h: one baseline per stratum, laid out as one table of pieces."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.vector import LANES
from tramdag_sm.models.transformation.baseline.bases import Baseline
from tramdag_sm.models.transformation.kernels import pieces
from tramdag_sm.models.transformation.kernels.links import FAR
from tramdag_sm.models.transformation.kernels.sums import basis_values
from tramdag_sm.models.transformation.likelihood.links import Link
from tramdag_sm.node.covariates import Covariates, Layout, take_columns
from tramdag_sm.rows.dependence import sum_rows

_NO_ROWS = np.zeros(0, bool)


@dataclass(frozen=True)
class Points:
    """One point of h per row: its piece in each mixed curve, and its local coordinate."""

    piece: Array
    t: Array

    def take(self, rows: Array | slice) -> "Points":
        """Select rows."""
        return Points(take_columns(self.piece, rows), take_columns(self.t, rows))

    def evaluate(self, polynomials: Array, weights: Array | None, rows: slice) -> Array:
        """Return h at a block of rows, mixing curves by ``weights``."""
        t = self.t[rows]
        if weights is None:
            pieces.evaluate(polynomials, self.piece[0, rows], t, values := np.empty(t.size))
            return values
        values = np.empty((self.piece.shape[0], t.size))
        for slot in range(values.shape[0]):
            pieces.evaluate(polynomials, self.piece[slot, rows], t, values[slot])
        return (values * weights[:, rows]).sum(axis=0)


class Transformation:
    """Baselines by stratum, each with one or more increasing curves.

    The coefficients run by stratum, then curve, then along the outcome.

    Parameters
    ----------
    baselines : list of Baseline
    n_curves : int
        The curves in each stratum, which rows mix. They share their middle
        coefficient, the stratum's anchor, and so differ in shape alone.
    """

    def __init__(self, baselines: list[Baseline], n_curves: int = 1) -> None:
        self.baselines, self.n_curves = baselines, n_curves
        curves = [baseline for baseline in baselines for _ in range(n_curves)]
        #: Where each curve's coefficients, and its pieces, start.
        self.offsets = np.array([0, *accumulate(curve.size for curve in curves)])
        self.lowest = np.array([*accumulate((c.first.size for c in curves), initial=2)], np.int32)
        self.size, self.n_pieces = int(self.offsets[-1]), int(self.lowest[-1])
        self.n_inner = np.array([baseline.n_inner for baseline in baselines])
        n_terms = max(baseline.basis.shape[1] for baseline in baselines)
        self.width = max(baseline.basis.shape[2] for baseline in baselines)
        # The second half holds the pieces' derivatives.
        self.basis = np.zeros((2 * self.n_pieces, n_terms, -(-self.width // LANES) * LANES))
        self.first = np.zeros(2 * self.n_pieces, np.int64)
        for curve, offset, low in zip(curves, self.offsets, self.lowest, strict=False):
            count, terms, width = curve.basis.shape
            self.basis[low : low + count, :terms, :width] = curve.basis
            self.first[low : low + count] = offset + curve.first
        self.basis[self.n_pieces :, :-1] = self.basis[: self.n_pieces, 1:]
        self.basis[self.n_pieces :, :-1] *= np.arange(1.0, n_terms)[:, None]
        self.first[self.n_pieces :] = self.first[: self.n_pieces]

    def polynomials(self, theta: Array) -> Array:
        """Return every piece's polynomial under the coefficients ``theta``."""
        polynomials = np.zeros(self.basis.shape[:2])
        pieces.combine(self.basis, self.first, theta, polynomials)
        polynomials[pieces.OPEN_BELOW, 0], polynomials[pieces.OPEN_ABOVE, 0] = -FAR, FAR
        return polynomials

    def lower_tails(self, covariates: Covariates) -> Array:
        """Return the first piece of each curve that each row mixes, by slot and row."""
        curve = np.zeros((1, 1), np.int32) if covariates.curves is None else covariates.curves
        if covariates.stratum is not None:
            curve = curve + covariates.stratum * self.n_curves
        return self.lowest[curve]

    def locate(self, y: Array, covariates: Covariates, strict: bool = False) -> tuple[Array, Array]:
        """Return each row's position on its stratum's axis, and the position's slope."""
        if covariates.stratum is None:
            return self.baselines[0].axis.locate(y, strict)
        position, slope = np.empty((2, y.size))
        for stratum, rows in covariates.strata(len(self.baselines)):
            position[rows], slope[rows] = self.baselines[stratum].axis.locate(y[rows], strict)
        return position, slope

    def points(self, position: Array, covariates: Covariates, left: Array | None = None) -> Points:
        """Split positions into pieces and local coordinates.

        A position where two pieces meet goes to the right one, unless flagged ``left``.
        """
        stratum, lowest = covariates.stratum, self.lower_tails(covariates)
        n_inner = self.n_inner[:1] if stratum is None else self.n_inner[stratum]
        piece, t = np.empty((len(lowest), position.size), np.int32), np.empty(position.size)
        left = _NO_ROWS if left is None else left
        position = np.array(position, float)
        pieces.split(position, left, n_inner, np.ascontiguousarray(lowest), piece, t)
        return Points(piece, t)

    def slopes(self, points: Points) -> Points:
        """Return the points at which the table gives h's derivative in the position."""
        return Points(points.piece + np.int32(self.n_pieces), points.t)

    def values(self, piece: Array, t: Array) -> tuple[Array, Array]:
        """Return each row's non-zero basis functions, and the first one's coefficient."""
        values = np.empty((t.size, self.basis.shape[2]))
        basis_values(self.basis, piece, t, values)
        return values, self.first.take(piece)

    def start(self, link: Link) -> Array:
        """Return strictly increasing coefficients near the outcome's marginal."""
        parts = []
        for baseline in self.baselines:
            theta = link.ppf(baseline.start)
            steps = theta[1:] - theta[:-1]
            steps[steps <= 0] = 0.2  # knots with no value between them
            parts += [np.concatenate([theta[:1], steps]).cumsum()] * self.n_curves
        return np.concatenate(parts)

    @cached_property
    def increments(self) -> tuple[Array, Array]:
        """The matrices to the coefficients from anchors and increments, and back."""
        column = len(self.baselines)
        n_free = column + self.size - self.offsets.size + 1
        expand, reduce = np.zeros((self.size, n_free)), np.zeros((n_free, self.size))
        for curve, (low, high) in enumerate(pairwise(self.offsets)):
            anchor = curve // self.n_curves
            steps, middle = np.arange(high - low - 1), (high - low) // 2
            expand[low:high, anchor] = 1.0
            climbed = steps < np.arange(high - low)[:, None]
            expand[low:high, column : column + steps.size] = climbed - 1.0 * (steps < middle)
            reduce[anchor] = 0.0
            reduce[anchor, low + middle] = 1.0
            reduce[column + steps, low + steps] = -1.0
            reduce[column + steps, low + steps + 1] = 1.0
            column += steps.size
        return expand, reduce


@dataclass(frozen=True)
class Family:
    """Everything that turns parameters and encoded covariates into distributions."""

    link: Link
    transformation: Transformation
    layout: Layout
    #: Whether each row touches only neighbouring coefficients, as with plain cutpoints.
    tridiagonal: bool = False

    @property
    def n_params(self) -> int:
        """The length of the parameter vector."""
        return self.layout.n_outer + self.transformation.size

    def summed_jacobian(
        self, covariates: Covariates, by_shift: Array, by_scale: Array | None = None
    ) -> Array:
        """Chain sums' derivatives in each row's shift and log scale: sums by parameters."""
        layout, split = self.layout, self.layout.n_dense_shift
        jacobian = np.zeros((by_shift.shape[0], self.n_params))
        jacobian[:, layout.columns[:split]] = by_shift @ covariates.dense[:split].T
        if by_scale is not None:
            jacobian[:, layout.columns[split:]] = by_scale @ covariates.dense[split:].T
        for k, level in enumerate(() if covariates.levels is None else covariates.levels):
            weights = covariates.level_weights
            by_level = by_shift if weights is None else by_shift * weights[k]
            if sparse.issparse(by_level):
                jacobian += sum_rows(by_level.T, level + 1, self.n_params + 1)[1:].T.toarray()
                continue
            for total, slopes in zip(jacobian, by_level, strict=True):
                total += np.bincount(level + 1, slopes, self.n_params + 1)[1:]
        return jacobian

    def row_jacobian(
        self,
        covariates: Covariates,
        by_shift: Array,
        by_scale: Array | None,
        by_points: list[tuple[Points, Array]],
    ) -> sparse.csr_array:
        """Chain a per-row quantity's derivatives to the parameters: rows by parameters.

        The derivatives are in the shift, in the log scale, and in h at some points.
        """
        layout, n_rows = self.layout, covariates.n_rows
        dense = covariates.dense.T * by_shift[:, None]
        if by_scale is not None:
            scale = slice(layout.n_dense_shift, None)
            dense[:, scale] = covariates.dense[scale].T * by_scale[:, None]
        values, columns = [dense], [np.broadcast_to(layout.columns, dense.shape)]
        if covariates.levels is not None:
            weights = covariates.level_weights
            weights = covariates.levels >= 0 if weights is None else weights
            values.append(weights.T * by_shift[:, None])
            columns.append(np.maximum(covariates.levels.T, 0))
        lanes = np.arange(self.transformation.width)
        for points, derivative in by_points:
            for slot, piece in enumerate(points.piece):
                basis, first = self.transformation.values(piece, points.t)
                share = 1.0 if covariates.curve_weights is None else covariates.curve_weights[slot]
                values.append(basis[:, : lanes.size] * (derivative * share)[:, None])
                # Lanes past the last coefficient hold zeros.
                places = layout.n_outer + first[:, None] + lanes
                columns.append(np.minimum(places, self.n_params - 1))
        data, indices = np.hstack(values), np.hstack(columns)
        starts = np.arange(n_rows + 1) * data.shape[1]
        return sparse.csr_array((data.ravel(), indices.ravel(), starts), (n_rows, self.n_params))
