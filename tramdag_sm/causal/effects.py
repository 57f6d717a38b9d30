"""Reading an effect or a mediation query."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tramdag_sm.causal.contrasts import CONTRASTS, EffectQuery, Level
from tramdag_sm.causal.estimand import Estimand, default_points
from tramdag_sm.causal.integration import Plan, Scenario
from tramdag_sm.causal.interventions import (
    Policy,
    Setting,
    check_targets,
    is_constant,
    read_do,
    store,
)
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import Population, read_groups, read_population
from tramdag_sm.causal.questions import about_events, about_node, read_outcome
from tramdag_sm.errors import SeparationWarning, check_choice, listing, unknown, warn
from tramdag_sm.formula.table import Table, as_frame, fetch, seen_levels, to_column

_MAX_ANSWERS = 4000  # subgroups times targets times values


def trace(
    network: Network, wanted: Sequence[str], fixed: Collection[str], modelled: Collection[str]
) -> tuple[list[str], list[str]]:
    """Find what ``wanted`` depends on: the ``modelled`` nodes, and what rows must supply."""
    graph, needed = network.graph, set(wanted)
    for name in reversed(graph.order):
        if name in needed and name in modelled and name not in fixed:
            needed.update(graph.parents[name])
    free = [name for name in graph.variables if name in needed and name not in fixed]
    return [k for k in free if k in modelled], [k for k in free if k not in modelled]


def _two_levels(network: Network, treatment: str, data: Any) -> list[Any]:
    """The levels of a two-level treatment, from the model or else from the rows."""
    levels: list[Any] = []
    if (structure := network.structures.get(treatment)) is not None:
        levels = structure.levels if structure.is_discrete else []
    elif network.sample is not None:
        levels = seen_levels(read_population(network, [treatment]).table[treatment])[0]
    elif data is not None and treatment in as_frame(data):
        levels = seen_levels(to_column(fetch(as_frame(data), treatment).dropna()))[0]
        ranges = [s.ranges[treatment] for s in network.structures.values() if treatment in s.ranges]
        levels = levels if not ranges or tuple(levels) == ranges[0] else []
    if len(levels) != 2:
        raise ValueError(
            f"{treatment!r} is not known to have two levels, so give the values to compare, as "
            "in `values=(reference, other)`."
        )
    return levels


def _read_values(values: Any) -> tuple[list[Any], list[Any]]:
    """Return the treatment's values and their labels."""
    if isinstance(values, str) or not np.iterable(values) or isinstance(values, set):
        raise ValueError(f"`values` must list a reference value and others, not {values!r}.")
    if isinstance(values, Mapping):
        labels, values = list(values), list(values.values())
    else:
        values = [v.item() if isinstance(v, np.generic) else v for v in values]
        labels = [v if is_constant(v) else f"rule {k}" for k, v in enumerate(values)]
    if len(values) < 2:
        raise ValueError("`values` must list a reference value and at least one other.")
    return labels, values


def _settings(
    network: Network, rows: Population, table: Table, do: Mapping[str, Any], hidden: Collection[str]
) -> tuple[dict[str, Setting], Table]:
    """Read ``do``. The rows supply all that a policy may read, so it is applied here, once."""
    settings, table = read_do(network, do, table, rows.sample.values)
    for name, setting in settings.items():
        if isinstance(setting, Policy):
            visible = rows.frame.drop(columns=list(hidden), errors="ignore")
            settings[name], table = store(table, setting.apply(visible, table))
    return settings, table


def _can_modify(plan: Plan, treatment: str, by: Collection[str]) -> bool:
    """Whether some term lets the treatment act differently by ``by`` on a latent scale."""
    carriers = {treatment, *plan.integrated}
    for name in plan.nodes:
        predictors = plan.structures[name].predictors
        shaping = [*predictors.scale.factors, *predictors.strata.factors]
        shaping += [factor for shape in predictors.shapes for factor in shape.factors]
        shapers = {v for factor in shaping for v in factor.expression.variables}
        if shapers.intersection(by) or (shapers & carriers and set(by) & set(predictors.variables)):
            return True
        terms = (set(block.variables) for block, _ in predictors.blocks)
        if any(term & carriers and term.intersection(by) for term in terms):
            return True
    return False


def _caveats(network: Network, plan: Plan, treatment: str, by: Sequence[str]) -> list[str]:
    notes = []
    # Labels that are no variable, such as age bands, may stand for any of them.
    others = [k for k in plan.graph.variables if k != treatment and k not in plan.nodes]
    if by and not _can_modify(plan, treatment, by if set(by) <= set(others) else others):
        notes.append(
            f"The model has no term that lets the effect of {treatment} vary with "
            f"{' and '.join(by)} on the latent scale. The subgroups differ only because their "
            "other covariates and baseline outcomes do; add an interaction to test for more."
        )
    for name in plan.nodes:
        fit = network.nodes[name]
        if not fit.report["converged"]:
            notes.append(f"The fit of {name} did not converge.")
        for block, places in fit.structure.predictors.blocks if fit.separated else ():
            if set(places) & set(fit.separated) and set(block.variables) & set(plan.path):
                notes.append(
                    f"The effect passes through an infinite coefficient of {block.term} in {name}, "
                    "so its interval is unreliable. `fit_bayes` gives a valid one."
                )
                warn(notes[-1], SeparationWarning)
    return notes


def _mediation_note(plan: Plan, treatment: str, reference: Any) -> str:
    outcome, mediators = plan.outcome, ", ".join(plan.integrated)
    if not mediators:
        return f"No node lies between {treatment} and {outcome}, so there is no indirect effect."
    if treatment not in plan.graph.parents[outcome]:
        return f"The graph has no edge {treatment} -> {outcome}, so there is no direct effect."
    return (
        f"The natural direct effect leaves {mediators} as under {treatment} = {reference}. The "
        "indirect effect is the rest of the total."
    )


