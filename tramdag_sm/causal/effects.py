"""The one way from an effect's arguments to its results: for fits and posteriors, on any rows."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import Comparison, compare_regimes, compare_values
from tramdag_sm.causal.contrasts import EffectOptions, EffectQuery, Levels, check_horizon
from tramdag_sm.causal.effect_results import Findings
from tramdag_sm.causal.estimand import Estimand
from tramdag_sm.causal.estimators import design_obstacle, estimate_levels
from tramdag_sm.causal.events import Event
from tramdag_sm.causal.groups import given_groups
from tramdag_sm.causal.integration import Scenario
from tramdag_sm.causal.interventions import Interventions, check_targets
from tramdag_sm.causal.mediation import mediated
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import USE_A_SAMPLE, partitioned_options
from tramdag_sm.causal.plan import Plan
from tramdag_sm.causal.pooling import Imputed, pooled_findings, without_rows
from tramdag_sm.causal.population import Population, PopulationOptions, read_groups
from tramdag_sm.causal.questions import (
    Question,
    about_events,
    about_levels,
    about_outcome,
    about_time_lost,
    read_outcome,
)
from tramdag_sm.causal.rules import conformed
from tramdag_sm.causal.sensitivity import Deferred
from tramdag_sm.causal.uncertainty import Bootstrap, DeltaMethod, Uncertainty, excess_of
from tramdag_sm.causal.weighting.confounding import Confounding
from tramdag_sm.causal.weighting.working import WorkingKinds
from tramdag_sm.errors import check_keywords, listing
from tramdag_sm.node.competing.structure import CompetingStructure
from tramdag_sm.rows.partitions.passes import counting, is_partitioned
from tramdag_sm.rows.partitions.recipe import refuse
from tramdag_sm.rows.partitions.rows import PartitionedRows

_MAX_ANSWERS = 4000  # subgroups times targets times values


def _refuse_affected_groups(by: Any, plan: Plan, affected: Collection[str]) -> None:
    graph = plan.intervened.graph
    filled = plan.incomplete.intersection(plan.variables) if plan.fills else frozenset()
    for option in by if isinstance(by, list | tuple) else [by]:
        name: Any = option if isinstance(option, str) else getattr(option, "name", None)
        if name in affected:
            raise ValueError(
                f"`by` cannot use {name!r}, which the intervention changes: subgroups by a "
                "post-treatment variable are biased. Use a variable from before the treatment."
            )
        if causes := sorted(filled & graph.ancestors([name])):
            raise ValueError(
                f"`by` cannot use {name!r}: some rows lack its cause {causes[0]!r}, whose model "
                "says nothing of such subgroups. Fit with missing='drop'."
            )


def _plan(network: Network, wanted: list[str], treatments: list[str], do: Interventions) -> Plan:
    """Plan to model what the interventions may change, and to take the rest from the rows."""
    intervened = do.graph
    censored = (k for k, s in network.structures.items() if s.outcome.kind != "plain")
    modelled = frozenset([*network.graph.descendants(intervened.reads), *censored])
    plan = Plan(intervened, network.structures, wanted, modelled, network.incomplete)
    reached = intervened.rewired.descendants(treatments)
    is_set = len(wanted) == 1 and wanted[0] in intervened.reads
    if is_set or not reached.intersection(plan.needs.drawn):
        past = " past `do`" if len(intervened.reads) > len(treatments) else ""
        raise ValueError(
            f"No directed path leads from {listing(treatments)} to {listing(wanted)}{past}, so "
            "the graph rules out any effect."
        )
    return plan


def _compare(
    network: Network,
    wanted: list[str],
    treatment: Any,
    values: Any,
    options: EffectOptions,
    source: pd.DataFrame,
) -> Comparison:
    held = check_targets(network.graph, options.do)
    if options.regimes is not None:
        if treatment is not None or values is not None or options.mediation:
            raise ValueError("`regimes` takes the place of `treatment` and `values` in an effect.")
        return compare_regimes(network, options.regimes, held)
    if treatment is None:
        raise TypeError("Name the treatment, as in `effect('y', 't')`, or give `regimes`.")
    try:
        comparison = compare_values(network, treatment, values, held, source)
    except ValueError:  # if no path leads to the outcome, report that instead
        if values is None and treatment in network.graph.variables:
            _plan(
                network,
                wanted,
                [treatment],
                Interventions(network, [{**held, treatment: 0}], source),
            )
        raise
    if options.mediation and len(comparison.labels) != 2:
        raise ValueError(
            "A mediation compares exactly two `values`, as in `values=(reference, other)`."
        )
    return comparison


def _question(
    network: Network, outcome: Any, events: list[Event], estimand: Estimand, options: EffectOptions
) -> Question:
    name, contrast = estimand.plan.outcome, options.contrast
    is_plain = options.quantile is None and options.rmst is None
    if options.time_lost is not None:
        if events or not is_plain or contrast == "win_odds":
            raise ValueError(
                "`time_lost` takes no event, `quantile`, `rmst` or win odds. Write "
                f"`effect({name!r}, 't', time_lost=5, cause=1)`."
            )
        question = about_time_lost(name, network.structures[name], options.time_lost, options.cause)
    elif contrast == "win_odds":
        if events or not is_plain:
            raise ValueError("Win odds compare a node's whole distribution, so name only the node.")
        return about_levels(name, network.structures[name])
    elif not events:
        question = about_outcome(name, network.structures[name], options.quantile, options.rmst)
    elif not is_plain:
        raise ValueError("`quantile` and `rmst` apply to a node, not to an event.")
    else:
        question = about_events(network, name, events, estimand.table, not isinstance(outcome, str))
    if contrast in ("odds_ratio", "nnt") and not question.is_risk:
        what = "An odds ratio" if contrast == "odds_ratio" else "A number needed to treat"
        raise ValueError(f"{what} needs an event, such as '{name} > 0', or a 0/1 node.")
    return question


def read_rows(
    network: Network, plan: Plan, do: Interventions, request: PopulationOptions, needs_rows: bool
) -> tuple[Population, Estimand]:
    """Read the population that ``plan`` needs. The estimand has one group, and no targets yet."""
    for name in plan.steps:
        if isinstance(plan.structures[name], CompetingStructure):
            raise ValueError(
                f"{name!r} has competing risks, so no rule can read it, and an event cannot join "
                "it with another such node. Ask about one at a time, or count the rows of `sample`."
            )
    for node in network.fits(*plan.needs.drawn).values():
        node.structure.check_averages(node.counts, node.rows)
    source = request.frame(network)
    # A column that would only help to fill in another may be absent.
    names = [k for k in plan.variables if k in plan.needs.supplied or k in source.columns]
    absent = frozenset(plan.variables).difference(names)
    rows = request.read(network, replace(plan, absent=absent), names, needs_rows or do.needs_rows)
    for name in plan.needs.drawn if request.data is not None else ():
        network.structures[name].warn_outside(rows.table)
    compared = {k: conformed(network, k, rows.table[k]) for k in names if k in plan.wanted}
    table = do.located(rows.table.assign(compared), rows.sample.positions)
    settings, table = do.settings(table, rows.sample.values, plan.needs.drawn)
    scenarios, nobs = [Scenario(setting) for setting in settings], network.counts.nobs
    # The Sobol points grow with the sample, so that their error shrinks with the standard error.
    points = int(max(2**14, min(16 * nobs, max(2**21, 4 * nobs))))
    everyone: dict[Hashable, Array] = {0: np.arange(table.n_rows)}
    return rows, Estimand(plan, scenarios, [], table, rows.sample, everyone, nobs, points)


def read_effect(
    network: Network,
    outcome: Any,
    treatment: Any,
    values: Any,
    request: PopulationOptions,
    options: EffectOptions,
) -> EffectQuery:
    """Check the arguments of ``effect`` or ``mediation``, and plan the computation."""
    wanted, events = read_outcome(network, outcome)
    source, by = request.frame(network), options.by
    comparison = _compare(network, wanted, treatment, values, options, source)
    among, treatments = comparison.among(options.among), comparison.treatments
    interventions = Interventions(network, comparison.interventions, source)
    plan = _plan(network, wanted, treatments, interventions)
    _refuse_affected_groups(by, plan, network.graph.descendants([*treatments, *comparison.held]))

    may_weight = options.estimator != "model" and not design_obstacle(network, comparison, options)
    may_weight &= request.data is not None or network.rows is not None
    request = request.for_weighting(network) if may_weight or among else request
    needs_rows = by is not None or among is not None or may_weight
    rows, estimand = read_rows(network, plan, interventions, request, needs_rows)
    question = _question(network, outcome, events, estimand, options)
    plan = replace(plan, needs_value=question.needs_value)
    estimand = replace(estimand, plan=plan, targets=question.targets)
    if by is not None:
        rows.labels, groups = read_groups(rows, by)
        estimand = replace(estimand, groups=dict(enumerate(groups)))
    count, name = len(comparison.labels), plan.outcome
    if len(estimand.groups) * len(question.targets) * count > _MAX_ANSWERS:
        raise ValueError(
            f"Subgroups times outcomes times `values` exceed the limit of {_MAX_ANSWERS:,} "
            "estimates. Ask for fewer at once."
        )

    notes = []
    if options.quantile is not None and network.structures[name].is_discrete:
        notes.append(f"Quantiles spread each value of {name} to the midpoints with its neighbours.")
    query = EffectQuery(
        network, rows, estimand, question, comparison, options, request, among,
        [(k, 0) for k in range(1, count)], (comparison.name, comparison.labels[1:]),
        (comparison.name, comparison.labels), notes,
    )  # fmt: skip
    query = mediated(query) if options.mediation else query
    check_horizon(network, query.estimand, question.times)
    return query


_POPULATION = ("population", "population_weights", "population_groups")
_OF_MODEL = ("auto", "model")


def _pooled_effect(
    imputed: Imputed,
    uncertainty: Uncertainty,
    kinds: WorkingKinds,
    names: tuple[Any, Any, Any],
    options: EffectOptions,
) -> Findings:
    """Answer in every imputation, with all that a complete data set would get, and pool."""
    each = uncertainty.shared_out(imputed.count)

    def answer(network: Network, request: PopulationOptions, k: int) -> Findings:
        query, own = (
            read_effect(network, *names, request, options),
            replace(each[k], network=network),
        )
        return without_rows(query.findings(own, estimate_levels(query, own, kinds)), k)

    found, excess = imputed.each(answer, uncertainty.progress), None
    if imputed.network.completions.has_excess:
        query = read_effect(imputed.network.completed(0), *names, imputed.population(0), options)
        levels = Levels(excess_of(imputed.network, query.population, query.estimand), "model", [])
        excess = query.findings(DeltaMethod(query.network, False), levels)
    return pooled_findings(found, excess)


def _findings(
    uncertainty: Uncertainty,
    kinds: WorkingKinds,
    names: tuple[Any, Any, Any],
    request: PopulationOptions,
    options: EffectOptions,
) -> Findings:
    network = uncertainty.network
    if (imputed := Imputed.of(network, request, isinstance(uncertainty, Bootstrap))) is not None:
        return _pooled_effect(imputed, uncertainty, kinds, names, options)
    query = read_effect(network, *names, request, options)
    return query.findings(uncertainty, estimate_levels(query, uncertainty, kinds))


def answer_effect(
    uncertainty: Uncertainty,
    kinds: WorkingKinds,
    outcome: Any,
    treatment: Any,
    values: Any,
    **given: Any,
) -> Any:
    """Answer an effect or a mediation query."""
    check_keywords(
        "an effect", given, [*EffectOptions.__annotations__, *_POPULATION, "conditional"]
    )
    if given.pop("conditional", False):
        if type(uncertainty) is not DeltaMethod or given.get("estimator", "auto") not in _OF_MODEL:
            raise ValueError("`conditional=True` takes only estimator='model' and method='delta'.")
        uncertainty = replace(uncertainty, network=given_groups(uncertainty.network, True))
    network = uncertainty.network
    request = PopulationOptions(*(given.pop(name, None) for name in _POPULATION))
    options = EffectOptions(**given)
    names = outcome, treatment, values

    def answer(request: PopulationOptions) -> Any:
        def confounding() -> Confounding | None:
            method = DeltaMethod(network, uncertainty.progress)
            augmented = replace(options, estimator="augmented", contrast="difference")
            exposure = _findings(method, kinds, names, request, augmented).exposure
            return None if exposure is None else exposure.confounding

        found = _findings(uncertainty, kinds, names, request, options)
        if network.groupings and options.estimator == "auto" and found.exposure is not None:
            found = replace(found, exposure=replace(found.exposure, deferred=Deferred(confounding)))
        return uncertainty.results(found)

    is_fitted_on_dask = request.data is None and isinstance(network.rows, PartitionedRows)
    if network.pooling is not None or not (is_fitted_on_dask or is_partitioned(request.data)):
        return answer(request)
    if isinstance(uncertainty, Bootstrap):
        refuse("The bootstrap", "Use method='delta', or fit a sample")
    if not isinstance(uncertainty, DeltaMethod):
        refuse("A posterior's effect", USE_A_SAMPLE)
    with counting("Averaging", uncertainty.progress):
        return answer(partitioned_options(network, request, values, given))


def names_for_node(network: Network, outcome: Any, treatment: Any, regimes: Any) -> tuple[Any, Any]:
    """Return a lone node's outcome and treatment. If only one is named, it is the treatment."""
    (name,) = network.graph.order
    if treatment is None and regimes is None:
        if not isinstance(outcome, str) or outcome == name:
            raise TypeError("Name the treatment, as in `effect('y > 0', 'x')` or `effect('x')`.")
        outcome, treatment = None, outcome
    return name if outcome is None else outcome, treatment


def answer_of_node(
    uncertainty: Uncertainty,
    kinds: WorkingKinds,
    outcome: Any,
    treatment: str | None,
    values: Any,
    **options: Any,
) -> Any:
    """Answer for a lone node."""
    names = names_for_node(uncertainty.network, outcome, treatment, options.get("regimes"))
    return answer_effect(uncertainty, kinds, *names, values, **options)
