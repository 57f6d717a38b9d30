"""Drawing rows from a DAG, recovering their latent values, and counterfactuals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.causal.groups import draw_groups
from tramdag_sm.causal.interventions import Interventions, check_targets
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.pooling import Imputed
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.errors import CounterfactualWarning, check_count, warn
from tramdag_sm.node.competing.structure import CompetingStructure
from tramdag_sm.node.newdata import NewRows
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.sample import per_row
from tramdag_sm.rows.table import Column, Table, as_frame, is_number, is_single
from tramdag_sm.threads import row_blocks, thread_map

_MOST_DRAWS = 1000  # of a posterior, among which sampled rows take turns


def _from_noise(structure: Structure, draws: Sequence[Array], table: Table, noise: Array) -> Array:
    """Apply the structural equation. The rows take turns among the ``draws`` of the parameters.

    The ``noise`` ends in the variables of any random effects.
    """
    noise, effects = np.split(noise, [len(structure.noise_names(""))], axis=1)

    def block(rows: slice) -> Array:
        conditional = structure.conditional(table.take(rows), draws[0]).given(effects[rows])
        return conditional.from_noise(noise[rows])

    if len(draws) == 1:
        return np.concatenate(list(thread_map(block, row_blocks(table.n_rows))))
    covariates, numbers = structure.encode(table), np.empty(table.n_rows)
    for first, params in enumerate(draws):
        turn = slice(first, None, len(draws))
        rows = structure.distribution(covariates.take(turn), params)
        numbers[turn] = rows.from_noise(noise[turn])
    return numbers


class Simulation:
    """Rows and one intervention, from which every variable is to be made.

    ``table`` holds what the rows supply, and gains any per-row values of ``do``. ``groups`` holds
    the columns by which rows share random effects, as far as those are known.
    """

    def __init__(
        self, rows: NewRows, interventions: Interventions, table: Table, groups: Table
    ) -> None:
        self.rows, self.intervened, self.groups = rows, interventions.graph, groups
        nodes = self.intervened.graph.order
        (self.do,), self.table = interventions.settings(table, self._align, nodes)

    def _align(self, values: Any, name: str) -> pd.Series:
        series = per_row(pd.DataFrame(index=self.rows.index), values, name)
        return series if self.rows.complete is None else series.iloc[self.rows.complete]

    def run(
        self, table: Table, draw: Callable[[str, Table], Table], causes: Sequence[str] = ()
    ) -> dict[str, Column]:
        """Return every variable and any ``causes``, with the nodes as ``draw`` makes them."""
        graph = self.intervened.graph
        needs = self.intervened.trace(graph.variables, graph.order)
        table = self.intervened.propagate(needs, self.do, table, draw)
        return table.select([*graph.variables, *filter(table.columns.__contains__, causes)]).columns


def _group_columns(network: Network, frame: pd.DataFrame) -> list[str]:
    return list(
        dict.fromkeys(k for names in network.groupings for k in names if k in frame.columns)
    )


def _noise_names(name: str, structure: Structure) -> list[str]:
    return structure.noise_names(name) + structure.effect_names(name)


def _from_population(
    network: Network, n: Any, do: Any, request: PopulationOptions, rng: Any
) -> Simulation:
    """Draw ``n`` rows of the exogenous variables, or take each row of the population once."""
    imputed = Imputed.of(network, request)
    if imputed is not None:
        network, request = imputed.network.completed(0), imputed.population(0)
    graph, source = network.graph, request.frame(network)
    interventions = Interventions(network, [check_targets(graph, do)], source)
    drawn, wanted, _ = interventions.graph.trace(graph.variables, graph.order)
    for node in network.fits(*drawn).values():
        node.structure.check_averages(node.counts, node.rows)
    readers = [reader for s in network.structures.values() for reader in s.readers(False)]
    if n is None and (request.data is None or request.weights is not None):
        raise ValueError("Give `n`, the number of rows to draw.")
    grouping = _group_columns(network, source)
    wanted = list(dict.fromkeys(wanted + grouping))
    if n is None:
        rows = NewRows.read(source, wanted, None, readers)
        offered = table = interventions.located(rows.table, rows.complete)
        groups = table.select(grouping)
    else:
        n, blanks, needs_rows = check_count("n", n), Blanks.of(readers), interventions.reads_source
        sample = (population := request.take(network, wanted, blanks, needs_rows)).sample
        offered = interventions.located(sample.table, sample.positions)
        # Draw even if `do` sets every exogenous variable, so that one seed still pairs the rows.
        points, table = rng.random(n) if graph.exogenous else None, Table({}, n)
        groups = Table({}, n)
        if known := [names for names in network.groupings if {*names} <= {*grouping}]:
            chosen, renamed = draw_groups(sample, known, n, rng)
            table, groups = offered.take(chosen), Table(renamed, n)
        elif offered.columns:
            ends = np.cumsum(sample.row_weights)
            points = rng.random(n) if points is None else points
            table = offered.take(chosen := np.searchsorted(ends[:-1], points * ends[-1], "right"))
            if imputed is not None and population.is_random:
                places = np.arange(network.counts.used)[population.places][chosen]
                table = imputed.network.completions.rows.mixed(table, places, np.arange(n))
        rows = NewRows(pd.RangeIndex(n), table)
    for structure in network.structures.values() if request.data is not None else ():
        structure.warn_outside(offered)
    return Simulation(rows, interventions, table, groups)


def _from_latent_frame(network: Network, do: Any, latent: Any) -> tuple[Simulation, Params]:
    graph, frame = network.graph, as_frame(latent)
    names = {node: _noise_names(node, structure) for node, structure in network.structures.items()}
    every = [name for components in names.values() for name in components]
    grouping = _group_columns(network, frame)
    rows = NewRows.read(frame, [*graph.exogenous, *grouping, *every], None, network.readers)
    for name in every:
        if not is_number(rows.table[name]):
            raise ValueError(f"The latent values of {name!r} must be numbers, as from abduct.")
    do, observed = check_targets(graph, do), frame.drop(columns=every)
    interventions = Interventions(network, [do], observed)
    table = interventions.located(rows.table.select(graph.exogenous), rows.complete)
    noise = {k: np.array([rows.table[name] for name in names[k]], float).T for k in names}
    return Simulation(rows, interventions, table, rows.table.select(grouping)), noise


def sample(
    network: Network, n: Any, do: Any, request: PopulationOptions, latent: Any, rng: Seed
) -> Any:
    """Draw rows under ``do``, or compute them from ``latent``."""
    if latent is None:
        simulation = _from_population(network, n, do, request, random := np.random.default_rng(rng))
        size = simulation.table.n_rows
        # Every node draws, set or not, so that one seed pairs the rows of two interventions.
        noise: Params = {
            k: np.hstack([s.draw_noise(random, size), s.draw_effects(simulation.groups, random)])
            for k, s in network.structures.items()
        }
    elif request.data is not None or n not in (None, len(latent)):
        raise ValueError("`latent` fixes the rows, so it takes neither `n` nor `population`.")
    else:
        simulation, noise = _from_latent_frame(network, do, latent)
    draws = network.draws(min(max(simulation.table.n_rows, 1), _MOST_DRAWS))

    def draw(name: str, known: Table) -> Table:
        structure = network.structures[name]
        if isinstance(structure, CompetingStructure):
            rows = structure.conditional(known, network.params[name]).given(noise[name][:, 2:])
            return known.assign(structure.outputs(name, rows.invert(noise[name][:, :2])))
        numbers = _from_noise(structure, [params[name] for params in draws], known, noise[name])
        return known.assign({name: structure.to_column(numbers)})

    columns = simulation.run(simulation.table, draw, list(network.causes))
    return simulation.rows.frame(simulation.groups.columns | columns)


def observed_frame(network: Network, data: Any) -> pd.DataFrame:
    """Return ``data``, or by default the fitted rows."""
    if data is not None:
        return as_frame(data)
    if network.sample is None:
        raise ValueError(f"{network.why_no_rows}. Pass the rows to use.")
    return network.sample.frame.iloc[network.sample.positions]


def _observed_rows(network: Network, frame: pd.DataFrame) -> NewRows:
    """Read every column of the DAG."""
    for name in network.causes.values():
        raise ValueError(
            f"{name!r} has competing risks, and no data say how the cause of one person's event "
            "would change under an intervention. So it has no latent value and no counterfactual. "
            "Use `effect`, `conditional_effects` or `sample`."
        )
    responses = (v for s in network.structures.values() for v in s.outcome.variables)
    groups = (name for names in network.groupings for name in names)
    names = dict.fromkeys([*groups, *network.graph.exogenous, *responses])
    rows = NewRows.read(frame, names, None, network.readers)
    if not rows.table.n_rows:
        raise ValueError("No row has a value for every variable of the DAG.")
    for structure in network.structures.values():
        structure.warn_outside(rows.table)
    return rows


def abduct(network: Network, data: Any, rng: Seed) -> pd.DataFrame:
    """Return the exogenous variables and each node's latent value."""
    rows = _observed_rows(network, observed_frame(network, data))
    random = np.random.default_rng(rng)
    kept = [*_group_columns(network, observed_frame(network, data)), *network.graph.exogenous]
    columns, drawn = {name: rows.table[name].copy() for name in kept}, []
    for name, structure in network.structures.items():
        effects = structure.abduct_effects(rows.table, network.params[name], random)
        conditional = structure.conditional(rows.table, network.params[name]).given(effects)
        noise, uncertain = conditional.abduct(structure.outcome.response(rows.table), random)
        columns |= zip(_noise_names(name, structure), [*noise.T, *effects.T], strict=True)
        drawn += [name] * bool(uncertain.any() or effects.size)
    frame = rows.frame(columns)
    frame.attrs["drawn"] = list(dict.fromkeys(_imputed(network, data) + drawn))
    return frame


