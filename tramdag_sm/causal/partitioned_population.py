"""Effects over a population that lies in partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.covariance import needs_scores
from tramdag_sm.causal.estimand import Estimand, GroupSums, row_influence
from tramdag_sm.causal.interventions import is_constant
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.plan import Plan
from tramdag_sm.causal.population import (
    MAX_GROUPS,
    Grouping,
    Population,
    PopulationOptions,
    read_groups,
    select_columns,
)
from tramdag_sm.causal.recognition import (
    covariance_options,
    digest_of,
    fitted_clusters,
    fitted_weights,
    recognises,
    with_rows,
)
from tramdag_sm.errors import listing
from tramdag_sm.fit.binding import NodeNeeds, rows_in_partitions
from tramdag_sm.fit.groups import gathered
from tramdag_sm.fit.partitions.coreset import MAX_LEVELS
from tramdag_sm.fit.partitions.people import Continuations, refuse_unlinked, with_first_rows
from tramdag_sm.node.episodes import Episodes
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.partitions.passes import compute, is_partitioned
from tramdag_sm.rows.partitions.recipe import Recipe, as_column, read_recipe, refuse, with_clusters
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample, Selection, select_rows
from tramdag_sm.rows.summaries import concatenate
from tramdag_sm.rows.table import Column, is_number, to_column

USE_A_SAMPLE = "Pass as `population=` a pandas sample"


@dataclass(frozen=True, eq=False)
class _Values:
    """A column's levels, or a number's extremes and up to ``most`` of its values."""

    name: str
    column: Column
    most: int

    def thinned(self) -> "_Values":
        column = self.column
        if not is_number(column):
            is_repeat = pd.Series(column).duplicated().to_numpy()
            return replace(self, column=column[~is_repeat][:MAX_LEVELS])
        distinct = np.unique(column)
        return replace(self, column=np.union1d(distinct[: self.most], distinct[-1:]))

    def __add__(self, other: "_Values") -> "_Values":
        return replace(self, column=concatenate([self.column, other.column], self.name)).thinned()


def column_values(names: Sequence[str], by: Sequence[str], part: Sample) -> dict[str, _Values]:
    """Summarise some columns of a partition, with all values of those that make subgroups."""
    frame = part.frame.iloc[part.positions]
    columns = {name: to_column(frame[name].dropna()) for name in names}
    return {
        name: _Values(name, column, MAX_GROUPS if name in by else 2).thinned()
        for name, column in columns.items()
        if len(column)
    }


def stand_in(found: Mapping[str, _Values] | None) -> pd.DataFrame:
    """Make up rows with each column's levels and range, against which a query is checked."""
    if found is None:
        raise ValueError("`population` has no rows.")
    columns = {name: values.column for name, values in found.items()}
    places = np.arange(max(map(len, columns.values()), default=1))
    padded = {k: column[np.minimum(places, len(column) - 1)] for k, column in columns.items()}
    return pd.DataFrame(padded, places)


def _groups(by: Sequence[str], part: Sample) -> dict[Any, Array]:
    if not by:
        return {(): np.arange(part.table.n_rows)}
    keys = part.frame[list(by)].iloc[part.positions].reset_index(drop=True)
    return {k: rows.index.to_numpy() for k, rows in keys.groupby(list(by), observed=True)}


def _numbered_groups(by: Sequence[str], keys: list[Any], part: Sample) -> dict[int, Array]:
    return {keys.index(key): rows for key, rows in _groups(by, part).items()}


def _sums(
    estimand: Estimand, by: Sequence[str], params: Params, by_row: bool, part: Sample
) -> GroupSums:
    """Sum, over a partition, an estimand that was planned on made-up rows."""
    table, groups = part.table.select(estimand.table.columns), _groups(by, part)
    return replace(estimand, table=table, sample=part, groups=groups).sums(params, by_row)


def _influence(
    sums_of: Callable[[Sample], Any], recipe: Recipe, totals: GroupSums, part: Sample
) -> Array:
    members, n_rows = recipe.select(part.frame, part.partition), part.table.n_rows
    sums = sums_of(members) if members.table.n_rows else {}
    return row_influence(sums, totals, np.arange(n_rows)[part.places(members)], n_rows)


