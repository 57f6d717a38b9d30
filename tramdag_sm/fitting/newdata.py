"""Rows that the user passes to a fitted model, and results laid out like them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing
from tramdag_sm.fitting.sample import per_row
from tramdag_sm.fitting.structure import OFFSET, Structure
from tramdag_sm.formula.table import Table, as_frame, fetch, missing_rows, to_column


@dataclass(frozen=True)
class NewRows:
    """The complete rows of a frame. Results are missing for the others."""

    index: pd.Index
    table: Table
    #: The complete rows' positions, or None if all are complete.
    complete: Array | None = None

    @classmethod
    def read(cls, data: Any, variables: Iterable[str], offset: Any = None) -> "NewRows":
        """Take ``variables`` from ``data``; ``offset`` stands for one given as values."""
        frame, series = as_frame(data), {}
        for name in variables:
            if name != OFFSET:
                series[name] = fetch(frame, name)
            elif offset is None:
                raise ValueError(
                    "The model's offset was given as values, so pass `offset=` here too."
                )
            else:
                values = np.full(len(frame), offset) if isinstance(offset, int | float) else offset
                series[name] = per_row(frame, values, "offset")
        gaps = [absent for absent in map(missing_rows, series.values()) if absent is not None]
        if not gaps:
            return cls(frame.index, Table({k: to_column(v) for k, v in series.items()}, len(frame)))
        complete = (~np.any(gaps, axis=0)).nonzero()[0]
        columns = {name: to_column(values.iloc[complete]) for name, values in series.items()}
        return cls(frame.index, Table(columns, complete.size), complete)

    @classmethod
    def for_model(
        cls, structure: Structure, data: Any, with_outcome: bool = False, offset: Any = None
    ) -> "NewRows":
        """Read what ``structure`` needs; an array holds its covariates in order."""
        variables = structure.predictors.variables
        if offset is not None and OFFSET not in variables:
            raise ValueError("`offset=` is only for models whose offset was given as values.")
        covariates = [name for name in variables if name != OFFSET]
        if isinstance(data, np.ndarray | list):
            matrix = np.reshape(data, (-1, 1)) if len(covariates) == 1 else np.atleast_2d(data)
            if np.shape(data)[1:] not in ((), (len(covariates),)) or matrix.shape[1] != len(
                covariates
            ):
                raise ValueError(f"An array needs one column for each of {listing(covariates)}.")
            data = pd.DataFrame(matrix, columns=covariates)
        elif isinstance(data, pd.Series) and covariates == [data.name]:
            data = data.to_frame()
        rows = cls.read(data, variables + structure.outcome.variables * with_outcome, offset)
        structure.warn_outside(rows.table)
        return rows

    def series(self, values: Any, name: Any = None) -> pd.Series:
        """Label one value per complete row."""
        result = pd.Series(values, self.complete, name=name, copy=False)
        return self._labelled(result)

    def frame(self, values: Any, columns: Sequence[Any] | None = None) -> pd.DataFrame:
        """Label a matrix, or a mapping of columns, with a row per complete row."""
        return self._labelled(pd.DataFrame(values, self.complete, columns, copy=False))

    def _labelled(self, result: Any) -> Any:
        if self.complete is not None:
            result = result.reindex(range(len(self.index)))
        result.index = self.index
        return result
