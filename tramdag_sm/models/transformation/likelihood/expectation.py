"""Conditional means, by quadrature of the distribution function.

E[Y] = c + the integral of 1 - F above c - the integral of F below c. The nodes are fixed
values of y, so the same rule gives the mean's derivatives.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels.tables import POINTS, stencils
from tramdag_sm.models.transformation.likelihood.latent import LatentScale
from tramdag_sm.node.request import Variances
from tramdag_sm.threads import row_blocks

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_BATCH_WIDTH = 64.0  # rows whose shifts are this close share a rule
_SPACING = 0.04  # of the shifts from which many rows' means are interpolated
_MIXED_ROWS = 16_384  # at once, where random slopes may turn each into many
_CELLS = 1_000_000  # rows times nodes held at once


def _upper_reach(rows: LatentScale, stratum: int) -> Array:
    """The latent value beyond which the integral is negligible; infinite if it diverges."""
    axis, reach = rows.transformation.baselines[stratum].axis, rows.link.reach[1]
    if axis.upper.warp.kind != "log":
        return np.full(rows.n_rows, reach)
    far = np.full(rows.n_rows, axis.value_at(np.array([max(axis.positions[-1], 1.0) + 1]))[0])
    with np.errstate(divide="ignore"):
        growth = 1 / (rows.latent_slope(far) * far)  # of log y, per latent unit
        if rows.link.heavy_upper_tail:
            return reach / np.maximum(1 - growth, 0.0)
    return reach + growth


def _rule(rows: LatentScale, stratum: int, limit: float) -> tuple[float, Array, Array, Array]:
    """Return c, the nodes, their weights, and what to add to each row (0 or infinite)."""
    baseline = rows.transformation.baselines[stratum]
    axis = baseline.axis
    if axis.is_discrete:
        breaks = np.minimum(axis.atoms, limit)
        return breaks[0], breaks[:-1], np.diff(breaks), np.zeros(rows.n_rows)
    bottoms = np.minimum(rows.from_latent(np.full(rows.n_rows, rows.link.reach[0])), limit)
    reach = _upper_reach(rows, stratum)
    tops = np.minimum(rows.from_latent(reach), limit)
    if axis.upper.warp.kind == "log":  # a tail that overflows is long, not divergent
        tops = np.where(np.isfinite(reach), np.minimum(tops, 1e300), tops)
    with np.errstate(invalid="ignore"):
        unbounded = np.where(np.isinf(bottoms), -np.inf, 0) + np.where(np.isinf(tops), np.inf, 0)
    ends = np.concatenate([bottoms, tops])
    ends = ends[np.isfinite(ends)] if np.isfinite(ends).any() else axis.values[:1]
    low, high = ends.min(), ends.max()
    if axis.lower.warp.kind == "log" and axis.lower.slope < np.inf:
        floor = axis.lower.warp.a
        negligible = 1e-17 * (min(high, axis.values[0]) - floor)
        low = max(low, floor + negligible, np.nextafter(floor, 1e300))
    if axis.upper.warp.kind == "reflected":
        high = min(high, np.nextafter(axis.upper.warp.b, -np.inf))
    centre = min(max(0.0, low), high)  # the nearest to zero, so that nothing cancels
    joins = np.concatenate([axis.values, axis.value_at(np.array([0.0, baseline.n_inner]))])
    breaks = np.unique(np.append(joins[(joins > low) & (joins < high)], [low, centre, high]))
    starts, stops = breaks[:-1], breaks[1:]
    probe = rows.take(np.linspace(0, rows.n_rows - 1, min(rows.n_rows, 64)).astype(int))
    with np.errstate(invalid="ignore"):
        rise = np.nan_to_num(probe.latent_grid(stops, True) - probe.latent_grid(starts), posinf=0)
    least = baseline.size if baseline.kind == "bernstein" else 1
    region = np.searchsorted(axis.values[[0, -1]], starts, "right")
    nodes, weights = [], []
    for index, warp in enumerate((axis.lower.warp, axis.warp, axis.upper.warp)):
        here = region == index
        left, width = warp(starts[here]), warp(stops[here]) - warp(starts[here])
        need = np.maximum(rise.max(axis=0)[here], width * (warp.kind != "linear"))
        counts = np.clip(np.ceil(need * 1.5), least, 4000).astype(int)
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        step = np.repeat(width / counts, counts)[:, None]
        offsets = step * (within[:, None] + (_NODES + 1) / 2)
        y = warp.inverse(np.repeat(left, counts)[:, None] + offsets)
        nodes.append(y.ravel())
        weights.append((step * _WEIGHTS / 2 / warp.slope(y)).ravel())
    return centre, np.concatenate(nodes), np.concatenate(weights), unbounded


def _batches(rows: LatentScale) -> Iterator[tuple[int, Array]]:
    """Group rows whose distributions overlap, so that one short rule serves them all."""
    every = np.arange(rows.n_rows)
    for stratum, members in rows.strata():
        shift, precision = rows.shift[members], rows.precision[members]
        if not shift.size:
            continue
        key = np.floor((shift - shift.min()) * precision.min() / _BATCH_WIDTH)
        if rows.family.layout.n_scale:  # a complex key groups by shift and by scale at once
            key = key + 1j * np.floor(np.log2(precision / precision.min()) / 2)
        if (random := rows.covariates.random) is not None and np.ptp(random, axis=1).any():
            key = key + 1e6j * (np.arange(key.size) // _MIXED_ROWS)
        if not key.any():
            yield stratum, every[members]
            continue
        for value in np.unique(key):
            yield stratum, every[members][key == value]


def _shift_grid(rows: LatentScale) -> tuple[LatentScale, sparse.csr_array | None]:
    """Replace many rows that differ only in their shift by a grid and its interpolation."""
    if not rows.differ_only_in_shift:
        return rows, None
    lowest, margin = rows.shift.min(), POINTS // 2 - 1
    places = (rows.shift - lowest) / _SPACING + margin
    count = int(places.max()) + POINTS // 2 + 1
    if rows.n_rows < 2 * count:
        return rows, None
    weights, columns = np.empty(places.size * POINTS), np.empty(places.size * POINTS, np.int32)
    stencils(places, weights, columns)
    starts = np.arange(0, weights.size + 1, POINTS, dtype=np.int32)
    interpolation = sparse.csr_array((weights, columns, starts), (rows.n_rows, count))
    return rows.at_shifts(0, lowest + (np.arange(count) - margin) * _SPACING), interpolation


def _integrate(
    rows: LatentScale, stratum: int, limit: float, derivatives: bool
) -> tuple[Array, Array, Array]:
    """Return the means and, if asked, their derivatives in the parameters and the shift."""
    centre, nodes, weights, means = _rule(rows, stratum, limit)
    link, split = rows.link, np.searchsorted(nodes, centre)
    jacobian = np.zeros((rows.n_rows * derivatives, rows.family.n_params))
    for block in row_blocks(rows.n_rows, _CELLS // max(nodes.size, 1) + 1):
        part = rows.take(block)
        u = part.latent_grid(nodes)
        above = link.sf(u[:, split:]) @ weights[split:]
        below = link.cdf(u[:, :split]) @ weights[:split]
        means[block] += centre + above - below
        if derivatives:
            jacobian[block] = part.grid_jacobian(nodes, -link.pdf(u) * weights)
    # Adding to every coefficient of h is a shift.
    return means, jacobian, jacobian[:, rows.family.layout.n_outer :].sum(axis=1)


def _means(
    rows: LatentScale, limit: float, derivatives: bool, weights: Array | None
) -> tuple[Array, Array]:
    means = np.empty(rows.n_rows)
    n_out = rows.n_rows if weights is None else weights.shape[0]
    total = np.zeros((n_out * derivatives, rows.family.n_params))
    for stratum, members in _batches(rows):
        batch = rows if members.size == rows.n_rows else rows.take(members)
        if (mixed := batch.as_shifts()) is not None:
            shares = mixed[1] if weights is None else weights[:, members] @ mixed[1]
            values, part = _means(mixed[0], limit, derivatives, shares)
            means[members] = mixed[1] @ values
            total[members if weights is None and derivatives else slice(None)] += part
            continue
        grid, interpolation = _shift_grid(batch)
        values, jacobian, by_shift = _integrate(grid, stratum, limit, derivatives)
        if interpolation is not None:
            values = interpolation @ values if np.isfinite(values).all() else values[0]
        means[members] = values
        if not derivatives:
            continue
        if interpolation is None:
            part = jacobian if weights is None else weights[:, members] @ jacobian
        elif weights is None:
            outer = rows.family.row_jacobian(batch.covariates, interpolation @ by_shift, None, [])
            part, width = interpolation @ jacobian, rows.family.layout.n_outer
            if width:
                outer.resize(batch.n_rows, width)
                part[:, :width] += outer.toarray()
        else:
            shares, by_shift = weights[:, members], interpolation @ by_shift
            part = rows.family.summed_jacobian(batch.covariates, shares * by_shift)
            part += (shares @ interpolation) @ jacobian
        if batch is rows:
            return means, part
        total[members if weights is None else slice(None)] += part
    return means, total


def means(rows: LatentScale, limit: float = np.inf) -> Array:
    """Return each row's mean of ``min(Y, limit)``; infinite where there is none."""
    return _means(rows, limit, False, None)[0]


