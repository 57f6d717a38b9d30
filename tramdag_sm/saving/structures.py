"""The parts of a model whose records leave out what follows from the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.terms.design import Design
from tramdag_sm.formula.terms.margins import Margin
from tramdag_sm.formula.terms.random import RandomTerm
from tramdag_sm.formula.terms.smooth_terms import SmoothBlock
from tramdag_sm.node.coordinates import Coordinates
from tramdag_sm.node.predictors import Predictors
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Structure
from tramdag_sm.optimize.curvature import BorderedInverse, DenseInverse
from tramdag_sm.saving.archive import require
from tramdag_sm.saving.checks import finite
from tramdag_sm.saving.codec import Context


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def with_tuples(kind: Callable[..., Any]) -> Callable[..., Any]:
    """Return what builds a class that holds tuples where the file has lists."""
    return lambda **fields: kind(**{name: _frozen(value) for name, value in fields.items()})


def view_structure(structure: Structure, context: Context) -> dict[str, Any]:
    """Store what the coordinates have learnt."""
    return {"centre": structure.coordinates.centre, "spread": structure.coordinates.spread}


def shared_fields(
    centre: Array, spread: Array, ranges: dict[str, Any], **fields: Any
) -> dict[str, Any]:
    """Build the fields that the structures of all families have."""
    layout = fields["predictors"].layout
    scaled = centre.size == spread.size == layout.n_outer and finite(centre, spread)
    require(scaled and (spread > 0).all(), "its centres and spreads are wrong")
    coordinates = Coordinates(centre, spread, layout.n_shift, fields["kind"].sign)
    ranges = {name: (low, high) for name, (low, high) in ranges.items()}
    return fields | {"coordinates": coordinates, "ranges": ranges}


def view_specification(specification: Specification, context: Context) -> dict[str, Any]:
    """Keep the per-row options that name a column, and never their values."""
    options = {k: getattr(specification, k) for k in ("freq_weights", "sample_weights", "offset")}
    return {name: value if isinstance(value, str) else None for name, value in options.items()}


def view_margin(margin: Margin, context: Context) -> dict[str, Any]:
    """Store a category's contrasts and a number's polynomials in fields of their own."""
    name = "contrasts" if margin.breaks is None else "polynomials"
    return {"contrasts": None, "polynomials": None, name: margin.coefficients}


def build_margin(contrasts: Array | None, polynomials: Array | None, **fields: Any) -> Margin:
    """Build one parent of a smooth term."""
    coefficients = contrasts if polynomials is None else np.ascontiguousarray(polynomials)
    return Margin(coefficients=np.asarray(coefficients), **fields)


def build_smooth_block(margins: list[Margin], **fields: Any) -> SmoothBlock:
    """Build a smooth term's columns."""
    factors = [margin.factor for margin in margins]
    return SmoothBlock(factors=factors, contrasts=[None] * len(factors), margins=margins, **fields)


def view_random_term(term: RandomTerm, context: Context) -> dict[str, Any]:
    """Store the slopes as their blocks."""
    return {"slopes": term.slopes.blocks}


def build_random_term(slopes: list[Any], **fields: Any) -> RandomTerm:
    """Build a term of random effects."""
    return RandomTerm(slopes=Design(slopes), **fields)


def view_predictors(predictors: Predictors, context: Context) -> dict[str, Any]:
    """Store each design as its blocks."""
    return {"shift": predictors.shift.blocks, "scale": predictors.scale.blocks}


def build_predictors(shift: list[Any], scale: list[Any], **fields: Any) -> Predictors:
    """Build the right side of a model."""
    return Predictors(Design(shift), Design(scale), **fields)


def build_dense(matrix: Array) -> DenseInverse:
    """Build a covariance that is held whole."""
    require(matrix.shape[0] == matrix.shape[1], "a covariance is not square")
    return DenseInverse(matrix)


def build_bordered(border: Array, corner: Array) -> BorderedInverse:
    """Build the covariance of many cutpoints, from their information."""
    size, n_outer = border.shape
    fits = size - n_outer == len(corner) > 1 and corner.shape[1] >= 3
    require(fits and finite(border, corner), "an information matrix is wrong")
    return BorderedInverse(border, corner)
