"""Newton's steps under the constraint that h increases."""

import math
from functools import cached_property
from operator import lt
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.linalg import lapack

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.transformation import Family
from tramdag_sm.optimize.curvature import (
    UNTHREADED,
    BorderedInverse,
    Covariance,
    DenseInverse,
    damped_inverse,
    holding,
    invert,
    largest,
    scaled_cholesky,
)
from tramdag_sm.optimize.newton import Geometry, NewtonStep
from tramdag_sm.optimize.sums import Sums

#: Each increment of a curve is at least this share of the curves' mean increment there.
LEAST_SHARE = 0.02


def _interior_step(sums: Sums, params: Array, reach: float) -> NewtonStep | None:
    """The plain Newton step of one curve, if it stays well clear of every constraint."""
    information, score, m = sums.information(), sums.score, sums.n_outer
    information.ravel()[:: params.size + 1] += np.abs(score) / reach
    _, direction, failed = lapack.dposv(information.T, score, overwrite_a=True)
    margin = (direction + 0.9 * params).tolist()[m:]
    if failed or not all(map(lt, margin, margin[1:])):
        return None
    return NewtonStep(direction, float(direction.dot(score)), math.sqrt(score.dot(score)), 0.0)


class MonotoneGeometry(Geometry):
    """The coordinates in which the constraints are bounds.

    They are the parameters before the baseline, its anchors, and last its increments,
    which may not be negative. Thousands of plain cutpoints need none of this: each
    level's own rows keep its cutpoints apart.
    """

    def __init__(self, family: Family) -> None:
        self.family, layout = family, family.layout
        self.n_outer, self.scale = layout.n_outer, np.arange(layout.n_shift, layout.n_outer)
        self.n_free = family.layout.n_outer + len(family.transformation.baselines)
        one_curve = len(family.transformation.baselines) * family.transformation.n_curves == 1
        self._is_small = one_curve and family.n_params < UNTHREADED.start

    def _with_outer(self, block: Array) -> Any:
        m = self.family.layout.n_outer
        matrix = np.zeros((m + block.shape[0], m + block.shape[1]))
        matrix[:m, :m], matrix[m:, m:] = np.eye(m), block
        return sparse.csr_array(matrix) if len(matrix) >= UNTHREADED.start else matrix

    @cached_property
    def expand(self) -> Any:
        """The matrix from these coordinates to the parameters."""
        return self._with_outer(self.family.transformation.increments[0])

    @cached_property
    def reduce(self) -> Any:
        """The matrix from the parameters to these coordinates."""
        return self._with_outer(self.family.transformation.increments[1])

    @cached_property
    def _pull_back(self) -> Any:
        # A sparse matrix is transposed anew whenever it multiplies from the right.
        return self.expand.T

    def _reduced(self, sums: Sums, params: Array) -> tuple[Array, Array, Array, Array]:
        gradient = self._pull_back @ sums.score
        slack = np.maximum((self.reduce @ params)[self.n_free :], 0.0)
        held = np.zeros(gradient.size, bool)
        if slack.size and slack.min() < 1e-11:
            held[self.n_free :] = (slack < 1e-11) & (gradient[self.n_free :] <= 0)
        half = self._pull_back @ sums.information()
        both = (self._pull_back @ half.T).T if sparse.issparse(self.expand) else half @ self.expand
        return both, gradient, slack, held

    def step(
        self, sums: Sums, params: Array, fixed: Array | None = None, reach: float = 20
    ) -> NewtonStep:
        sums = holding(sums, fixed)
        # Rows far in a tail have a score but no curvature. A little, in proportion to the
        # score, bounds the step that they ask for and vanishes at the optimum.
        reach *= 1 + largest(params)
        if sums.tridiagonal:
            border, corner, m = sums.border.copy(), sums.corner.copy(), sums.n_outer
            border[range(m), range(m)] += np.abs(sums.score[:m]) / reach
            # Close cutpoints have large scores that cancel, so their sum bounds their joint step.
            corner[:, 1] = np.maximum(corner[:, 1], np.abs(sums.score[m:]) / reach)
            corner[:, 1] += np.abs(sums.score[m:].sum()) / (reach * corner.shape[0])
            inverse = BorderedInverse(border, corner)
            direction, norm = inverse.dot(sums.score), float(np.linalg.norm(sums.score))
            return NewtonStep(direction, float(direction @ sums.score), norm, inverse.damping)
        if self._is_small and (step := _interior_step(sums, params, reach)) is not None:
            return step
        information, gradient, slack, held = self._reduced(sums, params)
        information.flat[:: gradient.size + 1] += np.abs(gradient) / reach
        factor, scales, damping = scaled_cholesky(information, held)
        half = lapack.dtrtrs(factor, gradient * scales, trans=1)[0]
        move = lapack.dtrtrs(factor, half)[0] * scales
        bounded = slice(self.n_free, None)
        # An increment that rows depend on may be all that keeps their density above zero.
        # Sent to zero it would only double back, step by step, so it shrinks tenfold at most.
        if slack.size and (move[bounded] + 0.9 * slack).min() < 0:
            slack *= 1 - 0.1 * (slack > 0.03 * scales[bounded])
            # The factor's last block is the increments' problem with the rest eliminated.
            block, now = factor[bounded, bounded], slack / scales[bounded]
            after = optimize.nnls(block, half[bounded] + block @ now, maxiter=30 * now.size)[0]
            half[bounded] = block @ (after - now)
            move = lapack.dtrtrs(factor, half)[0] * scales
            move[bounded] = after * scales[bounded] - slack
        gradient[held] = 0.0
        norm = math.sqrt(gradient @ gradient)
        return NewtonStep(self.expand @ move, abs(float(gradient @ move)), norm, damping)

    def inverse(self, sums: Sums, params: Array) -> Covariance:
        """Invert the information. As in R's tram, active constraints are ignored."""
        if sums.tridiagonal:
            return BorderedInverse(sums.border, sums.corner)
        if self._is_small and (plain := invert(sums.information())) is not None:
            return DenseInverse(plain[0])
        information, _, _, held = self._reduced(sums, params)
        return DenseInverse(self.expand @ damped_inverse(information, held)[0] @ self.expand.T)

    def affine_moves(self, params: Array) -> Array:
        """Return columns that lift each stratum's h, or stretch each curve about its anchor."""
        transformation, m = self.family.transformation, self.family.layout.n_outer
        n_curves = transformation.n_curves
        curves = np.split(params[m:], transformation.offsets[1:-1])
        lifts = [np.ones((n_curves * baseline.size, 1)) for baseline in transformation.baselines]
        stretches = [(curve - curve[curve.size // 2])[:, None] for curve in curves]
        moves = np.hstack([linalg.block_diag(*lifts), linalg.block_diag(*stretches)])
        return np.pad(moves[:, moves.any(axis=0)], ((m, 0), (0, 0)))


class MixtureGeometry(MonotoneGeometry):
    """Bounds each increment by a share of the curves' mean, instead of by zero.

    A curve meets no rows where its parents make the outcome rare. It could turn flat there,
    which would give new rows a density of zero and leave the distribution without a tail.
    """

    def _less_mean(self, share: float) -> Any:
        """The matrix that takes from each increment ``share`` times its mean over the curves."""
        baselines, count = self.family.transformation.baselines, self.family.transformation.n_curves
        across = np.eye(count) - share / count
        blocks = [sparse.kron(across, sparse.identity(baseline.size - 1)) for baseline in baselines]
        return sparse.csr_array(sparse.block_diag([sparse.identity(self.n_free), *blocks]))

    @cached_property
    def expand(self) -> Any:
        plain = sparse.csr_array(MonotoneGeometry(self.family).expand).toarray()
        return plain @ self._less_mean(-LEAST_SHARE / (1 - LEAST_SHARE))

    @cached_property
    def reduce(self) -> Any:
        plain = sparse.csr_array(MonotoneGeometry(self.family).reduce).toarray()
        return self._less_mean(LEAST_SHARE) @ plain
