"""Starting a large fit from a fit to some of its rows."""

from dataclasses import replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.subsample import PERIOD, add_counts, raise_quotas, within_quota
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.optimize.newton import Geometry, maximize
from tramdag_sm.optimize.regularizer import Prior, with_prior
from tramdag_sm.optimize.sums import SCORE, Evaluate, Sums
from tramdag_sm.optimize.surrogate import Surrogate

_STRIDE = 23  # rows for each one that is drawn
_LEAST_ROWS = 60_000
_ROWS_PER_PARAMETER = 20
_CORRECTIONS = 3
_SPARSE_CELL = 12 * _STRIDE


def fit_pilot(evaluate: Evaluate, geometry: Geometry, prior: Prior | None, start: Array) -> Array:
    """Roughly maximise a subsample's likelihood, leaving any scale terms alone."""
    # A weak ridge holds back the coefficients that the subsample separates or never sees.
    ridge, scale = np.eye(geometry.n_outer), geometry.scale
    evaluate = with_prior(evaluate, prior)

    def ridged(params: Array) -> Sums:
        return evaluate(params).penalized(ridge, params)

    found = maximize(ridged, geometry, start, scale, 30, tol=0.5, polish=False).params
    # Rows outside the subsample may need an increment that it has closed.
    return found + 1e-4 * (start - found)


def subsample(likelihood: Likelihood, n_cells: int, n_params: int) -> Likelihood | None:
    """Take as many rows from each cell, and weigh them back; None if that would not pay."""
    n_rows = likelihood.covariates.n_rows
    if n_rows < max(_LEAST_ROWS, _STRIDE * _ROWS_PER_PARAMETER * n_params):
        return None
    cells, quotas = likelihood.cells(), np.ones(n_rows, np.uint8)
    sizes = [np.zeros(codes.max() + 1, int) for codes in cells]
    for codes, counts in zip(cells, sizes, strict=True):
        add_counts(codes, counts)
        # Cells such as the outermost pieces of h hold a few rows each, and all of those are needed.
        rates = np.where(counts < _SPARSE_CELL, 1.0, n_rows / _STRIDE / n_cells / counts.clip(1))
        raise_quotas(codes, np.ceil(PERIOD * rates.clip(0, 1)).astype(np.uint8), quotas)
    rows = within_quota(quotas)
    if rows.size > n_rows // 5:
        return None
    weights = PERIOD / quotas[rows]
    is_drawn = weights > 1
    for codes, counts in zip(cells, sizes, strict=True):  # each cell gets its true size
        cell = codes[rows]
        left = counts - np.bincount(cell[~is_drawn], minlength=counts.size)
        cell = cell[is_drawn]
        weights[is_drawn] *= left[cell] / np.bincount(cell, weights[is_drawn])[cell]
    return likelihood.take(rows, weights)


def pilot_start(
    likelihood: Likelihood, pilot: Likelihood, geometry: Geometry, prior: Prior | None, start: Array
) -> tuple[Array, Surrogate | None]:
    """Improve ``start`` on the `subsample`, which is also returned to guide the later steps."""
    per_parameter = pilot.covariates.n_rows / start.size
    # Within this reach, the corrected information is right to about a part in 100,000.
    surrogate = Surrogate(pilot.evaluate, min(1e-5 * per_parameter**2, 10.0))
    fallback, params = start, fit_pilot(pilot.evaluate, geometry, prior, start)
    # Then step on all rows' score and the subsample's information, at half a pass's cost.
    curvature = with_prior(pilot.evaluate, prior)(params)
    trusted = 4.0 * _STRIDE * params.size  # four times the usual error
    # A prior is chosen anew after one full pass. Without one, the second pass should be the last.
    enough = 1e-4 if prior is None else surrogate.reach
    for _ in range(_CORRECTIONS):
        sums = with_prior(likelihood.evaluate, prior)(params, SCORE)
        if not (np.isfinite(sums.loglik) and np.abs(sums.score).max() < 1e100):
            return fallback, None
        step = geometry.step(replace(curvature, score=sums.score), params, geometry.scale)
        if step.decrement > likelihood.covariates.n_rows:  # an outlier that the subsample missed
            return fallback, None
        if step.decrement > trusted or curvature.tridiagonal:  # cutpoints have no bounds to stop at
            break
        # Stop short of any bound, so that densities stay positive.
        fallback, params, trusted = params, params + 0.999 * step.direction, step.decrement / 20
        if step.decrement / per_parameter < enough:  # about the decrement that is left
            break
    return params, surrogate
