"""Testing that some parameters of a model are zero, by likelihood ratio or by score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.covariance import Dependence, multiply_out
from tramdag_sm.estimation.curvature import Geometry
from tramdag_sm.estimation.newton import Optimum, maximize
from tramdag_sm.estimation.sums import Sums
from tramdag_sm.estimation.transformation import Family
from tramdag_sm.fitting.fit import ChiSquare, NodeFit

_REDUNDANT = 1e-9  # the share of a score's variance that the other parameters leave


class RowLikelihood(Protocol):
    """What a test needs of the larger model."""

    @property
    def family(self) -> Family:
        """The layout of its parameters."""

    def evaluate(self, params: Array) -> Sums:
        """Sum the log-likelihood, score and information."""

    def row_scores(self, params: Array) -> Any:
        """Return each row's weighted score."""


def penalized_loglik(optimum: Optimum, penalty: Array | None) -> float:
    """Return the objective that the solver maximised."""
    return optimum.sums.penalized(penalty, optimum.params).loglik


def objective(fit: NodeFit) -> float:
    """Return a fit's log-likelihood, less its penalty."""
    if fit.penalty is None:
        return fit.loglik
    params = fit.params[: fit.penalty.shape[0]]
    return fit.loglik - 0.5 * float(params @ fit.penalty @ params)


def is_penalized(fit: NodeFit) -> Array:
    """Flag the penalised parameters among those before the baseline's."""
    n_outer = fit.structure.family.layout.n_outer
    return np.zeros(n_outer, bool) if fit.penalty is None else fit.penalty.diagonal()[:n_outer] > 0


def require_optimum(fit: NodeFit, purpose: str) -> None:
    """Refuse a fit that has no rows, or is not at its maximum."""
    fit.require_rows(purpose)
    if not fit.report["converged"]:
        raise ValueError(
            f"{purpose} needs the maximum of the likelihood, but the fit of "
            f"{fit.structure.outcome.name!r} did not converge."
        )


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That the parameters ``tested`` of a larger model are zero."""

    #: The fit whose rows, weights and covariance type the test follows.
    fit: NodeFit
    likelihood: RowLikelihood
    #: The maximum under the hypothesis, in the larger model's parameters.
    params: Array
    tested: Array
    penalty: Array | None

    @classmethod
    def adding(cls, fit: NodeFit, likelihood: RowLikelihood, tested: Array) -> "Hypothesis":
        """That ``fit`` suffices, against a model with further parameters at ``tested``."""
        size = fit.params.size + tested.size
        kept = np.delete(np.arange(size), tested)
        params, penalty = np.zeros(size), None
        params[kept] = fit.params
        if fit.penalty is not None:
            covered = kept[: fit.penalty.shape[0]]
            penalty = np.zeros((covered.size + tested.size,) * 2)
            penalty[np.ix_(covered, covered)] = fit.penalty
        return cls(fit, likelihood, params, tested, penalty)

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(self.likelihood.family)

    @cached_property
    def _sums(self) -> Sums:
        return self.likelihood.evaluate(self.params).penalized(self.penalty, self.params)

    @cached_property
    def _efficient(self) -> tuple[Array, Array, Array]:
        """Directions that move the tested parameters while the others stay at their best.

        Also the rows' scores along them, and the sizes of the tested parameters' own.
        """
        sums, tested = self._sums, self.tested
        border = sums.border.copy()
        border[tested, tested] = 1e100  # infinite curvature holds them still
        others = self._geometry.inverse(replace(sums, border=border), self.params)
        directions = -others.dot(sums.border[:, tested])
        directions[tested] = np.eye(tested.size)
        scores = self.likelihood.row_scores(self.params)
        own = np.zeros(directions.shape)
        own[tested] = np.eye(tested.size)
        return directions, scores @ directions, np.linalg.norm(scores @ own, axis=0)

    @cached_property
    def _identified(self) -> Array:
        """Combinations of the tested parameters that the others cannot stand in for."""
        _, rows, sizes = self._efficient
        sizes = np.where(sizes > 0, sizes, 1.0)
        values, vectors = np.linalg.eigh(rows.T @ rows / sizes / sizes[:, None])
        kept = values > _REDUNDANT
        return vectors[:, kept] / sizes[:, None] / np.sqrt(values[kept])

    @property
    def df(self) -> int:
        """The number of tested parameters that the data identify."""
        return self._identified.shape[1]

    def score_and_variance(self, combinations: Array) -> tuple[Array, Array, str]:
        """Return some combinations' efficient scores, their variance, and the test's name."""
        fit, directions = self.fit, self._efficient[0] @ combinations
        score = self._sums.score @ directions
        if fit.cov_type == "nonrobust":
            information = (self._sums.border[:, self.tested] @ combinations).T @ directions
            # Away from its maximum, a model with scale terms need not be concave.
            if np.linalg.eigvalsh(information)[0] > 0:
                return score, information, "score"
        repeats = fit.require_rows("A score test").sample.repeats
        rows = self._efficient[1] @ combinations
        variance = multiply_out((fit.dependence or Dependence()).products(rows, repeats, fit.df))
        if self.penalty is not None:
            covered = directions[: self.penalty.shape[0]]
            variance += covered.T @ self.penalty @ covered
        return score, variance, "robust score"

    def score_test(self) -> ChiSquare:
        """Return Rao's test, or under a robust covariance Boos' generalisation of it."""
        if not self.df:
            return ChiSquare(np.nan, 0, "not identified")
        if self.df >= (self.fit.n_clusters or np.inf):
            return ChiSquare(np.nan, self.df, "too few clusters")
        score, variance, method = self.score_and_variance(self._identified)
        values, vectors = np.linalg.eigh(variance)
        kept = values > 1e-13 * abs(values[-1])  # two-way clustering can leave negative ones
        statistic = (score @ vectors[:, kept]) ** 2 @ (1 / values[kept])
        return ChiSquare(float(statistic), int(kept.sum()), method)

    def best_test(self) -> ChiSquare:
        """Return the likelihood-ratio test where it is valid and exists, else the score test."""
        if self.fit.cov_type != "nonrobust" or not self.df:
            return self.score_test()
        evaluate, geometry = self.likelihood.evaluate, self._geometry
        larger = maximize(evaluate, geometry, self.params, self.penalty, maxiter=50, polish=False)
        if not larger.converged:
            return self.score_test()
        gain = penalized_loglik(larger, self.penalty) - self._sums.loglik
        return ChiSquare(max(2 * gain, 0.0), self.df, "LR")
