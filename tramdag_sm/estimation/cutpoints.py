"""A block's sums under plain cutpoints: ordinal and binary outcomes with dense shifts."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.accumulation import add_covariates
from tramdag_sm.estimation.covariates import Covariates
from tramdag_sm.estimation.sums import Sums
from tramdag_sm.estimation.transformation import Family
from tramdag_sm.kernels import cutpoints as kernels
from tramdag_sm.kernels.links import FAR


def add_cutpoint_block(
    family: Family,
    covariates: Covariates,
    level: Array,
    weights: Array | None,
    params: Array,
    rows: slice,
    sums: Sums,
) -> None:
    """Add the log-likelihood of ``rows``, and the derivatives that ``sums`` has room for."""
    layout, level = family.layout, level[rows]
    bounds = np.concatenate([[-FAR], params[layout.n_outer :], [FAR]])
    upper, lower = np.empty(level.size), np.empty(level.size)
    kernels.level_ends(bounds, level, covariates.shift(layout, params, rows), upper, lower)
    terms = family.link.censored_terms(upper, lower)
    if weights is not None:
        terms *= weights[rows]
    sums.loglik += float(terms[0].sum())
    if not sums.score.size:
        return
    slopes, curves = np.empty((1, level.size)), np.empty((min(sums.corner.size, 1), level.size))
    kernels.add_cutpoint_score(level, terms, slopes[0], sums.score[layout.n_outer :])
    if curves.size:
        into = layout.columns, curves[0], sums.border, *sums.flat_corner
        kernels.add_cutpoint_information(level, terms, covariates.dense, rows.start, *into)
    add_covariates(layout, covariates, rows, slopes, curves, sums)
