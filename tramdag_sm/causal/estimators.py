"""Choosing the estimator of an effect, and saying why."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import OVERLAP, Comparison
from tramdag_sm.causal.contrasts import EffectOptions, EffectQuery, Levels
from tramdag_sm.causal.estimand import Estimand, Quantile
from tramdag_sm.causal.interventions import is_constant
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.rules import conformed
from tramdag_sm.causal.targets import Risk
from tramdag_sm.causal.uncertainty import DeltaMethod, Uncertainty
from tramdag_sm.causal.weighting.levels import weighted_levels
from tramdag_sm.causal.weighting.positivity import allow_for_gaps
from tramdag_sm.causal.weighting.widening import with_errors
from tramdag_sm.causal.weighting.working import WorkingKinds
from tramdag_sm.causal.within_groups import with_jackknife, within_groups
from tramdag_sm.errors import ModelNeeded, literal, warn
from tramdag_sm.fit.cohort import weighing
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.inference.estimates import Estimates
from tramdag_sm.optimize.curvature import positive_part
from tramdag_sm.rows.partitions.passes import is_partitioned
from tramdag_sm.rows.table import factorize, find_levels

_RARE, _MOST_POINTS = 0.005, 2**22
_NO_ROWS = "this result lacks the fitted rows; pass them as `population=`, with all their columns"


def _rows_obstacle(network: Network) -> str | None:
    """Say why no propensity can be joined to the fitted rows, if none can."""
    if not isinstance(node := next(iter(network.nodes.values())), NodeFit):
        return "the fit is Bayesian"
    if (
        network.cohort.nodewise
        if network.sample is None
        else network.sample.selection.missing == "nodewise"
    ):
        return "each node chose its own rows, under missing='nodewise'"
    cohort = network.known_cohort or node.known_cohort
    return "the fit comes from a file of format 1" if cohort and not cohort.digests else None


def design_obstacle(network: Network, comparison: Comparison, options: EffectOptions) -> str | None:
    """Say why only the model can answer, as far as that is known before the rows are read."""
    if options.mediation:
        return "natural direct and indirect effects are asked for"
    if comparison.is_regimes:
        return "regimes are compared"
    if comparison.held:
        return "`do` holds other variables fixed"
    if not all(map(is_constant, comparison.values)):
        return "the treatment is set row by row"
    if not comparison.is_of_levels:
        return f"{comparison.name} is a numeric dose"
    if network.is_conditional:
        return "the groups' own effects are asked for"
    if network.groupings and options.estimator == "auto":
        return "the model has random effects (ask for it with estimator='augmented')"
    return _rows_obstacle(network)


def _columns(query: EffectQuery) -> Collection[str]:
    data = query.request.data
    return (data if is_partitioned(data) else query.request.frame(query.network)).columns


def _keeps_weights(query: EffectQuery) -> bool:
    """Whether the population is weighted as the fit was."""
    network, population, given = query.network, query.population, query.request.weights
    if given is None:
        return True
    if network.sample is not None and not isinstance(population, PartitionedPopulation):
        ratios = population.sample.row_weights / network.sample.row_weights[population.places]
        return ratios.size == network.counts.used and np.ptp(ratios) <= 1e-9 * ratios.max()
    kept = weighing(network.cohort.weights, _columns(query))
    is_named = isinstance(given, str) and [given] == list(kept.values())
    return is_named or len(kept) < len(network.cohort.weights)


def _subgroups_are_arms(query: EffectQuery) -> bool:
    """Whether ``by`` splits the rows by the treatment itself."""
    treatment, by = query.comparison.name, query.options.by
    if by is None:
        return False
    if isinstance(query.population, PartitionedPopulation):
        return treatment in query.population.by
    codes = factorize(query.population.sample.column(treatment))[0]
    return not any(np.ptp(codes[rows]) for rows in query.estimand.groups.values())


def _population_obstacle(query: EffectQuery) -> str | None:
    network, population, data = query.network, query.population, query.request.data
    if network.rows is None and data is None:
        return _NO_ROWS
    if not population.is_random or not _keeps_weights(query):
        return "the population is not that of the fit"
    if (
        network.sample is None
        and data is not None
        and not {*network.variables} <= {*_columns(query)}
    ):
        return _NO_ROWS
    if _subgroups_are_arms(query):
        return "each subgroup is one arm (use `among=` for the effect in one arm)"
    return "people have several rows" if population.counts_people else None


def _outcome_obstacle(query: EffectQuery) -> str | None:
    plan, targets, population = query.estimand.plan, query.estimand.targets, query.population
    outcomes = [plan.structures[name].outcome for name in plan.needs.drawn]
    if not (censored := [outcome for outcome in outcomes if outcome.kind != "plain"]):
        return None
    outcome = censored[0]
    if outcome.kind == "Interval":
        return f"{outcome.name} is interval-censored"
    if isinstance(population, PartitionedPopulation):
        return f"{outcome.name} is censored, and the rows are in a Dask DataFrame"
    sample = population.with_scores(query.network).sample
    assert sample is not None
    response = outcome.response(sample.table)
    if response.entry is not None:
        return "some people enter late (delayed entry)"
    if outcome is not outcomes[-1]:
        return "the event reads more than one censored time"
    if np.isfinite(response.upper).all():
        return None
    for target in (target for target in targets if not isinstance(target, Quantile)):
        if isinstance(target, Risk) and target.fixed_cuts is None:
            return f"the event reads other variables beside the censored {outcome.name}"
        if getattr(target, "horizon", np.inf) == np.inf:
            return f"it needs all of {outcome.name}, which is censored"
    return None


def _fixed_obstacle(query: EffectQuery) -> str | None:
    """Weighting corrects the model towards the data, and so would undo a fixed value."""
    if query.comparison.is_regimes or not (fixed := query.fixed):
        return None
    return f"it would override the fixed coefficient {fixed[0]!r}"


def _in_arm(query: EffectQuery) -> Estimand:
    """Keep the population's rows that have the level which ``among`` names."""
    treatment, (level,), estimand = query.comparison.name, query.among, query.estimand
    column = conformed(query.network, treatment, query.population.sample.column(treatment))
    is_in = find_levels(column, [level]) == 0
    groups = {label: rows[is_in[rows]] for label, rows in estimand.groups.items()}
    if not all(rows.size for rows in groups.values()):
        whole = "Some subgroup" if len(groups) > 1 else "The population"
        raise ValueError(
            f"{whole} has no row with {treatment} = {literal(level)}, which `among` needs."
        )
    return replace(estimand, groups=groups)


