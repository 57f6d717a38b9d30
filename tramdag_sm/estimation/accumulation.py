"""From the derivatives of a block's rows to its score and information."""

from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.covariates import Covariates, Layout
from tramdag_sm.estimation.events import Events
from tramdag_sm.estimation.sums import Sums
from tramdag_sm.estimation.transformation import Family
from tramdag_sm.kernels import sums as kernels


class Derivatives(NamedTuple):
    """A block's derivatives, and minus its second derivatives.

    ``terms`` is as in ``kernels.links``, but in h at the two ends. The other fields have
    a row for the shift and, if there are scale terms, more for the log scale.
    ``with_lower`` is empty where it would be all zero.
    """

    terms: Array
    slopes: Array
    curves: Array
    with_upper: Array
    with_lower: Array


class _End(NamedTuple):
    """One end of each row, on one of the curves that the row mixes."""

    side: int  # 0 for the upper end, 1 for the lower
    piece: Array
    t: Array
    share: Array | None
    with_covariates: Array


def add_covariates(
    layout: Layout, covariates: Covariates, rows: slice, slopes: Array, curves: Array, sums: Sums
) -> None:
    """Add the covariates' score and, unless ``curves`` is empty, their information."""
    shared = (covariates.dense, rows.start, layout.n_dense_shift, layout.columns, slopes, curves)
    kernels.add_covariate_sums(*shared, sums.score, sums.border)
    if covariates.levels is not None:
        kernels.add_factor_sums(covariates.levels, *shared, sums.score, sums.border)


def _corner_layout(sums: Sums) -> tuple[int, int]:
    """The origin and stride of the baseline's block in flat memory."""
    return (1, 2) if sums.tridiagonal else (0, sums.corner.shape[1])


def _add_pairs(
    family: Family,
    levels: Array | None,
    ends: list[_End],
    terms: Array,
    across_sides: bool,
    sums: Sums,
) -> None:
    """Add the information between different ends of a row, and of ends with large factors."""
    transformation, size = family.transformation, sums.corner.size
    values = [transformation.values(end.piece, end.t) for end in ends]
    flat = np.zeros(size + transformation.basis.shape[2])
    for k, end in enumerate(ends):
        if levels is not None and end.with_covariates.size:
            for level in levels:
                kernels.add_level_sums(level, *values[k], end.with_covariates[0], sums.border)
        for j, other in enumerate(ends[:k]):
            if other.side == end.side or across_sides:
                weight = terms[3 + end.side if other.side == end.side else 5]
                weight = weight if end.share is None else weight * end.share * other.share
                pair = (*values[k], *values[j], transformation.width)
                kernels.add_pair_sums(*pair, weight, flat, *_corner_layout(sums))
    pairs = flat[:size].reshape(sums.corner.shape)
    sums.corner += pairs
    if not sums.tridiagonal:
        sums.corner += pairs.T
        return
    sums.corner[:, 1] += pairs[:, 1]
    sums.corner[1:, 0] += pairs[:-1, 2]
    sums.corner[:-1, 2] += pairs[1:, 0]


def accumulate(
    family: Family,
    covariates: Covariates,
    events: Events,
    rows: slice,
    found: Derivatives,
    sums: Sums,
) -> None:
    """Add a block's score to ``sums``, and its information if ``sums`` has room for it."""
    layout, transformation, terms = family.layout, family.transformation, found.terms
    second, dense, shares = sums.corner.size > 0, covariates.dense, covariates.curve_weights
    add_covariates(layout, covariates, rows, found.slopes, found.curves[: 3 * second], sums)

    n_pieces, _, lanes = transformation.basis.shape
    by_piece = np.zeros((n_pieces, 1 + second * (lanes + dense.shape[0]), lanes))
    ends = []
    for side, points, mixed in (
        (0, events.upper, found.with_upper),
        (1, events.lower, found.with_lower),
    ):
        for slot in range(points.piece.shape[0]):
            share = None if shares is None else shares[slot, rows]
            weights = terms[1 + side], terms[3 + side], mixed
            if share is not None:
                weights = weights[0] * share, weights[1] * share * share, mixed * share
            ends.append(
                end := _End(side, points.piece[slot, rows], points.t[rows], share, weights[2])
            )
            where = dense, rows.start, layout.n_dense_shift
            kernels.add_piece_sums(
                transformation.basis, end.piece, end.t, *weights, *where, by_piece
            )
    into = sums.score, sums.border, sums.corner.reshape(-1), *_corner_layout(sums)
    kernels.fold_piece_sums(
        by_piece, transformation.first, transformation.width, layout.columns, *into
    )

    levels = None if covariates.levels is None else covariates.levels[:, rows]
    across_sides = events.censored is not None and bool(terms[5].any())
    if second and (across_sides or shares is not None or levels is not None):
        _add_pairs(family, levels, ends, terms, across_sides, sums)
