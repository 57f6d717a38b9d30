"""How a node's linear predictors change with a numeric parent."""

import ast

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.code import parse_code
from tramdag_sm.formula.factors import Factor
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.table import Table

# Functions without a jump or a pole. A logarithm has one where a draw leaves its domain.
_CONTINUOUS = {"I", "Q", "center", "standardize", "scale", "cr", "abs"}
_CONTINUOUS |= {f"np.{name}" for name in ("abs", "exp", "square", "sin", "cos", "tanh")}
_STEP = 1e-5  # of the parent's fitted range


def _is_continuous(code: ast.expr) -> bool:
    match code:
        case ast.Name() | ast.Constant():
            return True
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=inner):
            return _is_continuous(inner)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult(), left=left, right=right):
            return _is_continuous(left) and _is_continuous(right)
        case ast.BinOp(op=ast.Div(), left=inner, right=ast.Constant()):
            return _is_continuous(inner)
        case ast.BinOp(op=ast.Pow(), left=inner, right=ast.Constant(value=int())):
            return _is_continuous(inner)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            given = [*arguments, *(keyword.value for keyword in keywords)]
            return ast.unparse(function) in _CONTINUOUS and all(map(_is_continuous, given))
    return False


def _is_smooth(factor: Factor) -> bool:
    expression = factor.expression
    if factor.levels is not None or expression.is_column:
        return factor.levels is None
    # The caller may have given a known name to a function of their own.
    is_redefined = _CONTINUOUS.intersection(expression.namespace)
    return not is_redefined and _is_continuous(parse_code(factor.name))


def rough_parents(structure: Structure) -> set[str]:
    """Return the parents that act other than by shift terms that are surely continuous."""
    predictors = structure.predictors
    factors = [factor for factor in predictors.shift.factors if not _is_smooth(factor)]
    factors += [*predictors.scale.factors, *predictors.strata.factors]
    factors += [shape.factor for shape in predictors.shapes]
    factors += [factor for term in predictors.random for factor in term.slopes.factors]
    factors += [f for b in predictors.shift.blocks if b.reference is not None for f in b.factors]
    names = {name for factor in factors for name in factor.expression.variables}
    return names if predictors.offset is None else names | {predictors.offset}


def predictor_slopes(structure: Structure, params: Array, table: Table, name: str) -> Array:
    """Differentiate the linear predictors in a parent: equations by rows, or by 1 if constant."""
    if structure.members != [structure]:
        causes = zip(structure.members, structure.split(params), strict=True)
        return np.vstack(np.broadcast_arrays(*(predictor_slopes(*c, table, name) for c in causes)))
    coefficients = params[: structure.n_outer].reshape(len(structure.equations), -1)
    total = np.zeros((len(coefficients), 1))
    for block, places in structure.predictors.blocks:
        if not places or name not in block.variables:
            continue
        slopes = coefficients[:, places] / structure.coordinates.spread[places]
        if not block.is_smooth and [factor.column for factor in block.factors] == [name]:
            total = total + slopes
            continue
        step = _STEP * np.ptp(structure.ranges[name])
        for side in (step, -step):
            moved = table.assign({name: np.asarray(table[name], float) + side})
            columns = block.columns({factor: factor.values(moved) for factor in block.factors})
            total = total + slopes @ np.array(list(columns), float) / (2 * side)
    return total
