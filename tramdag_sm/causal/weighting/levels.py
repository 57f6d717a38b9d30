"""An effect's levels by a weighting estimator: with honest intervals, and the warnings."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.contrasts import EffectQuery, Levels
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.rules import fitted_type
from tramdag_sm.causal.uncertainty import Bootstrap, Uncertainty
from tramdag_sm.causal.weighting.augmented import Cell, Estimator
from tramdag_sm.causal.weighting.censoring import CENSORING, with_censoring
from tramdag_sm.causal.weighting.confounding import confounding_of
from tramdag_sm.causal.weighting.linearisation import Linearisation, linearise, reweighted_values
from tramdag_sm.causal.weighting.positivity import (
    gap_note,
    in_subgroup,
    reaches,
    remedy,
    with_errors,
)
from tramdag_sm.causal.weighting.propensity import adjusters_of, with_propensity
from tramdag_sm.causal.weighting.support import SMALL_GAP, Gap
from tramdag_sm.causal.weighting.working import WorkingKinds
from tramdag_sm.errors import ModelNeeded, OverlapWarning, warn
from tramdag_sm.inference.estimates import Estimates, ProportionEstimates

_FEW_EFFECTIVE = 30  # rows


def _estimator(query: EffectQuery, kinds: WorkingKinds, name: str) -> tuple[Network, Estimator]:
    """Fit the working models, and return the network that has them and its rows."""
    population, plan, treatment = query.population, query.estimand.plan, query.comparison.name
    estimand, grouping = population.over_fitted_rows(query.estimand)
    network, censoring = population.with_scores(query.network), None
    adjusters = adjusters_of(network, treatment, plan.needs.drawn, plan.needs.supplied)
    types = {
        k: kind for k in plan.wanted if k in plan.variables and (kind := fitted_type(network, k))
    }
    try:
        network, propensity = with_propensity(network, kinds.arms, treatment, adjusters)
        if name != "model" and plan.structures[plan.outcome].outcome.kind == "Surv":
            network, censoring = with_censoring(network, kinds.censoring, plan.outcome, propensity)
    except ValueError as error:
        raise ModelNeeded(
            f"the weights could not be fitted ({str(error).split('. ')[0]})"
        ) from error
    comparison = query.comparison
    arms = [propensity.arm(value) for value in comparison.values if comparison.is_of_levels]
    among = propensity.among(query.among, arms)
    arms *= name != "model"
    return network, Estimator(name, estimand, propensity, arms, among, censoring, grouping, types)


def _spent(network: Network, estimator: Estimator) -> float:
    """Return the small-sample factor for the coefficients that the covariates take."""
    if network.cov_type == "jackknife" or estimator.name == "model":
        return 1.0
    nobs, fits, propensity = network.counts.nobs, network.nodes, estimator.propensity
    spent = fits[propensity.node].df_model
    if estimator.name == "augmented":
        outcome = fits[estimator.estimand.plan.outcome]
        count = (len(propensity.levels) - 1) * len(outcome.structure.equations)
        spent = max(spent, outcome.df_model - count)
    return nobs / max(nobs - spent, nobs / 2)


def _unseen_variance(query: EffectQuery, found: Linearisation, gaps: dict[Cell, Gap]) -> Array:
    """Return the error that an arm's own rows cannot show."""
    variances, reach = (
        np.zeros(found.values.shape),
        reaches(query, found.values, found.outcome_range),
    )
    for (group, scenario), arm in found.arms.items():
        residual = arm.residual_variance
        # A row that dominates its arm shows its own error poorly.
        dominance = (
            arm.powers[3] / arm.powers[1] ** 3 - arm.powers[0] ** -2.0 if arm.powers[0] else 0.0
        )
        in_gap = gaps[group, scenario].variance(residual, reach[group, :, scenario])
        variances[group, :, scenario] = in_gap + max(dominance, 0.0) * residual
    return variances


def _warnings(
    query: EffectQuery, found: Linearisation, gaps: dict[Cell, Gap], is_widened: Any
) -> Iterator[str]:
    """Word the worst gap, or else the least effective sample size, if either is a worry."""
    values, treatment = query.comparison.values, query.comparison.name
    rows = {g: sum(arm.powers[0] for (k, _), arm in found.arms.items() if k == g) for g, _ in gaps}
    worrying = [
        cell
        for cell, gap in gaps.items()
        if gap.share == 1
        or (gap.structural > SMALL_GAP or gap.share > 4 * SMALL_GAP or is_widened[cell])
        and gap.share * rows[cell[0]] >= _FEW_EFFECTIVE / 3
    ]
    if worrying:
        cell = max(worrying, key=lambda cell: gaps[cell].share)
        yield gap_note(
            query,
            cell[0],
            f"{treatment} = {values[cell[1]]!r}",
            gaps[cell].share,
            True,
            values[cell[1]],
        )
        return
    for (group, scenario), arm in sorted(
        found.arms.items(), key=lambda item: item[1].effective_rows
    ):
        size, count = arm.effective_rows, arm.powers[0]
        if size < min(_FEW_EFFECTIVE, count / 4) or (size < count / 10 and not query.among):
            yield (
                f"Poor overlap: after weighting, the {count:,.0f} rows with {treatment} = "
                f"{values[scenario]!r}{in_subgroup(query, group)} count as only {size:,.0f}. "
                + remedy(query, values[scenario])
            )
            return


