"""Saying that the data cannot answer: wider intervals, warnings, and the check of a model's answer.

The model answers for doses, regimes and other populations. There the check asks, of each variable
that is set, how many rows had next to no chance of the value that they are given.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import OVERLAP, levels_of
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.interventions import is_constant
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.uncertainty import Uncertainty
from tramdag_sm.causal.weighting.propensity import has_chances, working_treatment
from tramdag_sm.causal.weighting.support import SMALL_GAP, Gap
from tramdag_sm.causal.weighting.working import Adjusters, WorkingKinds
from tramdag_sm.errors import OverlapWarning, warn
from tramdag_sm.inference.estimates import Estimates
from tramdag_sm.rows.blanks import NO_BLANKS, Blanks
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Table, extremes

_RARE_DOSE, _MANY_UNDOSED = 1e-3, 0.2  # a tail probability, and a share of the population
_DOSE_ROWS = 2000  # enough for a warning


def reaches(query: EffectQuery, values: Array, outcomes: tuple[float, float]) -> Array:
    """Return how wrong the answers can be, given the outcome's least and greatest value."""
    low, high = (0.0, 1.0) if query.question.is_risk else outcomes
    highs = np.minimum(
        high, [[getattr(target, "limit", np.inf)] for target in query.estimand.targets]
    )
    return np.maximum(np.abs(values - low), np.abs(highs - values))


def with_errors(
    query: EffectQuery, estimates: Estimates, variances: Array, uncertainty: Uncertainty
) -> Estimates:
    """Add independent errors to the estimates."""
    if estimates.draws is None:
        return replace(estimates, covariance=estimates.covariance + np.diag(variances))
    random = np.random.default_rng(getattr(uncertainty, "rng", 0))
    draws = estimates.draws + random.normal(0, np.sqrt(variances), estimates.draws.shape)
    if query.question.is_risk:  # a ratio needs every draw strictly within the bounds
        draws = draws.clip(1e-12, 1 - 1e-12)
    return estimates.of_draws(estimates.values, draws)


def in_subgroup(query: EffectQuery, group: int) -> str:
    """Name a subgroup, if there are any."""
    labels = query.population.labels
    return "" if labels is None else f" in the subgroup {labels.tolist()[group]!r}"


def remedy(query: EffectQuery, level: Any) -> str:
    """Say what to ask instead, where the arm of ``level`` is short of rows."""
    if not query.comparison.is_of_levels or query.comparison.held:
        return "Set values that such rows do take, as with a rule, or leave those rows out."
    options = [f"among={level!r}"] * (query.among != [level]) + ["among='overlap'"] * (
        query.among != OVERLAP
    )
    if query.comparison.levels in ([0, 1], [False, True]) and query.among != [level]:
        options[0] = f"among={'treated' if level else 'untreated'!r}"
    return (
        f"Ask for the effect {' or '.join(options)}, or keep only rows that could have been in "
        f"each arm; `plot_overlap({query.comparison.name!r})` shows them."
    )


def gap_note(
    query: EffectQuery, group: int, setting: str, share: float, is_wider: bool, level: Any
) -> str:
    """Word a gap."""
    return (
        f"Poor overlap: about {share:.0%} of the population{in_subgroup(query, group)} is unlike "
        f"the rows with {setting}. There the answer rests on the model's form alone"
        f"{', so its interval is widened' * is_wider}. {remedy(query, level)}"
    )


