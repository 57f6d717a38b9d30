"""Learning a design over all partitions, from a few rows that stay on the workers.

This coreset shows every level, stratum and extreme, so the in-memory code learns from it
what it would from all rows, and makes the same checks.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.fit.learning import learn_predictors, learn_response, survey_of
from tramdag_sm.fit.partitions.transforms import already_taught
from tramdag_sm.formula.expression import Expression, bare_values
from tramdag_sm.formula.factors import learn_factor
from tramdag_sm.formula.namespace import Categorized
from tramdag_sm.formula.terms.design import MAX_COLUMNS
from tramdag_sm.formula.terms.margins import ParentDistribution
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Survey
from tramdag_sm.rows.partitions.passes import Job, task
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.summaries import Histogram, Tally, concatenate
from tramdag_sm.rows.table import Column, Table, factorize, is_number

MAX_LEVELS = 20_000
_ORDINARY_ROWS = 1000
_MANY_VALUES = 50  # more than a number can have and still define strata


def _first_rows(column: Column) -> Array:
    """Return the first row that holds each distinct value."""
    return np.flatnonzero(~pd.Series(column).duplicated().to_numpy())


def _extremes(column: Array) -> Array:
    """Return the rows with the least and greatest value, and with the finite ones."""
    rows = [column.argmin(axis=0), column.argmax(axis=0)]
    if not np.isfinite(column[rows[0]]).all() or not np.isfinite(column[rows[1]]).all():
        finite = np.isfinite(column)
        rows.append(np.where(finite, column, np.inf).argmin(axis=0))
        rows.append(np.where(finite, column, -np.inf).argmax(axis=0))
    return np.ravel(rows)


def _spanning_rows(columns: Sequence[Column]) -> Array:
    """Return some distinct rows from each cell of a term, enough to show its columns' rank."""
    flat = (c @ np.cos(np.arange(c.shape[1])) if c.ndim > 1 else c for c in columns)
    distinct = pd.DataFrame(dict(enumerate(flat))).drop_duplicates()
    cells = [
        k for k, column in enumerate(columns) if not is_number(column) or distinct[k].nunique() <= 3
    ]
    groups = distinct.groupby(cells, observed=True, dropna=False) if cells else distinct
    return groups.head(_MANY_VALUES).index.to_numpy()[: _MANY_VALUES * MAX_COLUMNS]


@dataclass(frozen=True, eq=False)
class Coreset:
    """A bounded number of rows that show all that a design depends on."""

    specification: Specification
    expressions: Mapping[str, Expression]
    table: Table

    def _telling_rows(self) -> Iterator[Array]:
        formula, table = self.specification.formula, self.table
        yield np.linspace(0, table.n_rows - 1, min(table.n_rows, _ORDINARY_ROWS)).round()
        yield from (_extremes(column) for column in table.columns.values() if is_number(column))
        cells, columns = {}, {}
        for code, expression in self.expressions.items():
            column = columns[code] = bare_values(result := expression.evaluate(table))
            has_levels = code in formula.response and (
                self.specification.levels is not None or not self.specification.kind.is_ordered
            )
            is_plain_covariate = expression.is_column and code in formula.covariate_codes
            if has_levels or isinstance(result, Categorized) or not is_number(column):
                first = _first_rows(column)
                if first.size > MAX_LEVELS:
                    # Dates and numbers held as text have errors of their own.
                    learn_factor(copy.copy(expression), table.take(first[:MAX_LEVELS]))
                    raise ValueError(
                        f"{code!r} has over {MAX_LEVELS:,} levels. Is it an identifier?"
                    )
                cells[code], columns[code] = column, pd.Categorical(column)
                yield first
            elif column.ndim == 1 and not is_plain_covariate:
                yield (ends := _extremes(column))
                # A value between the extremes shows that the column is not binary.
                yield np.flatnonzero((column > column[ends[0]]) & (column < column[ends[1]]))[:1]
            if code in formula.strata and code not in cells and column.ndim == 1:
                yield (first := _first_rows(column)[:_MANY_VALUES])
                cells |= {code: column} if first.size < _MANY_VALUES else {}
        for codes in (formula.strata, *(smooth.splined for smooth in formula.smooths)):
            if len(crossed := {code: cells[code] for code in codes if code in cells}) > 1:
                yield np.flatnonzero(~pd.DataFrame(crossed).duplicated())[:MAX_LEVELS]
        for term in (*formula.shift, *formula.scale):
            if len(term) > 1 or columns[term[0]].ndim > 1:
                yield _spanning_rows([columns[code] for code in term])
            if columns[term[0]].ndim > 1:
                yield _extremes(columns[term[0]])

    def thinned(self) -> "Coreset":
        """Drop the rows that show nothing new."""
        rows = np.unique(np.concatenate(list(self._telling_rows()))).astype(int)
        return replace(self, table=self.table.take(rows))

    def _refuse_local_codes(self, pieces: list[Table]) -> None:
        """Refuse code such as ``g.cat.codes`` if the pieces' own categories change its values."""
        for code, expression in self.expressions.items():
            columns = (self.table[name] for name in expression.variables)
            if expression.is_column or not any(isinstance(c, pd.Categorical) for c in columns):
                continue
            whole, *apart = (
                np.asarray(bare_values(expression.evaluate(table)))
                for table in (self.table, *pieces)
            )
            agree = partial(np.allclose, equal_nan=True) if is_number(whole) else np.array_equal
            if not agree(whole, np.concatenate(apart)):
                raise ValueError(
                    f"{code!r} depends on the other rows or on the categories, which differ "
                    "between partitions. Call `.categorize()`, or compute the column first."
                )

    def __add__(self, other: "Coreset") -> "Coreset":
        columns = {
            name: concatenate([column, other.table[name]], name)
            for name, column in self.table.columns.items()
        }
        joined = replace(self, table=Table(columns, self.table.n_rows + other.table.n_rows))
        joined._refuse_local_codes([self.table, other.table])
        return joined.thinned()


