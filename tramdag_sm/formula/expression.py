"""One factor of a formula: a column, or Python code on columns."""

import ast
import builtins
import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.formula.namespace import KNOWN, Categorized, Namespace
from tramdag_sm.formula.syntax import parse_code, quoted_name
from tramdag_sm.formula.table import Column, Table, is_number, to_column, unknown_column


class _Binder(ast.NodeTransformer):
    """Rewrite code to read columns and stateful transforms from private names."""

    def __init__(self, tree: ast.expr, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        self.columns, self.scope = columns, scope
        self.variables: list[str] = []
        self.used = Namespace()
        #: Each stateful transform's class and the call that teaches it, inner ones first.
        self.stateful: list[tuple[Any, ast.Call]] = []
        nodes = list(ast.walk(tree))
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def _column(self, name: str) -> ast.Name:
        if name not in self.columns:
            raise ValueError(unknown_column(name, self.columns))
        if name not in self.variables:
            self.variables.append(name)
        return ast.Name(f"_column{self.variables.index(name)}", ast.Load())

    def _resolve(self, name: str, called: bool) -> Any:
        # A caller's `C = 3` or `I = np.eye(2)` does not hide the formula's C() and I().
        if name in self.scope and (callable(self.scope[name]) or not called):
            value = self.scope[name]
            if value is not KNOWN.get(name, self) and not (name == "C" and _is_patsy(value)):
                return self.used.setdefault(name, value)
        if name in KNOWN or hasattr(builtins, name):
            return KNOWN.get(name)
        if called:
            hint = f" Write np.{name}." if hasattr(np, name) else ""
            raise ValueError(f"Unknown function {name!r} in the formula.{hint}")
        raise ValueError(unknown_column(name, self.columns))

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if node.id in self._local:
            return node
        if node.id in self.columns:
            return self._column(node.id)
        self._resolve(node.id, called=False)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := quoted_name(node)) is not None:
            return self._column(name)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if not isinstance(node.func, ast.Name) or node.func.id in self._local:
            node.func = self.visit(node.func)
            return node
        transform = getattr(self._resolve(node.func.id, True), "__patsy_stateful_transform__", None)
        if transform is not None:
            state = ast.Name(f"_state{len(self.stateful)}", ast.Load())
            teach = copy.copy(node)
            teach.func = ast.Attribute(state, "memorize_chunk", ast.Load())
            node.func = ast.Attribute(state, "transform", ast.Load())
            self.stateful.append((transform, teach))
        return node


def _is_patsy(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("patsy")


def _compile(node: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


class Expression:
    """A factor's code, bound to its columns and to what its transforms have learnt.

    Parameters
    ----------
    code : str
    columns : collection of str
        The names that are columns. A name that is called is never one.
    scope : mapping
        The caller's values for other names.
    states : list of dict, optional
        The attributes of stateful transforms that have already learnt.
    row_wise : bool
        False if a row's value depends on the other rows, as in ``x - x.mean()``.
    """

    def __init__(
        self,
        code: str,
        columns: Collection[str],
        scope: Mapping[str, Any],
        states: list[dict[str, Any]] | None = None,
        row_wise: bool = True,
    ) -> None:
        self.code, self.row_wise = code, row_wise
        self.variables, self.namespace = [code], Namespace()
        self.states: list[Any] = []
        self._program: Any = None
        self._lessons: list[Any] = []
        if code in columns:
            return
        tree = parse_code(code)
        binder = _Binder(tree, columns, scope)
        tree = binder.visit(tree)
        if not binder.variables:
            raise ValueError(unknown_column(code, columns))
        self.variables, self.namespace = binder.variables, binder.used
        self.states = [transform() for transform, _ in binder.stateful]
        for state, learnt in zip(self.states, states or (), strict=False):
            state.__dict__ = dict(learnt)
        self._lessons = [_compile(call) for _, call in binder.stateful]
        self._program = None if isinstance(tree, ast.Name) else _compile(tree)

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's transforms refuse to be pickled, but their attributes are plain data.
        states = [vars(state) for state in self.states]
        return Expression, (self.code, self.variables, self.namespace, states, self.row_wise)

    @property
    def is_column(self) -> bool:
        """Whether the code is one column, unchanged."""
        return self._program is None

    def _run(self, program: Any, table: Table) -> Any:
        scope = {**KNOWN, **self.namespace}
        scope.update((f"_state{k}", state) for k, state in enumerate(self.states))
        for k, name in enumerate(self.variables):
            scope[f"_column{k}"] = pd.Series(table[name], name=name, copy=True)
        try:
            with np.errstate(all="ignore"):  # the caller names values that are not finite
                return eval(program, scope)
        except Exception as error:
            raise ValueError(f"Could not evaluate {self.code!r}: {error}") from error

    def teach(self, index: int, table: Table) -> None:
        """Show some rows to one stateful transform; the earlier ones must have finished."""
        self._run(self._lessons[index], table)

    def learn(self, table: Table) -> Any:
        """Teach the stateful transforms, and return the values in ``table``."""
        for index, state in enumerate(self.states):
            self.teach(index, table)
            state.memorize_finish()
        result = self.evaluate(table)
        if not self.is_column:
            self.row_wise = self._agrees_alone(table, bare_values(result))
        return result

    def _agrees_alone(self, table: Table, whole: Column) -> bool:
        """Whether some rows get the same values without the others."""
        picked = np.linspace(0, table.n_rows - 1, 7).astype(int)
        if is_number(first := table[self.variables[0]]):  # extremes expose medians and ranks
            picked = np.append(picked[:2], [first.argmin(), first.argmax(), first.argmax()])
        try:
            alone, together = bare_values(self.evaluate(table.take(picked))), whole[picked]
        except ValueError:
            return False
        if is_number(alone) and is_number(together) and alone.shape == together.shape:
            return bool(np.allclose(alone, together, 1e-9, 1e-12 * np.abs(together).max(), True))
        return list(alone) == list(together)

    def evaluate(self, table: Table) -> Any:
        """Return a ``Column``, a matrix with a row for each row, or a ``Categorized``."""
        if self.is_column:
            return table[self.variables[0]]
        result = self._run(self._program, table)
        if isinstance(result, Categorized):
            return replace(result, values=self._as_column(result.values, table.n_rows))
        return self._as_column(result, table.n_rows)

    def _as_column(self, result: Any, n_rows: int) -> Column:
        if np.shape(result)[:1] != (n_rows,) or np.ndim(result) > 2:
            raise ValueError(
                f"{self.code!r} does not give one value per row. Put everything that varies by "
                "row into the data frame."
            )
        if np.ndim(result) == 2:
            return np.asarray(result, dtype=float)
        series = pd.Series(result, name=self.code, copy=False)
        if (absent := int(series.isna().sum())) > 0:
            raise ValueError(
                f"{self.code!r} is undefined (NaN) in {absent} of {n_rows} rows, although "
                f"{' and '.join(map(repr, self.variables))} has a value there."
            )
        return to_column(series)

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
