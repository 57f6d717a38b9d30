"""Laplace's approximation, for random effects whose integral does not split into small ones."""

from collections.abc import Callable, Iterable

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels.groups import LOADING, SHIFT
from tramdag_sm.models.transformation.mixed.curvature import Curvature
from tramdag_sm.models.transformation.mixed.modes import Mode
from tramdag_sm.models.transformation.mixed.quadrature import Integral
from tramdag_sm.optimize.sums import INFORMATION, SCORE, VALUE

#: What a last Newton step for the mode may gain; the error left is about as large.
MODE_TOLERANCE = 1e-11
_NUDGE = 1e-6  # of a latent value, for third derivatives
_STEP = 1e-5  # of a parameter


def _slopes(mode: Mode, curvature: Curvature) -> Array:
    """Differentiate in the rows' channels, also through the log determinant and the mode."""
    state, grouping, slopes, curves = mode.state, mode.grouping, mode.slopes, mode.curves
    loadings, thirds = state.loadings, mode.nudged_curves(_NUDGE) - curves
    thirds *= state.precisions[:, None] / _NUDGE
    inverses = curvature.row_inverses() * grouping.powers[grouping.variables[0]]
    along = np.einsum("jki,ki->ji", inverses, loadings)
    leverages = (along * loadings).sum(axis=0)
    pull = curvature.solve(grouping.collect(-0.5 * leverages * thirds[:, SHIFT] * loadings))
    total = (
        slopes - grouping.shift(loadings, pull)[:, None] * curves - leverages[:, None] / 2 * thirds
    )
    total[:, LOADING:] += (slopes[:, SHIFT] * pull[grouping.variables] - curves[:, SHIFT] * along).T
    return total


def approximate(mode: Mode, order: int) -> Integral:
    """Return the log-likelihood as one value. Its information leaves out the log determinant's."""
    state, grouping = mode.state, mode.grouping
    by_row, curves = state.rows.weights * mode.cells[0].terms[0, :, 0], mode.curves[:, SHIFT]
    curvature, none = Curvature(grouping, state.loadings, curves), np.empty((0, 0))
    value = by_row.sum() - (grouping.powers @ mode.values**2 + curvature.log_determinant) / 2
    slopes, information = none if order == VALUE else _slopes(mode, curvature), none
    if order == INFORMATION:
        information = state.information(np.arange(curves.size), state.curves(*mode.cells))
        information -= mode.pulls.T @ mode.moves
    return Integral(np.array([value]), slopes, information)


def with_exact_columns(
    found: Integral,
    mode: Mode,
    params: Array,
    places: Iterable[int],
    score_of: Callable[[Array], Array],
) -> Integral:
    """Replace some columns of the information by differences of the exact score."""
    information, score = found.information.copy(), score_of(found.slopes)
    for k in places:
        moved = params.copy()
        moved[k] += (
            step := _STEP / np.sqrt(1 + abs(found.information[k, k]) / mode.grouping.order.size)
        )
        start = mode.values + step * mode.moves[:, k]
        if near := Mode.find(mode.state.rows.at(moved), mode.grouping, MODE_TOLERANCE, start):
            change = score - score_of(approximate(near, SCORE).slopes)
            information[k] = information[:, k] = change / step
    return found._replace(information=information)
