"""Rewriting a factor's code to read its columns, and what it has learnt, from private names."""

import ast
import builtins
import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from patsy.splines import BS

from tramdag_sm.formula.habits import is_patsy
from tramdag_sm.formula.namespace import KNOWN, Namespace
from tramdag_sm.formula.splines import ExtendedBS
from tramdag_sm.formula.syntax import quoted_name
from tramdag_sm.formula.table import unknown_column

#: Code that calls one of these says itself what a missing value means.
_BLANK_HANDLERS = frozenset(
    {"fillna", "combine_first", "nan_to_num", "fmax", "fmin", "ffill", "bfill", "interpolate"}
    | {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
)
_ARITHMETIC = (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)


def _method(owner: str, name: str) -> ast.Attribute:
    return ast.Attribute(ast.Name(owner, ast.Load()), name, ast.Load())


def _names(nodes: Iterable[ast.AST]) -> list[str]:
    return [own.id for node in nodes for own in ast.walk(node) if isinstance(own, ast.Name)]


def _words(node: ast.AST) -> set[str]:
    return {getattr(own, "attr", getattr(own, "id", "")) for own in ast.walk(node)}


class Binder(ast.NodeTransformer):
    """Binds the code ``tree`` to ``columns`` and to the caller's ``scope``.

    Saved files name what was learnt by the order in which this class meets it.

    Attributes
    ----------
    tree : ast.expr
        The rewritten code.
    variables : list of str
        The columns that it reads.
    used : Namespace
        The caller's values that it reads.
    stateful : list
        Each stateful transform's class and the call that teaches it, inner ones first.
    fills : list of ast.expr
        The parts that deal with missing values. A row is incomplete if one is still missing.
    """

    def __init__(self, tree: ast.expr, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        self.columns, self.scope = columns, scope
        self.variables: list[str] = []
        self.used = Namespace()
        self.stateful: list[tuple[Any, ast.Call]] = []
        self.fills: list[ast.expr] = []
        self._handled: set[str] = set()
        self._in_branches: Counter[str] = Counter()
        self._n_keys = 0
        nodes = list(ast.walk(tree))
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.tree = self.visit(tree)

    def _columns_among(self, names: Collection[str]) -> list[str]:
        return [name for k, name in enumerate(self.variables) if f"_column{k}" in names]

    @property
    def optional(self) -> list[str]:
        """The columns whose missing values the code deals with."""
        counts = Counter(_names([self.tree]))
        unchosen = {name for name, count in self._in_branches.items() if count == counts[name]}
        return self._columns_among(self._handled | unchosen)

    @property
    def compared(self) -> list[str]:
        """The columns in a comparison, which would take a missing value for false."""
        tests = (node for node in ast.walk(self.tree) if isinstance(node, ast.Compare))
        return self._columns_among(_names(tests))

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
            if value is not KNOWN.get(name, self) and not (name == "C" and is_patsy(value)):
                return self.used.setdefault(name, value)
        if name in KNOWN or hasattr(builtins, name):
            return KNOWN.get(name)
        if called:
            hint = f" Write np.{name}." if hasattr(np, name) else ""
            raise ValueError(f"Unknown function {name!r} in the formula.{hint}")
        raise ValueError(unknown_column(name, self.columns))

    def _lookup(self, node: ast.expr) -> Any:
        """The value of a dotted name from outside the data, or None."""
        if isinstance(node, ast.Attribute):
            return getattr(self._lookup(node.value), node.attr, None)
        name = getattr(node, "id", "")
        return self.used.get(name, KNOWN.get(name))

    def _key(self) -> ast.Constant:
        self._n_keys += 1
        return ast.Constant(str(self._n_keys))

    def _kept(self, node: ast.expr) -> ast.expr:
        """Pass through the memory a part that may summarise the rows. Their count is no summary."""
        words = _words(node)
        if not self._columns_among(words) or words & {"len", "size", "shape", *self._local}:
            return node
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        compute = ast.Lambda(no_arguments, node)
        return ast.Call(_method("_memory", "keep"), [self._key(), compute], [])

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if node.id in self._local:
            return node
        if node.id in self.columns:
            return self._column(node.id)
        self._resolve(node.id, called=False)
        return node

    def visit_Attribute(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        return self._kept(node)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := quoted_name(node)) is not None:
            return self._column(name)
        n_fills, n_stateful = len(self.fills), len(self.stateful)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if not isinstance(node.func, ast.Name) or node.func.id in self._local:
            is_method = isinstance(node.func, ast.Attribute)
            visit: Any = self.generic_visit if is_method else self.visit  # a method is no summary
            node.func = visit(node.func)
            function = self._lookup(node.func)
        else:
            function = self._resolve(node.func.id, called=True)
            if transform := getattr(function, "__patsy_stateful_transform__", None):
                return self._transformed(node, ExtendedBS if transform is BS else transform)
            if function is KNOWN.get(node.func.id, self):  # never the caller's C or I
                node.func = ast.Name(f"_known_{node.func.id}", ast.Load())
                return node
        if function is pd.cut or function is pd.qcut:
            node.args = [self._key(), node.func, *node.args]
            node.func = _method("_memory", "cut")
            return node
        kept = self._kept(node)
        # Rows are chosen before any transform has learnt.
        if len(self.stateful) == n_stateful and not self._local.intersection(_names([node])):
            self._note_blanks(node, function, kept, n_fills)
        return kept

    def _transformed(self, node: ast.Call, transform: Any) -> ast.Call:
        state, teach = f"_state{len(self.stateful)}", copy.copy(node)
        teach.func, node.func = _method(state, "memorize_chunk"), _method(state, "transform")
        self.stateful.append((transform, teach))
        return node

    def _note_blanks(self, call: ast.Call, function: Any, kept: ast.expr, n_outer: int) -> None:
        """Note a call that deals with missing values, or that may not choose them."""
        name = getattr(call.func, "attr", getattr(function, "__name__", ""))
        inside = getattr(getattr(function, "__code__", None), "co_names", ())
        is_users = not str(getattr(function, "__module__", "")).startswith(("numpy", "pandas"))
        if name in _BLANK_HANDLERS or (is_users and _BLANK_HANDLERS.intersection(inside)):
            self._handled.update(_names([call]))
            self.fills[n_outer:] = [kept]
        elif function is np.where:
            plain = (
                b for b in call.args[1:] if all(isinstance(n, _ARITHMETIC) for n in ast.walk(b))
            )
            self._in_branches.update(_names(plain))
            self.fills.append(kept)
