"""Which rows are incomplete, where a formula gives some missing values a meaning."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.rows.table import Table, missing_rows, to_column
from tramdag_sm.threads import column_map


class ColumnReader(Protocol):
    """Something that reads columns, and can do without some of their values."""

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""

    @property
    def optional(self) -> list[str]:
        """Those of them that may have missing values."""

    def lacking(self, table: Table) -> Array:
        """Flag the rows that it cannot use all the same."""


@dataclass(frozen=True)
class Blanks:
    """The columns that may have missing values, as in ``x.fillna(0)``, and who reads them."""

    allowed: frozenset[str] = frozenset()
    readers: tuple[ColumnReader, ...] = ()

    @classmethod
    def of(cls, readers: Iterable[ColumnReader]) -> "Blanks":
        """Allow missing values in the columns that none of ``readers`` needs complete."""
        readers = list(readers)
        allowed = {name for reader in readers for name in reader.optional}
        allowed -= {k for reader in readers for k in reader.variables if k not in reader.optional}
        return cls(frozenset(allowed), tuple(r for r in readers if allowed & {*r.variables}))

    def gaps(self, series: Mapping[str, pd.Series]) -> Iterator[tuple[str, Array]]:
        """Yield each column that makes some rows incomplete, with flags for those rows."""
        found = zip(series, column_map(missing_rows, list(series.values())), strict=True)
        absent = {name: flags for name, flags in found if flags is not None}
        needed = {name: flags for name, flags in absent.items() if name not in self.allowed}
        yield from needed.items()
        for reader in self.readers:
            blank = [k for k in reader.variables if k in absent and k in self.allowed]
            if not blank or not series.keys() >= {*reader.variables}:
                continue
            flags = np.any([absent[name] for name in blank], axis=0)
            # The reader sees only the rows that have every needed value.
            rows = np.flatnonzero(~np.any([np.zeros_like(flags), *needed.values()], axis=0))
            columns = {name: to_column(series[name].iloc[rows]) for name in reader.variables}
            if rows.size:
                flags[rows] &= reader.lacking(Table(columns, rows.size))
            yield blank[0], flags


NO_BLANKS = Blanks()