def _rarer(risks: Estimates) -> Array:
    return np.minimum(risks.values, 1 - risks.values)


def _model_levels(
    query: EffectQuery, uncertainty: Uncertainty, kinds: WorkingKinds
) -> tuple[EffectQuery, Levels]:
    """Return the query on the rows that ``among`` keeps, and the model's answers."""
    is_remote = isinstance(query.population, PartitionedPopulation)
    if query.among == OVERLAP or (query.among and is_remote):
        if not (reason := _rows_obstacle(query.network) or _population_obstacle(query)):
            try:
                return query, weighted_levels(query, uncertainty, kinds, "model")
            except ModelNeeded as error:
                reason = str(error)
        raise ValueError(f"among={query.options.among!r} needs propensities, but {reason}.")
    if query.among:
        query = replace(query, estimand=_in_arm(query))
    estimand, propagate = query.estimand, partial(uncertainty.propagate, query.population)
    estimates = propagate(estimand, query.check)
    is_integrated = estimand.plan.has_many_steps and estimand.plan.drawn
    if query.question.is_risk and is_integrated and _rarer(estimates).min() < _RARE:
        # Few Sobol points meet a rare event. Take more, and count what error is left.
        if type(uncertainty) is DeltaMethod and estimand.points < _MOST_POINTS:
            estimates = propagate(estimand := replace(estimand, points=_MOST_POINTS))
        rare = np.where(_rarer(estimates) < _RARE, _rarer(estimates), 0.0)
        estimates = with_errors(query, estimates, rare / estimand.n_draws, uncertainty)
    return query, Levels(estimates, "model", [], is_stacked=False)


def _g_formula(
    query: EffectQuery, uncertainty: Uncertainty, kinds: WorkingKinds
) -> tuple[EffectQuery, Levels]:
    """As `_model_levels`, but within groups unless the model itself was asked for."""
    if query.options.estimator == "model":
        return _model_levels(query, uncertainty, kinds)
    found = within_groups(query)
    if found.has_whole_arms and type(uncertainty) is not DeltaMethod:
        raise ValueError(
            f"Some arms were given to whole groups of {found.groups}, whose means the bootstrap "
            "would take as fixed. Use method='delta', or estimator='model'."
        )

    def answered(query: EffectQuery) -> tuple[EffectQuery, Levels]:
        if found.needs_jackknife and type(uncertainty) is DeltaMethod:
            query = with_jackknife(query)
        return _model_levels(query, replace(uncertainty, network=query.network), kinds)

    kept, levels = answered(found.query)
    if found.has_whole_arms:
        # The controls explain part of the groups' variance, which those arms must still bear.
        ours, plain = levels.estimates, answered(query)[1].estimates
        covariance = ours.covariance + positive_part(plain.covariance - ours.covariance)
        levels = replace(levels, estimates=replace(ours, covariance=covariance))
    if query.among:
        query = replace(query, estimand=replace(query.estimand, groups=kept.estimand.groups))
    is_stacked = kept.network.is_robust and not query.network.is_robust
    return query, replace(levels, notes=found.notes, within=found.groups, is_stacked=is_stacked)


def estimate_levels(query: EffectQuery, uncertainty: Uncertainty, kinds: WorkingKinds) -> Levels:
    """Use the estimator that was asked for. "auto" is the augmented one wherever possible."""
    name, note = query.options.estimator, "Estimator: the g-formula (standardisation)"
    if name == "model" or query.network.is_conditional:
        why = "given the groups' random effects" if query.network.is_conditional else "as asked"
        levels = _g_formula(query, uncertainty, kinds)[1]
        return replace(levels, notes=[f"{note}, {why}.", *levels.notes])
    reason = design_obstacle(query.network, query.comparison, query.options)
    reason = reason or _population_obstacle(query) or _outcome_obstacle(query)
    reason = (_fixed_obstacle(query) if name == "auto" else None) or reason
    is_unexpected = reason == _NO_ROWS
    if reason is None:
        try:
            return weighted_levels(
                query, uncertainty, kinds, "augmented" if name == "auto" else name
            )
        except ModelNeeded as error:
            reason, is_unexpected = str(error), error.__cause__ is not None
    if name != "auto":
        raise ValueError(
            f"estimator={name!r} cannot answer, because {reason}. Use estimator='model'."
        )
    note += (
        f". The doubly robust estimator is not used, because {reason}. The estimate is "
        "consistent only if the model is correctly specified."
    )
    query, levels = _g_formula(query, uncertainty, kinds)
    if is_unexpected:
        warn(f"{note} Pass estimator='model' to accept that.", UserWarning)
    estimates, warnings = allow_for_gaps(query, levels.estimates, kinds, uncertainty)
    return replace(levels, estimates=estimates, notes=[note, *levels.notes, *warnings])
