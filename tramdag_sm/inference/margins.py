"""Marginal effects of the data's variables, through transforms and interactions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.formula.expression import BlankError
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Block
from tramdag_sm.inference.changes import Change, Changes
from tramdag_sm.inference.comparison import Terms, chosen
from tramdag_sm.inference.margin_results import METHODS, MarginalEffects
from tramdag_sm.node.request import Request
from tramdag_sm.rows.table import Column, Table, factorize, is_number, to_column

_STEP = 1e-3  # of a variable's standard deviation
_MAX_LEVELS = 50  # of an outcome with an effect for each


@dataclass(frozen=True)
class MarginOptions:
    """The arguments of ``get_margeff``."""

    at: str
    method: str
    atexog: Mapping[str, Any] | None
    dummy: bool
    count: bool
    which: str | None
    which_at: Any
    variables: Terms


def _request(fit: NodeFit, which: str | None, at: Any) -> Request:
    structure = fit.structure
    if which is None and at is None and structure.has_two_levels:
        which, at = "prob", structure.levels[1]  # the event, as in Logit
    elif which is None and structure.atoms.size > _MAX_LEVELS and structure.has_mean:
        which = "mean"
    request = structure.request(which, at) if at is not None or which != "rmst" else None
    if request is None or request.needs_outcome:
        raise ValueError(f"which={which!r} needs values of the outcome, as `which_at=`.")
    request.require_smooth("a marginal effect on them")
    return request


_ROWS, _POINTS, _HALVINGS = 16, 65, 40
_JUMP = 1e-3  # of a column's range


def has_steps(factor: Factor, name: str, table: Table) -> bool:
    """Look for a jump between the variable's fitted values, by halving the steepest stretches."""
    if factor.expression.is_column:
        return factor.levels is not None
    known = np.flatnonzero(~np.isnan(table[name]))
    rows = known[np.linspace(0, known.size - 1, min(_ROWS, known.size)).astype(int)]
    values = table[name][known].astype(float)
    grid = np.unique(values)
    if grid.size > _POINTS:
        grid = np.unique(np.quantile(values, np.linspace(0, 1, _POINTS), method="nearest"))
    others = table.select(factor.expression.variables).take(np.repeat(rows, grid.size - 1))

    def at(points: Array) -> Array:
        return factor.values(others.assign({name: points})).astype(float).reshape(points.size, -1)

    low, high = np.tile(grid[:-1], rows.size), np.tile(grid[1:], rows.size)
    try:
        below, above = at(low), at(high)
        size = np.ptp(np.vstack([below, above]), axis=0) + 1e-300
        for _ in range(_HALVINGS):
            if not (np.abs(above - below) > _JUMP * size).any():
                return False
            centre = at(middle := (low + high) / 2)
            left, right = ((np.abs(end - centre) / size).max(axis=1) for end in (below, above))
            low, high = np.where(left > right, [low, middle], [middle, high])
            below, above = np.where((left > right)[:, None], [below, centre], [centre, above])
    except ValueError:  # it may be defined only at the fitted values, as a lookup is
        return grid.size < _POINTS or factor.levels is not None
    return True


def _factors_of(fit: NodeFit, name: str) -> list[Factor]:
    """The factors and strata that read the variable."""
    return [f for f in fit.structure.predictors.factors if name in f.expression.variables]


def _is_stepwise(fit: NodeFit, name: str) -> bool:
    """Whether the variable is a category, or a number along which some term jumps."""
    table = fit.require_rows("").sample.table
    return not is_number(table[name]) or any(
        has_steps(f, name, table) for f in _factors_of(fit, name)
    )


def _reference(fit: NodeFit, name: str, levels: list[Any]) -> int:
    """The level that the formula's contrast leaves out, or else the first."""
    for block, _ in fit.structure.predictors.blocks:
        if block.variables != [name] or len(block.factors) != 1:
            continue
        coded, contrast, left_out = block.factors[0].levels, block.contrasts[0], block.reference
        if contrast is not None and not contrast.any(axis=1).all():
            left_out = int(contrast.any(axis=1).argmin())
        if coded is not None and left_out is not None and set(coded) == set(levels):
            return levels.index(coded[left_out])
    return 0


