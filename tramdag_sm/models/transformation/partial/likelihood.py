"""The partial likelihood of Cox (1972), with the treatment of ties of Efron (1977).

The parameters are laid out as any node's: the coefficients, and then cutpoints, which here are
the log cumulative hazard at each step. The likelihood does not depend on the cutpoints. Solvers
leave them alone, and `PartialLikelihood.completed` computes them from the coefficients.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.transformation import Family
from tramdag_sm.models.transformation.kernels.risk_sets import REACH, centre_by_stratum, efron_means
from tramdag_sm.models.transformation.partial.risk_sets import RiskSets
from tramdag_sm.models.transformation.partial.steps import StepInverse
from tramdag_sm.node.covariates import Covariates, add_covariates
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.optimize.curvature import damped_inverse, holding
from tramdag_sm.optimize.newton import Geometry, NewtonStep
from tramdag_sm.optimize.sums import INFORMATION, SCORE, VALUE, Sums
from tramdag_sm.rows.dependence import scale_rows

_NO_HAZARD = -1000.0  # a finite log cumulative hazard whose exponential is zero


def refusal(what: str, why: str = "") -> ValueError:
    """Word the error for something that the partial likelihood cannot give."""
    return ValueError(
        f"{what} is not available with Cox's partial likelihood, whose baseline is a step "
        f"function.{why} Pass `partial=False` to Coxph for a smooth baseline."
    )


class _Terms:
    """The sums over risk sets at some coefficients, each computed when it is first needed.

    The names ``g``, ``fg`` and so on are the means of `efron_means`, at the tied steps.
    """

    def __init__(self, likelihood: "PartialLikelihood", params: Array) -> None:
        self.likelihood, self.sets = likelihood, likelihood.risk_sets
        sets, covariates, tied = self.sets, likelihood.covariates, self.sets.tied
        self.shift = covariates.shift(likelihood.family.layout, params, slice(0, covariates.n_rows))
        # A stratum's own constant cancels, so it is chosen to keep exp from overflowing.
        self.centres = np.empty(sets.n_strata)
        centre_by_stratum(sets.stratum, sets.n_strata, self.shift, self.centres)
        self.risk = np.exp(self.shift)
        self.weighted_risk = self.risk * likelihood.row_weights
        self.at_risk = sets.total_at_risk(self.weighted_risk)
        self.at_risk[sets.counts == 0] = 1.0
        shares = sets.tied_events @ self.weighted_risk / self.at_risk[tied]
        efron_means(sets.counts[tied], np.minimum(shares, 1.0), means := np.zeros((6, tied.size)))
        self.log_g, self.g, self.fg, self.gg, self.fgg, self.ffgg = means
        #: The increments of the cumulative hazard, were there no ties.
        self.breslow = likelihood.events / self.at_risk

    def with_ties(self, values: Array, factors: Array) -> Array:
        """Multiply the tied steps' ``values`` by their ``factors``."""
        corrected = values.copy()
        corrected[self.sets.tied] *= factors
        return corrected

    def of_tied_rows(self, values: Array) -> Array:
        """Give each tied event its step's value, and every other row zero."""
        return self.sets.tied_events.T @ values

    @property
    def loglik(self) -> float:
        events, weights = self.likelihood.events, self.likelihood.row_weights
        total = (weights * self.likelihood.observed * self.shift).sum()
        total -= (events * np.log(self.at_risk)).sum()
        total += (events[self.sets.tied] * self.log_g).sum()
        in_reach = np.isfinite(total) and self.at_risk.min() > np.exp(-REACH - 30)
        return float(total) if in_reach else -np.inf

    @cached_property
    def hazard(self) -> Array:
        """The increments of the cumulative hazard."""
        return self.with_ties(self.breslow, self.g)

    @cached_property
    def cumulative(self) -> Array:
        """The cumulative hazard; one where there is none, so that it can divide."""
        cumulative = self.sets.cumulative(self.hazard)
        return np.where(cumulative > 0, cumulative, 1.0)

    @cached_property
    def noise(self) -> Array:
        """The variance of each increment, given the coefficients."""
        return self.with_ties(self.breslow / self.at_risk, self.gg)

    @cached_property
    def expected(self) -> Array:
        """Each row's expected number of events. A tied event leaves midway through its step."""
        spared = self.of_tied_rows(self.breslow[self.sets.tied] * self.fg)
        return self.risk * (self.sets.over_steps(self.hazard) - spared)

    @cached_property
    def tied_part(self) -> Array:
        """What the events of each tied step add to its risk set's mean covariates."""
        totals = self.sets.over_ties(self.weighted_risk, self.likelihood.design)
        return totals / self.at_risk[self.sets.tied, None]

    def means(self, factors: Array) -> Array:
        """Return the risk sets' mean covariates, each times its factor; tied events count less."""
        likelihood, tied = self.likelihood, self.sets.tied
        totals = self.sets.over_rows(
            self.weighted_risk, likelihood.design, likelihood.ordered_design
        )
        totals *= (factors / self.at_risk)[:, None]
        totals[tied] -= self.tied_part * (factors[tied] * self.fgg / self.gg)[:, None]
        return totals

    @property
    def tied_spread(self) -> Array:
        """How much the mean covariates vary between a step's tied events, along `tied_part`."""
        return np.maximum(self.ffgg - self.fgg**2 / self.gg, 0.0)

    def squared_means(self) -> Array:
        """Sum, over the events, the outer product of the mean covariates of those at risk."""
        events, tied = self.likelihood.events, self.sets.tied
        main = self.means(np.sqrt(self.with_ties(events, self.gg)))
        rest = self.tied_part * np.sqrt(events[tied] * self.tied_spread)[:, None]
        return main.T @ main + rest.T @ rest

    def slopes(self) -> Array:
        """Differentiate the log cumulative hazard in the coefficients: steps by coefficients."""
        slopes = self.sets.cumulative(self.means(-self.noise * self.at_risk))
        slopes /= self.cumulative[:, None]
        return slopes


