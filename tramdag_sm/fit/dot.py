"""The dot in ``cs(.)``: every column that the model does not otherwise use."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.errors import listing, warn
from tramdag_sm.formula.code import spelled
from tramdag_sm.formula.expression import Expression
from tramdag_sm.formula.terms.calls import DOT, MAX_PARENTS, ComplexShift, LearntShift, TermCall
from tramdag_sm.node.specification import Specification
from tramdag_sm.rows.dependence import cluster_options
from tramdag_sm.rows.partitions.passes import is_partitioned
from tramdag_sm.rows.table import fetch, is_number, to_column

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|seqn|rownames)$|^id[\W_]|^unnamed: )|[a-z]I[dD]$"
)
_MANY_BLANKS = 0.05  # of the rows
_FEW_VALUES = 20  # too few to tell an identifier by


def _looks_like_identifier(series: pd.Series) -> bool:
    """Whether it is text that hardly repeats, a serial number, or a code that is named as one."""
    column = to_column(series.dropna())
    if (count := pd.Series(column).nunique()) < _FEW_VALUES:
        return False
    if is_number(column) and (column != np.rint(column)).any():
        return False
    if _ID_NAME.search(str(series.name)):
        return True
    if not is_number(column):
        return 2 * count > len(column) and series.dtype.kind not in "mM"
    return count == len(column) and float(column.max()) - float(column.min()) < 3 * count


def _columns_of(option: Any, data: Any) -> Iterator[str]:
    """Yield the columns that a per-row option names, or of which it holds the values."""
    if isinstance(option, str):
        yield option
    elif is_partitioned(option):
        yield from option.columns if option.ndim == 2 else [option.name]
    elif option is not None and not is_partitioned(data):
        yield from [option.name] if isinstance(option, pd.Series) else []
        if np.shape(option) == (len(data),):
            given = pd.Series(np.asarray(option), data.index, object)
            yield from (name for name in data if given.equals(data[name].astype(object)))


def _reads(codes: Any, specification: Specification, data: Any) -> set[str]:
    parts = (Expression(code, data.columns, specification.namespace) for code in codes)
    return {name for part in parts for name in part.variables}


def _warn_of_blanks(data: pd.DataFrame, used: set[str], names: list[str]) -> None:
    """Warn if columns that the user never named cost many rows."""
    blanks = data[names].isna()[data.filter(list(used)).notna().all(axis=1).to_numpy()]
    if (lost := blanks.any(axis=1).sum()) > _MANY_BLANKS * len(blanks):
        counts = blanks.sum().sort_values(ascending=False)
        warn(
            f"cs(.) drops {lost:,} of {len(blanks):,} rows, for blanks in "
            f"{listing(counts.index[counts > 0], 5)}. To leave a column out, subtract it, as in "
            f"`cs(.) - {spelled(counts.index[0])}`.",
            UserWarning,
        )


def without_dots(specification: Specification, data: Any, groups: Any) -> Specification:
    """Spell out the columns of ``data`` that the dots stand for, given the fit's clusters."""
    formula = specification.formula
    codes = [*formula.response, *formula.strata, *(code for term in formula.shift for code in term)]
    used = _reads([*codes, *(call.by for call in formula.smooths if call.by)], specification, data)
    clusters = [*cluster_options(groups).values()] if not is_partitioned(groups) else [groups]
    options = specification.freq_weights, specification.sample_weights, specification.offset
    used.update(
        k for x in (*options, specification.subject, *clusters) for k in _columns_of(x, data)
    )
    used.update(formula.groups)
    head = data.partitions[0].compute() if is_partitioned(data) else data

    def spelled_out(call: TermCall) -> TermCall:
        if not isinstance(call, LearntShift) or DOT not in call.parents:
            return call
        named = call.parents[1:]
        left_out = used | _reads([*named, *call.without], specification, data)
        names = [name for name in data.columns if name not in left_out]
        if not is_partitioned(data):  # a stray separator in a file makes an empty column
            names = [name for name in names if fetch(data, name).notna().any()]
        for name in names:
            if not isinstance(name, str):
                raise ValueError(
                    f"{call.label} needs columns whose names are text, unlike {name!r}."
                )
            if _looks_like_identifier(fetch(head, name)):
                raise ValueError(
                    f"{name!r} looks like an identifier, and {call.label} would take it as a "
                    f"parent. Write `- {spelled(name)}` to leave it out, "
                    f"or to keep it, cs(., {spelled(name)})."
                )
        if not is_partitioned(data) and specification.missing == "drop":
            _warn_of_blanks(data, used, names)
        if not (parents := (*map(spelled, names), *named)):
            raise ValueError(f"The data have no column left for {call.label}.")
        if len(parents) <= MAX_PARENTS:
            return ComplexShift(parents, call.by)
        return replace(call, parents=parents, written=call.parents)

    smooths = tuple(dict.fromkeys(map(spelled_out, formula.smooths)))
    return replace(specification, formula=replace(formula, smooths=smooths))
