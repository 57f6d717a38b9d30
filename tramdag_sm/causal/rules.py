"""Functions that set a variable from others, and what each of them reads."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.causal.network import Network
from tramdag_sm.causal.values import checked_column, conformed
from tramdag_sm.errors import listing
from tramdag_sm.fitting.sample import per_row
from tramdag_sm.formula.table import Column, Table, fetch, same_values, telling_rows, to_column

#: The table's column that holds each row's position in the user's frame.
POSITION = "\0position"
_TRIAL_ROWS = 128

Function = Callable[[pd.DataFrame], Any]


def _apply(function: Function, name: str, frame: pd.DataFrame) -> pd.Series:
    columns = list(frame.columns)
    try:
        values = function(frame)
    except (KeyError, AttributeError) as error:
        raise ValueError(
            f"The function that sets {name!r} failed on {error}. It can read no descendant of "
            f"{name!r}, and here it was given {listing(columns) or 'no column'}."
        ) from error
    if isinstance(values, pd.Series) and isinstance(values.index, pd.RangeIndex):
        values = values.array if len(values) == len(frame) else values  # it has lost the labels
    return per_row(frame, [values] * len(frame) if np.ndim(values) == 0 else values, name)


@dataclass(frozen=True, eq=False)
class Rule:
    """A function of a row as it is under the intervention, and of its own natural value."""

    network: Network
    name: str
    function: Function
    #: The graph's variables that it reads.
    reads: list[str]
    #: The other columns that it reads, with the user's index; None if it reads neither.
    others: pd.DataFrame | None
    #: Whether equal rows can get different values.
    is_random: bool
    #: Its values in some rows as they were observed.
    trial: Column

    def __call__(self, table: Table) -> Column:
        columns = {name: conformed(self.network, name, table[name]) for name in self.reads}
        frame = pd.DataFrame(columns, pd.RangeIndex(table.n_rows), copy=True)
        if self.others is not None:
            frame = self.others.iloc[table[POSITION]].assign(**columns)
        values = _apply(self.function, self.name, frame)
        return checked_column(self.network, self.name, values, table.columns.get(self.name))


def _trial_rows(network: Network, name: str, source: pd.DataFrame) -> pd.DataFrame:
    """Make up some rows with everything that the rule for ``name`` may read."""
    graph, structures = network.graph, network.structures
    hidden = {v for own in structures.values() for v in own.outcome.variables} | {*graph.variables}
    places = np.linspace(0, len(source) - 1, _TRIAL_ROWS).round().astype(int)
    rows = source.iloc[places] if len(source) else pd.DataFrame(index=range(_TRIAL_ROWS))
    columns, later, random = {}, graph.descendants([name]), np.random.default_rng(0)
    for own in (variable for variable in graph.variables if variable not in later):
        seen = to_column(fetch(source, own).dropna()) if own in source.columns else ()
        if not len(seen) and own in structures:
            seen = structures[own].to_column(structures[own].baselines[0].axis.values)
        if len(seen):
            # The extremes are among them, since a rule may branch only there.
            picks = np.append(telling_rows([seen]), random.integers(len(seen), size=_TRIAL_ROWS))
            columns[own] = conformed(network, own, seen[random.permutation(picks[:_TRIAL_ROWS])])
    return rows.loc[:, ~rows.columns.isin(hidden)].assign(**columns)


@dataclass(frozen=True)
class _Trial:
    """A rule's calls on made-up rows."""

    function: Function
    name: str
    rows: pd.DataFrame

    def values(self, rows: pd.DataFrame) -> Column:
        return to_column(_apply(self.function, self.name, rows.copy()))

    def survives(self, rows: pd.DataFrame, expected: Column) -> bool:
        """Whether the rule runs on ``rows`` and, unless it is random, gives what it gave."""
        try:
            values = self.values(rows)
        except Exception:  # the user's code may fail in any way on what it was not meant for
            return False
        return expected is None or same_values(values, expected)

    def read_among(self, names: Sequence[Any], expected: Column) -> list[Any]:
        """Find the columns that can be neither dropped nor made unusable, by halving."""
        without, spoilt = self.rows.drop(columns=names), self.rows.copy()
        spoilt[names] = np.full((len(spoilt), len(names)), object())
        if not names or (self.survives(without, expected) and self.survives(spoilt, expected)):
            return []
        if len(names) == 1:
            return list(names)
        half = len(names) // 2
        return self.read_among(names[:half], expected) + self.read_among(names[half:], expected)

    def varies_by_chance(self, read: Sequence[Any], values: Column) -> bool:
        """Whether copies of one row get different values. Refuses a rule of the other rows."""
        rows, numeric = self.rows, self.rows[list(read)].select_dtypes("number")
        picked = telling_rows([values, *(to_column(own) for _, own in numeric.items())])
        copies = {row: self.values(rows.iloc[[row] * len(rows)]) for row in picked}
        if not all(same_values(own[1:], own[:-1]) for own in copies.values()):
            return True
        if not all(same_values(own[:1], values[[row]]) for row, own in copies.items()):
            raise ValueError(
                f"The function that sets {self.name!r} gives a row a value that depends on the "
                "other rows, which differ from query to query. Compute a summary such as the "
                "median beforehand, and use that number in the function."
            )
        return False


def read_rule(network: Network, name: str, function: Function, source: pd.DataFrame) -> Rule:
    """Find what ``function`` reads by trying it on rows like those of ``source``."""
    trial = _Trial(function, name, _trial_rows(network, name, source))
    rows = trial.rows
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        values = trial.values(rows)
        expected = values if trial.survives(rows, values) else None
        read = trial.read_among(list(rows.columns.unique()), expected)
        is_random = expected is None or trial.varies_by_chance(read, values)
        unlabelled = rows.set_axis(-1 - np.arange(len(rows)))
        reads_index = not trial.survives(unlabelled, expected)
        values = checked_column(network, name, pd.Series(values))
    extra = [column for column in read if column not in network.graph.variables]
    others = source[extra] if extra or reads_index else None
    reads = [column for column in read if column not in extra]
    return Rule(network, name, function, reads, others, is_random, values)