@dataclass(frozen=True)
class PartialLikelihood(Likelihood):
    """Encoded rows with their risk sets."""

    family: Family
    covariates: Covariates
    risk_sets: RiskSets
    weights: Array | None = None
    #: Factors of each step's term, none negative. They give the tests of varying coefficients.
    emphasis: Array | None = None

    has_independent_rows, is_partial = False, True

    @property
    def geometry(self) -> "PartialGeometry":
        """Steps in the coefficients alone."""
        return PartialGeometry(self)

    @cached_property
    def row_weights(self) -> Array:
        """The weights, which are ones if there are none."""
        return np.ones(self.covariates.n_rows) if self.weights is None else self.weights

    @cached_property
    def observed(self) -> Array:
        """Each row's number of events, times their step's emphasis."""
        sets = self.risk_sets
        return sets.is_event * (1.0 if self.emphasis is None else self.emphasis[sets.stop - 1])

    @cached_property
    def events(self) -> Array:
        """The weight of each step's events."""
        return self.risk_sets.over_events(self.row_weights * self.observed)

    @cached_property
    def design(self) -> Any:
        """Rows by coefficients; sparse if there is a large factor."""
        covariates = self.covariates
        if covariates.levels is None:
            return np.ascontiguousarray(covariates.dense.T)
        every = self.family.row_jacobian(covariates, np.ones(covariates.n_rows), None, [])
        return every[:, : self.family.layout.n_outer]

    @cached_property
    def ordered_design(self) -> Array | None:
        """The `design` in the order of the risk sets, if it is dense."""
        return None if sparse.issparse(self.design) else self.risk_sets.in_order(self.design)

    def take(self, rows: Array | slice, factor: Array | None = None) -> Any:
        """Multiply all rows' weights by ``factor``, or select rows for their scores alone."""
        if factor is None:
            return _SelectedScores(self, rows)
        assert isinstance(rows, slice) and rows == slice(None), "rows share their risk sets"
        return replace(self, weights=self.row_weights * factor)

    def _covariate_sums(self, slopes: Array, curves: Array | None) -> Sums:
        layout, rows = self.family.layout, slice(0, self.covariates.n_rows)
        sums = Sums.zeros(layout.n_outer, 0, False, INFORMATION)
        second = np.empty((0, slopes.size)) if curves is None else curves[None]
        add_covariates(layout, self.covariates, rows, slopes[None], second, sums)
        return sums

    def evaluate(self, params: Array, order: int = INFORMATION) -> Sums:
        if order == INFORMATION and not params[: self.family.layout.n_outer].any():
            return replace(self._at_zero, score=self._at_zero.score.copy())
        return self._sums(params, order)

    @cached_property
    def _at_zero(self) -> Sums:
        """The check of the design, the first step and the empty model share these sums."""
        return self._sums(np.zeros(self.family.n_params), INFORMATION)

    def _sums(self, params: Array, order: int) -> Sums:
        m = self.family.layout.n_outer
        sums = Sums.zeros(m, self.family.transformation.size, True, order)
        with np.errstate(all="ignore"):  # a trial step may overflow
            terms = _Terms(self, params)
            sums.loglik = terms.loglik
            if order == VALUE:
                return sums
            expected = self.row_weights * terms.expected
            residuals = self.row_weights * self.observed - expected
            by_row = self._covariate_sums(residuals, None if order == SCORE else expected)
            sums.score[:m] = by_row.score
            if order == INFORMATION:
                sums.border[:m] = by_row.border - terms.squared_means()
                sums.corner[:, 1] = 1.0  # any curvature holds the cutpoints still
        return sums

    def gram(self) -> Array:
        sums = self._covariate_sums(self.row_weights, self.row_weights)
        return np.block([[sums.border, sums.score[:, None]], [sums.score, self.row_weights.sum()]])

    def completed(self, params: Array, random: np.random.Generator | None = None) -> Array:
        """Return the coefficients with their baseline: Breslow's, under Efron's ties.

        A drawn baseline has gamma increments, over which the full likelihood averages to this one.
        """
        terms, sets = _Terms(self, params), self.risk_sets
        cumulative, counts = terms.cumulative, np.maximum(sets.counts, 1)
        if random is not None:
            cumulative = sets.cumulative(terms.hazard * random.gamma(counts) / counts).clip(1e-300)
        steps = np.log(cumulative) - terms.centres.repeat(np.diff(sets.starts))
        steps[sets.counts == 0] = _NO_HAZARD
        return np.concatenate([params[: self.family.layout.n_outer], steps])

    def martingale_residuals(self, params: Array) -> Array:
        """Return each row's observed less its expected number of events."""
        return self.risk_sets.is_event - _Terms(self, params).expected

    def shift_derivatives(self, params: Array) -> tuple[Array, Array]:
        """The baseline is taken as known."""
        expected = self.row_weights * _Terms(self, params).expected
        return (self.row_weights * self.observed - expected)[None], expected

    def _step_scores(self, terms: _Terms) -> sparse.csr_array:
        """Each row's influence on the cutpoints, times their inverse covariance.

        The influence is spread over all the steps, but the product touches three at most.
        """
        sets = self.risk_sets
        events = np.where(sets.counts > 0, sets.over_events(self.row_weights), np.inf)
        jump = terms.with_ties(terms.at_risk / events, terms.g / terms.gg)
        jump = jump[sets.stop - 1] * sets.is_event
        jump += terms.risk * terms.of_tied_rows(terms.fgg / terms.gg)
        risk = terms.risk * (sets.first < sets.stop)
        steps = np.column_stack([sets.first - 1, sets.stop - 2, sets.stop - 1])
        values = np.column_stack([risk, -jump, jump - risk])
        values[steps < sets.starts[sets.stratum, None]] = 0.0
        steps = np.maximum(steps, 0)
        values *= terms.cumulative[steps] * self.row_weights[:, None]
        parts = values.ravel(), steps.ravel(), np.arange(0, steps.size + 1, 3)
        return sparse.csr_array(parts, (len(steps), sets.times.size))

    def _coefficient_scores(self, terms: _Terms) -> Array:
        """Each row's score residual, less the part that `_step_scores` carry."""
        sets, weights = self.risk_sets, self.row_weights
        by_tie = terms.of_tied_rows(terms.fg - terms.fgg * terms.g / terms.gg) * self.observed
        by_tie += terms.risk * terms.of_tied_rows(terms.breslow[sets.tied] * terms.tied_spread)
        residuals = sparse.csr_array(sparse.diags(weights * (self.observed - terms.expected)))
        of_ties = scale_rows(weights * by_tie, sets.tied_events.T) @ terms.tied_part
        return residuals @ self.design + of_ties

    def row_scores(self, params: Array) -> sparse.csr_array:
        """Return rows by parameters that a `StepInverse` turns into weighted influences."""
        terms = _Terms(self, params)
        parts = sparse.csr_array(self._coefficient_scores(terms)), self._step_scores(terms)
        return sparse.csr_array(sparse.hstack(parts, "csr"))

    def free_scores(self, params: Array) -> Array:
        terms = _Terms(self, params)
        return self._coefficient_scores(terms) + self._step_scores(terms) @ terms.slopes()

    def row_values(self, params: Array) -> NoReturn:
        """Raise: a row has no likelihood of its own."""
        raise refusal("A row's log score")


