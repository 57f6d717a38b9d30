"""The g-formula within the groups of random effects, where those may confound a treatment."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.group_sizes import size_notes
from tramdag_sm.causal.groups import given_groups, jackknifed, source_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.population import Population
from tramdag_sm.causal.weighting.group_summaries import Groups
from tramdag_sm.errors import first_sentence, in_words, warn
from tramdag_sm.fit.group_means import GroupMeans
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.rows.blanks import NO_BLANKS
from tramdag_sm.rows.groups import is_nested

# Shares of a coefficient's information that come from between groups. Under the first, a bias that
# the test misses is harmless. Over the second, the treatment is in effect given to whole groups.
_SLIGHT, _NEARLY_ALL = 0.05, 0.9
_OTHER_ROWS = "The population is not that of the fit"
_INDEPENDENT = "The delta method here assumes that the nodes' random effects are unrelated."


class Adjustment(NamedTuple):
    """The query to answer, the groupings that it adjusts for in words, and what to say of that."""

    query: EffectQuery
    groups: str = ""
    notes: Sequence[str] = ()
    #: As `GroupMeans.has_whole_arms`.
    has_whole_arms: bool = False
    #: Whether the estimate rests on comparing groups, so that their effects add to its error.
    compares_groups: bool = False
    #: Whether it also rests on several fits, whose errors a group's effect may correlate.
    needs_jackknife: bool = False


def _fitted_rows(query: EffectQuery) -> tuple[Network, Population]:
    """Return the network with its rows, and the population even if the model reads none of it."""
    network, population = source_of(query.network), query.population
    if network.pooling is not None:  # the fitted rows go to each imputation in turn
        raise ValueError(_OTHER_ROWS)
    if not isinstance(population, PartitionedPopulation):
        has_rows = network.sample is not None or query.request.data is not None
        if has_rows and not (population.table.columns or population.is_random):
            population = query.request.take(network, [], NO_BLANKS, True)
        network = population.with_scores(network)
    if network.sample is None:
        raise ValueError(network.why_no_rows)
    return network, population


def _groupings(query: EffectQuery, network: Network, fit: NodeFit) -> list[Groups]:
    """List the groupings of random intercepts, within which the query compares some variable."""
    assert network.sample is not None
    every = Groups.each(fit.structure.predictors.intercept_groupings, network.sample)
    plan = query.estimand.plan
    names = [*plan.needs.assigned, *plan.steps * query.options.mediation]
    return [groups for groups in every if any(map(groups.splits, names))]


def _means(
    query: EffectQuery, network: Network, fit: NodeFit, groupings: Sequence[Groups]
) -> GroupMeans | None:
    """Return a fit's controls, unless it has none or its own terms tell the groups apart."""
    assert network.sample is not None
    plan, predictors, rows = (
        query.estimand.plan,
        fit.structure.predictors,
        fit.require_rows("").sample,
    )
    exposures, places = {*plan.needs.assigned, *plan.steps}, network.sample.places(rows)
    factors = (
        f for f in predictors.factors if f.levels and exposures.isdisjoint(f.expression.variables)
    )
    levels = [factor.values(rows.table) for factor in factors]
    codes = [g.codes for g in groupings if not any(is_nested(k, g.codes[places]) for k in levels)]
    if not codes or exposures.isdisjoint(predictors.variables):
        return None
    return means if (means := GroupMeans(fit, exposures, codes, places)).named else None


def _refitted(
    query: EffectQuery, network: Network, population: Population, means: dict[str, GroupMeans]
) -> EffectQuery:
    """Put the controls among the parents. No intervention changes them."""
    if isinstance(population, PartitionedPopulation) or not population.is_random:
        raise ValueError(_OTHER_ROWS)
    nodes = {**network.nodes, **{key: each.refitted for key, each in means.items()}}
    columns = {k: column for each in means.values() for k, column in each.in_all_rows().items()}
    assert network.sample is not None
    rows = replace(network.sample, table=network.sample.table.assign(columns))
    # Its graph stays without them, so that no propensity reads them.
    network = replace(network, nodes=nodes, rows=rows, known_cohort=network.cohort)
    network = given_groups(network, query.network.is_conditional, intervals=False)
    estimand, plan, table = query.estimand, query.estimand.plan, query.estimand.table
    if population is not query.population:
        everyone: dict[Hashable, Array] = {0: np.arange((table := population.table).n_rows)}
        estimand = replace(estimand, sample=population.sample, groups=everyone)
    intervened = replace(plan.intervened, graph=graph_of(network.nodes))
    estimand = replace(
        estimand,
        plan=replace(plan, intervened=intervened, structures=network.structures),
        table=table.assign({k: column[population.places] for k, column in columns.items()}),
    )
    population = replace(population, returned=None)
    return replace(query, network=network, population=population, estimand=estimand)


def _may_confound(means: GroupMeans) -> bool:
    """The test alone would miss a bias of several errors, wherever the share is large."""
    return _SLIGHT < means.share_between < _NEARLY_ALL or means.are_related


