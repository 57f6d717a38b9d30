"""What a user sets a variable to: values, and functions of the other variables."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.causal.network import Network
from tramdag_sm.errors import listing
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.column_types import ColumnType
from tramdag_sm.rows.sample import complete_rows, per_row
from tramdag_sm.rows.table import (
    Column,
    Table,
    is_number,
    level_codes,
    missing_rows,
    same_values,
    telling_rows,
    to_column,
)

#: The table's column that holds each row's position in the user's frame.
POSITION = "\0position"
_FEW_ROWS, _MOST_ROWS = 128, 20_000  # of a trial
_REPEATS, _COPIES = 12, 2048


def fitted_type(network: Network, name: str) -> ColumnType | None:
    """Return the type that a variable had in the fit; an ordinal node's has its order."""
    structure = network.structures.get(name)
    if structure is not None and structure.outcome.storage == "category":
        return ColumnType("category", structure.outcome.labels, structure.outcome.ordered)
    return network.types.get(name)


def conformed(network: Network, name: str, column: Column) -> Column:
    """Give a variable's values their `fitted_type`."""
    fitted = fitted_type(network, name)
    return column if fitted is None else fitted.cast(column, name)


def checked_column(network: Network, name: str, values: pd.Series, like: Column = None) -> Column:
    """Check the values that ``name`` is set to. The rows hold it as ``like``, if at all."""
    if missing_rows(values) is not None and name not in Blanks.of(network.readers).allowed:
        raise ValueError(f"A value that {name!r} is set to is missing (NaN).")
    column, structure = to_column(values.rename(name)), network.structures.get(name)
    if is_number(column) and np.isinf(column).any():
        raise ValueError(f"A value that {name!r} is set to is infinite.")
    if structure is not None and structure.has_levels and structure.atoms.size:
        column = structure.to_column(structure.atoms[level_codes(column, structure.levels, name)])
    elif structure is not None:
        column = structure.outcome.numbers(column)
    elif isinstance(like, pd.Categorical) and pd.Index(column).isin(like.categories).all():
        column = pd.Categorical(column, dtype=like.dtype)
    alone = Table({name: column}, len(column))
    for child in network.structures.values():
        child.warn_outside(alone)
        for factor in child.predictors.factors:  # a child knows the levels of an exogenous parent
            if factor.expression.is_column and factor.expression.variables == [name]:
                factor.values(alone)
    return column if structure is not None else conformed(network, name, column)


@dataclass(frozen=True)
class _Function:
    """The user's function that sets ``name``."""

    name: str
    function: Callable[[pd.DataFrame], Any]
    #: Whether a Series that it returns has lost the rows' labels.
    is_unlabelled: bool = False

    def raw(self, rows: pd.DataFrame) -> Any:
        # On a frame without columns, pandas' `apply` would call a function only once.
        return self.function(rows.copy() if rows.columns.size else rows.assign(row=0))

    def __call__(self, rows: pd.DataFrame) -> Column:
        try:
            values = self.raw(rows)
        except (KeyError, AttributeError) as error:
            raise ValueError(
                f"The function that sets {self.name!r} failed on {error}. It can read no "
                f"descendant of {self.name!r}; it was given {listing(rows.columns) or 'no column'}."
            ) from error
        values = values.array if self.is_unlabelled and isinstance(values, pd.Series) else values
        values = [values] * len(rows) if np.ndim(values) == 0 else values
        return to_column(per_row(rows, values, self.name))

    def gives(self, rows: pd.DataFrame, expected: Column) -> bool:
        """Whether it runs on ``rows`` and gives what is ``expected``, if that is not None."""
        try:
            values = self(rows)
        except Exception:  # the user's code may fail in any way on what it was not meant for
            return False
        return expected is None or same_values(values, expected)

    def read_among(self, names: Sequence[Any], rows: pd.DataFrame, expected: Column) -> list[Any]:
        """Find by bisection the columns it reads: dropping or spoiling them changes its values."""
        without, spoilt = rows.drop(columns=names), rows.copy()
        spoilt[names] = np.full((len(rows), len(names)), object())
        if not names or (self.gives(without, expected) and self.gives(spoilt, expected)):
            return []
        if len(names) == 1:
            return list(names)
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        return [name for half in halves for name in self.read_among(half, rows, expected)]

    def require_row_wise(self, rows: pd.DataFrame, values: Column) -> None:
        """Raise unless some test rows get the same ``values`` when each is passed alone."""
        for row in telling_rows([values]):
            if not self.gives(rows.iloc[[row]], values[[row]]):
                raise ValueError(
                    f"The function that sets {self.name!r} gives a row a value that depends on the "
                    "other rows, which differ from query to query. Compute a median or a rank "
                    "beforehand, and create any random generator outside the function."
                )

    def is_random(self, rows: pd.DataFrame, values: Column) -> bool:
        """Whether its values change from call to call. Refuses one draw for all rows."""
        calls = (self(rows) for _ in range(_REPEATS))
        other = next((again for again in calls if not same_values(again, values)), None)
        if other is None:
            return False
        copies = rows.iloc[[np.argmax(np.asarray(other) != np.asarray(values))] * _COPIES]
        if same_values((drawn := self(copies))[1:], drawn[:-1]):
            raise ValueError(
                f"The function that sets {self.name!r} makes one random draw for all rows, or "
                "depends on the others. Draw for each row alone, as with `rng.random(len(row))`."
            )
        return True