@dataclass(frozen=True)
class _SelectedScores:
    """Some rows of a partial likelihood, whose scores still depend on all the others."""

    likelihood: PartialLikelihood
    rows: Array | slice

    def row_scores(self, params: Array) -> sparse.csr_array:
        return self.likelihood.row_scores(params)[self.rows]


class PartialGeometry(Geometry):
    """Newton's steps in the coefficients alone, which have no constraint."""

    def __init__(self, likelihood: PartialLikelihood) -> None:
        self.likelihood, self.scale = likelihood, np.zeros(0, int)
        self.n_outer = self.n_free = likelihood.family.layout.n_outer

    def step(
        self, sums: Sums, params: Array, fixed: Array | None = None, reach: float = 20
    ) -> NewtonStep:
        m, direction = sums.n_outer, np.zeros(params.size)
        free = holding(replace(sums, score=sums.score[:m], border=sums.border[:m]), fixed)
        # Some curvature in proportion to the score bounds the step.
        reach = 20 * (1 + np.abs(params[:m]).max(initial=0.0))
        inverse, damping = damped_inverse(free.border + np.diag(np.abs(free.score) / reach))
        direction[:m] = inverse @ free.score
        norm = float(np.linalg.norm(free.score))
        return NewtonStep(direction, float(direction[:m] @ free.score), norm, damping)

    def inverse(self, sums: Sums, params: Array) -> StepInverse:
        """Invert the information, and extend the result to the baseline."""
        outer = damped_inverse(sums.border[: sums.n_outer])[0]
        terms = _Terms(self.likelihood, params)
        return StepInverse(outer, terms.slopes(), terms.cumulative, terms.noise, terms.sets.starts)

    def affine_moves(self, params: Array) -> Array:
        """Return no moves: the baseline is not fitted."""
        return np.zeros((params.size, 0))
