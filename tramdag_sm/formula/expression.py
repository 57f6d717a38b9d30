"""One factor of a formula: a column, or Python code on columns."""

import ast
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from tramdag_sm.arrays import Array
from tramdag_sm.formula.binding import Binder, Memory
from tramdag_sm.formula.code import parse_code
from tramdag_sm.formula.namespace import KNOWN, Categorized, Namespace
from tramdag_sm.formula.unknowns import HELPERS
from tramdag_sm.rows.column_types import ColumnType
from tramdag_sm.rows.table import (
    Column,
    Table,
    is_number,
    is_single,
    same_values,
    telling_rows,
    to_column,
    unknown_column,
    widened,
)

_FUNCTIONS = {**KNOWN, **HELPERS, **{f"_known_{name}": value for name, value in KNOWN.items()}}


def _compile(node: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def _plain_series(column: Column, name: str) -> pd.Series:
    """Copy a column. Arrow text becomes objects, so that its comparisons allow arithmetic."""
    series = pd.Series(column, name=name, copy=True)
    if getattr(series.dtype, "na_value", None) is pd.NA and is_string_dtype(series.dtype):
        return pd.Series(series.to_numpy(object, na_value=np.nan), name=name, dtype=object)
    return series


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether bound code gives the same on arrays of numbers as on pandas' slower series."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow(), right):
            return _is_arithmetic(left) and _is_arithmetic(right)
        case (
            ast.Call(ast.Name("_known_I" | "_known_C"), [inner], [])
            | ast.Call(ast.Attribute(ast.Name("np"), "log" | "log1p" | "sqrt"), [inner], [])
            | ast.Call(ast.Attribute(ast.Name("_memory")), [_, ast.Lambda(body=inner)])
        ):
            return _is_arithmetic(inner)
    return isinstance(node, ast.Name | ast.Constant)


class BlankError(ValueError):
    """A term needs a value that a row lacks."""


class Expression:
    """A factor's code, bound to its columns and to what it has learnt from the fitted rows.

    Parameters
    ----------
    code : str
    columns : collection of str
        The names that are columns. A name that is called is never one.
    scope : mapping
        The caller's values for other names.

    Attributes
    ----------
    variables, optional : list of str
        The columns that it reads, and those of them that may have missing values.
    states : list
        Its stateful transforms.
    types : dict
        The type of each variable in the fitted rows.
    learnt : dict
        The summaries of the fitted rows that it uses, such as ``x.min()``.
    row_wise : bool
        False if a row's value depends on the other rows all the same, as in ``x.rank()``.
    is_end : bool
        Whether it is an end of an ``Interval``, which a blank leaves open.
    """

    def __init__(self, code: str, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        self.code, self.row_wise, self.is_end, self._chooses = code, True, False, False
        self.variables, self.namespace = [code], Namespace()
        self.optional: list[str] = []
        self.compared: list[str] = []
        self.states: list[Any] = []
        self.types: dict[str, ColumnType] = {}
        self.learnt: dict[str, Any] = {}
        self._program: Any = None
        self._lessons: list[Any] = []
        self._unknown: Any = None
        self._is_arithmetic = False
        if code in columns:
            return
        binder = Binder(parse_code(code), columns, scope)
        if not binder.variables:
            hint = f" It is a variable of yours: pass `data.assign({code}={code})`."
            raise ValueError(unknown_column(code, columns) + hint * (code in binder.used))
        self.variables, self.namespace = binder.variables, binder.used
        self.optional, self.compared = binder.optional, binder.compared
        self.states = [transform() for transform, _ in binder.stateful]
        self._lessons = [_compile(call) for _, call in binder.stateful]
        self._unknown, self._chooses = _compile(binder.unknown), binder.chooses
        self._program = None if isinstance(binder.tree, ast.Name) else _compile(binder.tree)
        self._is_arithmetic = not self.namespace and _is_arithmetic(binder.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's transforms refuse to be pickled, but their attributes are plain data.
        fitted = {k: vars(self)[k] for k in ("optional", "types", "learnt", "row_wise", "is_end")}
        states = [vars(state) for state in self.states]
        return Expression, (self.code, self.variables, self.namespace), (fitted, states)

    def __setstate__(self, state: tuple[dict[str, Any], list[dict[str, Any]]]) -> None:
        vars(self).update(state[0])
        for transform, attributes in zip(self.states, state[1], strict=True):
            transform.__dict__ = dict(attributes)

    @property
    def is_column(self) -> bool:
        """Whether the code is one column, unchanged."""
        return self._program is None

    def _typed(self, table: Table) -> Table:
        """Take the variables, each in the type that it was fitted with."""
        cast = {name: kind.cast(table[name], name) for name, kind in self.types.items()}
        return table.select(self.variables).assign(cast)

    def _run(
        self, program: Any, table: Table, memory: Memory | None = None, on_arrays: bool = False
    ) -> Any:
        scope = {**_FUNCTIONS, **self.namespace, "_memory": memory or Memory(self.learnt)}
        scope.update((f"_state{k}", state) for k, state in enumerate(self.states))
        for k, name in enumerate(self.variables):
            scope[f"_column{k}"] = table[name] if on_arrays else _plain_series(table[name], name)
        try:
            with np.errstate(all="ignore"):  # the caller names values that are not finite
                return eval(program, scope)
        except Exception as error:
            raise ValueError(f"Could not evaluate {self.code!r}: {error}") from error

    def teach(self, index: int, table: Table, memory: Memory | None = None) -> None:
        """Show some rows to one stateful transform; the earlier ones must have finished."""
        self._run(self._lessons[index], table, memory)

    def summarises(self, table: Table) -> bool:
        """Whether the code takes some summary of the rows, such as their mean."""
        memory = Memory({}, table.n_rows)
        with suppress(ValueError):  # it may take one before it fails
            self._run(self._program, table, memory)
        return bool(memory.learnt)

    def learn(self, table: Table) -> Any:
        """Learn the types, the transforms and the summaries. Returns the values in ``table``."""
        found = {name: ColumnType.of(table[name], ".cat" in self.code) for name in self.variables}
        self.types = found | self.types  # a DAG may have stated an order
        if self.is_column:
            return self.evaluate(table)
        self.learnt = {}
        memory = Memory(self.learnt, table.n_rows)
        for index, state in enumerate(self.states):
            self.teach(index, table, memory)
            state.memorize_finish()
        result = self.evaluate(table, memory=memory)
        self.row_wise = self._agrees_alone(table, bare_values(result))
        if not self.row_wise:  # the supposed summaries may hold single rows' values
            self.learnt = {}
        return result

    def _agrees_alone(self, table: Table, whole: Column) -> bool:
        """Whether some test rows keep their values when each is evaluated without the others."""
        table = table.select(self.variables)
        for row in telling_rows([whole, *table.columns.values()]):
            alone = table.take(twice := np.array([row, row]))
            declared = {k: c for k, c in alone.columns.items() if isinstance(c, pd.Categorical)}
            alone = alone.assign({k: c.remove_unused_categories() for k, c in declared.items()})
            try:
                if not same_values(bare_values(self.evaluate(alone)), whole[twice]):
                    return False
            except ValueError:
                return False
        return True

    def evaluate(self, table: Table, strict: bool = True, memory: Memory | None = None) -> Any:
        """Return a ``Column``, a matrix with a row for each row, or a ``Categorized``.

        Unless ``strict``, a row may get NaN although it has every variable.
        """
        if self.is_column:
            return table[self.variables[0]]
        typed = self._typed(table)
        columns = typed.columns.values()
        if self._is_arithmetic and all(is_number(c) and not is_single(c) for c in columns):
            result = self._run(self._program, typed, memory, on_arrays=True)
            if not (strict and np.isnan(bare_values(result)).any()):
                return result
        if strict and not self.is_end:
            self._refuse_blanks(typed)
        result = self._run(self._program, typed, memory)
        values = self._as_column(bare_values(result), typed, strict)
        if isinstance(result, Categorized):
            return replace(result, values=values)
        singles = [name for name, column in typed.columns.items() if is_single(column)]
        if not singles or not (is_number(values) and values.dtype.kind == "f"):
            return values
        # Comparisons are made in single precision, as in pandas. Where double precision gives
        # the same result up to rounding, its result is used.
        doubled = typed.assign({name: np.asarray(table[name], dtype=float) for name in singles})
        precise = self._as_column(self._run(self._program, doubled), doubled, False)
        rounded = np.isclose(precise, values, 1e-3, 0.0) | np.isinf(values)
        return np.where(rounded, precise, widened(values))

    def _as_column(self, result: Any, table: Table, strict: bool) -> Column:
        if np.shape(result)[:1] != (table.n_rows,) or np.ndim(result) > 2:
            raise ValueError(
                f"{self.code!r} does not give one value per row. Put everything that varies by "
                "row into the data frame."
            )
        if np.ndim(result) == 2:
            return np.asarray(result, dtype=float)
        series = pd.Series(result, name=self.code, copy=False)
        # An end of an Interval may be blank on purpose, or because its variable is.
        if strict and not (self.is_end and self._chooses):
            absent = series.isna().to_numpy()
            for name in self.optional if self.is_end and absent.any() else ():
                absent = absent & ~pd.isna(table[name])
            if absent.any():
                sees_blanks = self.states and self.optional
                hint = " A transform cannot learn from blanks." if sees_blanks else ""
                raise ValueError(
                    f"{self.code!r} is undefined (NaN) in {absent.sum()} of {table.n_rows} rows, "
                    f"although {' and '.join(map(repr, self.variables))} has a value there.{hint}"
                )
        return to_column(series)

    def lacking(self, table: Table) -> Array:
        """Flag the rows whose value rests on a missing one."""
        typed = self._typed(table)
        if self._unknown is not None:
            flags = self._run(self._unknown, typed)
            if np.size(flags) == typed.n_rows:
                return np.ravel(flags)
        return np.any([pd.isna(column) for column in typed.columns.values()], axis=0)

    def _refuse_blanks(self, table: Table) -> None:
        """Raise if a row needs a blank value, as it may once an intervention switches a branch."""
        blank = [name for name in self.optional if pd.isna(table[name]).any()]
        if blank and self.lacking(table).any():
            raise BlankError(
                f"{self.code!r} needs {blank[0]!r} where that is missing, once other values are "
                "set or drawn. Fill in what it would be there, or drop those rows before fitting."
            )

    def require_row_wise(self) -> None:
        """Raise unless the code can be applied to other rows than the fitted ones."""
        if not self.row_wise:
            raise ValueError(
                f"{self.code!r} gives a row a value that depends on the other rows, so it would "
                "mean something else on new data. Use center() or standardize(), or compute the "
                "column before fitting."
            )


def bare_values(result: Any) -> Column:
    """Return an expression's values, without the ``C()`` around them."""
    return result.values if isinstance(result, Categorized) else result
