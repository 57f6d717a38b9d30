"""A Gaussian process for what is smooth in many parents at once, by Nyström's approximation."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import lapack

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import Grid
from tramdag_sm.formula.terms.expansion import FLAT, Surface, matern
from tramdag_sm.threads import row_blocks, thread_map

_ROWS = 500  # from which the length scales are learnt
_RATE_SD = 1.5  # of the prior on a log inverse length scale
_FEWEST_CENTRES, _MOST_CENTRES, _CENTRES_PER_DF = 64, 1024, 5


def _loss(logs: Array, points: Array, shared: Array, responses: Array) -> tuple[float, Array]:
    """Return minus the log posterior of the log rates and the log signal-to-noise ratio."""
    scaled, n_rows = points * np.exp(logs[:-1, None]), points.shape[1]
    covariance, slopes = matern(scaled, scaled)
    covariance *= (strength := shared * np.exp(logs[-1]))
    factor = lapack.dpotrf(covariance + np.eye(n_rows), lower=True)[0]
    inverse = lapack.dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    solved = responses @ inverse
    variance = (solved * responses).mean()
    excess = solved.T @ solved / variance - len(responses) * inverse
    slopes *= excess * strength
    by_rate = (scaled * (scaled * slopes.sum(axis=1) - scaled @ slopes)).sum(axis=1)
    loss = responses.size * np.log(variance) / 2 + len(responses) * np.log(factor.diagonal()).sum()
    # Only large rates are held back: a useless input may go to any length.
    apart = (logs[:-1] + np.log(len(points)) / 2).clip(0) / _RATE_SD
    gradient = np.append(by_rate + apart / _RATE_SD, -(excess * covariance).sum() / 2)
    return loss + apart @ apart / 2, gradient


def learn_surface(
    grid: Grid, inputs: Array, roots: Array, responses: Array, start: Array | None
) -> tuple[Surface, Array, float]:
    """Choose a length scale for each input by exact marginal likelihood, in the first rows.

    ``responses`` are whitened, and the process is multiplied by the weighted ``roots``. Also
    returns the solver's end, to ``start`` another from, and the degrees of freedom in all rows.
    """
    knots, positions = map(np.array, zip(*map(grid.warp, inputs), strict=True))
    surface = replace(FLAT, inputs=inputs, knots=knots, positions=positions)
    points, shared = surface.points(grid.values[:, :_ROWS]), roots[:, :_ROWS].T @ roots[:, :_ROWS]
    shared /= shared.diagonal().mean()
    first = np.append(np.full(inputs.size, -np.log(inputs.size) / 2 - 0.3), 1.0)
    found = optimize.minimize(
        _loss,
        first if start is None else start,
        (points, shared, responses[:, :_ROWS]),
        "L-BFGS-B",
        jac=True,
        bounds=[(-6.0, 2.0)] * inputs.size + [(-4.0, 12.0)],
        options={"maxfun": 25 if start is None else 8, "ftol": 1e-4},
    )
    rates = np.exp(found.x[:-1, None])
    values = np.linalg.eigvalsh(matern(points * rates, points * rates)[0] * shared)
    ratios = values.clip(0) * np.exp(found.x[-1]) * responses.shape[1] / points.shape[1]
    return replace(surface, positions=positions * rates), found.x, (ratios / (1 + ratios)).sum()


def with_centres(
    surface: Surface, grid: Grid, df: float, most: int
) -> tuple[Surface, Array, Array]:
    """Place the bumps. Returns also combinations of them with independent standard normal
    coefficients, and their values in the rows.
    """
    count = int(np.clip(_CENTRES_PER_DF * df, _FEWEST_CENTRES, min(most, _MOST_CENTRES)))
    simulated = np.zeros((len(grid.values), count))
    simulated[surface.inputs] = grid.simulated(surface.inputs, count)
    centres = np.unique(surface.points(simulated), axis=1)
    surface, size = replace(surface, centres=centres), centres.shape[1]
    factor = linalg.cholesky(matern(centres, centres)[0] + 1e-8 * np.eye(size), lower=True)
    mixing = lapack.dtrtri(factor, lower=True)[0]
    blocks = row_blocks(grid.values.shape[1], 512)
    columns = thread_map(lambda rows: mixing @ surface.at(grid.values[:, rows]), blocks)
    return surface, mixing, np.hstack(list(columns))