def _distribution(expression: Expression, part: Sample) -> Any:
    """Summarise a parent of a smooth term: a histogram, or rows by level."""
    column = bare_values(result := expression.evaluate(part.table))
    if isinstance(result, Categorized) or not is_number(column):
        codes, levels = factorize(column)
        counts = np.bincount(codes, part.repeats, len(levels)).tolist()
        return dict(zip(levels, counts, strict=True))
    if column.size > len(column):
        raise ValueError(f"{expression.code!r} has several columns, so it cannot be smoothed.")
    return Histogram.of(Tally.of(column.ravel(), part.repeats))


def _observe(
    specification: Specification, expressions: Mapping[str, Expression], part: Sample
) -> tuple[Coreset, dict[str, Any]]:
    table = part.table.select(specification.variables(expressions))
    smoothed = dict.fromkeys(k for smooth in specification.formula.smooths for k in smooth.splined)
    parents = {code: _distribution(expressions[code], part) for code in smoothed}
    return Coreset(specification, expressions, table).thinned(), parents


def _smooth_tally(expression: Expression, table: Table, summary: Any) -> ParentDistribution:
    factor = learn_factor(expression, table)[0]
    seen = ParentDistribution.of(factor, table, None)  # refuses a constant or infinite parent
    if factor.levels is None:
        tally = summary.spread()
        return ParentDistribution(tally.values, tally.counts / tally.counts.sum())
    counts = np.array([summary[level] for level in factor.levels], dtype=float)
    return ParentDistribution(seen.values, counts / counts.sum())


def _conclude(observed: tuple[Coreset, dict[str, Any]] | None) -> Survey | None:
    if observed is None:
        return None
    (coreset, parents), table = observed, observed[0].table
    specification = coreset.specification.for_outcome(coreset.expressions, table)
    expressions = {code: copy.copy(part) for code, part in coreset.expressions.items()}
    with already_taught(expressions.values()):
        for code, expression in expressions.items():
            expression.learn(table)
            if expression.learnt or not expression.row_wise:
                raise ValueError(
                    f"{code!r} gives a row a value that depends on the other rows, so it would "
                    "differ between partitions. Use center() or standardize(), or compute the "
                    "column before fitting."
                )
        outcome = learn_response(specification, expressions, table)
        tallies = {k: _smooth_tally(expressions[k], table, parents[k]) for k in parents}
        predictors = learn_predictors(specification, expressions, table, None, tallies)
    return survey_of(specification, outcome, predictors, table)


def first_survey(
    specification: Specification, expressions: Mapping[str, Expression], rows: PartitionedRows
) -> Job:
    """Learn the outcome's type and the design, as a `Survey`; None if there are no rows."""
    return task(_conclude, rows.total(partial(_observe, specification, expressions)))
