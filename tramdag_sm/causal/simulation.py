"""Drawing rows from a DAG, recovering their latent values, and counterfactuals."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.causal.interventions import Do, check_targets, propagate, read_do
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.population import read_population
from tramdag_sm.errors import warn
from tramdag_sm.estimation.links import Link
from tramdag_sm.estimation.threads import row_blocks, thread_map
from tramdag_sm.fitting.newdata import NewRows
from tramdag_sm.fitting.sample import per_row
from tramdag_sm.fitting.structure import Structure
from tramdag_sm.formula.table import Column, Table, as_frame, is_number


class CounterfactualWarning(UserWarning):
    """A counterfactual is one random draw from many values that the data allow."""


def check_count(name: str, count: Any, least: int = 1) -> int:
    """Return ``count`` as an integer of at least ``least``; ``1e5`` will do."""
    whole = int(count) if isinstance(count, float) and count.is_integer() else count
    if not hasattr(whole, "__index__") or operator.index(whole) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {count!r}.")
    return operator.index(whole)


def _from_latent(structure: Structure, params: Array, table: Table, latent: Array) -> Array:
    def block(rows: slice) -> Array:
        return structure.conditional(table.take(rows), params).from_latent(latent[rows])

    return np.concatenate(list(thread_map(block, row_blocks(table.n_rows))))


def simulate(
    network: Network, params: Params, table: Table, do: Do, latent: Mapping[str, Array]
) -> dict[str, Column]:
    """Return every variable, given the exogenous ones in ``table`` and the ``latent`` values."""

    def draw(name: str, known: Table) -> Table:
        structure = network.structures[name]
        numbers = _from_latent(structure, params[name], known, latent[name])
        return known.assign({name: structure.to_column(numbers)})

    names = network.graph.variables
    table = propagate(network.graph, names, do, table, draw)
    return {name: table[name] for name in names}


def row_aligner(rows: NewRows) -> Callable[[Any, str], pd.Series]:
    def align(values: Any, name: str) -> pd.Series:
        series = per_row(pd.DataFrame(index=rows.index), values, name)
        return series if rows.complete is None else series.iloc[rows.complete]

    return align


def exogenous_rows(
    network: Network, n: Any, do: Mapping[str, Any], data: Any, weights: Any, rng: Any
) -> NewRows:
    """Draw ``n`` rows of the exogenous variables, or take each row of ``data`` once."""
    wanted = [k for k in network.graph.exogenous if k not in do or callable(do[k])]
    if n is None and (data is None or weights is not None):
        raise ValueError("Give `n`, the number of rows to draw.")
    if n is None:
        rows = NewRows.read(data, wanted)
        source = rows.table
    else:
        n, sample = check_count("n", n), read_population(network, wanted, data, weights).sample
        source, table = sample.table, Table({}, n)
        points = rng.random(n) if network.graph.exogenous else None
        if wanted:
            mass = np.ones(source.n_rows) if sample.weights is None else sample.weights
            ends = np.cumsum(mass)
            table = source.take(np.searchsorted(ends[:-1], points * ends[-1], "right"))
        rows = NewRows(pd.RangeIndex(n), table)
    if data is not None:
        for structure in network.structures.values():
            structure.warn_outside(source)
    return rows


def sample(
    network: Network,
    params: Params,
    n: Any = None,
    do: Any = None,
    population: Any = None,
    population_weights: Any = None,
    latent: Any = None,
    rng: Seed = None,
) -> pd.DataFrame:
    """Draw rows under ``do``, or compute them from ``latent``."""
    graph, random = network.graph, np.random.default_rng(rng)
    do = check_targets(graph, do)
    if latent is None:
        rows = exogenous_rows(network, n, do, population, population_weights, random)
        table = rows.table
        # Every node draws, set or not, so that one seed pairs the rows of two interventions.
        noise = {k: s.family.link.draw(random, table.n_rows) for k, s in network.structures.items()}
    else:
        if population is not None or n not in (None, len(latent)):
            raise ValueError("`latent` fixes the rows, so it takes neither `n` nor `population`.")
        rows = NewRows.read(latent, graph.variables)
        noise = {name: rows.table[name] for name in graph.order}
        for name, column in noise.items():
            if not is_number(column):
                raise ValueError(f"The latent values of {name!r} must be numbers, as from abduct.")
        table = Table({name: rows.table[name] for name in graph.exogenous}, rows.table.n_rows)
    settings, table = read_do(network, do, table, row_aligner(rows))
    return rows.frame(simulate(network, params, table, settings, noise))


def _draw_between(link: Link, lower: Array, upper: Array, random: np.random.Generator) -> Array:
    """Draw latent values from their intervals, working in the nearer tail."""
    share = np.clip(random.random(lower.size), 1e-9, 1 - 1e-9)
    latent, rows = upper.copy(), (lower < upper).nonzero()[0]
    low, high, share = lower[rows], upper[rows], share[rows]
    mass = link.between(low, high)
    with np.errstate(all="ignore"):
        from_above = link.isf(link.sf(high) + (1 - share) * mass)
        drawn = np.where(low > 0, from_above, link.ppf(link.cdf(low) + share * mass))
        # Where the mass underflows, it all lies at the end nearer the centre.
        nudge = 1e-6 * np.minimum(high - low, 1.0)
        nearest = np.where(low > 0, low + nudge, high - nudge)
    latent[rows] = np.where((drawn > low) & (drawn < high), drawn, nearest)
    return latent


def _abduct(
    structure: Structure, params: Array, table: Table, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return each row's latent value, and whether it had to be drawn."""
    response = structure.outcome.response(table)
    lower, upper = structure.conditional(table, params).latent_bounds(response)
    return _draw_between(structure.family.link, lower, upper, random), lower < upper


