"""The bootstrap, with random weights in place of counts.

Every row keeps a positive weight, so no replicate loses a level or becomes separated.
"""

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.errors import check_count, warn
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.pooling import over_imputations, refits_of_each
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.optimize.regularizer import Regularizer, with_prior
from tramdag_sm.optimize.sums import Sums
from tramdag_sm.progress import progress_bar
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.sample import Sample
from tramdag_sm.threads import thread_map


def random_weights(sample: Sample, dependence: Dependence, random: np.random.Generator) -> Array:
    """Draw factors of mean one whose covariance is the sandwich's weighting of the rows."""
    if dependence.groups is not None:
        if len(dependence.groups) > 1 and dependence.cov_type == "nonrobust":
            raise ValueError("Crossed groups leave no independent sets of rows for the bootstrap.")
        if len(dependence.groups) > 1:
            raise ValueError(
                "Resampling two ways of clusters counts the rows' own noise three times. Use the "
                "fit's two-way errors, or cluster one way."
            )
        copies = np.ones(dependence.groups.max() + 1)
        if dependence.of_people and sample.repeats is not None:
            copies[dependence.groups[0]] = sample.repeats
        factors = (random.gamma(copies) / copies)[dependence.groups[0]]
    elif sample.repeats is not None:
        factors = random.gamma(sample.repeats) / sample.repeats
    else:
        window = dependence.maxlags + 1  # moving sums correlate as Bartlett's weights
        parts = random.gamma(1 / window, size=sample.table.n_rows + window - 1)
        factors = np.convolve(parts, np.ones(window), "valid")
    return np.maximum(factors / np.average(factors, weights=sample.weights), 1e-10)


def reweighted(
    fit: NodeFit, likelihood: Likelihood, factors: Array, random: np.random.Generator
) -> Callable[..., Sums]:
    """Return the sums with the rows' weights times ``factors``, before the fit's penalties.

    Its prior and penalties get a random centre, so that their bias counts.
    """
    prior = None if fit.prior is None else fit.prior.recentred(random)
    sums_at = with_prior(likelihood.take(slice(None), factors).evaluate, prior)
    tilt = np.zeros(fit.params.size)
    if (penalties := fit.penalties) is not None:
        pulls = random.normal(0, np.sqrt(penalties.pull_variances))
        tilt[: penalties.size] = pulls @ penalties.contrasts

    def evaluate(params: Array, *order: int) -> Sums:
        sums = sums_at(params, *order)
        sums.loglik += float(tilt @ (params - fit.params))
        sums.score += tilt
        return sums

    return evaluate


def reweighted_params(fit: NodeFit, factors: Array, random: np.random.Generator) -> Array | None:
    """Refit with the rows' weights times ``factors``; None if that does not converge."""
    problem = fit.require_rows("The bootstrap")
    by_row = fit.dependence is None or fit.dependence.groups is None
    if by_row and fit.has_small_strata:
        raise ValueError(
            f"The small strata of {fit.structure.outcome.name!r} must be resampled whole. Fit with "
            "errors that are clustered on the strata, or use method='delta'."
        )
    evaluate = reweighted(fit, problem.likelihood, factors, random)
    optimum = Regularizer(fit.penalties).maximize(evaluate, problem.geometry, fit.params, tol=1e-6)
    return problem.likelihood.completed(optimum.params) if optimum.converged else None


def replicate(
    draw: Callable[[np.random.Generator], Array | None], count: int, rng: Seed, progress: bool
) -> Array:
    """Stack ``count`` draws, made on the thread pool, leaving out those that failed."""
    streams = np.random.default_rng(rng).spawn(count)
    found = progress_bar("Bootstrap", thread_map(draw, streams), count, progress)
    draws = [values for values in found if values is not None]
    failed = f"{count - len(draws)} of {count} bootstrap fits did not converge"
    if len(draws) < max(count / 2, 2):
        raise ValueError(f"{failed}. Use the fit's own errors, or a simpler model.")
    if len(draws) < count:
        warn(f"{failed}, and are left out.", ConvergenceWarning)
    return np.array(draws)


def replicates(fit: NodeFit, nrep: int, rng: Seed) -> Array:
    """Return the reported parameters of each replicate that converged."""
    if fit.pooling is not None:  # the replicates of all imputations hold both kinds of variance
        count = fit.pooling.between.count
        each, streams = refits_of_each(check_count("nrep", nrep, 2), rng, count)
        fits = fit.over_imputations("The bootstrap", lambda one: one)
        return np.vstack(over_imputations(lambda k: replicates(fits[k], each, streams[k]), count))
    fit.require_optimum("The bootstrap")
    if fit.has_small_strata and fit.n_clusters is None:  # they are resampled whole
        stratum = np.asarray(fit.require_rows("").likelihood.covariates.stratum)
        fit = replace(fit, dependence=Dependence("cluster", stratum[None]))
    sample, dependence = fit.require_rows("The bootstrap").sample, fit.dependence or Dependence()
    if operator.index(nrep) < 2:
        raise ValueError(f"`nrep` must be at least 2, not {nrep}.")

    def draw(random: np.random.Generator) -> Array | None:
        params = reweighted_params(fit, random_weights(sample, dependence, random), random)
        return None if params is None else fit.structure.coordinates.to_public(params)

    return replicate(draw, nrep, rng, progress=True)
