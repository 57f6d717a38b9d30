"""Imputing the time or the status of a right-censored outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Outcome, Response
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.imputation.components import Component
from tramdag_sm.imputation.moves import Draws
from tramdag_sm.imputation.values import Values
from tramdag_sm.rows.table import Table

_TRIES = (4, 32, 256, 2048)  # draws for each row that has not yet met its observed status
_MOST_DRAWS = 2_000_000


def censored_column(outcome: Outcome) -> str:
    """Name the private column that flags an outcome's censored rows."""
    return f"\0{outcome.expressions[-2].code} censored"


def endings(outcomes: Sequence[Outcome], table: Table) -> Array:
    """Return which of the ``outcomes`` each row ends in; their number if it is censored."""
    events = [outcome.response(table).upper < np.inf for outcome in outcomes]
    return np.argmax([*events, np.ones(table.n_rows, bool)], axis=0)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """A time and its status. The time is the first of the ``causes``' and the censoring's."""

    cells: Cells
    causes: Sequence[Component]
    censoring: Component | None
    #: A working model of the status given the time, if some rows have only a time.
    status_model: Component | None

    @cached_property
    def _outcomes(self) -> list[Outcome]:
        return [cause.structure.outcome for cause in self.causes]

    @cached_property
    def _names(self) -> tuple[str, str]:
        time, status = (part.variables[0] for part in self._outcomes[0].expressions[-2:])
        return time, status

    @cached_property
    def _lacking(self) -> list[Array]:
        return [~self.cells.known([name]) for name in self._names]

    @cached_property
    def _donors(self) -> list[Array]:
        """The complete rows with each ending."""
        rows = np.flatnonzero(self.cells.known(list(self._names)) & self.cells.is_fitted)
        found = endings(self._outcomes, self.cells.table.take(rows))
        return [rows[found == k] for k in range(len(self.causes) + 1)]

    @cached_property
    def _status_values(self) -> Values:
        assert self.status_model is not None
        observed = self.cells.table[self._names[1]][np.concatenate(self._donors)]
        return Values(self.status_model.structure, observed)

    def _endings(self, table: Table, rows: Array) -> Array:
        """As `endings`, whatever the rows' times are for now."""
        part = table.take(rows)
        return endings(self._outcomes, part.assign({self._names[0]: np.full(rows.size, 1e300)}))

    def _draw(
        self, table: Table, draws: Draws, rows: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw some rows' times and endings."""
        part, times = table.take(rows), []
        entry = self._outcomes[0].entry(part)
        for model in [*self.causes, *filter(None, [self.censoring])]:
            drawn = model.structure.conditional(part, draws[model]).draw(random, entry)
            times.append(np.where(drawn > model.structure.follow_up, np.inf, drawn))
        if self.censoring is not None:  # whoever outlives them all is censored last
            last = self.cells.table[self._names[0]][self._donors[-1]].max()
            is_left = np.isinf(np.min(times, axis=0))
            times[-1] = np.where(is_left & (entry is None or entry < last), last, times[-1])
        return np.min(times, axis=0), np.argmin(times, axis=0)

    def _set_status(
        self, table: Table, rows: Array, found: Array, random: np.random.Generator
    ) -> None:
        status = table[self._names[1]]
        for k in np.unique(found):
            some = rows[found == k]
            status[some] = status[random.choice(self._donors[k], some.size)]

    def _draw_times(
        self, table: Table, draws: Draws, rows: Array, random: np.random.Generator
    ) -> None:
        """Draw until a row's ending is the observed one, if it has one."""
        wanted = np.where(self._lacking[1][rows], -1, self._endings(table, rows))
        for tries in _TRIES:
            if not rows.size:
                return
            tries = max(min(tries, _MOST_DRAWS // rows.size), 1)
            drawn = self._draw(table, draws, np.tile(rows, tries), random)
            times, found = (part.reshape(tries, -1) for part in drawn)
            is_fit = np.isfinite(times) & ((found == wanted) | (wanted < 0))
            is_done, chosen = is_fit.any(axis=0), (is_fit.argmax(axis=0), np.arange(rows.size))
            table[self._names[0]][rows[is_done]] = times[chosen][is_done]
            is_free = is_done & (wanted < 0)
            self._set_status(table, rows[is_free], found[chosen][is_free], random)
            rows, wanted = rows[~is_done], wanted[~is_done]

    def _draw_statuses(
        self, table: Table, draws: Draws, rows: Array, random: np.random.Generator
    ) -> None:
        model, (time, status) = self.status_model, self._names
        assert model is not None
        table[time][rows] = self.cells.table[time][rows]
        numbers = model.structure.conditional(table.take(rows), draws[model]).draw(random)
        table[status][rows] = self._status_values.of(numbers, random)
        found = self._endings(table, rows)
        for k, cause in enumerate(self.causes):
            if not (cause.structure.is_discrete and (some := rows[found == k]).size):
                continue
            # Such a model has events only at the observed times, so take the nearest of those.
            part = table.take(some)
            own = cause.structure.conditional(part, draws[cause])
            nearest = own.from_noise(own.abduct(Response.exact(part[time] * 1.0), random)[0])
            entry = self._outcomes[k].entry(part)
            is_valid = (nearest <= cause.structure.follow_up) & (entry is None or nearest > entry)
            table[time][some[is_valid]] = nearest[is_valid]
            self._set_status(table, some[~is_valid], np.full((~is_valid).sum(), -1), random)

    def _flag_censored(self, table: Table, rows: Array) -> None:
        if self.censoring is not None and rows.size:
            is_censored = self._endings(table, rows) == len(self.causes)
            table[censored_column(self._outcomes[0])][rows] = is_censored

    def update(self, table: Table, draws: Draws, random: np.random.Generator) -> None:
        """Update the rows that have either a time or a status."""
        no_time, no_status = self._lacking
        self._draw_times(table, draws, np.flatnonzero(no_time & ~no_status), random)
        if (rows := np.flatnonzero(no_status & ~no_time)).size:
            self._draw_statuses(table, draws, rows, random)
        self._flag_censored(table, np.flatnonzero(no_time ^ no_status))

    def complete(self, table: Table, draws: Draws, random: np.random.Generator) -> None:
        """Draw the rows that have neither."""
        self._draw_times(table, draws, np.flatnonzero(np.all(self._lacking, axis=0)), random)