def observed_rows(network: Network, data: Any) -> NewRows:
    """Read every column of the DAG from ``data``, or from the fitted rows if it is None."""
    if data is None:
        if network.sample is None:
            raise ValueError(f"{network.why_no_rows}. Pass the rows to use.")
        data = network.sample.frame.iloc[network.sample.positions]
    responses = (v for s in network.structures.values() for v in s.outcome.variables)
    rows = NewRows.read(as_frame(data), dict.fromkeys([*network.graph.exogenous, *responses]))
    if not rows.table.n_rows:
        raise ValueError("No row has a value for every variable of the DAG.")
    for structure in network.structures.values():
        structure.warn_outside(rows.table)
    return rows


def abduct(network: Network, params: Params, data: Any, rng: Seed) -> pd.DataFrame:
    """Return the exogenous variables and each node's latent value."""
    rows, random = observed_rows(network, data), np.random.default_rng(rng)
    columns, drawn = {name: rows.table[name].copy() for name in network.graph.exogenous}, []
    for name, structure in network.structures.items():
        columns[name], uncertain = _abduct(structure, params[name], rows.table, random)
        drawn += [name] * bool(uncertain.any())
    frame = rows.frame(columns)
    frame.attrs["drawn"] = drawn
    return frame


def _differs(new: Column, old: Column) -> Array:
    return np.asarray(new) != np.asarray(old)


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """Observed rows and an intervention, to be answered under any parameters."""

    network: Network
    rows: NewRows
    do: Do
    #: The observed columns, and any per-row values of ``do``.
    table: Table

    @classmethod
    def read(cls, network: Network, data: Any, do: Any) -> "Counterfactual":
        """Check the rows and the intervention."""
        do, rows = check_targets(network.graph, do), observed_rows(network, data)
        return cls(network, rows, *read_do(network, do, rows.table, row_aligner(rows)))

    def columns(
        self, params: Params, random: np.random.Generator, draws: int = 1
    ) -> tuple[dict[str, Column], list[str]]:
        """Return every variable, ``draws`` times per row, and the nodes that were drawn."""
        graph, drawn = self.network.graph, []
        observed = self.table.take(np.repeat(np.arange(self.table.n_rows), draws))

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
                latent, uncertain = _abduct(structure, params[name], observed.take(rows), random)
                numbers[rows] = _from_latent(structure, params[name], known.take(rows), latent)
                drawn.extend([name] * bool(uncertain.any()))
            return known.assign({name: structure.to_column(numbers)})

        start = {k: v for k, v in observed.columns.items() if k not in graph.parents}
        table = propagate(graph, graph.variables, self.do, Table(start, observed.n_rows), draw)
        return {name: table[name] for name in graph.variables}, drawn

    def frame(self, columns: Mapping[str, Column], draws: int | None) -> pd.DataFrame:
        """Label the columns like the rows; ``draws`` adds an inner index level."""
        rows = self.rows
        if draws is None:
            return rows.frame(columns)
        index, each = rows.index.repeat(draws), np.arange(draws)
        levels = [index.get_level_values(k) for k in range(index.nlevels)]
        labels = pd.MultiIndex.from_arrays(
            [*levels, np.tile(each, len(rows.index))], names=[*index.names, "draw"]
        )
        places = None if rows.complete is None else (rows.complete[:, None] * draws + each).ravel()
        return NewRows(labels, rows.table, places).frame(columns)


def counterfactual(network: Network, data: Any, do: Any, draws: Any, rng: Seed) -> pd.DataFrame:
    """Return the rows as they would have been under ``do``."""
    draws = None if draws is None else check_count("draws", draws)
    query = Counterfactual.read(network, data, do)
    columns, drawn = query.columns(network.params, np.random.default_rng(rng), draws or 1)
    if drawn and draws is None:
        warn(
            f"The counterfactual of {' and '.join(map(repr, drawn))} is one random draw: an "
            "ordinal, tied or censored value fixes only an interval of the latent scale. Pass "
            "`draws=` for its distribution.",
            CounterfactualWarning,
        )
    frame = query.frame(columns, draws)
    frame.attrs["drawn"] = drawn
    return frame