def means_with_jacobian(
    rows: LatentScale, limit: float = np.inf, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return ``means`` and their derivatives.

    The derivatives are rows by parameters, or ``weights`` (groups by rows) times that.
    """
    return _means(rows, limit, True, weights)


def mean_variances(rows: LatentScale, limit: float, variances: Variances) -> Array:
    """Return the variances of the means of many rows that differ only in their dense shift terms.

    A row's derivatives mix its covariates and those of a few shifts on a grid. The covariances of
    these give its variance, without a derivative for every row and parameter.
    """
    found, places = np.empty(rows.n_rows), rows.family.layout.columns
    covariance = np.asarray(variances.matrix)
    for stratum, members in _batches(rows):
        batch = rows if members.size == rows.n_rows else rows.take(members)
        grid, interpolation = _shift_grid(batch)
        _, jacobian, by_shift = _integrate(grid, stratum, limit, True)
        if interpolation is None:
            found[members] = variances(jacobian)
            continue
        moved, outer = jacobian @ covariance, batch.covariates.dense * (interpolation @ by_shift)
        pulls = covariance[np.ix_(places, places)] @ outer
        pulls += (interpolation @ (2 * moved[:, places])).T
        of_grid = replace(variances, matrix=moved @ jacobian.T)(interpolation)
        found[members] = of_grid + np.einsum("cr,cr->r", pulls, outer)
    return np.maximum(found, 0.0)
