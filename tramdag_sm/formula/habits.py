"""Spellings from R and from arithmetic that a formula would read as something else."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from patsy import PatsyError
from patsy.parse_formula import parse_formula

_CATEGORIES = "Write C(g) for categories."
_SPLINE = "Write cr(x, df=4) for a natural spline, or cs(x) to have its smoothness chosen."
#: What to write in place of R's functions.
R_FUNCTIONS = {
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered"), _CATEGORIES),
    **dict.fromkeys(("ns", "rcs"), _SPLINE),
    **dict.fromkeys(("s", "pspline"), "Write cs(x) for a smooth term."),
    "cluster": "Leave it out, and call fit(cov_type='cluster', cov_kwds={'groups': 'g'}).",
    "frailty": "Write (1 | g) for a log-normal frailty.",
    "poly": "Write x + I(x**2) for a polynomial, or cs(x) for a smooth term.",
    "strata": "Strata go left of `~`, as in `Surv(time, event) | C(g) ~ x`.",
    "offset": "Put the offset in a column, and pass its name as `offset=` beside the formula.",
    "relevel": "Write C(g, Treatment('level')) to choose the reference level.",
    "interaction": "Write a:b, or a + b among the strata.",
    "ifelse": "Write np.where(condition, a, b).",
    "cut": "Write pd.cut(x, edges).",
    "as.numeric": "Write x.astype(float).",
    "is.na": "Write x.isna().",
    "cbind": "Give counts a row for each outcome, and pass them as `freq_weights=`.",
}
_CALL = re.compile(r"(?<![\w.])([A-Za-z][\w.]*)\s*\(")
#: A string literal.
QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")


def refuse_foreign_calls(text: str, scope: Mapping[str, Any]) -> None:
    """Raise if ``text`` calls one of R's functions, or a ``C`` or ``I`` of the caller's."""
    for name in _CALL.findall(QUOTED.sub("", text)):
        value = scope.get(name)
        # After `from numpy import *`, `poly` is a function too, but not the one that is meant.
        if name in R_FUNCTIONS and (not callable(value) or value is np.poly):
            raise ValueError(f"{name}() in {text!r} is R's spelling. {R_FUNCTIONS[name]}")
        if name in ("C", "I") and callable(value) and not is_patsy(value):
            raise ValueError(
                f"{name}() in {text!r} could be the formula's or your own {name!r}. For the "
                f"formula's, `del {name}` or pass `eval_env={{}}`; for yours, give it another name."
            )


def is_patsy(value: Any) -> bool:
    """Whether ``value`` was imported from patsy."""
    return str(getattr(value, "__module__", "")).startswith("patsy")


def _refuse_random_effects(text: str) -> None:
    """Raise if a ``|`` stands in brackets that only group terms, as in ``(1 | g)``."""
    is_grouping: list[bool] = []
    for token in re.findall(r"[\w)\]]\s*\(|[(\[{|)\]}]", QUOTED.sub("_", text)):
        if token[0] in ")]}":
            del is_grouping[-1:]
        if token[-1] in "([{":
            is_grouping.append(token == "(")
        elif token == "|" and is_grouping and all(is_grouping):
            raise ValueError(
                "a random term such as `(1 | g)` is added to the shift's other terms, and stands "
                "nowhere else. A logical or goes inside I()"
            )


def _is_exclusive_or(code: str) -> bool:
    """Whether every ``^`` in ``code`` joins two comparisons."""
    try:
        nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
    except SyntaxError:
        return False
    carets = [n for n in nodes if isinstance(n, ast.BinOp) and isinstance(n.op, ast.BitXor)]
    return all(isinstance(side, ast.Compare) for n in carets for side in (n.left, n.right))


def _refuse_caret(code: str) -> None:
    """Raise for a ``^`` that Python would read as an exclusive or of bits."""
    if "^" in QUOTED.sub("", code) and not _is_exclusive_or(code):
        raise ValueError(
            "`^` is not a power in Python. Write I(x**2) for a square, (a + b)**2 for all "
            "interactions of two, and `!=` for an exclusive or"
        )


def _is_sum(node: Any) -> bool:
    """Whether a part of patsy's parse tree may stand for several terms."""
    return node.type in ("+", "*", "/", "**") or any(map(_is_sum, node.args))


def _check_operators(node: Any) -> None:
    for argument in node.args:
        _check_operators(argument)
    if not node.args:
        _refuse_caret(node.origin.relevant_code())
    if len(node.args) < 2:
        return
    (left, right), product = node.args, node.type in ("*", ":")
    codes = [side.origin.relevant_code() for side in node.args]
    if (
        (node.type == "**" and not _is_sum(left))  # x**2
        or (product and codes[0] == codes[1] and not _is_sum(left))  # x*x
        or (node.type in ("*", "/") and {left.type, right.type} & {"ONE", "NUMBER"})  # x/10
    ):
        wanted = f" {'*' if product else node.type} ".join(codes)
        raise ValueError(f"`{node.type}` joins terms here, and does not compute. Write I({wanted})")


def refuse_misread_operators(text: str, is_response: bool) -> None:
    """Raise for a stray ``|``, ``x^2``, and arithmetic that patsy would drop, such as ``x**2``."""
    _refuse_random_effects(text)
    try:
        root = parse_formula(text).args[-1]
    except PatsyError:
        _refuse_caret(text)
        raise
    if is_response and root.args:
        raise ValueError(
            f"it needs exactly one outcome left of `~`. For arithmetic, write I({text.strip()})"
        )
    _check_operators(root)
