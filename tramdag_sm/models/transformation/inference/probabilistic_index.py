"""The probabilistic index: how often one outcome exceeds another."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.fit.prediction import rows_for
from tramdag_sm.fit.wald import critical_value
from tramdag_sm.inference.prediction import bounded_interval, variances
from tramdag_sm.models.transformation.fit import TramFit
from tramdag_sm.models.transformation.likelihood.conditional import TramConditional

_COLUMNS = ["estimate", "std_err", "lower", "upper"]
_PROBABILITIES = special.ndtr(np.linspace(-5.5, 5.5, 1000))


def _of_shift(link: str, shift: Array) -> Array:
    """Return P(U + shift > U') for independent latent values."""
    if link == "probit":
        return special.ndtr(shift / np.sqrt(2))
    if link != "logit":
        return special.expit(shift)
    d = -np.clip(np.abs(shift), 1e-4, 700)
    lesser = np.exp(d) * (np.expm1(d) - d) / np.expm1(d) ** 2
    return np.where(np.abs(shift) < 1e-4, 0.5 + shift / 6, np.where(shift > 0, 1 - lesser, lesser))


def _by_coefficient(fit: TramFit, alpha: float) -> pd.DataFrame:
    """Tabulate the index of one unit more of each shift column."""
    structure = fit.structure
    if structure.predictors.layout.n_scale or structure.predictors.shapes:
        raise ValueError(
            "With scale terms, or a baseline that changes with a number, the index depends on "
            "the rows compared. Pass them as `exog` and `reference`."
        )
    frame = fit.coefficient_frame(alpha).iloc[: len(structure.predictors.shift.names)]
    link, upward = structure.kind.link, -structure.kind.sign
    shift, error = upward * frame["estimate"].to_numpy(), frame["std_err"].to_numpy()
    ends = np.sort(upward * frame[["lower", "upper"]].to_numpy(), axis=1)
    slope = (_of_shift(link, shift + 1e-3) - _of_shift(link, shift - 1e-3)) / 2e-3
    error = slope * np.where(np.isinf(error), np.nan, error)
    values = np.column_stack([_of_shift(link, shift), error, _of_shift(link, ends)])
    return pd.DataFrame(values, frame.index, _COLUMNS)


def _of_pair(fit: TramFit, pair: tuple[TramConditional, TramConditional]) -> tuple[float, Array]:
    """Integrate one distribution function over the other, by trapezoids: exact at point masses."""
    link, points = pair[0].link, [fit.structure.atoms]
    if not fit.structure.is_discrete:
        copies = np.zeros(_PROBABILITIES.size, int)
        points += [row.take(copies).from_latent(link.ppf(_PROBABILITIES)) for row in pair]
    grid = np.unique(np.concatenate(points))
    latents = [
        np.column_stack([row.latent_grid(grid, True)[0], row.latent_grid(grid)[0]]) for row in pair
    ]
    cdf, other = (np.r_[0.0, link.cdf(u.ravel()), 1.0] for u in latents)
    slopes = (other[:-2] - other[2:]) / 2, (cdf[2:] - cdf[:-2]) / 2
    gradient = np.zeros(fit.params.size)
    for row, u, slope in zip(pair, latents, slopes, strict=True):
        by_latent = slope.reshape(-1, 2) * link.pdf(u)
        gradient += row.grid_jacobian(grid, by_latent[None, :, 0], strict=True)[0]
        gradient += row.grid_jacobian(grid, by_latent[None, :, 1])[0]
    return float(np.diff(cdf) @ (other[1:] + other[:-1]) / 2), gradient


def _by_pair(
    fit: TramFit, rows: TramConditional, references: TramConditional, alpha: float
) -> Array:
    """Return P(Y > Y') + P(Y = Y') / 2 for each row and its reference, under ``_COLUMNS``."""
    estimates, gradients = np.empty(rows.n_rows), np.empty((rows.n_rows, fit.params.size))
    for k in range(rows.n_rows):
        pair = rows.take(np.array([k])), references.take(np.array([k % references.n_rows]))
        estimates[k], gradients[k] = _of_pair(fit, pair)
    errors = np.sqrt(variances(fit, gradients))
    ends = bounded_interval(estimates, errors, 0.0, 1.0, critical_value(alpha, fit.t_df))
    return np.column_stack([estimates, errors, *ends])


def probabilistic_index(fit: TramFit, exog: Any, reference: Any, alpha: float) -> pd.DataFrame:
    """Tabulate the index by coefficient, or for rows against their references."""
    if exog is None and reference is None:
        return _by_coefficient(fit, alpha)
    if exog is None or reference is None:
        raise ValueError("Give both `exog` and `reference`, or neither.")
    new, other = (rows_for(fit.structure, None, data) for data in (exog, reference))
    rows, references = (side.conditional(fit.structure, fit.params) for side in (new, other))
    if other.complete is not None or len(other.index) not in (1, len(new.index)):
        raise ValueError("`reference` needs one complete row, or one for each row of `exog`.")
    if new.complete is not None and references.n_rows > 1:
        references = references.take(new.complete)
    return new.frame(_by_pair(fit, rows, references, alpha), _COLUMNS)
