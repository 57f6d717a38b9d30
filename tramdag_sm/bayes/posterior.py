"""A node's posterior: what every Bayesian summary, query and saved file starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tramdag_sm.arrays import Array
from tramdag_sm.bayes.priors import reporting_change
from tramdag_sm.causal.simulation import check_count
from tramdag_sm.estimation.covariance import Dependence
from tramdag_sm.estimation.curvature import DenseInverse
from tramdag_sm.fitting.cohort import Cohort
from tramdag_sm.fitting.fit import NodeFit
from tramdag_sm.fitting.problem import Problem
from tramdag_sm.fitting.sample import RowCounts
from tramdag_sm.fitting.structure import Structure
from tramdag_sm.transport import Chain, ImportanceSample


class UnreliableDrawsError(RuntimeError):
    """The chain has too few effective draws to be summarised."""


@dataclass(frozen=True, eq=False)
class NodePosterior:
    """A run of the independence sampler, in the internal parameters."""

    structure: Structure
    counts: RowCounts
    #: The proposal's draws, one row for each step.
    proposed: Array
    #: The log of the joint density over the proposal's, at each of them.
    log_weights: Array
    #: The row of ``proposed`` that the chain is at after each step.
    states: Array
    #: "laplace" or "dirt".
    method: str
    #: Each layer's largest rank; none for "laplace".
    ranks: list[int]
    #: Of the density, in all.
    evaluations: int
    #: None for the default prior.
    prior_sd: float | None
    #: Why the draws must not be summarised; None if they are reliable.
    failure: str | None = None
    #: The rows. None once the data are removed.
    problem: Problem | None = None
    #: Set where the rows cannot give it: they were removed or saved.
    known_cohort: Cohort | None = None

    @property
    def cohort(self) -> Cohort:
        """How the fitted rows were chosen, and their digest."""
        return self.mean_fit.cohort

    def without_rows(self) -> "NodePosterior":
        """Return the posterior with nothing that describes single rows."""
        return replace(self, problem=None, known_cohort=self.cohort)

    def require_reliable(self) -> None:
        """Raise unless the draws can be summarised."""
        if self.failure is not None:
            raise UnreliableDrawsError(f"{self.structure.outcome.name!r}: {self.failure}")

    @cached_property
    def chain(self) -> Chain:
        """The run in the reported parameters."""
        size = self.proposed.shape[1]
        change = reporting_change(self.structure.coordinates, np.eye(size), np.arange(size))
        with np.errstate(over="ignore", invalid="ignore"):  # a rejected draw may lie far out
            public = change(self.proposed)
        return Chain(ImportanceSample(public, self.log_weights), self.states)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        self.require_reliable()
        return self.chain.proposed.log_evidence

    @cached_property
    def mean_fit(self) -> NodeFit:
        """The posterior's mean and covariance as a fit, for code that reads queries."""
        draws, layout = self.proposed[self.states], self.structure.family.layout
        spread = DenseInverse(np.atleast_2d(np.cov(draws.T)))
        return NodeFit(
            self.structure, draws.mean(axis=0), np.nan, spread, spread, self.counts,
            {"converged": True}, draws.shape[1], layout.n_outer, problem=self.problem,
            dependence=Dependence(), known_cohort=self.known_cohort,
        )  # fmt: skip

    def thinned(self, count: int | None, least: int = 1) -> Array:
        """Return at most ``count`` evenly spaced draws of the internal parameters."""
        self.require_reliable()
        size = self.states.size
        if count is not None:
            count = check_count("draws", count, least)
        kept = min(count or size, size)
        return self.proposed[self.states[np.arange(kept) * size // kept]]

    def frame(self, alpha: float) -> pd.DataFrame:
        """Tabulate the reported parameters."""
        self.require_reliable()
        frame = credible_frame(self.chain.draws, self.structure.param_names, alpha)
        return frame.assign(ess=self.chain.ess, mcse=frame["std_err"] / np.sqrt(self.chain.ess))


def interval_levels(alpha: float) -> list[float]:
    """Return the probabilities of an equal-tailed interval's ends."""
    if not 0 < alpha < 1:
        raise ValueError(f"`alpha` must lie between 0 and 1, not {alpha!r}.")
    return [alpha / 2, 1 - alpha / 2]


def quantiles(draws: Array, levels: ArrayLike) -> Array:
    """Return quantiles that are among the draws, so that levels and infinities survive."""
    return np.quantile(draws, np.round(np.asarray(levels), 12), axis=0, method="inverted_cdf")


def credible_frame(draws: Array, index: object, alpha: float) -> pd.DataFrame:
    """Tabulate each column of ``draws``: mean, sd, median, interval and P(> 0)."""
    lower, upper, median = quantiles(draws, [*interval_levels(alpha), 0.5])
    with np.errstate(invalid="ignore"):  # a draw may be infinite
        columns = {"estimate": draws.mean(axis=0), "std_err": draws.std(axis=0, ddof=1)}
    columns |= {"median": median, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"prob_positive": (draws > 0).mean(axis=0)}, index)
