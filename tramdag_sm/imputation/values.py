"""From the numbers that a model draws to values that its variable can take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.expression import bare_values
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.table import Column, Table, is_number

_GRID, _GRID_PER_ROW = 2**14, 16
_BEYOND = np.geomspace(1e-3, 1e3, 2000)  # in lengths of the observed range


@dataclass(frozen=True, eq=False)
class Values:
    """A model of one column, or of a function of it such as ``np.log(y)``."""

    structure: Structure
    observed: Column

    def _numbers(self, values: Column) -> Array:
        outcome = self.structure.outcome
        table = Table({outcome.variables[0]: values}, len(values))
        return outcome.numbers(bare_values(outcome.expressions[0].evaluate(table, strict=False)))

    @cached_property
    def _is_matched(self) -> bool:
        """Whether a draw takes the nearest of some candidates, and is not a value itself."""
        structure = self.structure
        is_bare = structure.outcome.expressions[0].is_column
        return structure.is_discrete or not (is_bare and is_number(self.observed))

    @cached_property
    def _candidates(self) -> tuple[Array, Column]:
        """Values with their numbers, in the order of those: the observed ones, or a fine grid."""
        values = self.observed
        if is_number(values) and not self.structure.is_discrete:
            shares = np.linspace(0, len(values) - 1, max(_GRID, _GRID_PER_ROW * len(values)))
            inner = np.interp(shares, np.arange(len(values)), np.sort(values))
            low, high, steps = inner[0], inner[-1], np.ptp(inner) * _BEYOND
            grid = np.concatenate([inner, low - steps, low / (1 + _BEYOND), high + steps])
            values = np.unique(self._rounded(grid))
        numbers = self._numbers(values)
        order = np.argsort(numbers, kind="stable")
        order = order[np.isfinite(numbers[order])]
        return numbers[order], values[order]

    @cached_property
    def _whole_range(self) -> tuple[float, float] | None:
        """The observed range, if all the values are whole numbers."""
        values = self.observed
        return None if (values % 1).any() else (values.min(), values.max())

    def _rounded(self, numbers: Array) -> Array:
        if self._whole_range is not None:  # round inwards at the ends, where a limit may lie
            low, high = self._whole_range
            inside = np.where(numbers > high, np.floor(numbers), np.round(numbers))
            numbers = np.where(numbers < low, np.ceil(numbers), inside) + 0.0
        return numbers.astype(self.observed.dtype, copy=False)

    def of(self, numbers: Array, random: np.random.Generator) -> Column:
        """Return a value for each of the model's ``numbers``."""
        if not self._is_matched:
            return self._rounded(numbers.clip(*self.structure.safe_range))
        known, values = self._candidates
        places = ((known[1:] + known[:-1]) / 2).searchsorted(numbers)
        if not self.structure.outcome.expressions[0].is_column:  # several values may share a number
            ends = (known.searchsorted(known[places], side) for side in ("left", "right"))
            places = random.integers(*ends)
        return values[places]

    def numbers(self, values: Column, random: np.random.Generator) -> Array:
        """Return numbers that would lead to these ``values``."""
        numbers = self._numbers(values)
        if self._is_matched or self._whole_range is None:
            return numbers
        low, high = self._whole_range
        before = numbers + random.uniform(-0.5, 0.5, numbers.size)
        return np.where((low < numbers) & (numbers < high), before, numbers)
