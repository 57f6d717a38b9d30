"""The left side of a formula: from columns to a response, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing
from tramdag_sm.formula.causes import MAX_CAUSES, Causes
from tramdag_sm.formula.expression import Expression, bare_values
from tramdag_sm.formula.namespace import Categorized
from tramdag_sm.rows.blanks import Blanks, ColumnReader
from tramdag_sm.rows.table import (
    Column,
    Table,
    is_number,
    level_codes,
    refuse_dates,
    refuse_numbers_as_text,
    refuse_stray_spellings,
    seen_levels,
    split_declared,
)


@dataclass(frozen=True)
class Response:
    """Outcomes known to lie in ``(lower, upper]``, or exactly where the two are equal."""

    lower: Array
    upper: Array
    #: Rows were seen only because they outlived this value.
    entry: Array | None = None

    @classmethod
    def exact(cls, y: Array) -> "Response":
        """Fully observed outcomes."""
        return cls(y, y)

    @property
    def is_exact(self) -> bool:
        """Whether no row can be censored."""
        return self.lower is self.upper

    def take(self, rows: Array | slice) -> "Response":
        """Select rows."""
        upper = self.upper[rows]
        lower = upper if self.is_exact else self.lower[rows]
        return Response(lower, upper, None if self.entry is None else self.entry[rows])


@dataclass(frozen=True)
class Outcome:
    """An outcome. The engine sees numbers; ``labels`` are the levels they stand for."""

    kind: str  # "plain", "Surv" or "Interval"
    expressions: list[Expression]
    name: str
    labels: list[Any] | None = None
    #: How the data held it: "float", "int", "bool" or "category".
    storage: str = "float"
    empty_levels: list[Any] = field(default_factory=list)
    #: Whether time starts at 0, so that entering then is no delay.
    starts_at_zero: bool = False
    #: False for labels that have no order.
    ordered: bool = True
    #: In ``Competing``, which is a "Surv" whose event is one cause or any.
    causes: Causes | None = None
    #: In ``Surv``, the status of which the event leaves several codes censored.
    status: str | None = None

    @property
    def censors_causes(self) -> bool:
        """Whether other causes count as censoring, so that a risk is no probability."""
        if self.causes is None:
            return self.status is not None
        return self.causes.place is not None and len(self.causes.labels) > 1

    @property
    def proviso(self) -> str:
        """What must follow the name of a risk, a mean or a quantile."""
        return " with the other causes censored" * self.censors_causes

    @property
    def quoted(self) -> str:
        """The name in a message, with the cause if it is one of several."""
        is_one = self.causes is not None and self.causes.place is not None
        return repr(self.name) + (f" for {self.causes.words}" if self.causes and is_one else "")

    @property
    def readers(self) -> list[ColumnReader]:
        """What decides whether a row has a response."""
        return response_readers(self.kind, self.expressions)

    @property
    def variables(self) -> list[str]:
        """The data's columns that the response reads."""
        return list(dict.fromkeys(v for part in self.expressions for v in part.variables))

    @property
    def cause_columns(self) -> list[tuple[str, list[str]]]:
        """In ``Competing``, each column of the cause that may not be blank, with the time's."""
        if self.causes is None:
            return []
        time, status = self.expressions[-2:]
        return [(k, list(time.variables)) for k in status.variables if k not in status.optional]

    @property
    def is_quantity(self) -> bool:
        """Whether its numbers are the outcome's values, not just the ranks of its labels."""
        if self.labels is None:
            return True
        values = np.array(self.labels)
        return (
            self.ordered
            and values.dtype.kind in "biuf"
            and bool((np.diff(values.astype(float)) > 0).all())
        )

    @property
    def label_numbers(self) -> Array:
        """The number that stands for each label."""
        labels = self.labels or []
        return np.array(labels, dtype=float) if self.is_quantity else np.arange(float(len(labels)))

    def numbers(self, column: Column) -> Array:
        """Convert values of the outcome to numbers."""
        if self.labels is not None:
            return self.label_numbers.take(level_codes(column, self.labels, self.name))
        return _as_numbers(column, self.name)

    def column(self, numbers: Array, whole: bool) -> Column:
        """Convert numbers back to the data's form; ``whole`` if they are all point masses."""
        if self.labels is None:
            return numbers.astype(np.int64) if whole and self.storage == "int" else numbers
        codes = np.searchsorted(self.label_numbers, numbers)
        if self.storage == "category":
            return pd.Categorical.from_codes(codes, self.labels, self.ordered)
        return np.array(self.labels).take(codes)

    def entry(self, table: Table) -> Array | None:
        """Read each row's delayed entry, or minus infinity; None if no row has one."""
        if len(self.expressions) < 3:
            return None
        start = _finite(_numbers_of(self.expressions[0], table), self.expressions[0].code)
        if not self.starts_at_zero:
            return start
        return np.where(start == 0, -np.inf, start) if start.any() else None

    def response(self, table: Table) -> Response:
        """Read the response from ``table``."""
        codes, last = [part.code for part in self.expressions], self.expressions[-1]
        if self.kind == "plain":
            y = self.numbers(bare_values(last.evaluate(table)))
            return Response.exact(_finite(y, self.name))
        if self.kind == "Interval":
            lower, upper = _Ends(*self.expressions).bounds(table)
            wrong = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
            _refuse(wrong, f"{codes[0]!r} is above {codes[1]!r}, or the wrong end is infinite")
            return Response(lower, upper)
        time = _finite(_numbers_of(self.expressions[-2], table), codes[-2])
        event = bare_values(last.evaluate(table))
        if self.causes is not None:
            event = self.causes.events(event)
        elif not np.isin(np.asarray(event), [0, 1]).all():
            levels, remedy = seen_levels(event)[0], "Write a test, as in `status == 2`."
            if len(levels) > 2:
                remedy = (
                    f"If those are causes that compete, write Competing({', '.join(codes)}). For "
                    "the time to any of them, write a test, as in `status != 0`."
                )
            raise ValueError(
                f"The event indicator {codes[-1]!r} must be 1 for an event and 0 for censoring, "
                f"but holds {listing(levels, 5)}. {remedy}"
            )
        if (entry := self.entry(table)) is not None:
            _refuse(entry >= time, f"The entry {codes[0]!r} is not before {codes[1]!r}")
        return Response(time, np.where(np.asarray(event) == 1, time, np.inf), entry)

    def cause_places(self, table: Table) -> Array:
        """Read each row's cause, as `Causes.places`."""
        assert self.causes is not None
        return self.causes.places(bare_values(self.expressions[-1].evaluate(table)))

    def count_blank_ends(self, table: Table) -> int:
        """Count the ends of an ``Interval`` that are open because they are blank."""
        ends = self.expressions if self.kind == "Interval" else ()
        return sum(int(np.isnan(_numbers_of(end, table)).sum()) for end in ends)

    def negative_time(self, table: Table) -> tuple[str, float] | None:
        """Find a censored response's part with a finite negative value, and that value."""
        times = {"plain": [], "Surv": self.expressions[:-1], "Interval": self.expressions}
        for part in times[self.kind]:
            values = _numbers_of(part, table)
            if (negative := values[(values < 0) & (values > -np.inf)]).size:
                return part.code, float(negative.min())
        return None


