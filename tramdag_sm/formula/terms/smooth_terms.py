"""Smooth terms as they were learnt: their columns, and what their curves need."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Block, Design, Roughness
from tramdag_sm.formula.terms.margins import Margin
from tramdag_sm.rows.table import Table


@dataclass(frozen=True, eq=False)
class SmoothBlock(Block):
    """Some of the products of some margins' columns; the last margin's vary fastest."""

    is_smooth = True

    margins: list[Margin] = field(default_factory=list)
    #: Which column of each margin goes into each product: margins by columns.
    picks: Array = field(default_factory=lambda: np.empty((0, 0), int))
    #: The diagonal of each penalty as a row. Each row gets a smoothing weight.
    roughness: Array = field(default_factory=lambda: np.empty((0, 0)))

    def columns(self, values: Mapping[Factor, Array], omitted: bool = False) -> Iterator[Array]:
        """Yield the columns one by one. None is ever omitted."""
        matrices = [margin.matrix(values[margin.factor]) for margin in self.margins]
        for picks in self.picks.T:
            yield reduce(np.multiply, (m[k] for m, k in zip(matrices, picks, strict=True)))

    def penalty(self) -> Roughness | None:
        """Return the roughness, and its starting weight. An interaction starts stiffer."""
        weight = 0.1 if len(self.margins) == 1 else 10.0
        return Roughness(self.roughness, weight) if self.roughness.size else None


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A ``cs()`` or ``ci()`` term, with what its curve needs."""

    #: Its name in tables.
    kind: ClassVar[str] = "smooth"
    changes_baseline: ClassVar[bool] = False
    is_learnt: ClassVar[bool] = False

    label: str
    parents: list[Factor]
    by: Factor | None = None
    #: The values of ``by`` that the curve compares, the reference first.
    by_values: list[Any] = field(default_factory=list)
    #: False for the main effect that a term with ``by`` brings along.
    written: bool = True
    #: The value of each ``by`` variable at which a plain curve is read.
    held: dict[str, Any] = field(default_factory=dict)
    #: The fitted rows' mean of ``curve_columns``.
    centre: Array = field(default_factory=lambda: np.empty(0))

    @property
    def variables(self) -> list[str]:
        """The data's columns along which the curve runs."""
        return list(dict.fromkeys(v for f in self.parents for v in f.expression.variables))

    @property
    def all_variables(self) -> list[str]:
        """The data's columns that the term reads."""
        return self.variables + ([] if self.by is None else self.by.expression.variables)

    def curve_columns(self, shift: Design, table: Table, held: Mapping[str, Any]) -> Array:
        """Return the shift's columns that read only the parents and ``held``; others are 0.

        So are those of learnt blocks, which `fit/partial_dependence.py` averages instead.
        """
        table = table.assign({k: np.full(table.n_rows, value) for k, value in held.items()})
        matrix, known = np.zeros((len(shift.names), table.n_rows)), {*self.variables, *held}
        for block, places in shift.placed():
            if known.issuperset(block.variables) and not block.is_learnt:
                values = {factor: factor.values(table) for factor in block.factors}
                for place, column in zip(places, block.columns(values), strict=True):
                    matrix[place] = column
        return matrix.T


class VaryingCoefficient(SmoothTerm):
    """A term with ``by``, whose effect changes smoothly with the parents."""

    kind = "varying"


class ShapeTerm(SmoothTerm):
    """A term that also changes the shape of the baseline, under penalties of its own."""

    kind, changes_baseline = "shape", True


class LearntTerm(SmoothTerm):
    """A term of many parents, whose form is learnt from the outcome."""

    kind, is_learnt = "learnt", True


#: Every class of term, each after its base.
TERMS = (SmoothTerm, VaryingCoefficient, ShapeTerm, LearntTerm)