def _description(query: EffectQuery, estimator: Estimator, found: Linearisation) -> str:
    outcome, propensity = estimator.estimand.plan.outcome, estimator.propensity
    weights = f"the model of {propensity.treatment} is"
    if estimator.censoring is not None:
        weights = f"the models of {propensity.treatment} and of the censoring are"
    note = f"Estimator: inverse-probability weighting, as asked. It is right if {weights}."
    if estimator.name == "augmented":
        reason = (
            "as asked"
            if query.options.estimator == "augmented"
            else "because the arms can be weighted"
        )
        note = (
            f"Estimator: augmented (doubly robust), {reason}. It is right if either the model of "
            f"{outcome} is, or {weights}."
        )
    note += f" Propensities come from {propensity.describe()}."
    if len(found.values) > 1 or len(estimator.arms) > 6:
        return note
    sizes = [
        f"{arm.effective_rows:,.0f} of {arm.powers[0]:,.0f} with {propensity.treatment} = {value!r}"
        for value, arm in zip(query.comparison.values, found.arms.values(), strict=True)
    ]
    return f"{note} Effective rows: {', '.join(sizes)}."


def weighted_levels(
    query: EffectQuery, uncertainty: Uncertainty, kinds: WorkingKinds, name: str
) -> Levels:
    """Estimate by "augmented", "weighting", or the "model" over a population that is weighted."""
    network, estimator = _estimator(query, kinds, name)
    nodes = [*estimator.estimand.plan.nodes * (name != "weighting"), estimator.propensity.node]
    nodes += [CENSORING] * (estimator.censoring is not None)
    params, labels = {node: network.params[node] for node in nodes}, query.population.labels
    found = linearise(network, estimator, params, 1 if labels is None else len(labels))
    query.check((found.values if found.model is None else found.model).ravel())
    ends = (0.0, 1.0) if query.question.is_risk else (-np.inf, np.inf)
    values, size = found.values.ravel().clip(*ends), found.values.size
    if name != "model" and (reason := query.undefined(values)):
        raise ModelNeeded(f"by the arms' own rows {reason}")

    covariance, t_df = (
        found.covariance * _spent(network, estimator),
        network.t_df(estimator.estimand.plan.nodes),
    )
    units = network.dependence and network.dependence.n_clusters
    gaps = {
        cell: arm.gap((units or network.counts.nobs) / network.counts.nobs)
        for cell, arm in found.arms.items()
    }
    sampling = covariance.diagonal()[:size].reshape(found.values.shape)
    unseen = _unseen_variance(query, found, gaps)
    notes = list(_warnings(query, found, gaps, np.any(unseen > sampling, axis=1)))
    for (group, scenario), arm in found.arms.items() if query.question.is_risk else ():
        least = 2 / max(arm.effective_rows, 3.0) ** 2  # with no event, the rule of three
        unseen[group, :, scenario] = np.maximum(
            unseen[group, :, scenario], least - sampling[group, :, scenario]
        )
    estimates: Estimates = ProportionEstimates(values, covariance[:size, :size], t_df)
    if isinstance(uncertainty, Bootstrap):
        assert network.sample is not None
        evaluate = partial(reweighted_values, estimator, network.sample)
        estimates = Estimates.of_draws(values, uncertainty.replicates(network, nodes, evaluate))
    estimates = with_errors(query, estimates, unseen.ravel(), uncertainty)
    for note in notes:
        warn(note, OverlapWarning)
    if name == "model":
        return Levels(estimates, name, [])

    with_model = None
    if found.model is not None:
        to_both = np.kron([[1, 0], [1, -1]], np.eye(size))
        covariance[size:, size:] += np.diag(unseen.ravel())
        both = np.append(values, found.model)
        with_model = Estimates(both, to_both @ covariance @ to_both.T, t_df)
    confounding = (
        None
        if query.options.quantile is not None
        else confounding_of(network, kinds, estimator, params, found)
    )
    return Levels(
        estimates, name, [_description(query, estimator, found), *notes], with_model, confounding
    )