def _level_changes(fit: NodeFit, name: str, column: Column, n_rows: int) -> Iterator[Change]:
    codes, declared = factorize(column)
    present, examples = np.unique(codes, return_index=True)
    present, examples = present[present >= 0], examples[present >= 0]  # a blank is no level
    levels = [declared[code] for code in present]
    difference = np.array([[-1.0], [1.0]])
    coded = max(len(factor.levels or ()) for factor in _factors_of(fit, name))
    if is_number(column) and len(levels) > max(coded, 20):
        note = f"{name} is cut into steps, so it has no derivative. Use `effect` to compare values."
        yield Change(name, None, difference, note)
        return
    base = _reference(fit, name, levels)
    for k, level in enumerate(levels):
        if k != base:
            values = column[np.repeat(examples[[base, k]], n_rows)]
            note = f"{name}: discrete change from {levels[base]!r}."
            yield Change(f"{name}[T.{level}]", values, difference, note)


def _linear_column(fit: NodeFit, name: str) -> int | None:
    """The variable's column in the shift, if it enters the model only there and as it is."""
    predictors = fit.structure.predictors
    reading = [(block, places) for block, places in predictors.blocks if name in block.variables]
    others = [*predictors.scale.factors, *predictors.strata.factors]
    others += [shape.factor for shape in predictors.shapes]
    others += [factor for term in predictors.random for factor in term.slopes.factors]
    is_elsewhere = name == predictors.offset or any(name in f.expression.variables for f in others)
    if len(reading) != 1 or is_elsewhere or any(block.omitted for block, _ in predictors.blocks):
        return None
    ((block, places),) = reading
    factor, *partners = block.factors
    is_plain = type(block) is Block and factor.expression.is_column and factor.levels is None
    return places[0] if is_plain and not partners else None


def _changes(
    fit: NodeFit, name: str, table: Table, options: MarginOptions, request: Request
) -> Iterator[Change]:
    sample = fit.require_rows("").sample
    fitted = sample.table[name]
    known = fitted[~pd.isna(fitted)]
    is_flag = options.dummy and is_number(known) and np.isin(known, (0, 1)).all()
    is_count = options.count and is_number(known) and (known % 1 == 0).all() and known.min() >= 0
    is_categorical = any(factor.levels is not None for factor in _factors_of(fit, name))
    if (is_categorical or not (is_flag or is_count)) and _is_stepwise(fit, name):
        yield from _level_changes(fit, name, fitted, table.n_rows)
        return
    x, fitted = table[name].astype(float), known.astype(float)
    if is_flag:
        values, note = np.repeat([0.0, 1.0], x.size), f"{name}: discrete change from 0 to 1."
        yield Change(name, values, np.array([[-1.0], [1.0]]), note)
    elif is_count:
        note = f"{name}: half the change from one less to one more."
        yield Change(name, np.r_[x - 1, x + 1], np.array([[-0.5], [0.5]]), note)
    elif any(name in block.variables for block in fit.separated_blocks):
        note = f"{name} has an infinite coefficient, so no derivative. For a flag, use dummy=True."
        yield Change(name, None, np.ones((1, 1)), note)
    elif request.which != "linear" and (column := _linear_column(fit, name)) is not None:
        yield Change(name, x, np.ones((1, 1)), column=column)
    else:
        # Three points inside the fitted range, since transforms may be undefined beyond it.
        low, high = np.minimum(fitted.min(), x), np.maximum(fitted.max(), x)
        step = np.full(x.size, _STEP * fitted.std())
        step = np.where(low > 0, np.minimum(step, _STEP * x), step)
        middle = np.clip(x, low + step, high - step)
        t = (x - middle) / step
        values = np.clip([middle - step, middle, middle + step], low, high).ravel()
        coefficients = np.array([t - 0.5, -2 * t, t + 0.5]) / step
        coefficients *= x if options.method.endswith("ex") else 1.0
        note = f"{name}: a row in which it is missing counts with an effect of zero."
        yield Change(name, values, np.nan_to_num(coefficients), note * bool(np.isnan(x).any()))