def _refuse_affected_groups(by: Any, affected: Collection[str]) -> None:
    for way in by if isinstance(by, list | tuple) else [by]:
        name = way if isinstance(way, str) else getattr(way, "name", None)
        if name in affected:
            raise ValueError(
                f"`by` cannot use {name!r}, which the intervention changes: its observed value "
                "selects on the outcome's causes. Use a variable from before the treatment."
            )


def read_effect(
    network: Network,
    outcome: Any,
    treatment: str,
    values: Any = None,
    *,
    quantile: Any = None,
    rmst: Any = None,
    contrast: str = "difference",
    by: Any = None,
    do: Any = None,
    population: Any = None,
    population_weights: Any = None,
    mediation: bool = False,
) -> EffectQuery:
    """Check the arguments of ``effect`` or ``mediation``, and plan the computation."""
    graph = network.graph
    check_choice("contrast", contrast, CONTRASTS)
    if not isinstance(treatment, str) or treatment not in graph.variables:
        raise ValueError(unknown("treatment", treatment, graph.variables))
    held = check_targets(graph, do)
    if treatment in held:
        raise ValueError(f"{treatment!r} is the treatment, so `values` sets it, not `do`.")
    wanted, events = read_outcome(network, outcome)
    fixed = [treatment, *held]
    affected = graph.descendants(fixed)
    modelled, supplied = trace(network, wanted, fixed, affected)
    if not any(treatment in graph.parents[name] for name in modelled):
        raise ValueError(
            f"No directed path leads from {treatment!r} to {listing(wanted)}"
            f"{' past `do`' if held else ''}, so the graph rules out any effect."
        )
    labels, values = _read_values(
        _two_levels(network, treatment, population) if values is None else values
    )
    if mediation and len(values) != 2:
        raise ValueError("A mediation compares exactly two `values`.")
    _refuse_affected_groups(by, affected)

    by_row = by is not None or not all(map(is_constant, [*values, *held.values()]))
    rows = read_population(network, supplied, population, population_weights, by_row)
    name, table = modelled[-1], rows.table
    for node in modelled if population is not None else ():
        network.structures[node].warn_outside(table)
    if not events:
        question = about_node(name, network.structures[name], quantile, rmst)
    elif quantile is not None or rmst is not None:
        raise ValueError("`quantile` and `rmst` apply to a node, not to an event.")
    else:
        question = about_events(network, name, events, table, not isinstance(outcome, str))
    if contrast == "odds_ratio" and not question.is_risk:
        raise ValueError(f"An odds ratio needs an event, such as '{name} > 0', or a 0/1 node.")

    others, table = _settings(network, rows, table, held, affected)
    scenarios = []
    for value in values:
        own, table = _settings(network, rows, table, {treatment: value}, affected)
        scenarios.append(Scenario(others | own))
    plan = Plan(
        graph, network.structures, name, {*fixed, *modelled[:-1]}, modelled[:-1],
        question.draws_outcome,
    )  # fmt: skip
    group_labels, groups = (
        (None, [np.arange(table.n_rows)]) if by is None else read_groups(rows, by)
    )
    if len(groups) * len(question.targets) * len(values) > _MAX_ANSWERS:
        raise ValueError(f"The limit is {_MAX_ANSWERS:,} subgroups times outcomes times values.")

    kind, rest = contrast.replace("_", " "), " or ".join(map(str, labels[1:]))
    notes = [
        f"Estimand: the {kind} {'in' if contrast == 'difference' else 'of'} the {question.words} "
        f"if {treatment} were set to {rest if len(labels) <= 4 else 'each value'} rather than "
        f"{labels[0]}{''.join(f', with {k} held' for k in held)}"
        f"{f', in {rows.describe()}' if table.columns else ''}. It is causal if the graph omits "
        "no common cause."
    ]
    if quantile is not None and network.structures[name].is_discrete:
        notes.append(f"Quantiles spread each value of {name} to the midpoints with its neighbours.")
    pairs = [(k, 0) for k in range(1, len(values))]
    pair_labels: Level = (treatment, labels[1:])
    scenario_labels: Level = (treatment, labels)
    if mediation:
        scenarios.append(Scenario(scenarios[0].do, {treatment: scenarios[1].do[treatment]}))
        # A path that the graph lacks contributes exactly nothing.
        mixed = (
            2 if plan.integrated and treatment in graph.parents[name] else int(not modelled[:-1])
        )
        pairs = [(1, 0), (mixed, 0), (1, mixed)]
        pair_labels = (None, ["total", "direct", "indirect"])
        scenario_labels = (treatment, [*labels, f"{labels[1]}, mediators as under {labels[0]}"])
        notes.append(_mediation_note(plan, treatment, labels[0]))
    notes += _caveats(
        network, plan, treatment, [] if group_labels is None else list(map(str, group_labels.names))
    )
    nobs, sample = network.counts.nobs, rows.sample
    estimand = Estimand(
        plan, scenarios, question.targets, table, sample.weights, sample.repeats, groups, nobs,
        default_points(nobs),
    )  # fmt: skip
    title = f"Effect of {treatment} on the {question.words} ({kind})".replace("the P(", "P(")
    return EffectQuery(
        network, rows, estimand, question, contrast, pairs, pair_labels, scenario_labels,
        group_labels, title, [note.replace("the P(", "P(") for note in notes],
    )  # fmt: skip
