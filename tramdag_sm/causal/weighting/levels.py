"""An effect's levels by a weighting estimator, with intervals that allow for poor overlap."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.contrasts import EffectQuery, Levels
from tramdag_sm.causal.groups import jackknifed
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.rules import fitted_type
from tramdag_sm.causal.uncertainty import Bootstrap, Uncertainty
from tramdag_sm.causal.weighting.augmented import Estimator
from tramdag_sm.causal.weighting.censoring import CENSORING, with_censoring
from tramdag_sm.causal.weighting.confounding import confounding_of
from tramdag_sm.causal.weighting.given_effects import GivenEffects, given_effects
from tramdag_sm.causal.weighting.group_summaries import Groups, groupings_of
from tramdag_sm.causal.weighting.linearisation import Linearisation, linearise, reweighted_values
from tramdag_sm.causal.weighting.notes import describe_estimator, overlap_notes
from tramdag_sm.causal.weighting.propensity import adjusters_of, design_effect, with_propensity
from tramdag_sm.causal.weighting.widening import reaches, with_errors
from tramdag_sm.causal.weighting.working import WorkingKinds
from tramdag_sm.errors import ModelNeeded, OverlapWarning, warn
from tramdag_sm.inference.estimates import Estimates, ProportionEstimates

_AMPLE_ROWS = 1000  # for each parameter of the propensity


def _estimator(query: EffectQuery, kinds: WorkingKinds, name: str) -> tuple[Network, Estimator]:
    """Fit the working models, and return the network that has them and its rows."""
    population, plan, treatment = query.population, query.estimand.plan, query.comparison.name
    estimand, grouping = population.over_fitted_rows(query.estimand)
    fitted = population.with_scores(query.network)
    network, censoring = jackknifed(fitted), None
    adjusters = adjusters_of(network, treatment, plan.needs.drawn, plan.needs.supplied)
    types = {
        k: kind for k in plan.wanted if k in plan.variables and (kind := fitted_type(network, k))
    }
    sample: Any = network.sample  # with random effects it is in memory
    modelled = [*plan.needs.drawn, *[treatment] * (treatment in network.structures)]
    groupings = Groups.each(groupings_of(network, modelled), sample)
    try:
        network, propensity = with_propensity(network, kinds.arms, treatment, adjusters, groupings)
        if name != "model" and plan.structures[plan.outcome].outcome.kind == "Surv":
            network, censoring = with_censoring(network, kinds.censoring, plan.outcome, propensity)
    except ValueError as error:
        cause = str(error).split(". ")[0]
        raise ModelNeeded(f"the weights could not be fitted ({cause})") from error
    # Where whole groups get one arm, their predicted effects would absorb the treatment's.
    effects, own = GivenEffects(), groupings_of(network, plan.needs.drawn)
    is_within = all(groups.splits(treatment) for groups in groupings if groups.columns in own)
    if name == "augmented" and own and is_within:
        effects, estimand, censoring = given_effects(fitted, estimand, censoring)
    comparison = query.comparison
    arms = [propensity.arm(value) for value in comparison.values if comparison.is_of_levels]
    among = propensity.among(query.among, arms)
    arms *= name != "model"
    fit = network.nodes[propensity.node]
    assert network.rows is not None
    inverse = fit.inverse if fit.counts.nobs < _AMPLE_ROWS * fit.params.size else None
    estimator = Estimator(
        name,
        estimand,
        propensity,
        arms,
        among,
        censoring,
        grouping,
        types,
        inverse,
        network.rows.weight_mean,
        effects,
    )
    return network, estimator


def _spent(network: Network, estimator: Estimator) -> float:
    """Return the small-sample factor for the coefficients that the covariates take."""
    if network.cov_type == "jackknife" or estimator.name == "model":
        return 1.0
    nobs, propensity = network.counts.nobs, estimator.propensity
    spent = network.nodes[propensity.node].df_model
    if estimator.name == "augmented":
        for fit in network.fits(estimator.estimand.plan.outcome).values():
            count = (len(propensity.levels) - 1) * len(fit.structure.equations)
            spent = max(spent, fit.df_model - count)
    return nobs / max(nobs - spent, nobs / 2)


def _unseen_variance(
    query: EffectQuery, found: Linearisation, sampling: Array, spent: float, redundancy: float
) -> tuple[Array, list[str]]:
    """Return what the variances from ``sampling`` leave out, and the warnings that go with it."""
    gaps = {cell: arm.gap(redundancy) for cell, arm in found.arms.items()}
    reach = reaches(query, found.values, found.outcome_range)
    unseen, least = np.zeros((2, *sampling.shape))
    for (group, s), arm in found.arms.items():
        place = group, slice(None), s
        unseen[place] = arm.unseen_variance(gaps[group, s], reach[place], sampling[place], spent)
        least[place] = arm.least_risk_variance * query.question.is_risk
    notes = list(overlap_notes(query, found.arms, gaps, sampling, unseen))
    return np.maximum(unseen, least - sampling).ravel(), notes


def weighted_levels(
    query: EffectQuery, uncertainty: Uncertainty, kinds: WorkingKinds, name: str
) -> Levels:
    """Estimate by "augmented", "weighting", or the "model" over a population that is weighted."""
    network, estimator = _estimator(query, kinds, name)
    nodes = [*estimator.estimand.plan.nodes * (name != "weighting"), estimator.propensity.node]
    nodes += [CENSORING] * (CENSORING in network.nodes)
    params = estimator.effects.params({node: network.params[node] for node in nodes})
    labels = query.population.labels
    found = linearise(network, estimator, params, 1 if labels is None else len(labels))
    query.check((found.values if found.model is None else found.model).ravel())
    values, size = found.values.ravel(), found.values.size
    if query.question.is_risk:
        values = values.round(14).clip(0, 1)
    if name != "model" and (reason := query.undefined(values)):
        raise ValueError(
            f"By the arms' own rows, {reason}. Use contrast='difference'. estimator='model' gives "
            "one that rests on the model's form."
        )

    assert network.rows is not None
    spent = _spent(network, estimator)
    redundancy = design_effect(network.rows, network.dependence, estimator.propensity.treatment)
    covariance = found.covariance * spent
    sampling = covariance.diagonal()[:size].reshape(found.values.shape)
    unseen, notes = _unseen_variance(query, found, sampling, spent, redundancy)
    t_df = network.t_df(estimator.estimand.plan.nodes)
    estimates: Estimates = ProportionEstimates(values, covariance[:size, :size], t_df)
    if isinstance(uncertainty, Bootstrap):
        assert network.sample is not None
        evaluate = partial(reweighted_values, estimator, found, network.sample)
        draws = uncertainty.replicates(network, nodes, evaluate)
        estimates = Estimates.of_draws(values, draws, t_df if network.groupings else np.inf)
    estimates = with_errors(query, estimates, unseen, uncertainty)
    for note in notes:
        warn(note, OverlapWarning)
    if name == "model":
        return Levels(estimates, name, [])

    levels = Levels(estimates, name, [describe_estimator(query, estimator, found), *notes])
    if found.model is not None:
        to_both, both = np.kron([[1, 0], [1, -1]], np.eye(size)), np.append(values, found.model)
        covariance[size:, size:] += np.diag(unseen)
        levels = replace(levels, with_model=Estimates(both, to_both @ covariance @ to_both.T, t_df))
    if query.options.quantile is not None:
        return levels
    return replace(levels, confounding=confounding_of(network, kinds, estimator, params, found))
