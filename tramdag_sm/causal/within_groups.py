"""The g-formula within the groups of random effects, where those may confound a treatment."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.population import Population
from tramdag_sm.causal.weighting.group_summaries import Groups
from tramdag_sm.errors import in_words, warn
from tramdag_sm.fit.group_means import GroupMeans
from tramdag_sm.rows.blanks import NO_BLANKS

_OTHER_ROWS = "The population is not that of the fit"


class Adjustment(NamedTuple):
    """The query to answer, the groupings that it adjusts for in words, and what to say of that."""

    query: EffectQuery
    groups: str = ""
    notes: tuple[str, ...] = ()


def _fitted_rows(query: EffectQuery) -> tuple[Network, Population]:
    """Return the network with its rows, and the population even if the model reads none of it."""
    network, population = query.network, query.population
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


def _candidates(
    query: EffectQuery, network: Network
) -> Iterator[tuple[str, list[str], GroupMeans]]:
    """Yield each fit that has random intercepts of groups within which the treatments vary."""
    plan, rows = query.estimand.plan, network.sample
    assert rows is not None
    exposures = {*plan.needs.assigned, *plan.steps}
    for key, fit in network.fits(*plan.needs.drawn).items():
        terms = (term for term in fit.structure.predictors.random if term.intercept)
        every = Groups.each(dict.fromkeys(tuple(term.groups) for term in terms), rows)
        split = [groups for groups in every if all(map(groups.splits, query.comparison.treatments))]
        if split and not exposures.isdisjoint(fit.structure.predictors.variables):
            codes, places = [each.codes for each in split], rows.places(fit.problem.sample)
            yield key, [each.name for each in split], GroupMeans(fit, exposures, codes, places)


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
    estimand, plan, table = query.estimand, query.estimand.plan, query.estimand.table
    if population is not query.population:
        everyone: dict[Hashable, Array] = {0: np.arange((table := population.table).n_rows)}
        estimand = replace(estimand, sample=population.sample, groups=everyone)
    intervened = replace(plan.intervened, graph=graph_of(nodes))
    estimand = replace(
        estimand,
        plan=replace(plan, intervened=intervened, structures=network.structures),
        table=table.assign({k: column[population.places] for k, column in columns.items()}),
    )
    population = replace(population, returned=None)
    return replace(query, network=network, population=population, estimand=estimand)


def _cause(error: ValueError) -> str:
    cause = str(error).split(". ")[0].rstrip(".")
    return cause[0].lower() + cause[1:]


def within_groups(query: EffectQuery) -> Adjustment:
    """Adjust the nodes on the treatments' paths whose groups may confound them."""
    fits = query.network.fits(*query.estimand.plan.needs.drawn).values()
    if query.fixed or not any(fit.structure.predictors.random for fit in fits):
        return Adjustment(query)
    try:
        network, population = _fitted_rows(query)
        found = [each for each in _candidates(query, network) if each[2].may_confound]
    except ValueError as error:
        note = f"Confounding by the groups was not checked, because {_cause(error)}."
        return Adjustment(query, notes=(note,))
    if not found:
        return Adjustment(query)
    groups = in_words(list(dict.fromkeys(name for _, names, _ in found for name in names)))
    treatments, means = in_words(query.comparison.treatments), {k: each for k, _, each in found}
    doubt = f"The groups of {groups} may confound {treatments}"
    try:
        adjusted = _refitted(query, network, population, means)
    except ValueError as error:
        note = f"{doubt}, and the estimate does not allow for that, because {_cause(error)}."
        if any(each.are_related for each in means.values()):
            warn(f"{note} Add the groups' means of {treatments} as covariates.", UserWarning)
        return Adjustment(query, notes=(note,))
    note = (
        f"{doubt}, so the estimate compares rows within groups (Mundlak's adjustment) and can "
        "differ from what the coefficients imply. It assumes that no row's treatment responds to "
        "the outcomes of other rows in its group. If it does, use estimator='model'."
    )
    return Adjustment(adjusted, groups, (note,))
