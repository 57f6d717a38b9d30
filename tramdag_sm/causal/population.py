"""The rows over which a query averages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network
from tramdag_sm.errors import listing
from tramdag_sm.fitting.sample import Sample, Selection, select_rows
from tramdag_sm.fitting.structure import OFFSET
from tramdag_sm.formula.table import Table, as_frame, is_number

MAX_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Population:
    """Weighted rows, with the columns that a query reads."""

    sample: Sample
    #: Where the rows are among the network's, if they were taken from there.
    places: Array | slice | None = None
    #: Whether they are the random sample that was fitted, rather than a fixed target.
    is_random: bool = False

    @property
    def table(self) -> Table:
        """The columns."""
        return self.sample.table

    @property
    def frame(self) -> pd.DataFrame:
        """The rows as the user holds them."""
        return self.sample.frame.iloc[self.sample.positions]

    def describe(self) -> str:
        """Name the rows, for a summary."""
        counts = self.sample.counts
        words = f"the {counts.used:,} {'fitted' if self.is_random else 'given'} rows"
        if counts.weighting:
            words += ", weighted"
        if counts.missing and self.places is None:
            words += f" ({counts.missing:,} incomplete rows were left out)"
        return words


def resembles_fitted(network: Network, sample: Sample) -> bool:
    """Recognise the fitted rows by their number and ranges, which outlive the data."""
    fits = network.nodes.values()
    if sample.counts.used not in (network.counts.used, *(fit.counts.used for fit in fits)):
        return False
    ranges = {name: ends for fit in fits for name, ends in fit.structure.ranges.items()}
    return all(
        np.allclose((column.min(), column.max()), ranges[name], rtol=1e-9, atol=0)
        for name, column in sample.table.columns.items()
        if name in ranges and is_number(column)
    )


def _given(network: Network, variables: Sequence[str], data: Any, weights: Any) -> Population:
    frame = as_frame(data)
    if OFFSET in variables:
        raise ValueError("With `population=`, the model's offset must be a column's name.")
    if not len(frame):
        raise ValueError("`population` has no rows.")
    counted = network.counts.weighting == "frequency"
    selection = Selection(freq_weights=weights) if counted else Selection(sample_weights=weights)
    try:
        sample = select_rows(frame, variables, selection)
    except ValueError as error:
        raise ValueError(f"`population` must supply {listing(variables)}. {error}") from None
    return Population(sample, None, resembles_fitted(network, sample))


def read_population(
    network: Network,
    variables: Sequence[str],
    data: Any = None,
    weights: Any = None,
    needs_rows: bool = False,
) -> Population:
    """Take ``variables`` from ``data``, or from the fitted rows if it is None."""
    if data is not None:
        return _given(network, variables, data, weights)
    if weights is not None:
        raise ValueError("`population_weights` needs `population`.")
    sample = network.sample
    if sample is None:
        if variables or needs_rows:
            wanted = f" with {listing(variables)}" if variables else ""
            raise ValueError(f"{network.why_no_rows}. Pass `population=`, rows{wanted}.")
        return Population(select_rows(pd.DataFrame(index=[0]), [], Selection()))
    if not all(name in sample.table.columns for name in variables):
        sample = select_rows(sample.frame, variables, sample.selection)
    table = Table({name: sample.table[name] for name in variables}, sample.table.n_rows)
    return Population(replace(sample, table=table), network.places(sample), True)


def read_groups(population: Population, by: Any) -> tuple[pd.Index, list[Array]]:
    """Return the subgroups' labels and rows. A row with a missing label is in none."""
    several = isinstance(by, list | tuple) and all(
        isinstance(way, pd.Series) or (isinstance(way, str) and way in population.sample.frame)
        for way in by[:1]
    )
    ways = [population.sample.values(way, "by") for way in (by if several else [by])]
    names = [
        way if isinstance(way, str) else getattr(way, "name", None) or "group"
        for way in (by if several else [by])
    ]
    keys = [way.reset_index(drop=True).rename(name) for way, name in zip(ways, names, strict=True)]
    grouped = pd.Series(np.arange(population.table.n_rows)).groupby(keys, observed=True)
    labels = grouped.size().index
    if not 1 <= len(labels) <= MAX_GROUPS:
        raise ValueError(
            f"`by` makes {len(labels):,} subgroups of {listing(names)}, and the limit is 1 to "
            f"{MAX_GROUPS}. Band a number first, as with `pd.qcut`."
        )
    return labels, [rows.to_numpy() for _, rows in grouped]