def _imputed(network: Network, data: Any) -> list[str]:
    """List the variables whose values in these rows are draws."""
    return list(network.pooling.report.counts) if network.pooling and data is None else []


def _differs(new: Column, old: Column) -> Array:
    if is_single(old) and is_number(new):
        new = new.astype(old.dtype)
    blank = pd.isna(new), pd.isna(old)
    differs, both = blank[0] != blank[1], ~(blank[0] | blank[1])
    differs[both] = np.asarray(new[both]) != np.asarray(old[both])
    return differs


class Counterfactual(Simulation):
    """Observed rows and an intervention, to be answered under any parameters."""

    def __init__(self, network: Network, data: Any, do: Any) -> None:
        do, frame = check_targets(network.graph, do), observed_frame(network, data)
        rows, interventions = _observed_rows(network, frame), Interventions(network, [do], frame)
        groups = rows.table.select(_group_columns(network, frame))
        super().__init__(
            rows, interventions, interventions.located(rows.table, rows.complete), groups
        )
        self.network, self._imputed = network, _imputed(network, data)

    def columns(
        self, params: Params, random: np.random.Generator, draws: int = 1
    ) -> tuple[dict[str, Column], list[str]]:
        """Return every variable, ``draws`` times per row, and the nodes that were drawn."""
        graph, table, drawn = self.network.graph, self.table, list(self._imputed)
        observed = table.take(each := np.repeat(np.arange(table.n_rows), draws))
        if drawn:  # a row's draws take turns among the imputations
            turns = np.tile(np.arange(draws), table.n_rows)
            observed = self.network.completions.rows.mixed(observed, each, turns)

        def draw(name: str, known: Table) -> Table:
            structure = self.network.structures[name]
            response = structure.outcome.response(observed)
            moved = response.lower != response.upper  # a censored row has no value to keep
            for parent in graph.parents[name]:
                moved = moved | _differs(known[parent], observed[parent])
            if not moved.any() and structure.outcome.kind == "plain":
                return known.assign({name: observed[name]})
            numbers, rows = response.upper.copy(), moved.nonzero()[0]
            if rows.size:
                effects = structure.abduct_effects(table, params[name], random, draws)[rows]
                factual = structure.conditional(taken := observed.take(rows), params[name]).given(
                    effects
                )
                latent, uncertain = factual.abduct(structure.outcome.response(taken), random)
                latent = np.hstack([latent, effects])
                numbers[rows] = _from_noise(structure, [params[name]], known.take(rows), latent)
                # A random intercept cancels, as it only adds to the noise; unless a scale changes.
                predictors = structure.predictors
                varies = [predictors.scale, *(term.slopes for term in predictors.random)]
                depends = effects.size and any(design.blocks for design in varies)
                drawn.extend([name] * bool(uncertain.any() or depends))
            return known.assign({name: structure.to_column(numbers)})

        start = observed.select(name for name in observed.columns if name not in graph.parents)
        return self.groups.take(each).columns | self.run(start, draw), list(dict.fromkeys(drawn))

    def frame(self, columns: Mapping[str, Column], draws: int | None) -> pd.DataFrame:
        """Label the columns like the rows; ``draws`` adds an inner index level."""
        return (self.rows if draws is None else self.rows.repeated(draws)).frame(columns)


def counterfactual(network: Network, data: Any, do: Any, draws: Any, rng: Seed) -> pd.DataFrame:
    """Return the rows as they would have been under ``do``."""
    draws = None if draws is None else check_count("draws", draws)
    query = Counterfactual(network, data, do)
    columns, drawn = query.columns(network.params, np.random.default_rng(rng), draws or 1)
    if drawn and draws is None:
        warn(
            f"The counterfactual of {' and '.join(map(repr, drawn))} is one random draw: a "
            "missing, categorical, tied or censored value, or a random effect, leaves its latent "
            "noise uncertain. Pass `draws=` for its distribution.",
            CounterfactualWarning,
        )
    frame = query.frame(columns, draws)
    frame.attrs["drawn"] = drawn
    return frame
