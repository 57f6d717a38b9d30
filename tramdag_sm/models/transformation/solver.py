"""Choosing a problem's prior, in turn with its parameters."""

from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.fit.problem import Problem
from tramdag_sm.models.transformation.baseline.roughness import Roughness
from tramdag_sm.models.transformation.likelihood.prior import BaselinePrior
from tramdag_sm.optimize.curvature import Covariance, invert
from tramdag_sm.optimize.newton import TOLERANCE, Geometry, Optimum, maximize
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.optimize.regularizer import Solver, with_prior
from tramdag_sm.optimize.sums import Evaluate, Sums

_SCALE_SD = 0.7  # of a scale coefficient beside smooth terms, per standard deviation of its column
_MANY_ROWS = 5000
_SPENT = {"logit": 0.85}  # a logistic row tells less of the spread, so fewer are given up
_SHIFT_INFORMATION = {"logit": 1 / 3}  # in one row, where it is not 1


def _joined(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Join the splines' centres, and their precisions."""
    if len(parts) < 2:
        return parts[0] if parts else (np.zeros(0), np.zeros((0, 0)))
    centres, precisions = zip(*parts, strict=True)
    return np.concatenate(centres), linalg.block_diag(*precisions)


class PriorSolver(Solver):
    """A likelihood under a prior, which starts weak and can be chosen anew near a fit.

    ``df`` counts the shift's coefficients that are not penalised.
    """

    prior: BaselinePrior | None

    def __init__(self, problem: Problem, evaluate: Evaluate, geometry: Geometry, df: int) -> None:
        super().__init__(evaluate, geometry)
        self._problem = problem
        self._family = geometry.unrestricted.family
        self._splines: list[Roughness] = []
        self.prior = self._first(df)

    def _baselines(self, can_collapse: bool) -> tuple[Array, Array, Array]:
        """Return the ends of the penalised increments, the spreads, and each spread's counts.

        The counts are of all rows, of the resolved ones, and of those that the tilts take.
        """
        family = self._family
        changes_baseline = self._problem.structure.predictors.changes_baseline
        transformation, n_curves = family.transformation, family.transformation.n_curves
        # Separate penalties hold the curves of ci() together, so the prior is on their mean.
        ends, spreads, counts = [np.zeros((n_curves if changes_baseline else 1, 0), int)], [], []
        for stratum, baseline in enumerate(transformation.baselines):
            if baseline.counts is None or (baseline.kind == "bernstein" and not can_collapse):
                continue
            firsts, tilt = transformation.offsets[stratum * n_curves :][:n_curves, None], 0.0
            if baseline.is_penalized:
                spline = Roughness(baseline, family.link, len(transformation.baselines))
                for curves in [firsts] if changes_baseline else firsts[:, None]:
                    self._splines.append(spline)
                    ends.append(curves + spline.ends)
                    tilt += spline.tilt.sum()
            spreads.append(np.zeros(transformation.size))
            spreads[-1][firsts + np.arange(baseline.size)] = _mean_difference(baseline.start)
            counts.append([baseline.counts.rows, baseline.counts.resolved, tilt])
        shape = len(spreads), transformation.size * bool(spreads)
        return np.hstack(ends), np.reshape(spreads, shape), np.reshape(counts, (-1, 3)).T

    @property
    def _shifts(self) -> Array:
        """The places of the shift's coefficients that are estimated."""
        return np.array(self._problem.structure.estimated(range(self._family.layout.n_shift)), int)

    def _scale_grams(self, params: Array) -> Array:
        return self._problem.likelihood.reduce(methodcaller("scale_grams", params))

    def _scale_moments(self, scale: Array) -> tuple[Array, Array]:
        """Return the means and variances of the ``scale``'s columns."""
        family, m = self._family, self._family.layout.n_outer
        if not scale.size:
            return np.zeros(0), np.zeros(0)
        gram = self._scale_grams(np.zeros(family.n_params))[0]
        means = gram[scale, m:].sum(axis=1) / (total := gram.diagonal()[m:].sum())
        return means, gram[scale, scale] / total - means**2

    def _first(self, df: int) -> BaselinePrior | None:
        problem, layout = self._problem, self._family.layout
        can_collapse = bool(layout.n_scale and problem.structure.predictors.smooths)
        ends, spreads, (self._rows, self._resolved, tilts) = self._baselines(can_collapse)
        if not spreads.size and not can_collapse:
            return None
        # Under sample weights a row counts as the mean weight, and Kish's design effect applies.
        is_weighted = problem.counts.has_sample_weights
        count, total, squares = problem.weight_moments if is_weighted else np.ones(3)
        self._unit, self._dispersion = total / count, squares / total
        self._tilts, spent = tilts * self._unit, self._spent(df)
        centre, precision = _joined([spline.first for spline in self._splines])
        scale = np.arange(layout.n_shift, layout.n_outer)
        self._scale_means, variances = self._scale_moments(scale)
        self._scale_variances = variances * can_collapse * self._unit
        scale_sd = 0.02 if spreads.size else _SCALE_SD  # held until the leverages are known
        return BaselinePrior(
            ends,
            centre,
            precision * self._dispersion,
            np.concatenate([np.zeros(0), *(spline.tilt for spline in self._splines)]) * self._unit,
            spreads,
            spent - self._tilts,
            scale,
            -spent.sum() * self._scale_means,
            self._scale_variances / scale_sd**2,
        )

    def _spent(self, df: float) -> Array:
        """Return the rows that each stratum spends on its level, its spread and ``df`` shifts."""
        rows, resolved = self._rows, self._resolved
        # Under censoring the shifts bias the spread less. The cube root matches simulations.
        spent = 1 + (1.5 + df * resolved / max(resolved.sum(), 1e-9)) * np.cbrt(resolved / rows)
        spent *= _SPENT.get(self._family.link.name, 1.0)
        return np.minimum(spent, 0.8 * resolved) * self._unit

    def _roughness(
        self, prior: BaselinePrior, inverse: Covariance, score: Array, params: Array
    ) -> BaselinePrior:
        """Choose each spline's prior from the normal approximation to the present posterior."""
        m, increments = self._family.layout.n_outer, prior.increments(prior.theta(params))
        mode = np.log(increments) + prior.increments(inverse.dot(score)[m:]) / increments
        covariance = prior.increments(prior.increments(inverse.dot(np.eye(params.size))[m:, m:]).T)
        covariance *= self._dispersion / increments / increments[:, None]
        parts, low = [], 0
        for spline in self._splines:
            places = slice(low, low + spline.ends.size)
            low = places.stop
            centre, held = prior.centre[places], prior.precision[places, places] / self._dispersion
            if (inverted := invert(covariance[places, places])) is None:
                parts.append((centre, held))
                continue
            information = inverted[0] - held  # the posterior's, less the present prior's
            parts.append(spline.chosen(mode[places], information, held @ (mode[places] - centre)))
        centre, precision = _joined(parts)
        return replace(prior, centre=centre, precision=precision * self._dispersion)

    def _leverage_moments(self, params: Array, penalties: Penalties | None) -> tuple[float, Array]:
        """Sum the rows' leverages on the shift, alone and times each scale column."""
        family = self._family
        grams = self._scale_grams(params)
        size = len(grams[0])
        shifts = self._shifts
        kept = np.r_[shifts, family.layout.n_outer : size]
        grams = grams[:, kept[:, None], kept] * _SHIFT_INFORMATION.get(family.link.name, 1.0)
        information = grams[0] + 1e-9 * grams[0].max() * np.eye(kept.size)
        if penalties is not None:
            information[: shifts.size, : shifts.size] += penalties.matrix[np.ix_(shifts, shifts)]
        if (inverted := invert(information)) is None:
            return 0.0, np.zeros(len(grams) - 1)
        totals = (grams * inverted[0]).sum(axis=(1, 2))
        return float(totals[0]), totals[1:]

    def choose(self, params: Array, penalties: Penalties | None = None) -> None:
        if self.prior is not None and self.prior.spent.size:
            self._choose(self.sums(params), params, penalties)

    def _choose(self, sums: Sums, params: Array, penalties: Penalties | None) -> None:
        if (prior := self.prior) is None or not prior.spent.size:
            return
        sums = prior.added_to(sums, params, exact=False)
        sums = sums.penalized(None if penalties is None else penalties.matrix, params)
        inverse, p = self.geometry.inverse(sums, params), self._family.layout.n_shift
        if self._splines:
            prior = self._roughness(prior, inverse, sums.score, params)
        resolved, held = self._resolved.sum(), self._tilts.sum()
        if penalties is not None:
            on_shift = penalties.contrasts[:, :p].any(axis=1)
            smooth = on_shift.sum() - penalties.shrinkage(inverse).diagonal()[on_shift].sum()
            # The penalty shrinks h too; at the chosen weights, by just what REML asks for.
            contrasts = on_shift * (penalties.contrasts @ params[: penalties.size])
            df = self._shifts.size - on_shift.sum()
            df += max(smooth - penalties.precisions @ contrasts**2, 0.0)
            if self._problem.structure.predictors.smooths:  # flexible curves also err on new rows
                df += smooth * min(3 * smooth / max(resolved, 1.0), 1.0)
            prior = replace(prior, spent=self._spent(df) - self._tilts)
            held += 2 * penalties.cost(params)
        if prior.scale.size:
            total, moments = self._leverage_moments(params, penalties)
            excess = (moments - total * self._scale_means) * self._unit
            # The leverages change with the scale. Ignoring that would make the updates oscillate.
            stiffness, gamma = total * self._scale_variances, params[prior.scale]
            slope = -(prior.spent.sum() + held) * self._scale_means - excess - stiffness * gamma
            ridge = self._scale_variances / _SCALE_SD**2
            prior = replace(prior, scale_slope=slope, scale_precision=ridge + stiffness)
        self.prior = prior

    def _first_optimum(self, start: Array, maxiter: int) -> tuple[Optimum, Evaluate | None]:
        """Fit under the first prior. Also returns any stand-in that the last steps were on."""
        geometry, nobs, steps = self.geometry, self._problem.counts.nobs, 0
        if self.surrogate is not None:
            rules = maxiter, self.surrogate.reach, False, self.guide
            rough = maximize(self.evaluate, geometry, start, None, *rules)
            start, steps = rough.params, rough.iterations
            nearby = self.nearby(start) if rough.converged else None
            if found := self.optimum_of(nearby, start):
                params = found.params + found.step.direction
                return replace(found, params=params, iterations=steps), nearby
        # A large fit's first optimum is polished, or the prior that is chosen there would depend
        # on the start. Random effects' passes cost too much to polish with.
        is_large = nobs > _MANY_ROWS
        options = (5e-8 * nobs, False) if is_large and geometry.noise else (1e-6, is_large)
        found = maximize(self.evaluate, geometry, start, None, maxiter - steps, *options)
        return replace(found, iterations=steps + found.iterations), None

    def maximize(self, start: Array, maxiter: int = 200, tol: float = TOLERANCE) -> Optimum:
        if self.prior is None:
            return super().maximize(start, maxiter, tol)
        first, nearby = self._first_optimum(start, maxiter)
        start, steps = first.params, first.iterations
        if not first.converged:
            return replace(first, sums=self.sums(start))
        if self._problem.counts.nobs <= _MANY_ROWS:
            self.choose(start)
        else:
            sums = (nearby or self.sums)(start)
            self._choose(sums, start, None)
            # The likelihood is nearly quadratic here, so most steps need no pass over rows.
            quadratic = with_prior(partial(sums.moved, origin=start), self.prior)
            trial = maximize(quadratic, self.geometry, start, None, 20, 1e-4, False).params
            height = self.prior.added_to(sums, start).loglik
            if nearby and np.isfinite(nearby(trial).loglik):
                found = self.optimum_of(nearby, trial)
                trial = trial if found is None else found.params + found.step.direction
            start = trial if self.evaluate(trial).loglik > height else start
        found = super().maximize(start, maxiter - steps, tol)
        return replace(found, iterations=steps + found.iterations)


def _mean_difference(start: Array) -> Array:
    """The weights on h's coefficients that give Gini's mean difference of h(Y)."""
    shares, weights = (start[1:] + start[:-1]) / 2, np.zeros(start.size)
    weights[1:] = shares = shares * (1 - shares) * (start[1:] != start[:-1])
    weights[:-1] -= shares
    return weights
