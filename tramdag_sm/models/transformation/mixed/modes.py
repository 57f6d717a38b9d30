"""The most probable random effects under some parameters, and draws from their posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels.groups import LOADING, LOWER, SCALE, SHIFT, UPPER
from tramdag_sm.models.transformation.mixed.curvature import Curvature, row_design
from tramdag_sm.models.transformation.mixed.grouping import Grouping
from tramdag_sm.models.transformation.mixed.rows import Cells, State

_MOST_STEPS, _MOST_CUTS = 200, 30
_SWEEPS = 30  # of a chain that starts from the normal approximation


@dataclass(frozen=True, eq=False)
class Mode:
    """The standard normal variables at their posterior mode."""

    state: State
    grouping: Grouping
    values: Array
    curvature: Curvature

    @classmethod
    def find(
        cls, state: State, grouping: Grouping, tol: float, start: Array | None = None
    ) -> "Mode | None":
        """Take Newton's steps in each unit until none gains ``tol``; None if impossible."""
        powers, loadings, unit = grouping.powers, state.loadings, grouping.unit_of_variable

        def at(values: Array) -> tuple[Array, Array, Array]:
            by_row, slopes, curves = state.shifted(grouping.shift(loadings, values))
            prior = np.bincount(unit, powers * values**2) / 2
            return np.bincount(grouping.unit_of_row, by_row) - prior, slopes, curves

        values = np.zeros(grouping.size) if start is None else start
        heights, slopes, curves = at(values)
        if not np.isfinite(heights).all():
            return None
        for _ in range(_MOST_STEPS):
            curvature = Curvature(grouping, loadings, curves)
            gradient = grouping.collect(loadings * slopes) - powers * values
            step = curvature.solve(gradient)
            gains, lengths = np.bincount(unit, step * gradient), np.ones(heights.size)
            if not (gains > tol * powers[: gains.size]).any():
                break
            least = heights - 1e-12 * np.abs(heights)
            for _ in range(_MOST_CUTS):
                heights, slopes, curves = at(trial := values + lengths[unit] * step)
                if (is_better := heights >= least + 0.1 * lengths * gains).all():
                    break
                lengths[~is_better] /= 3
            values = trial
        else:
            return None
        return cls(state, grouping, values + step, curvature)

    @cached_property
    def cells(self) -> tuple[Cells, Array]:
        """Each row at the mode alone, and that node's chance."""
        rows = np.arange(self.grouping.order.size)
        nodes = np.ascontiguousarray(self.values[self.grouping.variables.T][:, :, None])
        return self.state.cells(rows, rows, nodes), np.ones((rows.size, 1))

    @cached_property
    def slopes(self) -> Array:
        """`State.slopes` at the mode."""
        return self.state.slopes(*self.cells)

    def nudged_curves(self, nudge: float) -> Array:
        """Return the shift's part of `State.curves`, with ``nudge`` added to the latent values."""
        state, cells = self.state, self.cells[0]
        rows, moves, once = state.rows, state.ends[2], state.rows.weights * state.precisions
        a, b = cells.a[:, 0] + nudge, cells.b[:, 0] + nudge * moves
        terms = rows.link.row_terms(a, b, rows.censored) if nudge else cells.terms[..., 0]
        _, by_a, by_b, aa, bb, ab = terms
        curves = np.zeros((LOADING + rows.n_variables, a.size))
        curves[UPPER], curves[LOWER] = aa + moves * ab, ab + moves * bb
        if rows.has_scale:
            curves[SCALE] = (
                by_a + moves * by_b - a * curves[UPPER] - b * curves[LOWER]
            ) / state.precisions
        curves[SHIFT] = curves[UPPER] + moves * curves[LOWER]
        curves[LOADING:] = curves[SHIFT] * cells.nodes[..., 0].T
        curves *= once * state.precisions
        return curves.T

    @cached_property
    def curves(self) -> Array:
        """Minus the derivatives of each row's slope in its shift: rows by channels."""
        return self.nudged_curves(0.0)

    @cached_property
    def pulls(self) -> Array:
        """The derivatives of the variables' scores in the parameters: variables by parameters."""
        slopes, rows, grouping = self.slopes, self.state.rows, self.grouping
        design = row_design(grouping, self.state.loadings)
        pulls = (design.T @ rows.entries.chained(-self.curves, rows.n_params)).toarray()
        values, index, channel = rows.entries
        for e in np.flatnonzero(channel >= LOADING):
            own = grouping.variables[channel[e] - LOADING]
            pulls[:, index[0, e]] += np.bincount(
                own, slopes[:, SHIFT] * values[:, e], grouping.size
            )
        return pulls

    @cached_property
    def moves(self) -> Array:
        """The derivatives of the mode in the parameters."""
        return self.curvature.solve(self.pulls)

    def draws(self, random: np.random.Generator, count: int) -> Array:
        """Draw the variables, by Metropolis steps for one level at a time: variables by draws."""
        state, grouping = self.state, self.grouping
        draws = self.values[:, None] + self.curvature.draw(random, count)
        if state.rows.is_exact and state.rows.link.name == "probit":  # the posterior is normal
            return draws
        rows, curves = np.arange(grouping.order.size), self.curves[:, SHIFT]
        steps = 2 / np.sqrt(1 + np.maximum(grouping.collect(state.loadings**2 * curves), 0.0))
        members = sparse.csr_array(row_design(grouping, np.ones(state.loadings.shape)).T)

        def by_row(draws: Array) -> Array:
            nodes = np.ascontiguousarray(draws[grouping.variables.T])
            return state.cells(rows, rows, nodes).terms[0] * state.rows.weights[:, None]

        now = by_row(draws)
        for k in np.tile(np.arange(len(grouping.variables)), _SWEEPS):
            own, trial = grouping.level(k), draws.copy()
            trial[own] += steps[own, None] * random.normal(size=trial[own].shape)
            then = by_row(trial)
            gains = members[own] @ (then - now) - (trial[own] ** 2 - draws[own] ** 2) / 2
            is_taken = gains > -random.exponential(size=gains.shape)
            draws[own] = np.where(is_taken, trial[own], draws[own])
            now = np.where(is_taken[grouping.variables[k] - own.start], then, now)
        return draws
