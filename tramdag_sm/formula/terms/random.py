"""Random effects in lme4's spelling: as they are written, and with the columns they learnt."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.code import Term, spelled
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Design, learn_design
from tramdag_sm.rows.table import Table

MAX_EFFECTS = 12  # of one row, over all terms


def _grouping(columns: Any, spell: Callable[[str], str] = str) -> str:
    return ":".join(map(spell, columns))


@dataclass(frozen=True)
class RandomCall:
    """``(1 + slopes | groups)``. A group is a combination of values in the columns ``groups``."""

    groups: tuple[str, ...]
    intercept: bool = True
    slopes: tuple[Term, ...] = ()

    @property
    def label(self) -> str:
        """The term as a formula has it."""
        effects = " + ".join([str(int(self.intercept)), *map(":".join, self.slopes)])
        return f"({effects} | {_grouping(self.groups, spelled)})"


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Each group's normal effects. The parameters are the Cholesky factor of their covariance.

    Internally an effect's column is ``(z - centre) / unit``, which runs from -1 to 1.
    """

    groups: list[str]
    intercept: bool
    slopes: Design
    centre: Array
    unit: Array

    @classmethod
    def learn(
        cls, call: RandomCall, factors: Mapping[str, tuple[Factor, Any]], table: Table
    ) -> "RandomTerm":
        """Code the slopes as the shift's terms are."""
        slopes = learn_design(call.slopes, factors, compact=False)
        for factor in () if call.intercept else slopes.factors:
            if factor.levels is not None:
                raise ValueError(
                    f"{factor.name!r} is categorical, so {call.label} needs its intercept, with "
                    "which it is the same model. Or give it columns of zeros and ones."
                )
        matrix = slopes.matrix(table)
        low, high = matrix.min(axis=0), matrix.max(axis=0)
        for name, least, most in zip(slopes.names, low, high, strict=True):
            if not (np.isfinite(most - least) and least < most):
                cause = "is constant" if least == most else "has infinite or undefined values"
                raise ValueError(f"{name!r} {cause}, so it has no slope in {call.label}.")
        centre = (low + high) / 2 * call.intercept
        unit, ones = np.maximum(high - centre, centre - low), np.ones(int(call.intercept))
        return cls(
            list(call.groups), call.intercept, slopes, np.r_[0 * ones, centre], np.r_[ones, unit]
        )

    @property
    def grouping(self) -> str:
        """The groups' name."""
        return _grouping(self.groups)

    @property
    def effects(self) -> list[str]:
        """The names of a group's effects."""
        return ["Intercept"] * self.intercept + self.slopes.names

    @property
    def names(self) -> list[str]:
        """The parameters' names: the factor's lower triangle, row by row."""
        if len(effects := self.effects) == 1:
            return [f"sd({effects[0]} | {self.grouping})"]
        pairs = zip(*np.tril_indices(len(effects)), strict=True)
        return [f"chol({effects[j]}, {effects[k]} | {self.grouping})" for j, k in pairs]

    @property
    def spreads(self) -> Array:
        """By how much each internal parameter exceeds the reported one."""
        return self.unit[np.tril_indices(self.unit.size)[0]]

    @property
    def to_columns(self) -> Array:
        """The matrix from internal effects to those of the columns as they are."""
        matrix = np.diag(1 / self.unit)
        matrix[0] -= self.centre / self.unit
        return matrix

    def columns(self, table: Table) -> Iterator[Array]:
        """Yield the internal columns."""
        given = [*[np.ones(table.n_rows)] * self.intercept, *self.slopes.matrix(table).T]
        for name, column, centre, unit in zip(
            self.effects, given, self.centre, self.unit, strict=True
        ):
            if not np.isfinite(column).all():
                raise ValueError(f"{name!r} has infinite or undefined values.")
            yield (column - centre) / unit
