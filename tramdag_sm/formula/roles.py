"""Telling a factor's columns from the caller's constants, before there are data to say."""

import ast
import builtins
from collections import ChainMap
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.formula.code import column_name, parse_code, possible_columns, quoted_name
from tramdag_sm.formula.namespace import KNOWN

_SEQUENCES = (np.ndarray, pd.Series, pd.api.extensions.ExtensionArray, list, range)
_MOST_KNOTS = 30  # an argument with more values than this has one for each row


def _is_column(node: ast.Name, parent: ast.AST | None, scope: Mapping[str, Any]) -> bool:
    """Whether the caller's value of this name is a column's copy, or makes no sense here."""
    value = scope[node.id]
    is_sequence = isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) == 1
    is_code = callable(value) or isinstance(value, ModuleType)
    is_long = is_sequence and len(value) > _MOST_KNOTS
    match parent:
        case ast.Attribute(attr=attribute):
            return is_long or not hasattr(value, attribute)
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[last]) if last is node:
            return False
        case ast.BinOp() | ast.UnaryOp() | ast.Compare():
            return is_sequence or is_code
        case ast.Call(func=ast.Name(id="C"), args=[first, *_]):  # the rest is its coding
            return first is node
        case ast.Call(func=ast.Attribute(value=owner)) if not isinstance(
            scope.get(getattr(owner, "id", "")), ModuleType
        ):  # a method's option, as in x.isin(codes) or x.astype(float)
            return is_long and parent.func.attr not in ("map", "isin")  # type: ignore[attr-defined]
        case ast.Call(args=[first, *_]):
            return is_long or value is KNOWN["C"] or (first is node and (is_sequence or is_code))
    return False


def likely_columns(code: str, scope: Mapping[str, Any], columns: Collection[str]) -> list[str]:
    """List the columns in ``code``, given the caller's ``scope`` and some known ``columns``.

    In a fit, a column hides the caller's value of the same name. Here that is judged by the
    value and its place, since scripts often keep the arrays from which they built the data.
    """
    if (name := column_name(code)) is not None:
        return [name]
    known: Mapping[str, Any] = ChainMap(dict(scope), KNOWN, vars(builtins))
    nodes, local, found = list(ast.walk(parse_code(code))), set(), set()
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    for node in nodes:
        match node:
            case ast.arg(arg=bound) | ast.Name(id=bound, ctx=ast.Store()):
                local.add(bound)  # by a lambda or a comprehension
            case ast.Name(id=word) if getattr(parents.get(node), "func", None) is not node:
                if (
                    word in columns
                    or word not in known
                    or _is_column(node, parents.get(node), known)
                ):
                    found.add(word)
    found = found - local | {quoted_name(node) or "" for node in nodes}
    names = [name for name in possible_columns(code) if name in found or name not in local]
    # Every factor reads some column.
    plain = [name for name in names if not isinstance(known.get(name), ModuleType)]
    return [name for name in names if name in found] or plain[:1]
