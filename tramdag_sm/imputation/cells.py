"""The incomplete rows, in the form and order in which a chain works on them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.imputation.groups import Groups
from tramdag_sm.imputation.selection import Roles
from tramdag_sm.rows.groups import is_nested
from tramdag_sm.rows.sample import Sample, Selection
from tramdag_sm.rows.source import RowCounts
from tramdag_sm.rows.table import Column, Table, factorize, is_number, refuse_dates, to_column


def _codes(column: Column) -> Array:
    """Return keys that sort as the values do, with the blanks last."""
    if is_number(column):
        return column
    codes = np.asarray(factorize(column)[0])
    return np.where(codes < 0, np.inf, codes)


def _workable(column: Column, name: str) -> Column:
    """Return numbers as they are, and anything else as categories, which are quick to select."""
    if isinstance(column, np.ndarray | pd.Categorical):
        return column
    refuse_dates(column, name)
    return pd.Categorical.from_codes(*factorize(column))


@dataclass(frozen=True, eq=False)
class Cells:
    """The rows are sorted by their values, so that their order in the data changes no draw."""

    table: Table
    #: Where each row is among those that were given.
    order: Array
    #: Flags the cells to draw, in each column that has some.
    blank: dict[str, Array]
    #: Flags the rows from which the models learn. Other rows are only completed.
    is_fitted: Array
    repeats: Array | None
    weights: Array | None
    weighting: str
    #: Each row's person, as the place of that person's earliest row.
    earliest: Array
    groups: Groups
    #: For each incomplete column that has one value in a group, or in all of a person's episodes:
    #: each row's holder, which is the one row of those in which the value is drawn.
    holders: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, roles: Roles, sample: Sample, further: Sample | None = None) -> "Cells":
        """Take the rows of ``sample``, and after them any ``further`` ones."""
        samples, episodes = [sample] if further is None else [sample, further], roles.episodes
        columns = dict(sample.table.columns)
        for name in columns if further is not None else ():
            parts = [pd.Series(part.table[name], name=name) for part in samples]
            if isinstance(columns[name], pd.Categorical):  # which keeps the order of its levels
                added = parts[1].dropna()[lambda values, k=name: ~values.isin(columns[k])]
                levels = columns[name].categories.union(added.unique(), sort=False)
                dtype = pd.CategoricalDtype(levels, columns[name].ordered)
                parts = [part.astype(object).astype(dtype) for part in parts]
            elif parts[1].isna().all():  # a column of blanks has no type of its own
                parts[1] = parts[0].iloc[:0].reindex(parts[1].index)
            columns[name] = to_column(pd.concat(parts))
        n_fitted, n_rows = sample.table.n_rows, sum(part.table.n_rows for part in samples)
        is_fitted = np.arange(n_rows) < n_fitted
        repeats, weights = (
            None if w is None else np.pad(w, (0, n_rows - n_fitted), constant_values=1.0)
            for w in (sample.repeats, sample.weights)
        )
        keys = [*map(_codes, columns.values()), *(w for w in [weights] if w is not None)]
        order = np.lexsort([*keys[::-1], ~is_fitted])
        gaps = {k: np.asarray(pd.isna(columns[k]))[order] for k in roles.imputable}
        blank = {name: flags for name, flags in gaps.items() if flags.any()}
        columns |= {name: _workable(columns[name], name) for name in blank}
        table, earliest = Table(columns, n_rows).take(order), np.arange(n_rows)
        if episodes.subject is not None:
            first = np.concatenate([episodes.first_of(part) for part in samples])[order]
            person = 2 * pd.factorize(table[episodes.subject])[0] + is_fitted[order]
            by_person = np.lexsort([~first, person])
            earliest = by_person[person[by_person].searchsorted(person)]
        repeats, weights = (None if w is None else w[order] for w in (repeats, weights))
        weighting, is_fitted = sample.counts.weighting, is_fitted[order]
        groups = Groups.of(roles.groupings, table)
        cells = cls(table, order, blank, is_fitted, repeats, weights, weighting, earliest, groups)
        for name in (name for name, flags in blank.items() if flags[cells.is_fitted].all()):
            raise ValueError(f"{name!r} is missing in every row, so nothing can impute it.")
        cells = cells._by_group() if roles.groupings else cells
        cells = cells if episodes.subject is None else cells._by_person(bool(episodes.parts))
        for name in (name for name in cells.blank if name not in cells.holders):
            groups.require_repeated(name, ~cells.blank[name] & is_fitted)
        return cells

    def _shared(self, name: str, holders: Array, is_drawn_once: bool) -> "Cells":
        """Copy a column's values to the blanks that have the same holder."""
        flags, source = self.blank[name], np.full(holders.size, -1)
        known = np.flatnonzero(~flags)[::-1]  # so that a fitted row prevails
        source[holders[known]] = known
        source = np.where(flags, source[holders], np.arange(holders.size))
        table = self.table.assign({name: self.table[name][np.where(source < 0, holders, source)]})
        blank = {k: v for k, v in {**self.blank, name: source < 0}.items() if v.any()}
        held = {name: holders} if is_drawn_once and name in blank else {}
        return replace(self, table=table, blank=blank, holders=self.holders | held)

    def _by_group(self) -> "Cells":
        """Copy a value that never changes within a group to that group's other rows."""
        cells = self
        for name, flags in self.blank.items():
            holders = self.groups.holders(self.table[name], ~flags & self.is_fitted)
            cells = cells if holders is None else cells._shared(name, holders, True)
        return cells

    def _by_person(self, are_episodes: bool) -> "Cells":
        """Copy a value that never changes within a person to that person's other rows."""
        cells = self
        for name, flags in self.blank.items():
            known, source = np.flatnonzero(~flags), np.full(flags.size, -1)
            source[self.earliest[known]] = known
            source, codes = source[self.earliest], _codes(self.table[name])
            is_shown = are_episodes or (source[known] != known).any()
            is_constant = is_shown and (codes[source[known]] == codes[known]).all()
            if is_constant and name not in self.holders:
                cells = cells._shared(name, self.earliest, are_episodes)
        return cells

    def holds(self, holders: Array | None) -> Array:
        """Flag the rows that are among the ``holders``; without any, every row."""
        places = np.arange(self.table.n_rows)
        return places == (places if holders is None else holders)

    def counted_by(self, holders: Array | None) -> "Cells":
        """Return the rows as a model of ``holders`` counts them: a group once, however large."""
        if not self.groups.includes(holders):
            return self
        return replace(self, repeats=None, weights=None, weighting="")

    @property
    def sample_weights(self) -> Array | None:
        """The weights apart from the frequencies, if there are any."""
        if self.weights is None or "sample" not in self.weighting:
            return None
        return self.weights if self.repeats is None else self.weights / self.repeats

    def known(self, names: list[str]) -> Array:
        """Flag the rows that have a value in all these columns."""
        gaps = [self.blank[name] for name in names if name in self.blank]
        return ~np.any([np.zeros(self.table.n_rows, bool), *gaps], axis=0)

    def observed(self, name: str) -> Column:
        """Return an incomplete column's values in the fitted rows that have one."""
        return self.table[name][~self.blank[name] & self.is_fitted]

    def sample(self, table: Table, rows: Array) -> Sample:
        """Return some rows of a completed ``table``, with their weights."""
        repeats, weights = (None if w is None else w[rows] for w in (self.repeats, self.weights))
        nobs = rows.size if repeats is None else float(repeats.sum())
        counts, frame = RowCounts(rows.size, nobs, weighting=self.weighting), pd.DataFrame()
        return Sample(frame, Selection(), slice(None), table.take(rows), repeats, weights, counts)

    def features(self, name: str, is_known: Array | None = None) -> list[Array]:
        """Return a column's normal scores, or flags for its commonest levels, about their mean."""
        column = self.table[name]
        is_known = self.known([name]) if is_known is None else is_known
        codes = pd.Series(_codes(column)[is_known])
        if is_number(column) or getattr(column, "ordered", False):
            features = [special.ndtri(codes.rank().to_numpy() / (codes.size + 1))]
        else:
            features = [codes.to_numpy() == code for code in codes.value_counts().index[:-1][:5]]
        centred = np.zeros((len(features), is_known.size))
        for row, feature in zip(centred, features, strict=True):
            row[is_known] = feature - feature.mean()
        return list(centred)

    def of_mates(self, name: str, groups: Array, holders: Array | None) -> list[Array]:
        """Average a column's `features` over the other rows, or ``holders``, of each group."""
        is_known = ~self.blank[name] & self.is_fitted & self.holds(holders)
        mates = np.bincount(groups, is_known)[groups] - is_known
        features = self.features(name, is_known)
        return [(np.bincount(groups, own)[groups] - own) / (mates + 1) for own in features]

    def group_means(self, name: str, groups: Array) -> Array:
        """Average a column's observed `features` in each group, if it varies within them."""
        is_known = self.known([name]) & self.is_fitted
        if is_nested(groups[is_known], _codes(self.table[name])[is_known]):
            return np.empty((0, groups.size))
        weights = is_known * (1.0 if self.repeats is None else self.repeats)
        sizes = np.maximum(np.bincount(groups, weights), 1e-300)
        features = self.features(name, is_known)
        means = np.array([(np.bincount(groups, weights * x) / sizes)[groups] for x in features])
        return means[np.ptp(means[:, is_known], axis=1) > 1e-9]

    def hot_deck(self, random: np.random.Generator) -> Table:
        """Fill each blank with an observed value of its column, as a start."""
        columns = {}
        for name, flags in self.blank.items():
            source, donors = np.arange(flags.size), np.flatnonzero(~flags & self.is_fitted)
            source[flags] = random.choice(donors, flags.sum())
            columns[name] = self.table[name][source[self.holders.get(name, slice(None))]]
        return self.table.assign(columns)