def _rows_at(fit: NodeFit, options: MarginOptions, shares: Array) -> Table:
    """The fitted rows, with the numbers at a typical value and ``atexog`` applied.

    If that makes them all alike, one stands for them.
    """
    table, predictors = fit.require_rows("").sample.table, fit.structure.predictors
    fixed: dict[str, Any] = {}
    if options.at in ("mean", "median", "zero"):
        for name in predictors.variables:
            if not is_number(x := table[name]) or _is_stepwise(fit, name):
                continue
            known = ~np.isnan(x)
            x, weights = x[known].astype(float), shares[known] / shares[known].sum()
            typical = weights @ x if options.at == "mean" else 0.0
            if options.at == "median":
                order = np.argsort(x)
                half = np.searchsorted(np.cumsum(weights[order]), [0.5 - 1e-12, 0.5 + 1e-12])
                typical = x[order[half]].mean()
            fixed[name] = np.full(table.n_rows, typical)
    for name, value in (options.atexog or {}).items():
        check_choice("variable in atexog", name, predictors.variables)
        if np.ndim(value) or pd.isna(value):
            raise ValueError(f"`atexog` needs one value for {name!r}, not {value!r}.")
        fixed[name] = to_column(pd.Series([value], name=name))[np.zeros(table.n_rows, int)]
    table = Table({name: table[name] for name in predictors.variables}, table.n_rows).assign(fixed)
    fit.structure.warn_outside(table)
    fit.structure.encode(table.take(slice(1)))  # names a value of the wrong kind
    is_one_row = options.at != "all" and len(fixed) == len(predictors.variables)
    return table.take(slice(1)) if is_one_row else table


def marginal_effects(fit: NodeFit, options: MarginOptions) -> MarginalEffects:
    """Compute each variable's effect on a prediction, over the fitted rows."""
    check_choice("value of at", options.at, ("overall", "mean", "median", "zero", "all"))
    check_choice("method", options.method, METHODS)
    sample = fit.require_rows("A marginal effect").sample
    request = _request(fit, options.which, options.which_at)
    if options.at != "all" and request.which != "linear":
        fit.structure.check_averages(fit.counts, fit.rows)
    known = {v: None for f in fit.structure.predictors.factors for v in f.expression.variables}
    if not (variables := chosen("variable", options.variables, known)):
        raise ValueError(f"{fit.structure.formula!r} has no covariates, so no marginal effects.")
    shares = np.ones(sample.table.n_rows)
    if options.at != "all":
        shares = fit.structure.episodes.first_of(sample) * sample.row_weights
    shares = shares / shares.sum()
    table = _rows_at(fit, options, shares)
    shares = shares if table.n_rows == shares.size else np.ones(1)
    # A generator, because only a model with a limited follow-up needs the distributions.
    parts = ((fit.conditional(rows), None if options.at == "all" else shares) for rows in [table])
    fit.structure.check_horizon(fit.rows, request.times, parts)
    averages = None if options.at == "all" else shares
    elastic = variables if options.method.endswith("ex") else []
    multipliers = [name for name in elastic if _linear_column(fit, name) is not None]
    changing, found = Changes(fit, table, request, averages, options.method, multipliers), []
    for name in variables:
        for change in _changes(fit, name, table, options, request):
            try:
                effect, jacobian = changing.effect(name, change)
            except BlankError as error:
                change = replace(change, values=None, note=f"{name} has no effect to show: {error}")
                effect, jacobian = changing.effect(name, change)
            found.append((change.name, change.note, effect, jacobian))
    names, notes, effects, jacobians = map(list, zip(*found, strict=True))
    margeff = np.stack(effects, axis=1)
    gradients = None if options.at == "all" else np.vstack(jacobians)
    settings = {"at": options.at, "method": options.method}
    notes = [note for note in dict.fromkeys(notes) if note]
    return MarginalEffects(fit, request, names, margeff, gradients, settings, notes)
