"""Events such as ``mRS_3m <= 2 and sex == "f"``, interpreted without running any code."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import unknown
from tramdag_sm.formula.code import quoted_name

_MAX_LENGTH = 2000
_SYMBOL = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[&|~\n]""")
_WORDS = {"&": " and ", "|": " or ", "~": " not ", "\n": " "}  # with the precedence of words
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS = {"abs": np.abs, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}

#: For each variable that is not a number: its levels, and whether they are in order.
Scales = Mapping[str, tuple[list[Any], bool]]


@dataclass(frozen=True)
class Operation:
    """A variable's name, a number, or a numpy function of other terms."""

    head: Any
    arguments: tuple["Operation", ...] = ()

    @property
    def variables(self) -> list[str]:
        """The variables that it reads."""
        names = [self.head] if isinstance(self.head, str) else []
        return list(dict.fromkeys(names + [v for term in self.arguments for v in term.variables]))

    def evaluate(self, numbers: Mapping[str, Array]) -> Any:
        """Return its value, given each variable's numbers or level codes."""
        if not self.arguments:
            return numbers[self.head] if isinstance(self.head, str) else self.head
        with np.errstate(all="ignore"):
            return self.head(*(term.evaluate(numbers) for term in self.arguments))

    def given(self, name: str, value: float) -> "Operation":
        """Put a number in the place of a variable."""
        if self.head == name:
            return Operation(value)
        return Operation(self.head, tuple(term.given(name, value) for term in self.arguments))

    def thresholds(self, name: str) -> list["Operation"] | None:
        """List what ``name`` is compared with; None if it is also used outside a comparison."""
        if self.head in _COMPARISONS.values():
            for one, other in (self.arguments, self.arguments[::-1]):
                if one.head == name and name not in other.variables:
                    return [other]
        parts = [term.thresholds(name) for term in self.arguments]
        if self.head == name or None in parts:
            return None
        return list(dict.fromkeys(term for part in parts for term in part or ()))


def _joined(function: Callable[..., Any], terms: list[Operation]) -> Operation:
    return reduce(lambda left, right: Operation(function, (left, right)), terms)


def _to_single(term: Operation) -> Operation:
    """Round a constant to single precision."""
    with np.errstate(over="ignore"):
        return term if term.variables else Operation(float(np.float32(term.evaluate({}))))


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else quoted_name(node)


class Event:
    """The syntax of an event in the variables ``known``, of which ``singles`` are float32."""

    def __init__(self, text: str, known: Collection[str], singles: Collection[str] = ()) -> None:
        if not isinstance(text, str):
            raise TypeError(f"An outcome is a node's name or an event, not {text!r}.")
        self.text, self._singles = text, singles
        code = _SYMBOL.sub(lambda match: _WORDS.get(match[0], match[0]), text).strip()
        if len(code) > _MAX_LENGTH:
            raise self._error(f"it is longer than {_MAX_LENGTH} characters")
        try:
            self._tree = ast.parse(code, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error(
                "it is neither a node nor a comparison. Test equality with ==, and write a name "
                "with spaces or signs as Q('my name')"
            ) from None
        nodes = list(ast.walk(self._tree))
        called = {id(n) for c in nodes if isinstance(c, ast.Call) for n in ast.walk(c.func)}
        names = (_name(node) for node in nodes if id(node) not in called)
        self.variables = [name for name in dict.fromkeys(names) if name is not None]
        if not self.variables:
            raise self._error("it compares no variable; an event calls no methods")
        for name in self.variables:
            if name not in known:
                raise ValueError(unknown("variable", name, known))

    @property
    def bare_name(self) -> str | None:
        """The variable, if the text is nothing more."""
        return _name(self._tree)

    def _error(self, reason: str) -> ValueError:
        return ValueError(f"Bad event {self.text[:200]!r}: {reason}.")

    def compile(self, scales: Scales) -> Operation:
        """Return the event as a function of numbers and level codes."""
        try:
            term = self._truth(self._tree, scales)
            term.evaluate(dict.fromkeys(self.variables, np.zeros(1)))
            hash(term)
        except (RecursionError, OverflowError):
            raise self._error("it is nested too deeply, or has too large a number") from None
        return term

    def _truth(self, node: ast.expr, scales: Scales) -> Operation:
        match node:
            case ast.BoolOp(op, values):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return _joined(join, [self._truth(value, scales) for value in values])
            case ast.UnaryOp(ast.Not(), operand):
                return Operation(np.logical_not, (self._truth(operand, scales),))
            case ast.Compare(left, ops, others):
                links = zip(ops, pairwise([left, *others]), strict=True)
                return _joined(np.logical_and, [self._test(op, *ab, scales) for op, ab in links])
        if _name(node) is None:
            raise self._error(f"`{ast.unparse(node)}` is not a comparison")
        return Operation(np.not_equal, (self._number(node, scales), Operation(0.0)))

    def _test(self, op: ast.cmpop, left: ast.expr, right: ast.expr, scales: Scales) -> Operation:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise self._error("`in` needs a list of values")
            tests = [self._test(ast.Eq(), left, item, scales) for item in right.elts]
            found = _joined(np.logical_or, tests)
            return found if isinstance(op, ast.In) else Operation(np.logical_not, (found,))
        if type(op) not in _COMPARISONS:
            raise self._error("test equality with ==")
        name = next((k for k in map(_name, (left, right)) if k is not None and k in scales), None)
        if name is None:
            sides = (self._number(left, scales), self._number(right, scales))
            if any(side.head in self._singles for side in sides):  # as pandas compares them
                sides = (_to_single(sides[0]), _to_single(sides[1]))
        else:
            if not scales[name][1] and not isinstance(op, ast.Eq | ast.NotEq):
                raise self._error(f"the levels of {name!r} have no order")
            sides = (self._level(left, name, scales), self._level(right, name, scales))
        return Operation(_COMPARISONS[type(op)], sides)

    def _level(self, node: ast.expr, name: str, scales: Scales) -> Operation:
        levels, other = scales[name][0], _name(node)
        if other is not None and other in scales and scales[other][0] == levels:
            return Operation(other)
        try:
            level = ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self._error(f"compare {name!r} with one of its levels") from None
        for code, known in enumerate(levels):
            if level in (known, str(known)):  # the bands of pd.cut are written as text
                return Operation(float(code))
        raise ValueError(unknown(f"level of {name!r}:", level, levels))

    def _number(self, node: ast.expr, scales: Scales) -> Operation:
        if (name := _name(node)) is not None:
            if name in scales:
                raise self._error(f"the levels of {name!r} are not numbers")
            return Operation(name)
        match node:
            case ast.Constant(int() | float() as value):
                return Operation(float(value))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                sides = (self._number(left, scales), self._number(right, scales))
                return Operation(_ARITHMETIC[type(op)], sides)
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return Operation(_ARITHMETIC[type(sign)], (self._number(operand, scales),))
            case ast.Call(ast.Name(call) | ast.Attribute(ast.Name("np"), call), [argument], []):
                if call in _FUNCTIONS:
                    return Operation(_FUNCTIONS[call], (self._number(argument, scales),))
        raise self._error(
            f"`{ast.unparse(node)}` is not a number, a variable, arithmetic, or one of "
            f"{', '.join(_FUNCTIONS)}"
        )
