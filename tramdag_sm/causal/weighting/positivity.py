"""Checking the overlap of an answer that the model alone gives, as for doses and regimes.

Some rows are drawn under each intervention. For each variable that is set, a working model then
says how many of them had next to no chance of their value, given their past under the intervention.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import levels_of
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.interventions import Do, is_constant
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.partitioned_population import PartitionedPopulation
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.remarks import mediators_of
from tramdag_sm.causal.uncertainty import Uncertainty
from tramdag_sm.causal.weighting.notes import gap_note
from tramdag_sm.causal.weighting.propensity import working_treatment
from tramdag_sm.causal.weighting.support import FEWEST, SMALL_GAP, Gap, negligible_chance
from tramdag_sm.causal.weighting.widening import reaches, with_errors
from tramdag_sm.causal.weighting.working import Adjusters, WorkingKinds
from tramdag_sm.errors import OverlapWarning, first_sentence, literal, warn
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.inference.estimates import Estimates
from tramdag_sm.rows.blanks import NO_BLANKS, Blanks
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column, Table, extremes, find_levels, is_number, level_codes

_ROWS, _DOSE_ROWS = 8192, 2000  # that are drawn, and to which a dose is fitted
_BANDS, _ROWS_PER_TERM = 8, 10  # of a dose; with few rows for each covariate there are fewer
_RARE_BAND, _MANY_UNDOSED = 2e-3, 0.2  # a chance, and a share of the population
_FAR = 0.5  # from the nearest observed dose, in standard deviations
_BAND = "\0band"


class _Rarity(NamedTuple):
    """The share of a subgroup that next to never takes the value which a scenario sets."""

    share: float
    group: int
    scenario: int
    name: str
    is_level: bool


@dataclass(frozen=True, eq=False)
class _Check:
    query: EffectQuery
    #: It has the fitted rows in memory.
    network: Network
    kinds: WorkingKinds

    def _drawn(self, rows: Array, do: Do) -> Table:
        """Pass the population's ``rows`` through the graph, up to the outcome."""
        plan, random = self.query.estimand.plan, np.random.default_rng(0)

        def draw(name: str, table: Table) -> Table:
            if name not in plan.steps:
                return table
            structure = plan.structures[name]
            numbers = structure.conditional(table, self.network.params[name]).draw(random)
            return table.assign({name: structure.to_column(numbers)})

        return plan.intervened.propagate(plan.needs, do, self.query.estimand.table.take(rows), draw)

    def _past(self, name: str) -> list[str]:
        """List what the outcome depends on and ``name`` does not affect, but for later settings."""
        plan = self.query.estimand.plan
        needs, later = plan.needs, self.network.graph.descendants([name])
        later |= {*needs.assigned[needs.assigned.index(name) :]}
        seen = (k for k in plan.steps if plan.structures[k].outcome.kind == "plain")
        return [
            k for k in dict.fromkeys([*needs.supplied, *needs.assigned, *seen]) if k not in later
        ]

    def _observed(self, name: str, given: list[str]) -> tuple[Adjusters, Sample]:
        plan = self.query.estimand.plan
        blanks = NO_BLANKS if self.network.incomplete else plan.blanks
        rows = PopulationOptions().take(self.network, [name, *given], blanks, True).sample
        return Adjusters.of(self.network, plan.needs.drawn, given), rows

    def _rare_levels(self, name: str, given: list[str], table: Table) -> Array:
        if not given:
            return np.zeros(table.n_rows, bool)
        fit = working_treatment(self.network, self.kinds.arms, name, *self._observed(name, given))
        chances = fit.conditional(table).masses(fit.structure.atoms)
        levels = level_codes(table[name], fit.structure.levels, name)
        return chances[np.arange(table.n_rows), levels] < negligible_chance(fit.counts.nobs)

    def _rare_doses(self, name: str, given: list[str], table: Table) -> Array:
        """Flag doses that nobody comes near, or whose band such rows next to never lie in."""
        adjusters, rows = self._observed(name, given)
        seen, doses = np.sort(1.0 * rows.table[name]), 1.0 * table[name]
        neighbours = seen.take(seen.searchsorted(doses) - np.arange(2)[:, None], mode="clip")
        is_rare = np.abs(neighbours - doses).min(axis=0) > _FAR * seen.std()
        rows = rows.take(np.arange(seen.size) % -(-seen.size // _DOSE_ROWS) == 0)
        count = min(_BANDS, rows.table.n_rows // (_ROWS_PER_TERM * (len(adjusters.terms) + 1)))
        edges = np.unique(seen[np.arange(1, count) * seen.size // max(count, 1)])
        observed, bands = edges.searchsorted(rows.table[name]), edges.searchsorted(doses)
        for band in np.unique(bands[~is_rare]) if given else ():
            if not np.ptp(1 * (is_in := observed == band)):
                continue
            flagged = replace(
                rows, table=rows.table.assign({(key := f"{_BAND} {band} of {name}"): is_in})
            )
            fit = working_treatment(self.network, self.kinds.arms, key, adjusters, flagged)
            chances = fit.conditional(table).masses(fit.structure.atoms)[:, 1]
            is_rare |= (bands == band) & (chances < _RARE_BAND)
        return is_rare

    def _cases(self, rows: Array) -> Iterator[tuple[int, str, list[str], Table]]:
        """Yield a scenario, a variable that it sets, what that is judged by, and the rows."""
        query, plan = self.query, self.query.estimand.plan
        scenarios = query.estimand.scenarios[: len(query.comparison.labels)]
        tables = [self._drawn(rows, scenario.do) for scenario in scenarios]
        for s, name in product(range(len(tables)), plan.needs.assigned):
            yield s, name, self._past(name), tables[s]
        if query.options.mediation and query.pairs[1][0] == 2:
            # The nested scenario meets the other value with the reference's mediators.
            name = query.comparison.name
            mediators = plan.through or mediators_of(plan, [name])
            kept = [k for k in mediators if k in plan.steps and k not in plan.needs.assigned]
            yield 2, name, [*self._past(name), *kept], tables[0].assign({name: tables[1][name]})

    def rarities(self) -> Iterator[_Rarity]:
        """Check every subgroup, scenario and variable."""
        estimand, weights = self.query.estimand, self.query.population.sample.row_weights
        plan, groups = estimand.plan, list(estimand.groups.values())
        if plan.fills:  # only rows that need no model to fill them in
            groups = [
                next((r for p, r in plan.patterns(estimand.table, g) if p is plan), g[:0])
                for g in groups
            ]
        size = max(_ROWS // len(groups), 256)
        groups = [
            np.resize(g, size) if plan.steps and 0 < g.size < size else g[:: g.size // size + 1]
            for g in groups
        ]
        rows, group = (
            np.concatenate(groups),
            np.repeat(range(len(groups)), [g.size for g in groups]),
        )
        totals = np.maximum(np.bincount(group, weights[rows], len(groups)), 1e-300)
        for s, name, given, table in self._cases(rows):
            is_level = _are_levels(self.network, name, table[name])
            if not (is_level or is_number(table[name])):
                continue
            is_rare = (self._rare_levels if is_level else self._rare_doses)(name, given, table)
            for k, share in enumerate(
                np.bincount(group, is_rare * weights[rows], totals.size) / totals
            ):
                # Mediators' values count as doses do.
                yield _Rarity(share, k, s, name, is_level and s < len(self.query.comparison.labels))


def _are_levels(network: Network, name: str, values: Column) -> bool:
    try:
        return bool(find_levels(values, levels_of(network, name, pd.DataFrame())).min() >= 0)
    except ValueError:
        return False


def _with_rows(query: EffectQuery) -> Network:
    """Return the network with its fitted rows, or say why they are not in memory."""
    if isinstance(query.population, PartitionedPopulation):
        raise ValueError("The population is in a Dask DataFrame.")
    network = query.network
    if isinstance(next(iter(network.nodes.values())), NodeFit):
        network = query.population.with_scores(network)
    elif query.population.returned is not None:
        network = replace(network, rows=query.population.returned.rows(network)[0])
    if network.sample is None:
        raise ValueError(f"{network.why_no_rows}.")
    return network


def allow_for_gaps(
    query: EffectQuery, estimates: Estimates, kinds: WorkingKinds, uncertainty: Uncertainty
) -> tuple[Estimates, list[str]]:
    """Warn if the model answers for rows that never take their values. For levels, widen too."""
    try:
        network = _with_rows(query)
        every = list(_Check(query, network, kinds).rarities())
    except ValueError as error:
        return estimates, [f"Overlap was not checked. {first_sentence(error)}."]
    units = network.fit(query.estimand.plan.outcome).n_clusters or network.counts.nobs
    least = np.clip(FEWEST / units, SMALL_GAP, _MANY_UNDOSED)
    if not (found := [r for r in every if r.share > (least if r.is_level else _MANY_UNDOSED)]):
        return estimates, []
    estimand, outcome = query.estimand, network.structures[query.estimand.plan.outcome].outcome
    values = estimates.values.reshape(-1, len(estimand.targets), len(estimand.scenarios))
    seen = outcome.response(
        PopulationOptions().take(network, outcome.variables, Blanks.of(outcome.readers), True).table
    ).lower
    reach, variances = (
        reaches(query, values, extremes(seen[np.isfinite(seen)])),
        np.zeros(values.shape),
    )
    for share, group, s, _, is_level in found:
        variances[group, :, s] += is_level * Gap(share, share).variance(0.0, reach[group, :, s])
    share, group, s, name, is_level = max(found)
    is_nested = s == len(query.comparison.labels)
    value = query.comparison.interventions[s - is_nested][name]
    setting = (
        f"{name} = {literal(value)}" if is_constant(value) else f"the values that {name} is set to"
    )
    if is_nested:
        note = (
            f"Poor overlap: the mediators of about {share:.0%} of the population take values that "
            f"rows with {setting} never have. For them the direct and indirect effects are "
            "extrapolations of the model, which their intervals do not show. Report the total."
        )
    else:
        note = gap_note(query, group, setting, share, is_level, value)
    warn(note, OverlapWarning)
    return with_errors(query, estimates, variances.ravel(), uncertainty), [note]
