"""Strata, each with its own h, and covariates that change the shape of h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.margins import Blend
from tramdag_sm.rows.table import Table, seen_levels

MAX_STRATA = 500
_MAX_NUMERIC_LEVELS = 20  # a number with more values changes h linearly instead


@dataclass(frozen=True)
class Strata:
    """The combinations of some categorical factors that the fitted data hold."""

    factors: list[Factor] = field(default_factory=list)
    #: The combinations' numbers among all possible ones, in increasing order.
    cells: Array = field(default_factory=lambda: np.zeros(1, int))

    def _cells(self, table: Table) -> Array:
        return np.ravel_multi_index([f.values(table) for f in self.factors], self._shape)

    @property
    def _shape(self) -> list[int]:
        return [len(factor.levels or ()) for factor in self.factors]

    def _name(self, cell: int) -> str:
        codes = np.unravel_index(cell, self._shape)
        pairs = zip(self.factors, codes, strict=True)
        return ":".join(f"{factor.name}[{(factor.levels or [])[code]}]" for factor, code in pairs)

    @property
    def names(self) -> list[str]:
        """Each stratum's name; one empty name if there are no strata."""
        return [self._name(cell) for cell in self.cells] if self.factors else [""]

    @classmethod
    def learn(cls, factors: list[Factor], table: Table) -> "Strata":
        """Find the combinations in ``table``."""
        if not factors:
            return cls()
        return cls(factors, np.unique(cls(factors)._cells(table)))

    def require_few(self) -> None:
        """Refuse more strata than can each have a baseline to fit."""
        if self.cells.size > MAX_STRATA:
            names = " and ".join(repr(factor.name) for factor in self.factors)
            raise ValueError(
                f"{names} would make {self.cells.size:,} strata; the limit is {MAX_STRATA}. Only "
                "Coxph's partial likelihood takes more, on data in memory."
            )

    def has_rows(self, table: Table) -> Array:
        """Flag the rows whose combination the fitted data hold."""
        return (
            np.isin(self._cells(table), self.cells) if self.factors else np.ones(table.n_rows, bool)
        )

    def codes(self, table: Table) -> Array | None:
        """Return each row's stratum."""
        if not self.factors:
            return None
        cells = self._cells(table)
        if self.cells.size == math.prod(self._shape):  # every combination is its own code
            return cells.astype(np.int32)
        codes = np.minimum(np.searchsorted(self.cells, cells), self.cells.size - 1)
        if (unseen := cells[self.cells[codes] != cells]).size:
            raise ValueError(f"The fitted data had no rows in the stratum {self._name(unseen[0])}.")
        return codes.astype(np.int32)


def as_stratifier(factor: Factor, table: Table) -> Factor:
    """Treat a number with few values as categorical. Refuse many integers, which may be codes."""
    if factor.width > 1:
        raise ValueError(f"{factor.name!r} has several columns, so it cannot define strata.")
    if factor.levels is not None:
        return factor
    levels = seen_levels(factor.values(table))[0]
    if len(levels) <= max(2, min(_MAX_NUMERIC_LEVELS, table.n_rows // 4)):
        return replace(factor, levels=levels)
    if not factor.expression.states and not np.any(np.array(levels) % 1):
        raise ValueError(
            f"{factor.name!r} holds many whole numbers, which as strata could be codes or a "
            f"quantity. Write C({factor.name}) to give each value a baseline of its own, or "
            f"center({factor.name}) to let the baseline change linearly with it."
        )
    return factor


@dataclass(frozen=True)
class Ramp:
    """A ``Shape`` that is linear in one number over its fitted range, and constant beyond."""

    factor: Factor
    low: float
    high: float

    @property
    def names(self) -> list[str]:
        """The curves at the least and greatest value."""
        return [f"{self.factor.name}[{end}]" for end in ("min", "max")]

    def mixture(self, table: Table) -> tuple[Array, Array]:
        """Return the two curves and their weights, both slots by rows."""
        share = np.clip((self.factor.values(table) - self.low) / (self.high - self.low), 0.0, 1.0)
        return np.arange(2)[:, None].repeat(table.n_rows, axis=1), np.array([1 - share, share])


#: Lets h change shape with a factor, as a mixture of increasing curves.
Shape = Ramp | Blend


def tensor_mixture(shapes: Sequence[Shape], table: Table) -> tuple[Array | None, Array | None]:
    """Mix every combination of the shapes' curves; the last shape's vary fastest."""
    if not shapes:
        return None, None
    curves, weights = np.zeros((1, table.n_rows), np.int32), np.ones((1, table.n_rows))
    for shape in shapes:
        new_curves, new_weights = shape.mixture(table)
        slots = (curves.shape[0] * new_curves.shape[0], table.n_rows)
        curves = (curves[:, None] * len(shape.names) + new_curves).reshape(slots)
        weights = (weights[:, None] * new_weights).reshape(slots)
    return curves.astype(np.int32), weights