@dataclass(eq=False, kw_only=True)
class PartitionedPopulation(Population):
    """Its ``sample`` is made up. `sums` finds the true counts and subgroups."""

    rows: PartitionedRows
    by: Sequence[str]
    #: About the number of rows.
    size: int
    #: If these are the fitted rows, it holds the rows from which to compute scores.
    network: Network

    def _sums_of(self, estimand: Estimand, params: Params, by_row: bool) -> Any:
        estimand = replace(estimand, points_per_row=estimand.points / self.size)
        return partial(_sums, estimand, self.by, params, by_row)

    def sums(self, estimand: Estimand, params: Params, by_row: bool) -> GroupSums:
        """Make one pass. It keeps nothing by row, so `influence` takes another."""
        rows, network, episodes = self.rows, self.network, self.network.episodes
        may_be_unlinked = episodes.parts and not self.counts_people
        links = [rows.total(partial(Continuations.of, episodes))] if may_be_unlinked else []
        job = rows.total(self._sums_of(estimand, params, False))
        census, found, *continued = compute(rows.census(), job, *links)
        if not found:
            needed = listing([*estimand.table.columns, *self.by])
            raise ValueError(f"No row of the population has all of {needed}.")
        rows.record(census)
        has_episodes = self.is_random and network.cohort.people not in (None, network.counts.used)
        if has_episodes and not self.counts_people:
            episodes.refuse_unlinked()
        if continued:
            refuse_unlinked(episodes, continued[0], rows.data)
        missing = max(rows.counts.missing - network.counts.missing * self.is_random, 0)
        self.sample = replace(self.sample, counts=replace(rows.counts, missing=missing))
        if not self.by:
            return found
        keys, by = list(found), list(self.by)  # they are labelled and sorted as in memory
        frame = pd.DataFrame(keys, columns=by).astype(self.sample.frame.dtypes[by].to_dict())
        self.labels, groups = read_groups(Population(select_rows(frame, [], Selection())), by)
        return {keys[group[0]]: found[keys[group[0]]] for group in groups}

    def with_scores(self, network: Network) -> Network:
        """Return the network with rows that also have the population's columns."""
        fitted: Any = self.network.rows
        recipe = replace(fitted.recipe, beside=(*fitted.recipe.beside, *self.rows.recipe.columns))
        return replace(self.network, rows=fitted.with_recipe(self.rows.data, recipe))

    def over_fitted_rows(self, estimand: Estimand) -> tuple[Estimand, Grouping]:
        """Make the pass that finds the counts and the subgroups."""
        params = {name: self.network.params[name] for name in estimand.plan.nodes}
        first = replace(estimand, scenarios=estimand.scenarios[:1], targets=estimand.targets[:1])
        grouping = partial(_numbered_groups, self.by, list(self.sums(first, params, False)))
        return replace(estimand, points_per_row=estimand.points / self.size), grouping

    def influence(
        self, estimand: Estimand, params: Params, totals: GroupSums
    ) -> Callable[[Sample], Array]:
        return partial(_influence, self._sums_of(estimand, params, True), self.rows.recipe, totals)


def fitted_rows(network: Network, request: PopulationOptions) -> tuple[Any, Recipe]:
    """Select from the population, which holds the fitted rows, as the fit did."""
    cohort, columns = network.cohort, request.data.columns
    weights = fitted_weights(network, columns, request.weights)
    data, recipe = read_recipe(request.data, Selection.weighted(weights))
    groups = fitted_clusters(network, columns, request.groups)
    data, recipe = with_clusters(data, recipe, groups)
    needed = [] if cohort.nodewise else [*cohort.required, *network.variables]
    recipe = recipe.requiring(name for name in needed if name in columns)
    missing = "nodewise" if cohort.nodewise else "drop"
    return data, replace(recipe, missing=missing, blanks=Blanks.of(network.readers))


def joined(network: Network, request: PopulationOptions) -> Network:
    """Return ``network`` as if it had been fitted to the population."""
    if network.cov_type == "HAC":
        refuse("An interval with cov_type='HAC'", "Pass the rows from pandas")
    options = covariance_options(network, request.data.columns, request.groups)
    data, recipe = fitted_rows(network, request)
    if options.groups is None:
        recipe = replace(recipe, clusters=())
    data, recipe = gathered(data, recipe, network.groupings, network.episodes.subject)
    needs = {name: NodeNeeds.of(structure) for name, structure in network.structures.items()}
    everyone, rows = rows_in_partitions(data, recipe, needs, network.episodes)
    every = list(dict.fromkeys([everyone, *rows.values()]))
    for some, census in zip(every, compute(*(some.census() for some in every)), strict=True):
        some.record(census)
    return with_rows(network, everyone, rows, options)


