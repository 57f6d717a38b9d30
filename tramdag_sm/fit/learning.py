"""Learning a model from rows in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.problem import Problem
from tramdag_sm.formula.code import Term
from tramdag_sm.formula.expression import Expression
from tramdag_sm.formula.factors import Factor, learn_factor
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.formula.terms.aliasing import without_aliases
from tramdag_sm.formula.terms.design import Design, learn_design
from tramdag_sm.formula.terms.margins import ParentDistribution
from tramdag_sm.formula.terms.random import RandomTerm
from tramdag_sm.formula.terms.smooth_terms import SmoothTerm
from tramdag_sm.formula.terms.smooths import learn_smooths
from tramdag_sm.formula.terms.strata import Ramp, Shape, Strata, as_stratifier
from tramdag_sm.node.predictors import MAX_PARAMS, Predictors
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Survey
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Table, extremes, is_number
from tramdag_sm.threads import column_map

_MAX_REPEATED_ROWS = 5_000_000


def _is_proportional(values: Array, factor: Factor, table: Table) -> bool:
    """Whether ``factor`` is ``values`` in other units, as ``age`` is ``center(age)``."""
    if factor.levels is not None or factor.width > 1:
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(values, factor.values(table))[0, 1]) > 1 - 1e-12)


def _design(
    terms: Sequence[Term], factors: Mapping[str, tuple[Factor, Any]], table: Table, is_shift: bool
) -> Design:
    design = learn_design(terms, factors, compact=is_shift)
    return design if len(design.names) > MAX_PARAMS else without_aliases(design, table)


def learn_predictors(
    specification: Specification,
    expressions: Mapping[str, Expression],
    table: Table,
    repeats: Array | None = None,
    tallies: Mapping[str, ParentDistribution] | None = None,
) -> Predictors:
    """Learn the factors, and code the shift, the scale and the strata.

    Smooth terms count each row ``repeats`` times, unless their parents' ``tallies`` are given.
    """
    formula = specification.formula
    factors = {code: learn_factor(expressions[code], table) for code in formula.covariate_codes}
    stratifiers = [as_stratifier(factors[code][0], table) for code in formula.strata]
    shift = list(formula.shift)
    shapes: list[Shape] = []
    for factor in stratifiers:
        if factor.levels is None:
            values = factor.values(table)
            shapes.append(Ramp(factor, float(values.min()), float(values.max())))
            # The curves share one location, so a numeric stratifier needs a shift term too.
            lone = (factors[term[0]][0] for term in shift if len(term) == 1)
            if not any(_is_proportional(values, other, table) for other in lone):
                shift.append((factor.name,))
    design, written = _design(shift, factors, table, True), [":".join(term) for term in shift]
    if formula.keeps_order:
        design = Design(sorted(design.blocks, key=lambda block: written.index(block.term)))
    strata = Strata.learn([factor for factor in stratifiers if factor.levels is not None], table)
    smooths: list[SmoothTerm] = []
    if formula.smooths:
        learnt = {code: factor for code, (factor, _) in factors.items()}
        design, smooths, blends = learn_smooths(
            formula.smooths, learnt, design, strata.factors, table, repeats, tallies
        )
        shapes += blends
    scale, offset = _design(formula.scale, factors, table, False), specification.offset_column
    as_written = list(design.terms()) == written
    random = [RandomTerm.learn(call, factors, table) for call in formula.random]
    return Predictors(
        design, scale, strata, shapes, offset, smooths, as_written, random, specification.own_fixed
    )


def _teaching_table(expressions: Mapping[str, Expression], sample: Sample) -> Table:
    """The rows from which transforms learn: frequency weights count as repeated rows."""
    repeats, computed = sample.repeats, (e for e in expressions.values() if not e.is_column)
    if repeats is None or not any(e.states or e.summarises(sample.table) for e in computed):
        return sample.table
    copies = np.ceil(repeats * min(1.0, _MAX_REPEATED_ROWS / repeats.sum())).astype(int)
    return sample.table.take(np.repeat(np.arange(repeats.size), copies))


def survey_of(
    specification: Specification, outcome: Outcome, predictors: Predictors, table: Table
) -> Survey:
    """Collect what was learnt from ``table``. The coordinates are still to be chosen."""
    numeric = [k for k in predictors.variables if k != predictors.offset and is_number(table[k])]
    return Survey(
        kind=specification.kind,
        formula=specification.formula.text,
        outcome=outcome,
        predictors=predictors,
        coordinates=predictors.unit_coordinates(specification.kind.sign),
        ranges=dict(zip(numeric, column_map(extremes, [table[k] for k in numeric]), strict=True)),
        subject=specification.subject,
        blank_ends=outcome.count_blank_ends(table),
    )


def learn_response(
    specification: Specification, expressions: Mapping[str, Expression], table: Table
) -> Outcome:
    """Learn the outcome, as the model's family reads it."""
    parts = [expressions[code] for code in specification.formula.response]
    return specification.kind.learn_outcome(specification, parts, table)


def count_events(outcome: Outcome, sample: Sample) -> float | None:
    """Count the events of a ``Surv``, with their frequency weights."""
    if outcome.kind != "Surv":
        return None
    is_event, repeats = outcome.response(sample.table).upper < np.inf, sample.repeats
    return float(np.count_nonzero(is_event) if repeats is None else repeats @ is_event)


def learn_problem(
    specification: Specification, expressions: Mapping[str, Expression], sample: Sample
) -> Problem:
    """Learn everything but the parameters from ``sample``."""
    table, teaching = sample.table, _teaching_table(expressions, sample)
    specification = specification.for_outcome(expressions, table)
    outcome = learn_response(specification, expressions, teaching)
    repeats = sample.repeats if teaching is table else None
    predictors = learn_predictors(specification, expressions, teaching, repeats)
    if sample.repeats is not None and (sample.repeats != 1).any():
        for code in (code for code, expression in expressions.items() if not expression.row_wise):
            raise ValueError(
                f"{code!r} gives a row a value that depends on the other rows, and would not "
                "count `freq_weights`. Compute the column before fitting."
            )
    coordinates = predictors.learn_coordinates(table, specification.kind.sign)
    survey = replace(survey_of(specification, outcome, predictors, table), coordinates=coordinates)
    survey = replace(survey, events=count_events(outcome, sample))
    return survey.kind.learn_problem(specification.bound_to(expressions), survey, sample)
