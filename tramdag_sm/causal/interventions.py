"""Reading ``do``, and passing an intervention down the graph."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.causal.graph import Graph
from tramdag_sm.causal.network import Network
from tramdag_sm.errors import listing, unknown
from tramdag_sm.fitting.sample import per_row
from tramdag_sm.fitting.structure import Structure
from tramdag_sm.formula.table import Column, Table, is_number, level_codes, missing_rows, to_column

_FEW_LEVELS = 30  # an ordinal node with more is a measurement, which may be set to any number


@dataclass(frozen=True, eq=False)
class Constant:
    """The same value for every row."""

    column: Column

    def __call__(self, table: Table) -> Column:
        return self.column[np.zeros(table.n_rows, np.intp)]


@dataclass(frozen=True, eq=False)
class Stored:
    """A value for each row, which the table holds under ``key``."""

    key: str

    def __call__(self, table: Table) -> Column:
        return table[self.key]


@dataclass(frozen=True, eq=False)
class Policy:
    """A function of what is known of a row, its own natural value included."""

    network: Network
    name: str
    function: Callable[[pd.DataFrame], Any]

    def __call__(self, table: Table) -> Column:
        known = {k: table[k] for k in self.network.graph.variables if k in table.columns}
        return self.apply(pd.DataFrame(known, pd.RangeIndex(table.n_rows), copy=True), table)

    def apply(self, frame: pd.DataFrame, table: Table) -> Column:
        """Return the checked values for the rows of ``frame``."""
        try:
            values = self.function(frame)
        except (KeyError, AttributeError) as error:
            raise ValueError(
                f"The function that sets {self.name!r} failed on {error}. It can read no "
                f"descendant of an intervention, only {listing(frame.columns)}."
            ) from error
        if np.ndim(values) == 0:
            values = [values] * len(frame)
        return checked_column(self.network, self.name, per_row(frame, values, self.name), table)


Setting = Constant | Stored | Policy
Do = Mapping[str, Setting]


def has_levels(structure: Structure) -> bool:
    """Whether a node takes only a few named or numbered values."""
    if structure.outcome.labels is not None:
        return True
    most = _FEW_LEVELS if structure.kind.name == "Polr" else 2
    return structure.is_discrete and structure.atoms.size <= most


def checked_column(network: Network, name: str, values: pd.Series, table: Table) -> Column:
    """Convert the values that ``name`` is set to, in the form in which ``table`` holds it."""
    if missing_rows(values) is not None:
        raise ValueError(f"A value that {name!r} is set to is missing (NaN).")
    column, structure = to_column(values.rename(name)), network.structures.get(name)
    if is_number(column) and not np.isfinite(column).all():
        raise ValueError(f"A value that {name!r} is set to is infinite.")
    like = table.columns.get(name)
    if structure is not None and has_levels(structure):
        column = structure.to_column(structure.atoms[level_codes(column, structure.levels, name)])
    elif structure is not None:
        column = structure.outcome.numbers(column)
    elif isinstance(like, pd.Categorical):
        codes = level_codes(column, like.categories.tolist(), name)
        column = pd.Categorical.from_codes(codes, dtype=like.dtype)
    elif like is not None and like.dtype == bool:
        column = level_codes(column, [False, True], name).astype(bool)
    alone = Table({name: column}, len(column))
    for child in network.structures.values():
        child.warn_outside(alone)
        for factor in child.predictors.factors:  # a child knows the levels of an exogenous parent
            if factor.expression.is_column and factor.expression.variables == [name]:
                factor.values(alone)
    return column


def check_targets(graph: Graph, do: Any) -> dict[str, Any]:
    """Return ``do`` as a dict whose keys are variables of the graph."""
    if do is not None and not isinstance(do, Mapping):
        raise TypeError(f"`do` must map variables to values, as in {{'x': 1}}, not {do!r}.")
    for name in do or ():
        if name not in graph.variables:
            raise ValueError(unknown("variable to intervene on", name, graph.variables))
    return dict(do or {})


def is_constant(value: Any) -> bool:
    """Whether a ``do`` value is the same for every row."""
    return not callable(value) and np.ndim(value) == 0


def store(table: Table, column: Column) -> tuple[Stored, Table]:
    """Add per-row values to ``table`` under a name that no variable has."""
    setting = Stored(f"\0set {len(table.columns)}")
    return setting, table.assign({setting.key: column})


def read_do(
    network: Network, do: Mapping[str, Any], table: Table, align: Callable[[Any, str], pd.Series]
) -> tuple[dict[str, Setting], Table]:
    """Check the values of ``do``. Per-row ones are aligned to ``table``, and added to it."""
    settings: dict[str, Setting] = {}
    for name, value in do.items():
        if callable(value):
            settings[name] = Policy(network, name, value)
        elif is_constant(value):
            settings[name] = Constant(checked_column(network, name, pd.Series([value]), table))
        else:
            column = checked_column(network, name, align(value, f"do[{name!r}]"), table)
            settings[name], table = store(table, column)
    return settings, table


def propagate(
    graph: Graph, names: Collection[str], do: Do, table: Table, draw: Callable[[str, Table], Table]
) -> Table:
    """Add the variables ``names`` to ``table``, each as ``do`` sets it or as ``draw`` makes it.

    A policy acts once everything that does not descend from a policy is known.
    """
    policies = [name for name, setting in do.items() if isinstance(setting, Policy)]
    reached = [graph.descendants([name]) for name in policies]
    depth = {name: sum(name in own for own in reached) for name in graph.variables if name in names}
    for _, members in groupby(sorted(depth, key=depth.__getitem__), depth.__getitem__):
        tier = list(members)
        for name in tier:
            if name in do and name not in policies:
                table = table.assign({name: do[name](table)})
            elif name in graph.parents:
                table = draw(name, table)
        table = table.assign({name: do[name](table) for name in tier if name in policies})
    return table
