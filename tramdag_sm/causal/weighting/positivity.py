"""Wider intervals where the data cannot answer, and the check of a model's own answer.

The model answers for doses, regimes and other populations. There the check asks, of each variable
that is set, how many rows had next to no chance of the value that they are given.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import levels_of
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.interventions import is_constant
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.uncertainty import Uncertainty
from tramdag_sm.causal.weighting.notes import gap_note
from tramdag_sm.causal.weighting.propensity import has_chances, working_treatment
from tramdag_sm.causal.weighting.support import SMALL_GAP, Gap
from tramdag_sm.causal.weighting.working import Adjusters, WorkingKinds
from tramdag_sm.errors import OverlapWarning, warn
from tramdag_sm.inference.estimates import Estimates
from tramdag_sm.node.conditional import Conditional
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


def _thinned(rows: Sample) -> Sample:
    return rows.take(np.arange(rows.table.n_rows) % -(-rows.table.n_rows // _DOSE_ROWS) == 0)


def _treatment_model(query: EffectQuery, kinds: WorkingKinds, name: str, table: Table) -> Any:
    """Return the variable's node, or a working model; None if no other variable bears on it."""
    network, plan, has_levels = query.network, query.estimand.plan, False
    with suppress(ValueError):  # it is a dose
        has_levels = bool(levels_of(network, name, pd.DataFrame()))
    parents = network.graph.parents.get(name)
    is_usable = parents is not None and (has_chances(network, name) or not has_levels)
    if is_usable and {*(parents or ())} <= {*table.columns}:
        return network.nodes[name] if parents else None
    variables = [k for k in plan.needs.supplied if k != name and k in table.columns]
    if network.sample is None or not variables:
        return None
    blanks = NO_BLANKS if plan.fills else plan.blanks
    rows = PopulationOptions().take(network, [name, *variables], blanks, True).sample
    kind, rows = (kinds.arms, rows) if has_levels else (kinds.dose, _thinned(rows))
    adjusters = Adjusters.of(network, plan.needs.drawn, variables)
    return working_treatment(network, kind, name, adjusters, rows)


def _observed_rows(query: EffectQuery) -> tuple[Sample, Table, list[Array]]:
    """Return the population with all that was observed of it, and each subgroup's complete rows."""
    network, estimand, plan = query.network, query.estimand, query.estimand.plan
    sample, table, groups = query.population.sample, estimand.table, list(estimand.groups.values())
    if not len(sample.frame.columns) and network.sample is not None:  # the answer needed no rows
        sample, groups = network.sample, [np.arange(network.counts.used)]
        table = Table({}, network.counts.used)
    read = network.graph.ancestors([plan.outcome]).union(*plan.intervened.reads.values())
    names = [k for k in read if k in sample.frame.columns and k not in table.columns]
    table = table.assign({name: sample.column(name) for name in names})
    is_complete = np.ones(table.n_rows, bool)
    for name in read.intersection(table.columns) - Blanks.of(network.readers).allowed:
        is_complete &= ~pd.isna(table[name])
    return sample, table, [rows[is_complete[rows]] for rows in groups]


def _chance(rows: Conditional, test: Callable[[Array, Array], Array], values: Array) -> Array:
    return rows.probability(lambda y: 1.0 * test(y, values), values[None], None)[0]


class _Rarity(NamedTuple):
    """The share of a subgroup that next to never takes the value which a scenario sets."""

    share: float
    group: int
    scenario: int
    name: str
    is_level: bool


def _rarities(query: EffectQuery, kinds: WorkingKinds) -> Iterator[_Rarity]:
    (sample, whole, groups), plan = _observed_rows(query), query.estimand.plan
    names = [k for k in plan.needs.assigned if {*plan.intervened.reads[k]} <= {*whole.columns}]
    models = {name: _treatment_model(query, kinds, name, whole) for name in names}
    for group, (s, scenario) in product(range(len(groups)), enumerate(query.estimand.scenarios)):
        rows = groups[group]
        for name, fit in models.items():
            if fit is None or not rows.size:
                continue
            structure = fit.structure
            is_level = structure.is_discrete and structure.has_levels
            some = rows if is_level else rows[:: -(-rows.size // _DOSE_ROWS)]
            table = whole.take(some)
            given = structure.to_numbers(scenario.do[name](table))
            taken = structure.conditional(table, fit.params)
            if is_level:
                is_rare = _chance(taken, np.equal, given) < 1 / fit.counts.nobs
            else:
                tails = [_chance(taken, test, given) for test in (np.less_equal, np.greater_equal)]
                is_rare = np.minimum(*tails) < _RARE_DOSE
            share = np.average(is_rare, weights=sample.row_weights[some])
            yield _Rarity(share, group, s, name, is_level)
            if is_level and name in table.columns:  # go on with the rows that kept to the plan
                rows = rows[structure.to_numbers(table[name]) == given]


def allow_for_gaps(
    query: EffectQuery, estimates: Estimates, kinds: WorkingKinds, uncertainty: Uncertainty
) -> tuple[Estimates, list[str]]:
    """Warn if the model answers for rows that never take their values. For levels, widen too."""
    if isinstance(query.population, PartitionedPopulation):
        return estimates, []
    try:
        every = list(_rarities(query, kinds))
    except ValueError as error:
        return estimates, [f"Overlap could not be checked: {error}"]
    if not (found := [r for r in every if r.share > (SMALL_GAP if r.is_level else _MANY_UNDOSED)]):
        return estimates, []
    estimand, outcome = query.estimand, query.network.nodes[query.estimand.plan.outcome]
    values = estimates.values.reshape(-1, len(estimand.targets), len(estimand.scenarios))
    seen = outcome.structure.example_values
    if isinstance(outcome.rows, Sample):
        seen = outcome.structure.outcome.response(outcome.rows.table).lower
    reach = reaches(query, values, extremes(seen[np.isfinite(seen)]))
    variances = np.zeros(values.shape)
    for share, group, s, _, is_level in found:
        variances[group, :, s] += is_level * Gap(share, share).variance(0.0, reach[group, :, s])
    share, group, s, name, is_level = max(found)
    value = query.comparison.interventions[s % len(query.comparison.labels)][name]
    setting = f"{name} = {value!r}" if is_constant(value) else f"the values that {name} is set to"
    note = gap_note(query, group, setting, share, is_level, value)
    warn(note, OverlapWarning)
    return with_errors(query, estimates, variances.ravel(), uncertainty), [note]
