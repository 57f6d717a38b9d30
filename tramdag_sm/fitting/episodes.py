"""Start-stop rows that belong to one person. An average counts that person once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.formula.expression import Expression, bare_values
from tramdag_sm.formula.table import Table, fetch, to_column

_FEW_ROWS = 10


def mostly_continued(counts: pd.DataFrame) -> bool:
    """Whether most delayed rows start where a censored one stops; see `Episodes.counts`."""
    return bool(counts.min(axis=1).sum() > counts["starting"].sum() / 2)


@dataclass(frozen=True)
class Episodes:
    """The column that names a row's person, and the parts of ``Surv(start, stop, event)``."""

    subject: str | None = None
    parts: Sequence[Expression] = ()

    @classmethod
    def of(cls, subject: str | None, response: Sequence[Expression]) -> "Episodes":
        """Take them from a model's option and its response."""
        return cls(subject, tuple(response) if len(response) == 3 else ())

    @property
    def subjects(self) -> list[str]:
        """The subject's column, if there is one."""
        return [] if self.subject is None else [self.subject]

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        names = [name for part in self.parts for name in part.variables]
        return list(dict.fromkeys(names + self.subjects))

    def describes_once(self, node: "Episodes") -> bool:
        """Whether a node of a DAG with these episodes describes people, and not their episodes."""
        return self.subject is not None and node.subject is None and not node.parts

    def _part(self, k: int, frame: pd.DataFrame, positions: Array | slice) -> Array | None:
        """Read the start, the stop or the event, if the frame has its columns."""
        if not self.parts or not all(name in frame.columns for name in self.parts[k].variables):
            return None
        series = {name: fetch(frame, name).iloc[positions] for name in self.parts[k].variables}
        columns = {name: to_column(own) for name, own in series.items()}
        table = Table(columns, len(frame.index[positions]))
        values = pd.Series(bare_values(self.parts[k].evaluate(table, strict=False)))
        return values.to_numpy(float, na_value=np.nan)

    def _times(self, frame: pd.DataFrame, positions: Array | slice) -> tuple[Array, Array] | None:
        """Return the delayed rows' starts and the censored rows' stops; NaN in the others."""
        start, stop, event = (self._part(k, frame, positions) for k in range(3))
        if start is None or stop is None or event is None:
            return None
        return np.where(start != 0, start, np.nan), np.where(event == 0, stop, np.nan)

    def counts(self, frame: pd.DataFrame, positions: Array | slice) -> pd.DataFrame:
        """Count, at each time, the delayed rows that start and the censored rows that stop."""
        times = self._times(frame, positions) or (np.empty(0), np.empty(0))
        starting, stopping = (pd.Series(own).value_counts() for own in times)
        return pd.DataFrame({"starting": starting, "stopping": stopping}).fillna(0.0)

    def _are_strangers(self, frame: pd.DataFrame, positions: Array | slice) -> bool:
        """Whether the times only coincide, as ages in whole years do.

        Then some late rows continue none, and nothing that tells rows apart carries over.
        """
        counts, times = self.counts(frame, positions), self._times(frame, positions)
        shared = counts.min(axis=1)
        if times is None or shared.max() < _FEW_ROWS or shared.equals(counts["starting"]):
            return False
        rows = np.arange(len(frame))[positions]
        later, earlier = (frame.iloc[rows[own == shared.idxmax()]] for own in times)
        pairs = zip(later.astype(str).items(), earlier.astype(str).items(), strict=True)
        carried = [
            new.isin(old).sum() > shared.max() / 2
            for (_, new), (_, old) in pairs
            if new.nunique() > 0.9 * len(new)
        ]
        return bool(carried) and not any(carried)

    def refuse_unlinked(self) -> NoReturn:
        """Say that an average needs to know which rows are one person's."""
        start, stop = (part.code for part in self.parts[:2])
        remedy = (
            f"Pass the column {self.subject!r} too"
            if self.subject is not None
            else "Give the model `subject=`, the column that names each row's person"
        )
        raise ValueError(
            f"Most delayed rows start ({start!r}) where a censored one stops ({stop!r}), so a "
            "person seems to have several rows, and an average over rows would favour those who "
            f"live longest. {remedy}, or average over a frame with one row for each person."
        )

    def counted_once(self, frame: pd.DataFrame, positions: Array | slice, weights: Any) -> Array:
        """Return the rows' weights, which are zero but for each person's first row."""
        weights = np.broadcast_to(1.0 if weights is None else weights, len(frame.index[positions]))
        counted, rows = np.zeros(weights.size), np.arange(len(frame))[positions]
        usable = np.flatnonzero(weights != 0)
        first = usable[self.first_rows(frame, rows[usable])]
        counted[first] = weights[first]
        return counted

    def first_rows(self, frame: pd.DataFrame, positions: Array | slice) -> Array | slice:
        """Return the places among ``positions`` of each person's earliest row."""
        if self.subject is None or self.subject not in frame.columns:
            is_split = self.parts and mostly_continued(self.counts(frame, positions))
            if is_split and not self._are_strangers(frame, positions):
                self.refuse_unlinked()
            return slice(None)
        people, start = fetch(frame, self.subject).iloc[positions], self._part(0, frame, positions)
        order = np.arange(len(people)) if start is None else start.argsort(kind="stable")
        people = people.iloc[order]
        return np.sort(order[(~people.duplicated() | people.isna()).to_numpy()])
