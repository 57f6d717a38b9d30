"""Binding specifications to a Dask DataFrame: learning their structure over all partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.coordinates import Coordinates
from tramdag_sm.estimation.threads import row_blocks
from tramdag_sm.fitting.encoding import Predictors
from tramdag_sm.fitting.problem import variables_of
from tramdag_sm.fitting.sample import Selection
from tramdag_sm.fitting.specification import Specification
from tramdag_sm.fitting.structure import OFFSET, Structure
from tramdag_sm.formula.namespace import Namespace
from tramdag_sm.partitioned.marginals import learn_baselines, summarise
from tramdag_sm.partitioned.passes import compute, counting, together
from tramdag_sm.partitioned.problem import PartitionedLikelihood, PartitionedProblem
from tramdag_sm.partitioned.rows import Part, Recipe, Rows, as_column, read_recipe
from tramdag_sm.partitioned.summaries import Moments
from tramdag_sm.partitioned.transforms import teach
from tramdag_sm.partitioned.witnesses import survey


def _moments(predictors: Predictors, part: Part) -> Moments:
    """Summarise the dense columns as they are, and last the offset."""
    layout, table = predictors.layout, part.sample.table
    plain = Coordinates(np.zeros(layout.n_outer), np.ones(layout.n_outer), layout.n_shift, 1.0)

    def block(rows: slice) -> Moments:
        covariates = predictors.encode(table.take(rows), plain)
        offset = np.zeros(covariates.n_rows) if covariates.offset is None else covariates.offset
        return Moments.of(np.vstack([covariates.dense, offset]))

    return reduce(add, map(block, row_blocks(table.n_rows, 16_384)))


def _curve_totals(predictors: Predictors, part: Part) -> dict[int, Array]:
    """Sum the columns of each smooth term whose curve is reported about its mean."""
    table, repeats = part.sample.table, part.sample.repeats
    weights = np.ones(table.n_rows) if repeats is None else repeats
    totals: dict[int, Array] = {}
    for k, term in enumerate(predictors.smooths):
        for rows in row_blocks(table.n_rows) if term.by is None else ():
            columns = term.curve_columns(predictors.shift, table.take(rows), term.held)
            totals[k] = totals.get(k, 0.0) + weights[rows] @ columns
    return totals


def _coordinates(predictors: Predictors, moments: Moments, sign: float) -> Coordinates:
    layout, low, high = predictors.layout, moments.low[:-1], moments.high[:-1]
    if (flat := low == high).any():
        raise ValueError(
            f"{predictors.names[layout.columns[flat.argmax()]]!r} is constant in the rows used. "
            "Drop it: the baseline already plays the part of an intercept."
        )
    middle = moments.mean[:-1] * ((low > 0) | (high < 0))
    if predictors.offset is not None:  # an offset would not rescale with h
        middle[layout.n_dense_shift :] = 0.0
    centre, spread = np.zeros(layout.n_outer), np.ones(layout.n_outer)
    centre[layout.columns] = middle
    spread[layout.columns] = np.sqrt(moments.squares[:-1] / moments.weight)
    return Coordinates(centre, spread, layout.n_shift, sign)


def _portable(specification: Specification) -> Specification:
    """Leave out whatever may refer to the data, which tasks must not carry."""
    offset = specification.offset
    offset = offset if isinstance(offset, str | None) else OFFSET
    return replace(
        specification, namespace=Namespace(), freq_weights=None, sample_weights=None, offset=offset
    )


def _variables(specification: Specification, data: Any) -> list[str]:
    return variables_of(_portable(specification), specification.expressions(data.columns))


def _learn(
    specification: Specification, if_ordinal: Specification | None, rows: Rows, everyone: Rows
) -> PartitionedProblem:
    expressions = specification.expressions(rows.data.columns)
    teach(expressions, rows)
    job = survey(_portable(specification), expressions, rows)
    census, all_census, found = compute(rows.census(), everyone.census(), job)
    rows.record(census)
    everyone.record(all_census)
    if found.is_ordinal and if_ordinal is not None:
        specification = if_ordinal
    predictors, kind = found.predictors, specification.kind
    summaries, moments, curves = compute(
        rows.total(partial(summarise, found.outcome, predictors.strata)),
        rows.total(partial(_moments, predictors)),
        rows.total(partial(_curve_totals, predictors)),
    )
    family, follow_up = learn_baselines(specification, found, rows, summaries)
    smooths = [
        replace(term, centre=curves[k] / rows.counts.nobs) if k in curves else term
        for k, term in enumerate(predictors.smooths)
    ]
    structure = Structure(
        kind,
        specification.formula.text,
        found.outcome,
        replace(predictors, smooths=smooths),
        family,
        _coordinates(predictors, moments, kind.sign),
        found.ranges,
        follow_up,
    )
    used = Namespace(item for part in expressions.values() for item in part.namespace.items())
    likelihood = PartitionedLikelihood(structure, rows, kind.sign * float(moments.mean[-1]))
    return PartitionedProblem(
        replace(specification, namespace=used), structure, rows, likelihood, everyone
    )


def learn_problems(
    specifications: Mapping[str, Specification],
    data: Any,
    recipe: Recipe,
    if_ordinal: Mapping[str, Specification] | None = None,
) -> dict[str, PartitionedProblem]:
    """Learn every node in shared passes. ``if_ordinal`` has some nodes' other choice."""
    needed = {name: _variables(own, data) for name, own in specifications.items()}
    every: Sequence[str] = [variable for own in needed.values() for variable in own]
    if recipe.missing == "nodewise":
        recipe = replace(recipe, beside=tuple(every))
        everyone = Rows(data, recipe)
        rows = {name: Rows(data, recipe.requiring(own)) for name, own in needed.items()}
    else:
        everyone = Rows(data, recipe.requiring(every))
        rows = dict.fromkeys(needed, everyone)
    works = [
        partial(_learn, own, (if_ordinal or {}).get(name), rows[name], everyone)
        for name, own in specifications.items()
    ]
    with counting("Learning the design") as passes:
        problems = together(works)
    pairs = zip(specifications, problems, strict=True)
    return {name: replace(problem, passes=passes.count) for name, problem in pairs}


def bind_partitions(specification: Specification, data: Any, subset: Any) -> PartitionedProblem:
    """Select a lone node's rows from a Dask DataFrame, and learn its problem."""
    selection = Selection(
        specification.freq_weights, specification.sample_weights, specification.missing, subset
    )
    data, recipe = read_recipe(data, selection)
    data = as_column(data, specification.offset, "offset")[0]
    return learn_problems({"": specification}, data, recipe)[""]
