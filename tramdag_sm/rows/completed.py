"""Rows with blanks, and the values that each imputation gives those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Column, Table, fetch, to_column


def _filled(series: pd.Series, rows: Array, values: Column) -> Column:
    """Return a column's values with some replaced, in its own dtype if that can hold them."""
    try:
        array = series.array.copy()
        array[rows] = np.asarray(values)
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        array = to_column(series)
        array = array.astype(float) if isinstance(array, np.ndarray) else array.copy()
        array[rows] = np.asarray(values)
    return array


@dataclass(frozen=True, eq=False)
class CompletedRows:
    """The ``observed`` rows, which have blanks, and their completions."""

    observed: Sample
    #: The blanks that have a meaning, and so are left.
    blanks: Blanks
    #: By column, the rows that change. Beside the blanks, these may be an event's time that moves
    #: to a step of its model.
    changed: Mapping[str, Array]
    #: For each imputation, the values there.
    values: Sequence[Mapping[str, Column]]

    def __len__(self) -> int:
        return len(self.values)

    def filled(self, frame: pd.DataFrame, positions: Array, k: int) -> pd.DataFrame:
        """Complete a ``frame`` that has the observed rows at ``positions``, for a fit."""
        filled = frame.copy(deep=False)
        for name, rows in self.changed.items():
            if name in frame.columns:
                filled[name] = _filled(fetch(frame, name), positions[rows], self.values[k][name])
        return filled

    @property
    def _positions(self) -> Array:
        return np.arange(len(self.observed.frame))[self.observed.positions]

    def frame(self, k: int) -> pd.DataFrame:
        """Return a copy of the user's frame, in which only blanks change, to finite values."""
        frame = self.observed.frame.copy()
        for name, rows in self.changed.items():
            values = self.values[k][name]
            is_shown = np.asarray(pd.isna(self.observed.table[name][rows]))
            is_shown = is_shown & ~pd.Series(values).isin([-np.inf, np.inf]).to_numpy()
            column = _filled(frame[name], self._positions[rows[is_shown]], values[is_shown])
            frame[name] = pd.Series(column, frame.index, column.dtype)  # or pandas infers text
        return frame

    def sample(self, k: int) -> Sample:
        """Return the rows as one imputation completes them."""
        observed = self.observed
        frame = self.filled(observed.frame, self._positions, k)
        columns = {name: to_column(frame[name].iloc[observed.positions]) for name in self.changed}
        selection = replace(observed.selection, blanks=self.blanks)
        return replace(
            observed, frame=frame, selection=selection, table=observed.table.assign(columns)
        )

    def mixed(self, table: Table, rows: Array, imputations: Array) -> Table:
        """Give each row of ``table``, which is one of ``rows``, the values of its imputation."""
        columns = {}
        for name in self.changed.keys() & table.columns.keys():
            place = np.full(self.observed.table.n_rows, -1)
            place[self.changed[name]] = np.arange(self.changed[name].size)
            some = np.flatnonzero(place[rows] >= 0)
            every = np.array([np.asarray(values[name]) for values in self.values])
            drawn = every[imputations[some] % len(self), place[rows[some]]]
            columns[name] = to_column(pd.Series(_filled(pd.Series(table[name]), some, drawn)))
        return table.assign(columns)