@dataclass(frozen=True)
class _Ends:
    """The ends of an ``Interval``. A blank one is open, but a row needs one end."""

    lower: Expression
    upper: Expression

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(self.lower.variables + self.upper.variables))

    @property
    def optional(self) -> list[str]:
        return list(Blanks.of([self.lower, self.upper]).allowed)

    def bounds(self, table: Table) -> tuple[Array, Array]:
        lower, upper = _numbers_of(self.lower, table), _numbers_of(self.upper, table)
        return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)

    def lacking(self, table: Table) -> Array:
        lower, upper = self.bounds(table)
        return np.isinf(lower) & np.isinf(upper)


def response_readers(kind: str, expressions: Sequence[Expression]) -> list[ColumnReader]:
    """Return what decides whether a row has a response."""
    return [_Ends(*expressions)] if kind == "Interval" else list(expressions)


def _numbers_of(expression: Expression, table: Table) -> Array:
    return _as_numbers(bare_values(expression.evaluate(table)), expression.code)


def _refuse(wrong: Array, problem: str) -> None:
    if wrong.any():
        raise ValueError(f"{problem} in {wrong.sum()} of {wrong.size} rows.")


def _finite(values: Array, name: str) -> Array:
    _refuse(~np.isfinite(values), f"{name!r} is infinite")
    return values