def _thinned(rows: Sample) -> Sample:
    return rows.take(np.arange(rows.table.n_rows) % -(-rows.table.n_rows // _DOSE_ROWS) == 0)


def _treatment_model(query: EffectQuery, kinds: WorkingKinds, name: str, table: Table) -> Any:
    """Return the variable's node, or a working model; None if nothing can depend on the rows."""
    network, plan = query.network, query.estimand.plan
    parents, has_levels = network.graph.parents.get(name), bool(levels_or_none(network, name))
    if (
        parents is not None
        and {*parents} <= {*table.columns}
        and has_levels <= has_chances(network, name)
    ):
        return network.nodes[name] if parents else None
    later = network.graph.descendants([name])
    variables = [
        k for k in plan.needs.supplied if k != name and k not in later and k in table.columns
    ]
    if network.sample is None or not variables:
        return None
    rows = (
        PopulationOptions()
        .take(network, [name, *variables], plan.blanks if not plan.fills else NO_BLANKS, True)
        .sample
    )
    kind, rows = (kinds.arms, rows) if has_levels else (kinds.dose, _thinned(rows))
    return working_treatment(
        network, kind, name, Adjusters.of(network, plan.needs.drawn, variables), rows
    )


def levels_or_none(network: Network, name: str) -> list[Any] | None:
    """Return a variable's levels, or None if it is a dose."""
    with suppress(ValueError):
        return levels_of(network, name, pd.DataFrame())
    return None


def _observed_rows(query: EffectQuery) -> tuple[Sample, Table, list[Array]]:
    """Return the population's rows with all that was observed of them, and the subgroups."""
    network, estimand = query.network, query.estimand
    sample, table, groups = query.population.sample, estimand.table, list(estimand.groups.values())
    if not len(sample.frame.columns) and network.sample is not None:  # the answer needed no rows
        sample, groups = network.sample, [np.arange(network.counts.used)]
        table = Table({}, network.counts.used)
    read = network.graph.ancestors([estimand.plan.outcome]).union(
        *estimand.plan.intervened.reads.values()
    )
    names = [k for k in read if k in sample.frame.columns and k not in table.columns]
    table = table.assign({name: sample.column(name) for name in names})
    blank = [name for name in read.intersection(table.columns) - Blanks.of(network.readers).allowed]
    is_complete = ~np.any(
        [np.zeros(table.n_rows, bool), *(pd.isna(table[name]) for name in blank)], axis=0
    )
    return sample, table, [rows[is_complete[rows]] for rows in groups]


def _gaps(query: EffectQuery, kinds: WorkingKinds) -> Iterator[tuple[int, int, str, float, bool]]:
    """Yield a subgroup, a scenario, a variable, the share that cannot take its value, and whether that is a level."""
    sample, whole, groups = _observed_rows(query)
    intervened = query.estimand.plan.intervened
    models = {
        k: _treatment_model(query, kinds, k, whole) for k in query.estimand.plan.needs.assigned
    }
    for (group, members), (s, scenario) in product(
        enumerate(groups), enumerate(query.estimand.scenarios)
    ):
        rows = members
        for name, fit in models.items():
            if fit is None or not rows.size or not {*intervened.reads[name]} <= {*whole.columns}:
                continue
            structure = fit.structure
            is_level = structure.is_discrete and (
                structure.has_levels or not structure.outcome.ordered
            )
            rows = rows if is_level else rows[:: -(-rows.size // _DOSE_ROWS)]
            table = whole.take(rows)
            given, taken = (
                structure.to_numbers(scenario.do[name](table)),
                structure.conditional(table, fit.params),
            )
            chances = [
                taken.probability(
                    lambda y, test=test, given=given: 1.0 * test(y, given), given[None], None
                )[0]
                for test in ([np.equal] if is_level else [np.less_equal, np.greater_equal])
            ]
            is_rare = np.min(chances, axis=0) < (1 / fit.counts.nobs if is_level else _RARE_DOSE)
            yield group, s, name, np.average(is_rare, weights=sample.row_weights[rows]), is_level
            if (
                is_level and name in table.columns
            ):  # later chances are those of rows that kept to the plan
                rows = rows[structure.to_numbers(table[name]) == given]


def allow_for_gaps(
    query: EffectQuery, estimates: Estimates, kinds: WorkingKinds, uncertainty: Uncertainty
) -> tuple[Estimates, list[str]]:
    """Warn if the model answers for rows that never take their values. For levels, widen too."""
    if isinstance(query.population, PartitionedPopulation):
        return estimates, []
    found = []
    with suppress(ValueError):  # a check must not cost the answer
        found = [
            gap for gap in _gaps(query, kinds) if gap[3] > (SMALL_GAP if gap[4] else _MANY_UNDOSED)
        ]
    if not found:
        return estimates, []
    estimand, outcome = query.estimand, query.network.nodes[query.estimand.plan.outcome]
    values = estimates.values.reshape(-1, len(estimand.targets), len(estimand.scenarios))
    seen = outcome.structure.example_values
    if isinstance(outcome.rows, Sample):
        seen = outcome.structure.outcome.response(outcome.rows.table).lower
    reach, variances = (
        reaches(query, values, extremes(seen[np.isfinite(seen)])),
        np.zeros(values.shape),
    )
    for group, s, _, share, is_level in found:
        variances[group, :, s] += is_level * Gap(share, share).variance(0.0, reach[group, :, s])
    group, s, name, share, is_level = max(found, key=lambda gap: gap[3])
    value = query.comparison.interventions[min(s, len(query.comparison.labels) - 1)][name]
    setting = f"{name} = {value!r}" if is_constant(value) else f"the values that {name} is set to"
    note = gap_note(query, group, setting, share, is_level, value)
    warn(note, OverlapWarning)
    return with_errors(query, estimates, variances.ravel(), uncertainty), [note]