@dataclass(frozen=True, eq=False)
class Rule:
    """A function of a row as it is under the intervention, and of its own natural value."""

    network: Network
    function: _Function
    #: The graph's variables that it reads.
    reads: list[str]
    #: The other columns that it reads, with the user's index; None if it reads neither.
    others: pd.DataFrame | None
    is_random: bool
    #: Its values in some rows as they were observed.
    trial: Column

    @property
    def name(self) -> str:
        """The variable that it sets."""
        return self.function.name

    def __call__(self, table: Table) -> Column:
        columns = {name: conformed(self.network, name, table[name]) for name in self.reads}
        rows = pd.DataFrame(columns, pd.RangeIndex(table.n_rows))
        if self.others is not None:
            rows = self.others.iloc[table[POSITION]].assign(**columns)
        values = self.function(rows)
        if not self.is_random and table.n_rows:
            self.function.require_row_wise(rows, values)
        like = table.columns.get(self.name)
        return checked_column(self.network, self.name, pd.Series(values), like)


def _spread(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    return rows.iloc[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _trial_rows(network: Network, name: str, source: pd.DataFrame) -> pd.DataFrame:
    """Take rows with all that the rule for ``name`` may read. A node that they lack is made up."""
    graph, structures = network.graph, network.structures
    later, random = graph.descendants([name]), np.random.default_rng(0)
    readable = [k for k in graph.variables if k not in later]
    rows = _spread(source, _MOST_ROWS) if len(source) else pd.DataFrame(index=range(_FEW_ROWS))
    given = [k for k in readable if k in rows.columns and rows[k].notna().any()]
    if (complete := complete_rows(rows, given)).size:
        rows = rows.iloc[complete]
    columns = {k: to_column(rows[k]) for k in given}
    for node in (k for k in readable if k in structures and k not in given):
        values = structures[node].example_values
        columns[node] = structures[node].to_column(random.choice(values, len(rows)))
    hidden = {v for s in structures.values() for v in s.outcome.variables} | {*graph.variables}
    typed = {k: conformed(network, k, column) for k, column in columns.items()}
    return rows.loc[:, ~rows.columns.isin(hidden)].assign(**typed)


def read_rule(network: Network, name: str, given: Callable[..., Any], source: pd.DataFrame) -> Rule:
    """Find what the function ``given`` reads, by trying it on rows of ``source``."""
    function, rows = _Function(name, given), _trial_rows(network, name, source)
    # Leave out a row, so that a full-length Series of the user's cannot pass for a computed one.
    few = _spread(rows, min(_FEW_ROWS, max(len(rows) - 1, 1)))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        with suppress(KeyError, AttributeError):  # the next call explains
            if isinstance(found := function.raw(few), pd.Series):
                is_counted = found.index.equals(pd.RangeIndex(len(few)))
                function = replace(function, is_unlabelled=is_counted)
        values = function(few)
        is_random = function.is_random(few, values)
        read = function.read_among(list(rows.columns.unique()), few, None if is_random else values)
        values = function(rows)
        expected = None if is_random else values
        if not function.gives(rows[read], expected):  # it reads more in a rare branch
            read = function.read_among(list(rows.columns.unique()), rows, expected)
        if not is_random:
            function.require_row_wise(rows, values)
        reads_index = not function.gives(rows[read].set_axis(-1 - np.arange(len(rows))), expected)
        values = checked_column(network, name, pd.Series(values))
    extra = [column for column in read if column not in network.graph.variables]
    reads = [column for column in read if column not in extra]
    others = source[extra] if extra or reads_index else None
    return Rule(network, function, reads, others, is_random, values)
