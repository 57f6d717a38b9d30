"""The bootstrap, with random weights in place of counts.

Every row keeps a positive weight, so no replicate loses a level or becomes separated.
"""

import operator

import numpy as np
from tqdm import tqdm

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.errors import ConvergenceWarning, warn
from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.estimation.threads import thread_map
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.inference.hypothesis import refit, require_optimum


def random_weights(
    dependence: Dependence, n_rows: int, repeats: Array | None, rng: np.random.Generator
) -> Array:
    """Draw factors of mean one whose covariance is the sandwich's weighting of the rows."""
    if dependence.groups is not None:
        codes = dependence.groups[0]
        return rng.exponential(size=codes.max() + 1)[codes]
    if repeats is not None:
        return np.maximum(rng.gamma(repeats) / repeats, 1e-10)
    window = dependence.maxlags + 1  # moving sums correlate as Bartlett's weights
    parts = rng.gamma(1 / window, size=n_rows + window - 1)
    return np.maximum(np.convolve(parts, np.ones(window), "valid"), 1e-10)


def replicates(fit: NodeFit, nrep: int, rng: Seed) -> Array:
    """Return the reported parameters of each replicate; NaN where one did not converge."""
    require_optimum(fit, "The bootstrap")
    problem, dependence = fit.require_rows(""), fit.dependence or Dependence()
    if operator.index(nrep) < 2:
        raise ValueError(f"`nrep` must be at least 2, not {nrep}.")
    if dependence.groups is not None and len(dependence.groups) > 1:
        raise ValueError(
            "Resampling two ways of clusters counts the rows' own noise three times. Use the "
            "fit's two-way errors, or cluster one way."
        )
    sample = problem.sample

    def replicate(seed: int) -> Array:
        generator = np.random.default_rng(seed)
        factor = random_weights(dependence, sample.table.n_rows, sample.repeats, generator)
        factor /= np.average(factor, weights=sample.weights)
        likelihood = problem.likelihood.take(slice(None), factor)
        found = refit(likelihood, problem.geometry, fit.penalties, fit.params)[0]
        public = fit.structure.coordinates.to_public(found.params)
        return public if found.converged else np.full(public.size, np.nan)

    seeds = np.random.default_rng(rng).integers(2**63, size=nrep).tolist()
    draws = np.array(
        list(tqdm(thread_map(replicate, seeds), "Bootstrap", nrep, delay=3, leave=False))
    )
    if failed := int(np.isnan(draws[:, 0]).sum()):
        warn(f"{failed} of {nrep} replicates did not converge and are NaN.", ConvergenceWarning)
    return draws
