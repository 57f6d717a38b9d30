"""Factors: expressions, with what the fitted data showed them to be."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing
from tramdag_sm.formula.code import column_name, parse_code
from tramdag_sm.formula.expression import Expression, bare_values
from tramdag_sm.formula.namespace import Categorized
from tramdag_sm.rows.table import (
    Table,
    find_levels,
    is_number,
    level_codes,
    refuse_dates,
    refuse_numbers_as_text,
    refuse_stray_spellings,
    seen_levels,
    split_declared,
    widened,
)

_FEW_LEVELS = 12  # text with more levels than this, that looks like numbers, is a slip


@dataclass(frozen=True, eq=False)
class Factor:
    """A numeric factor of ``width`` columns, or a categorical one with ``levels``."""

    expression: Expression
    levels: list[Any] | None = None
    width: int = 1
    #: Declared levels without rows, which get no coefficient.
    empty_levels: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The factor's code."""
        return self.expression.code

    @property
    def column(self) -> str | None:
        """The column that the factor is, bare or within ``C()``; None if it computes something."""
        if self.expression.is_column:
            return self.expression.variables[0]
        match parse_code(self.name):
            case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
                return column_name(ast.unparse(inner))
        return None

    def values(self, table: Table) -> Array:
        """Return the level codes, or the numbers: one per row, or rows by ``width``.

        Where a model's draw leaves the factor undefined, the nearest fitted value stands in.
        """
        drawn = [k for k in self.expression.variables if k in table.drawn and is_number(table[k])]
        if not drawn or self.expression.is_column:
            return self._values(table)
        inside = {name: np.clip(table[name], *table.drawn[name]) for name in drawn}
        rows = np.any([inside[name] != table[name] for name in drawn], axis=0).nonzero()[0]
        if not rows.size:
            return self._values(table)
        values = np.array(self._values(table.assign(inside)))
        with suppress(ValueError):
            outside = self._values(table.take(rows), strict=False)
            valid = self._are_defined(outside)
            values = values.astype(np.result_type(values, outside))
            values[rows[valid]] = outside[valid]
        return values

    def _are_defined(self, values: Array) -> Array:
        defined = np.isfinite(values) if self.levels is None else values >= 0
        return np.asarray(defined.reshape(len(values), -1).all(axis=1))

    def is_defined(self, table: Table) -> Array:
        """Flag the rows that have a finite value, or a known level."""
        flags, expression = self._are_defined(self._values(table, strict=False)), self.expression
        return flags & ~expression.lacking(table) if expression.optional else flags

    def _values(self, table: Table, strict: bool = True) -> Array:
        column = bare_values(self.expression.evaluate(table, strict))
        if self.levels is not None:
            if strict:
                return level_codes(column, self.levels, self.name)
            return find_levels(column, self.levels)
        if isinstance(column, pd.Categorical):
            column = np.asarray(column)
        if not (is_number(column) or column.dtype == bool):
            raise ValueError(
                f"{self.name!r} was numeric in the fitted data, but here it holds values such "
                f"as {listing(column[:3].tolist())}."
            )
        if column.size != self.width * table.n_rows:  # the kernels check no size
            raise ValueError(f"{self.name!r} had {self.width} columns in the fitted data.")
        return widened(column.reshape(-1) if self.width == 1 else column)


def learn_factor(expression: Expression, table: Table) -> tuple[Factor, Any]:
    """Find a factor's kind and levels. Also returns the contrast that ``C()`` asked for."""
    result, name = expression.learn(table), expression.code
    column = bare_values(result)
    declared = result if isinstance(result, Categorized) else None
    if declared is None and is_number(column):
        return Factor(expression, width=column.shape[1] if column.ndim == 2 else 1), None
    if declared is None:
        refuse_dates(column, name)
    levels, empty = seen_levels(column)
    if declared is not None and declared.levels is not None:
        levels, empty = split_declared(column, list(declared.levels), name)
    elif declared is None and not isinstance(column, pd.Categorical):
        if len(levels) > _FEW_LEVELS:
            refuse_numbers_as_text(levels, name, f"; write C({name}) if they are categories")
        refuse_stray_spellings(levels, name)
    return Factor(expression, levels, empty_levels=empty), declared and declared.contrast