def _as_numbers(column: Column, name: str) -> Array:
    if isinstance(column, pd.Categorical):
        column = np.asarray(column)
    if column.ndim > 1:
        raise ValueError(f"The outcome {name!r} has several columns.")
    if is_number(column) or column.dtype == bool:
        return column.astype(float, copy=False)
    refuse_dates(column, name)
    levels = seen_levels(column)[0]
    refuse_numbers_as_text(levels, name, "")
    raise ValueError(f"{name!r} must be numeric, but holds {listing(levels, 3)}.")


def _status(expressions: Sequence[Expression], event: Column, table: Table) -> str | None:
    """Find a status behind an event such as ``cause == 1``, if two of its codes are no event."""
    times = {name for part in expressions[:-1] for name in part.variables}
    names = [name for name in expressions[-1].variables if name not in times]
    for name in () if expressions[-1].is_column or np.ndim(event) > 1 else names:
        codes, ended = seen_levels(table[name])[0], table[name][np.asarray(event) == 1]
        if len(codes) <= MAX_CAUSES and len(codes) > max(len(seen_levels(ended)[0]), 1) + 1:
            return name
    return None


def learn_outcome(
    kind: str,
    expressions: list[Expression],
    table: Table,
    levels: Sequence[Any] | None,
    ordered: bool = True,
    causes: Causes | None = None,
) -> Outcome:
    """Find an outcome's type and, if it is categorical, its levels.

    Unless it is ``ordered``, numbers are levels too.
    """
    results = [expression.learn(table) for expression in expressions]
    kind = "Surv" if kind == "Competing" else kind
    main = expressions[-2 if kind == "Surv" else 0]
    name, column = main.variables[0] if main.is_column else main.code, bare_values(results[0])
    if kind != "plain":
        if levels is not None:
            raise ValueError(f"`levels` does not apply to the censored outcome {name!r}.")
        outcome = Outcome(kind, expressions, name, causes=causes)
        if kind == "Surv" and causes is None:
            outcome = replace(outcome, status=_status(expressions, bare_values(results[-1]), table))
        return replace(outcome, starts_at_zero=outcome.negative_time(table) is None)
    if levels is None and isinstance(results[0], Categorized):
        levels = results[0].levels
    storage = "category"
    if isinstance(column, np.ndarray):
        storage = {"f": "float", "i": "int", "b": "bool"}[column.dtype.kind]
    if levels is None and is_number(column) and ordered:
        return Outcome(kind, expressions, name, storage=storage)
    refuse_dates(column, name)
    labels, empty = seen_levels(column)
    if levels is not None:
        wanted = list(levels)
        if len(set(wanted)) < len(wanted):
            raise ValueError(f"`levels` repeats a level of {name!r}.")
        labels, empty = split_declared(column, wanted, name)
    elif not getattr(column, "ordered", False):
        if not isinstance(column, pd.Categorical):
            refuse_stray_spellings(labels, name)
        if len(labels) > 2 and ordered:
            refuse_numbers_as_text(labels, name, "")
            raise ValueError(
                f"The outcome {name!r} has the levels {listing(labels)} in no stated order. Give "
                "the order with `levels=[...]`, or make the column an ordered categorical. If they "
                "have no order, use Multinom."
            )
    return Outcome(kind, expressions, name, labels, storage, empty, ordered=ordered)
