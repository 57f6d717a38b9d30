"""From a problem to its posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from tramdag_sm.arrays import Seed
from tramdag_sm.bayes.posterior import NodePosterior
from tramdag_sm.bayes.priors import check_prior_sd
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.errors import check_choice, check_count, warn
from tramdag_sm.fit.problem import Problem
from tramdag_sm.rows.source import RowSource
from tramdag_sm.transport import MAX_DIM, sample_posterior

MAX_SAMPLED_PARAMS = 300


@dataclass(frozen=True)
class SamplerOptions:
    """The options of ``fit_bayes``."""

    method: str = "auto"
    prior_sd: float | None = None
    draws: int = 10_000
    progress: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "laplace", "dirt"))
        check_prior_sd(self.prior_sd)
        check_count("draws", self.draws, 100)


def _check_size(problem: Problem, method: str, size: int) -> None:
    if size > (MAX_DIM if method == "dirt" else MAX_SAMPLED_PARAMS):
        raise ValueError(
            f"{problem.structure.formula!r} has {size:,} parameters, the baseline's included. "
            f"`fit_bayes` takes at most {MAX_SAMPLED_PARAMS}, and {MAX_DIM} with method='dirt'. "
            "Use fewer terms, levels or strata."
        )


def _check_problem(problem: Problem, options: SamplerOptions) -> None:
    """Refuse a model that has no posterior, or one that is too large to sample."""
    problem.rows.in_memory("A Bayesian fit")
    problem.structure.require_full_likelihood("A posterior")
    problem.structure.require_independent_rows("`fit_bayes`")
    for term in (term for term in problem.structure.predictors.smooths if term.is_learnt):
        raise ValueError(
            f"`fit_bayes` takes no {term.label}: a posterior given its learnt form would be too "
            "narrow. Use `fit`, whose intervals allow for the learning."
        )
    if problem.counts.has_sample_weights:
        raise ValueError(
            "`fit_bayes` takes no `sample_weights`: a weighted pseudo-likelihood gives credible "
            "intervals of the wrong width. Use `fit`, whose sandwich errors allow for them, or "
            "`freq_weights` if they count identical rows."
        )
    if not problem.structure.predictors.smooths:  # their size depends on their smoothness
        _check_size(problem, options.method, problem.structure.n_params)


def sample_node(problem: Problem, options: SamplerOptions, rng: Seed) -> NodePosterior:
    """Draw from a node's posterior, and warn if the draws are too poor to summarise."""
    _check_problem(problem, options)
    prior_sd = check_prior_sd(options.prior_sd)
    check_size = partial(_check_size, problem, options.method)
    log_density, params, mode, covariance, leading = problem.posterior_density(prior_sd, check_size)
    # The tensor train's ranks are lowest if coordinates that interact with all others come first.
    order = np.append(leading, np.delete(np.arange(mode.size), leading))
    back = np.argsort(order)
    run = sample_posterior(
        lambda scores: log_density(scores[:, back]),
        mode[order],
        covariance[np.ix_(order, order)],
        method=options.method,
        draws=options.draws,
        rng=rng,
        progress=options.progress,
    )
    if run.problem is not None:
        warn(f"{problem.structure.outcome.name!r}: {run.problem}", ConvergenceWarning)
    return NodePosterior(
        problem.structure,
        problem.counts,
        params(run.proposed.draws[:, back]),
        run.proposed.log_weights,
        run.states,
        run.method,
        [max(ranks, default=1) for ranks in run.report.ranks] if run.report else [],
        run.evaluations,
        prior_sd,
        run.problem,
        problem,
    )


def sample_network(
    problems: Mapping[str, Problem], rows: RowSource, options: SamplerOptions, rng: Seed
) -> Network[NodePosterior]:
    """Draw from each node's posterior. The nodes share no parameters, so theirs are independent."""
    for problem in problems.values():  # before any node takes its time
        _check_problem(problem, options)
    graph, random = graph_of(problems), np.random.default_rng(rng)
    nodes = {name: sample_node(problems[name], options, random) for name in graph.order}
    return Network(graph, nodes, rows.counts, rows)
