"""A second start, for a likelihood that may have a higher maximum at larger variances.

Small variances can hide behind a coefficient that acts otherwise between groups than within them,
or behind one group that tells far more than the rest. Then the rows would gain much if the groups'
effects were free. One Newton step from the mode shows how much, and what those effects would be.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.mixed.curvature import Curvature, row_design
from tramdag_sm.models.transformation.mixed.freedom import shift_places, working_design
from tramdag_sm.models.transformation.mixed.likelihood import ROUGH_MODE, MixedLikelihood
from tramdag_sm.optimize.curvature import damped_inverse
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.rows.dependence import scale_rows

_FREE = 1e3  # a standard deviation that leaves effects free
#: For each effect of a group, the chi-squared that could pay for larger variances: that from
#: moving the coefficients, and that from moving the effects, which chance keeps under one.
_BY_COEFFICIENTS, _BY_EFFECTS = 0.1, 1.2
_KEPT = 0.8  # of the groups; the others may have too few rows to hold their effects


class _Freed:
    """The quadratic approximation to some rows at their mode, with free effects."""

    def __init__(self, params: Array, likelihood: MixedLikelihood) -> None:
        mode, grouping = likelihood.require_mode(params, ROUGH_MODE), likelihood.grouping
        self.shift = grouping.shift(mode.state.loadings, mode.values)
        _, slopes, curves = mode.state.shifted(self.shift)
        self.curves = np.maximum(curves, 0.0)
        self.slopes = slopes + self.curves * self.shift
        random = _FREE * np.asarray(likelihood.covariates.random)
        columns = random[grouping.position.argsort()][:, likelihood.owners]
        self.x, self.z = working_design(likelihood), row_design(grouping, columns)
        self.solve = Curvature(grouping, columns, self.curves).solve


def _sums(params: Array, likelihood: MixedLikelihood) -> dict[str, Any]:
    rows = _Freed(params, likelihood)
    weighted, moved = scale_rows(rows.curves, rows.x), rows.z @ rows.solve(rows.slopes @ rows.z)
    with_x = (rows.z.T @ weighted).toarray()
    return {
        "score": (rows.slopes - rows.curves * moved) @ rows.x,
        "information": (rows.x.T @ weighted).toarray() - with_x.T @ rows.solve(with_x),
        "gain": rows.curves @ np.square(moved - rows.shift),
        "count": likelihood.grouping.powers.sum(),
    }


def _covariances(params: Array, step: Array, likelihood: MixedLikelihood) -> dict[str, Any]:
    """Return the covariance of the free effects after a ``step``, and a count of one."""
    rows, grouping, blocks = _Freed(params, likelihood), likelihood.grouping, []
    values = _FREE * rows.solve((rows.slopes - rows.curves * (rows.x @ step)) @ rows.z)
    for levels in np.split(grouping.position, np.cumsum(likelihood.family.layout.effects)[:-1]):
        own = np.array([values[grouping.level(k)] for k in levels])
        sizes = np.square(own).sum(axis=0)
        own = own[:, sizes <= np.quantile(sizes, _KEPT, method="higher")]
        blocks.append(2 * own @ own.T / own.shape[1])  # twice, for the tails that were left out
    return {"covariance": linalg.block_diag(*blocks), "count": 1}


def second_start(problem: Any, params: Array, penalties: Penalties | None) -> Array | None:
    """Return the parameters with free effects, if the rows would gain enough from those."""
    layout, found = (
        problem.structure.family.layout,
        problem.likelihood.reduce(partial(_sums, params)),
    )
    score, information, p = found["score"], found["information"], shift_places(layout).size
    if penalties is not None:
        information[:p, :p] += penalties.matrix[:p, :p]
        score[:p] -= penalties.matrix[:p, :p] @ params[:p]
    step = damped_inverse(information)[0] @ score
    if max(step @ score / _BY_COEFFICIENTS, found["gain"] / _BY_EFFECTS) < found["count"]:
        return None
    free, start = problem.likelihood.reduce(partial(_covariances, params, step)), params.copy()
    covariance = free["covariance"] / free["count"]
    ridge = np.eye(len(covariance)) * (1e-2 + 1e-10 * covariance.max())
    start[:p] += step[:p]
    start[layout.random] = np.linalg.cholesky(covariance + ridge)[layout.random_entries]
    start[layout.n_outer :] += problem.structure.by_stratum(step[p:])
    return start