def _cause(error: ValueError) -> str:
    cause = first_sentence(error)
    return cause[0].lower() + cause[1:]


def _changing_notes(query: EffectQuery, network: Network) -> list[str]:
    """Name the treatments that change from one of a person's episodes to the next."""
    episodes, rows = network.episodes, network.sample
    if not (episodes.parts and episodes.subjects and rows):
        return []
    (people,) = Groups.each([tuple(episodes.subjects)], rows)
    return [
        f"{name} changes during follow-up, and the estimate does not allow for groups that differ "
        "in such changes. To compare within groups, make them the strata of a Coxph with "
        "partial=True."
        for name in filter(people.splits, query.comparison.treatments)
    ]


def _adjusted(query: EffectQuery, network: Network, population: Population) -> Adjustment:
    fits, means = network.fits(*query.estimand.plan.needs.drawn), {}
    groupings: dict[str, Groups] = {}
    for key, fit in fits.items():
        if found := _means(query, network, fit, own := _groupings(query, network, fit)):
            means[key], groupings = found, groupings | {groups.name: groups for groups in own}
    if not means:
        return Adjustment(query)
    groups, treatments = in_words(list(groupings)), in_words(query.comparison.treatments)
    if not any(map(_may_confound, means.values())):
        note = f"Comparing rows within the groups of {groups} would hardly change the estimate."
        if compares_groups := any(each.share_between > _SLIGHT for each in means.values()):
            note = (
                f"{treatments} hardly varies within the groups of {groups}, so the estimate "
                "compares groups, and assumes that they do not confound it."
            )
        return Adjustment(query, notes=[note], compares_groups=compares_groups)
    plain = {key: fit for key, fit in fits.items() if not fit.structure.predictors.random}
    others = {key: _means(query, network, fit, [*groupings.values()]) for key, fit in plain.items()}
    doubt = f"The groups of {groups} may confound the effect of {treatments}"
    try:
        every = means | {key: each for key, each in others.items() if each}
        adjusted = _refitted(query, network, population, every)
    except ValueError as error:
        note = f"{doubt}, and the estimate does not allow for that, because {_cause(error)}."
        if any(each.are_related for each in means.values()):
            warn(f"{note} The data show such confounding.", UserWarning)
        return Adjustment(query, notes=[note])
    note = (
        f"{doubt}, so the estimate compares rows within groups (Mundlak's adjustment) and can "
        "differ from what the coefficients imply. It assumes that no row's treatment responds to "
        "the outcomes of other rows in its group. If it does, use estimator='model'."
    )
    has_whole_arms = any(each.has_whole_arms for each in every.values())
    note += " Arms that were given to whole groups are compared between groups." * has_whole_arms
    return Adjustment(adjusted, groups, [note], has_whole_arms, has_whole_arms)


def _has_effects_of_groups(query: EffectQuery, network: Network) -> bool:
    """Whether a node has random slopes, or a treatment was given to whole groups."""
    assert network.sample is not None
    plan = query.estimand.plan
    terms = [term for name in plan.nodes for term in network.structures[name].predictors.random]
    every = Groups.each({tuple(term.groups) for term in terms}, network.sample)
    is_within = all(groups.splits(name) for groups in every for name in plan.needs.assigned)
    return not is_within or any(term.slopes.blocks for term in terms)


def with_jackknife(query: EffectQuery) -> EffectQuery:
    """Give all the nodes one jackknife over the groups."""
    network, population = _fitted_rows(query)[0], query.population
    if not isinstance(population, PartitionedPopulation):
        population = replace(population, returned=None)
    return replace(query, network=jackknifed(network), population=population)


def within_groups(query: EffectQuery) -> Adjustment:
    """Adjust the nodes on the treatments' paths, if the groups of any may confound it."""
    source, plan = source_of(query.network), query.estimand.plan
    fits = source.fits(*plan.needs.drawn).values()
    if query.fixed or not any(fit.structure.predictors.random for fit in fits):
        return Adjustment(query)
    is_averaged = not query.network.is_conditional
    are_apart = is_averaged and not source.is_robust and len(source.fits(*plan.nodes)) > 1
    try:
        network, population = _fitted_rows(query)
        found = _adjusted(query, network, population)
    except ValueError as error:
        note = f"Confounding by the groups was not checked, because {_cause(error)}."
        return Adjustment(query, notes=[note, *[_INDEPENDENT] * are_apart])
    notes = [*found.notes, *_changing_notes(query, network)]
    if not (is_averaged and (found.compares_groups or _has_effects_of_groups(query, network))):
        return found._replace(notes=notes)
    # Confounding, unless it is adjusted for, would pass for an effect of size.
    notes += size_notes(query, found.query.network if found.groups else network)
    is_uncrossed = network.dependence is not None and network.dependence.has_independent_terms
    notes += [_INDEPENDENT] * (are_apart and not is_uncrossed)
    return found._replace(notes=notes, needs_jackknife=are_apart and is_uncrossed)
