"""What bounds the bias from a hidden confounder, and the strength of the measured ones.

The bias of a weighting estimator is at most the root of the residual variance times the mean
squared weight, times what a confounder adds to each (Chernozhukov, Cinelli, Newey, Sharma and
Syrgkanis 2022).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.weighting.augmented import Estimator, Weighted
from tramdag_sm.causal.weighting.linearisation import Linearisation
from tramdag_sm.causal.weighting.propensity import Among, Assignment, working_treatment
from tramdag_sm.causal.weighting.working import Adjusters, WorkingKinds, plain_response, working_fit
from tramdag_sm.errors import check_choice
from tramdag_sm.rows.dependence import Dependence

_VALUE = "\0value"


def _squared_weights(assignment: Assignment, weights: Array, arms: Sequence[int]) -> Array:
    """Return what each arm adds to the mean squared weight, as the propensities imply it."""
    tilt = assignment.tilt / np.average(assignment.tilt, weights=weights)
    return np.average(tilt[:, None] ** 2 / assignment.chances[:, arms], 0, weights)


def _gains(
    network: Network,
    kinds: WorkingKinds,
    estimator: Estimator,
    params: Params,
    names: Sequence[str],
) -> tuple[Array, Array]:
    """Compare working models with and without the covariates ``names``.

    Returns the gain in each target's residual variance, and each scenario's squared weights in
    both models.
    """
    assert network.rows is not None
    sample, treatment = network.rows.in_memory("A benchmark"), estimator.propensity.treatment
    plan, known = estimator.estimand.plan, estimator.propensity.adjusters.variables
    for name in names:
        check_choice("covariate to take as a benchmark:", name, known)
    weighted, weights = Weighted(estimator, params, sample), sample.row_weights
    nodes, arms = (
        [*plan.needs.drawn, *[treatment] * (treatment in plan.structures)],
        weighted.assignment.arms,
    )
    dependence, nobs = network.dependence or Dependence(), sample.counts.nobs
    values = np.empty((len(estimator.estimand.targets), arms.size))
    for (t, target), arm in product(enumerate(estimator.estimand.targets), np.unique(arms)):
        values[t, arms == arm] = weighted.observed(target, np.flatnonzero(arms == arm))[0]  # type: ignore[arg-type]

    def residual_variance(variables: list[str], y: Array) -> float:
        if not np.ptp(y):
            return 1.0
        rows = replace(sample, table=sample.table.assign({_VALUE: y}))
        adjusters = Adjusters.of(network, nodes, [*variables, treatment])
        fit = working_fit(kinds.mean, plain_response(_VALUE), adjusters, rows, dependence)
        return (
            weights @ (y - fit.conditional().quantile(0.5)) ** 2 / max(nobs - fit.df_model - 1, 1)
        )

    variances, squares = [], []
    for variables in (known, [name for name in known if name not in names]):
        variances.append([residual_variance(variables, y) for y in values])
        adjusters = Adjusters.of(network, nodes, variables)
        fit = working_treatment(network, kinds.arms, treatment, adjusters)
        model = replace(estimator.propensity, structure=fit.structure)
        order = [model.arm(level) for level in estimator.propensity.levels]
        among = estimator.among
        among = Among(
            None if among.arm is None else order[among.arm],
            tuple(order[k] for k in among.overlapping),
        )
        assignment = model.assignment(sample.table, fit.params, among)
        squares.append(_squared_weights(assignment, weights, [order[k] for k in estimator.arms]))
    return np.divide(variances[1], variances[0]) - 1, np.array(squares)


@dataclass(frozen=True, eq=False)
class Confounding:
    """Arrays run by subgroup, target and scenario."""

    #: What each arm adds to the residual variance, and to the mean squared weight.
    variances: Array
    squared_weights: Array
    #: As `_gains`, from the names alone. It holds the rows, so a pickle does without it.
    gains: Callable[[Sequence[str]], tuple[Array, Array]] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return Confounding, (self.variances, self.squared_weights, None)

    def scales(self, pairs: Sequence[tuple[int, int]]) -> Array:
        """Return each contrast's greatest bias, if a confounder doubled the mean squared weight and explained all residuals."""
        variances, squares = (
            x[..., np.array(pairs)].sum(-1) for x in (self.variances, self.squared_weights)
        )
        return np.sqrt(variances * squares).ravel()

    def benchmark(
        self, names: Sequence[str], pairs: Sequence[tuple[int, int]]
    ) -> tuple[Array, Array]:
        """Return, by contrast, the relative gains from ``names`` in the residuals and the weights."""
        if self.gains is None:
            raise ValueError("A benchmark needs the fitted rows, which a pickled effect lacks.")
        in_outcome, squares = self.gains(names)
        whole, fewer = squares[:, np.array(pairs)].sum(-1)
        shape = *self.variances.shape[:2], len(pairs)
        gains = in_outcome[:, None], whole / fewer - 1
        first, second = (np.broadcast_to(np.maximum(gain, 0.0), shape).ravel() for gain in gains)
        return first, second


def confounding_of(
    network: Network,
    kinds: WorkingKinds,
    estimator: Estimator,
    params: Params,
    found: Linearisation,
) -> Confounding:
    """Collect the moments from the arms' sums."""
    variances, squares = np.zeros((2, *found.values.shape))
    for (group, scenario), arm in found.arms.items():
        total, tilt, square = arm.tilts
        variances[group, :, scenario] = arm.residual_variance * arm.residuals[0] / total
        squares[group, :, scenario] = square * total / tilt**2
    return Confounding(variances, squares, partial(_gains, network, kinds, estimator, params))
