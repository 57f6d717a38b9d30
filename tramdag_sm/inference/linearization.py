"""The derivatives of every kind of prediction in the parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.conditional import Conditional
from tramdag_sm.estimation.expectation import means_with_jacobian
from tramdag_sm.estimation.threads import row_blocks
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.prediction import Request, own_outcomes
from tramdag_sm.formula.table import Table

#: The kinds that are a monotone function of the latent value alone.
OF_LATENT = ("cdf", "sf", "cumhazard", "trafo")
MEANS = ("mean", "rmst")


def cells(
    fit: NodeFit, rows: Conditional, table: Table, request: Request, values: Array
) -> Iterator[tuple[slice, Conditional, Array]]:
    """Yield blocks of the flattened predictions, with each one's distribution and outcome."""
    if request.which == "quantile":
        outcomes = values
    elif request.at is None:
        outcomes = own_outcomes(fit.structure, table)[:, None]
    else:
        outcomes = np.broadcast_to(request.at, values.shape)
    for block in row_blocks(values.size, 65_536):
        row, column = np.divmod(np.arange(block.start, block.stop), values.shape[1])
        yield block, rows.take(row), outcomes[row, column]


def _times(factor: Array, jacobian: Any) -> sparse.csr_array:
    """Scale the rows. A factor is undefined only where the prediction is a constant."""
    return sparse.csr_array(jacobian.multiply(np.where(np.isfinite(factor), factor, 0.0)[:, None]))


def cell_jacobian(
    which: str, rows: Conditional, y: Array, values: Array, discrete: bool
) -> sparse.csr_array:
    """Differentiate the predictions ``values``, which were made at ``y``."""
    link, u, by_u = rows.link, rows.latent(y), rows.latent_jacobian(y)

    def hazard(latent: Array) -> Array:
        return np.exp(link.logpdf(latent) - link.logsf(latent))

    with np.errstate(all="ignore"):
        if which == "trafo":
            return by_u
        if which == "cumhazard":
            return _times(hazard(u), by_u)
        if which in ("cdf", "sf"):
            return _times(link.pdf(u) * (1.0 if which == "cdf" else -1.0), by_u)
        if which == "quantile":
            return _times(-1 / rows.latent_slope(y), by_u)
        if which == "prob" or (which == "hazard" and discrete):
            rate, share = (link.pdf, 1.0) if which == "prob" else (hazard, 1 - values)
            before = _times(share * rate(rows.latent(y, True)), rows.latent_jacobian(y, True))
            return _times(share * rate(u), by_u) - before
        slope = link.row_terms(np.where(np.isfinite(u), u, 0.0), np.ones(u.size), None)[1]
        slope = slope + hazard(u) if which == "hazard" else slope
        by_log = _times(slope, by_u) + rows.log_slope_jacobian(y)
        return by_log if which == "logpdf" else _times(values, by_log)


def linear_jacobian(fit: NodeFit, table: Table) -> Array:
    """Differentiate x'beta in the parameters before the baseline's."""
    design = fit.structure.predictors.shift
    columns = fit.structure.coordinates.public_jacobian(fit.params)[0]
    return design.matrix(table) @ columns[: len(design.names)]


def horizons(request: Request) -> Array:
    """Return the limit of each column's mean."""
    return np.array([np.inf]) if request.at is None else request.at


def weighted_jacobian(
    fit: NodeFit, rows: Conditional, table: Table, request: Request, values: Array, weights: Array
) -> sparse.csr_array:
    """Differentiate the column sums of ``weights * values``: columns by parameters."""
    weights, (_, width) = np.broadcast_to(weights, values.shape), values.shape
    if request.which in MEANS:
        pairs = zip(horizons(request), weights.T, strict=True)
        parts = [means_with_jacobian(rows, limit, own[None])[1] for limit, own in pairs]
        return sparse.csr_array(np.vstack(parts))
    if request.which == "linear":
        leading = weights.T @ linear_jacobian(fit, table)
        return sparse.csr_array(np.pad(leading, ((0, 0), (0, fit.params.size - leading.size))))
    total, flat = sparse.csr_array((width, fit.params.size)), (values.ravel(), weights.ravel())
    for block, part, y in cells(fit, rows, table, request, values):
        jacobian = cell_jacobian(request.which, part, y, flat[0][block], fit.structure.is_discrete)
        places = np.arange(block.start, block.stop) % width, np.arange(y.size)
        total = total + sparse.csr_array((flat[1][block], places), (width, y.size)) @ jacobian
    return total


def require_smooth(fit: NodeFit, request: Request, purpose: str) -> None:
    """Refuse quantiles that move in steps."""
    if request.which == "quantile" and fit.structure.atoms.size:
        raise ValueError(
            f"The quantiles of {fit.structure.outcome.name!r} stick at its point masses, so "
            f"{purpose} has no standard error. Use which='cdf' or 'prob'."
        )