@dataclass(frozen=True, kw_only=True)
class PartitionedOptions(PopulationOptions):
    """The options of a population on Dask, with what a first pass found of it."""

    by: Sequence[str]
    made_up: pd.DataFrame
    size: int
    is_fitted: bool
    #: Whether an estimator may weight the rows, and so needs their scores.
    is_weighted: bool = False

    def frame(self, network: Network) -> pd.DataFrame:
        """Return rows with each column's levels and range."""
        return self.made_up

    def for_weighting(self, network: Network) -> "PartitionedOptions":
        return replace(
            self, is_weighted=self.data is None or {*network.variables} <= {*self.data.columns}
        )

    def _source(self, network: Network, plan: Plan) -> tuple[Any, Recipe, Network]:
        """Return the data and the recipe, and the network with any scores that it needs."""
        data = self.data
        weighted = Selection.weighted(self.weighing(network, () if data is None else data.columns))
        if not self.is_fitted:
            return *read_recipe(data, weighted), network
        needs_rows = needs_scores(network, plan) or self.is_weighted or network.groupings
        if data is not None and not needs_rows:
            data, recipe = fitted_rows(network, self)
        else:
            network = network if data is None else joined(network, self)
            assert isinstance(network.rows, PartitionedRows)
            data, recipe = network.rows.data, network.rows.recipe
        if self.weights is not None:
            # A row keeps its frequency weight, so divide the new weight among its copies.
            data, given = read_recipe(data, weighted)
            data, recipe = with_first_rows(data, recipe, Episodes())  # it flags the fitted rows
            shares = data[given.sample_weights]
            shares = shares if recipe.freq_weights is None else shares / data[recipe.freq_weights]
            data, name = as_column(data, shares, "population_weights")
            recipe = replace(recipe, sample_weights=name)
        return data, recipe, network

    def read(
        self, network: Network, plan: Plan, variables: Sequence[str], needs_rows: bool
    ) -> Population:
        """Select the rows that count in the average."""
        if not (variables or self.by or needs_rows):  # the answer is the same in every row
            return PopulationOptions().read(network, plan, [], False)
        sample = select_columns(self.made_up, variables, Selection())
        (data, recipe, network), episodes = self._source(network, plan), network.episodes
        if recipe.missing == "nodewise" or not recipe.variables:
            recipe = replace(recipe, blanks=plan.blanks)
        beside = *recipe.beside, *self.by, *(k for k in episodes.columns if k in data.columns)
        recipe = replace(recipe.requiring(variables), beside=beside)
        if counts_people := episodes.subject in data.columns:
            data, recipe = with_first_rows(data, recipe, episodes)
        return PartitionedPopulation(
            sample, slice(None) if self.is_fitted else None, None, counts_people,
            rows=PartitionedRows(data, recipe), by=self.by, size=self.size, network=network,
        )  # fmt: skip


def partitioned_options(
    network: Network, request: PopulationOptions, values: Any, options: Mapping[str, Any]
) -> PartitionedOptions:
    """Refuse an effect that is not an average under constant settings, and scan the rows once."""
    if options.get("quantile") is not None:
        refuse("A quantile effect", USE_A_SAMPLE)
    regimes = options.get("regimes")
    for given in (
        values,
        options.get("do"),
        *(regimes.values() if isinstance(regimes, Mapping) else ()),
    ):
        each = given.values() if isinstance(given, Mapping) else given
        if np.iterable(each) and any(is_partitioned(v) or not is_constant(v) for v in each):
            refuse("A setting that varies by row", USE_A_SAMPLE)
    by = options.get("by")
    by = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in by):
        raise TypeError("With a Dask DataFrame, `by` takes the names of columns.")
    if request.data is None and isinstance(network.rows, PartitionedRows):
        data, recipe, digests = network.rows.data, network.rows.recipe, []
    else:
        data, recipe = read_recipe(request.data, Selection())
        digests = [digest_of(network.cohort, data)]
    names = [*(name for name in network.graph.variables if name in data.columns), *by]
    rows = PartitionedRows(data, replace(recipe, beside=(*recipe.beside, *names)))
    job = rows.total(partial(column_values, names, by))
    census, found, *digest = compute(rows.census(), job, *digests)
    made_up, is_fitted = stand_in(found), not digest or recognises(network, *digest)
    return PartitionedOptions(
        **vars(request), by=by, made_up=made_up, size=census[0], is_fitted=is_fitted
    )
