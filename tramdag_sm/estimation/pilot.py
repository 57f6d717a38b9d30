"""Starting a large fit from a fit to some of its rows."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.curvature import Geometry
from tramdag_sm.estimation.likelihood import Likelihood
from tramdag_sm.estimation.newton import maximize

_STRIDE = 23  # a prime, so that panels and other periodic orders are sampled evenly
_LEAST_ROWS = 60_000
_ROWS_PER_PARAMETER = 20
_SPARSE_PIECE = 12 * _STRIDE


def pilot_start(likelihood: Likelihood, geometry: Geometry, start: Array) -> Array:
    """Improve ``start`` on a weighted subsample, for a fraction of the cost of one pass."""
    n_rows, family = likelihood.covariates.n_rows, likelihood.family
    if n_rows < max(_LEAST_ROWS, _STRIDE * _ROWS_PER_PARAMETER * family.n_params):
        return start
    # The outermost pieces hold a few rows each, and all of those are needed.
    ends = [likelihood.events.upper.piece[0]]
    if likelihood.events.censored is not None:
        ends.append(likelihood.events.lower.piece[0])
    rare = np.zeros(n_rows, bool)
    for piece in ends:
        sampled = np.bincount(piece[::_STRIDE], minlength=family.transformation.first.size)
        rare |= (sampled * _STRIDE < _SPARSE_PIECE)[piece]
    kept = rare.copy()
    kept[::_STRIDE] = True
    rows = kept.nonzero()[0]
    if rows.size > n_rows // 5:
        return start
    pilot = likelihood.take(rows, np.where(rare[rows], 1.0, _STRIDE))
    # A weak ridge holds back the coefficients that the subsample separates or never sees.
    ridge = np.eye(family.layout.n_outer)
    scale = np.arange(family.layout.n_shift, family.layout.n_outer)
    found = maximize(pilot.evaluate, geometry, start, ridge, scale, 30, tol=0.5, polish=False)
    # Rows outside the subsample may need an increment that it has closed.
    return found.params + 1e-3 * (start - found.params)
