"""From a table to standardised covariates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.aliasing import inestimable, require_estimable
from tramdag_sm.formula.terms.design import Block, Design
from tramdag_sm.formula.terms.learnt import LearntBlock, PendingBlock
from tramdag_sm.formula.terms.random import RandomTerm
from tramdag_sm.formula.terms.smooth_terms import SmoothTerm
from tramdag_sm.formula.terms.strata import Shape, Strata, tensor_mixture
from tramdag_sm.node.coordinates import Coordinates
from tramdag_sm.node.covariates import Covariates, Layout
from tramdag_sm.rows.groups import group_codes
from tramdag_sm.rows.table import Table, is_number, widened
from tramdag_sm.threads import row_blocks, thread_map

MAX_CELLS = 2_000_000_000  # rows times dense columns: 16 GB
MAX_PARAMS = 4000  # besides plain cutpoints, which cost little
_PILOT_ROWS = 2_500


@dataclass(frozen=True, eq=False)
class Predictors:
    """The right side of a model, and the strata."""

    shift: Design
    scale: Design
    strata: Strata
    shapes: list[Shape]
    #: The table's column that holds the offset.
    offset: str | None = None
    smooths: list[SmoothTerm] = field(default_factory=list)
    #: Whether the shift's terms stand in the order in which they were written.
    as_written: bool = False
    random: list[RandomTerm] = field(default_factory=list)
    #: The coefficients that are not estimated, by their reported names.
    fixed: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def factors(self) -> list[Factor]:
        """Every factor, wherever it is used."""
        shaping = [shape.factor for shape in self.shapes]
        every = [*self.shift.factors, *self.scale.factors, *self.strata.factors, *shaping]
        every += (factor for term in self.random for factor in term.slopes.factors)
        return list(dict.fromkeys(every))

    @cached_property
    def variables(self) -> list[str]:
        """The data's columns that a prediction needs."""
        names = [name for factor in self.factors for name in factor.expression.variables]
        return list(dict.fromkeys(names + ([] if self.offset is None else [self.offset])))

    @property
    def groups(self) -> list[str]:
        """The columns that define the groups of the random effects."""
        return list(dict.fromkeys(name for term in self.random for name in term.groups))

    @property
    def intercept_groupings(self) -> list[tuple[str, ...]]:
        """The columns of each grouping that has a random intercept."""
        return list(dict.fromkeys(tuple(term.groups) for term in self.random if term.intercept))

    @cached_property
    def _shift_names(self) -> list[str]:
        return self.shift.names + [name for term in self.random for name in term.names]

    @cached_property
    def names(self) -> list[str]:
        """The names of the parameters before the baseline's."""
        return self._shift_names + [f"scale:{name}" for name in self.scale.names]

    @cached_property
    def terms(self) -> dict[str, list[int]]:
        """The parameters of each term."""
        scale = self.scale.terms(len(self._shift_names))
        return self.shift.terms() | {f"scale:{term}": places for term, places in scale.items()}

    @cached_property
    def blocks(self) -> list[tuple[Block, range]]:
        """The shift's blocks and then the scale's, each with its parameters."""
        return [*self.shift.placed(), *self.scale.placed(len(self._shift_names))]

    @property
    def changes_baseline(self) -> bool:
        """Whether a penalised term, such as ci(), changes the shape of the baseline."""
        return any(term.changes_baseline for term in self.smooths)

    @property
    def has_known_shift(self) -> bool:
        """Whether part of the shift, an offset or a fixed coefficient, cannot rescale with h."""
        return self.offset is not None or not self.fixed.keys().isdisjoint(self.shift.names)

    @cached_property
    def learnt(self) -> list[tuple[LearntBlock, range]]:
        """The blocks of terms of many parents, with their parameters."""
        return [(b, places) for b, places in self.blocks if isinstance(b, LearntBlock) and places]

    @property
    def hidden_df(self) -> float:
        """The degrees of freedom that they spent beyond their columns'."""
        return sum(block.hidden_df for block, _ in self.learnt)

    @property
    def overfit(self) -> float:
        """The noise's variance over that of the residuals they leave: half way to new rows'."""
        return math.sqrt(max((block.optimism for block, _ in self.learnt), default=1.0))

    @property
    def n_curves(self) -> int:
        """The number of curves that a stratum's baseline mixes."""
        return math.prod(len(shape.names) for shape in self.shapes)

    @cached_property
    def linear_places(self) -> list[int]:
        """The parameters before the baseline's that belong to no smooth term."""
        return [k for block, places in self.blocks if not block.is_smooth for k in places]

    @cached_property
    def layout(self) -> Layout:
        """Where the covariates' parameters are."""
        dense = [k for block, places in self.blocks if block.reference is None for k in places]
        sizes = len(self._shift_names), len(self.scale.names)
        effects = tuple(len(term.effects) for term in self.random)
        return Layout(*sizes, np.array(dense, np.int64), effects, len(self.shift.names))

    def with_blocks(
        self, coordinates: Coordinates, learnt: Sequence[Block]
    ) -> tuple["Predictors", Coordinates]:
        """Put in the blocks of terms of many parents, which come last and are standardised.

        A term that gets none goes back to having no columns.
        """
        given = {block.term: block for block in learnt}
        blocks = [
            given.get(b.term, PendingBlock(b.term, [], b.factors, b.contrasts))
            if b.is_learnt
            else b
            for b in self.shift.blocks
        ]
        shift, first = Design(blocks), sum(len(b.names) for b in blocks if not b.is_learnt)
        added, old = len(shift.names) - first, coordinates.n_shift

        def resized(values: Array, filling: float, end: int | None = None) -> Array:
            return np.concatenate([values[:first], np.full(added, filling), values[old:end]])

        smooths = [
            replace(term, centre=resized(term.centre, 0.0, old)) if term.by is None else term
            for term in self.smooths
        ]
        centre, spread = resized(coordinates.centre, 0.0), resized(coordinates.spread, 1.0)
        coordinates = replace(coordinates, centre=centre, spread=spread, n_shift=first + added)
        return replace(self, shift=shift, smooths=smooths), coordinates

    def _dense_columns(self, values: dict[Factor, Array]) -> Iterator[Array]:
        for block, _ in self.blocks:
            if block.reference is None:
                yield from block.columns(values)

    def _values(self, table: Table) -> dict[Factor, Array]:
        return self.shift.values(table) | self.scale.values(table)

    def _refuse_infinite(self, dense: Array) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            if np.isfinite(dense.sum()):
                return
        bad = self.layout.columns[np.isfinite(dense).all(axis=1).argmin()]
        raise ValueError(f"{self.names[bad]!r} has infinite or undefined values.")

    def unit_coordinates(self, sign: float) -> Coordinates:
        """Return coordinates that leave every column as it is, but those of random effects."""
        layout, spread = self.layout, np.ones(self.layout.n_outer)
        if self.random:
            spread[layout.random] = np.concatenate([term.spreads for term in self.random])
        return Coordinates(np.zeros(layout.n_outer), spread, layout.n_shift, sign)

    def coordinates(
        self, middle: Array, deviation: Array, low: Array, high: Array, sign: float
    ) -> Coordinates:
        """Standardise each dense column, given its middle, standard deviation and range."""
        layout, coordinates = self.layout, self.unit_coordinates(sign)
        # A column that spans zero stays uncentred, so that a rare dummy stays sparse.
        middle = middle * ((low > 0) | (high < 0))
        if self.has_known_shift:  # the scale's origin is then part of the model
            middle[layout.n_dense_shift :] = 0.0
        coordinates.centre[layout.columns], coordinates.spread[layout.columns] = middle, deviation
        return coordinates

    def refuse_constant(self, column: int) -> NoReturn:
        """Say that a dense column does not vary."""
        raise ValueError(
            f"{self.names[self.layout.columns[column]]!r} is constant in the rows used. Drop it: "
            "the baseline already plays the part of an intercept."
        )

    def learn_coordinates(self, table: Table, sign: float) -> Coordinates:
        """Choose centres and spreads. They serve only the arithmetic, so some rows will do."""
        layout, stride = self.layout, max(table.n_rows // _PILOT_ROWS, 1)
        if table.n_rows * layout.columns.size > MAX_CELLS:
            raise ValueError(
                f"{table.n_rows:,} rows of {layout.columns.size:,} columns are past the limit of "
                f"{MAX_CELLS:,} values in memory. Use fewer columns, or a Dask DataFrame."
            )
        if not layout.columns.size:
            return self.unit_coordinates(sign)
        pilot = table if stride == 1 else table.take(slice(None, None, stride))
        ordered = np.array(list(self._dense_columns(self._values(pilot))), dtype=float)
        ordered.sort(axis=1)
        self._refuse_infinite(ordered)
        low, middle, high = ordered[:, [0, pilot.n_rows // 2, -1]].T
        ordered -= ordered.sum(axis=1, keepdims=True) / pilot.n_rows
        deviation = np.sqrt(np.square(ordered, out=ordered).sum(axis=1) / pilot.n_rows)
        if (flat := low == high).any():  # these may still vary in the other rows
            for k, column in enumerate(self._dense_columns(self._values(table))):
                if flat[k] and column.min() == column.max():
                    self.refuse_constant(k)
                deviation[k] = column.std() if flat[k] else deviation[k]
        return self.coordinates(middle, deviation, low, high, sign)

    @cached_property
    def takes_any_value(self) -> bool:
        """Whether `can_encode` holds for all numbers, and any combination of known levels."""
        is_plain = all(f.expression.is_column or (f.column and f.levels) for f in self.factors)
        has_gaps = len(self.strata.factors) > 1 or any(block.omitted for block, _ in self.blocks)
        return is_plain and not has_gaps

    def can_encode(self, table: Table) -> Array:
        """Flag the rows that `encode` would not refuse."""
        flags = np.all(
            [np.ones(table.n_rows, bool), *(f.is_defined(table) for f in self.factors)], 0
        )
        if flags.any():
            values, is_known = (
                self._values(table := table.take(flags.nonzero()[0])),
                self.strata.has_rows(table),
            )
            for design in (self.shift, self.scale):
                for *_, wrong in inestimable(design, values):
                    is_known &= ~wrong
            flags[flags] = is_known
        return flags

    def group_codes(self, table: Table) -> list[Array]:
        """Number each random term's groups. Without their columns, every row is a new group."""
        return [
            group_codes([table[name] for name in term.groups])
            if table.columns.keys() >= {*term.groups}
            else np.arange(table.n_rows)
            for term in self.random
        ]

    def encode(self, table: Table, coordinates: Coordinates) -> Covariates:
        """Standardise the covariates of ``table``."""
        values, columns = self._values(table), self.layout.columns
        for design in (self.shift, self.scale):
            require_estimable(design, values)
        dense = np.empty((columns.size, table.n_rows))
        centre, shrink = coordinates.centre[columns], 1 / coordinates.spread[columns]

        def fill(rows: slice) -> None:
            block = dense[:, rows]
            part = {factor: column[rows] for factor, column in values.items()}
            for k, column in enumerate(self._dense_columns(part)):
                centred = np.subtract(column, centre[k], out=block[k]) if centre[k] else column
                np.multiply(centred, shrink[k], out=block[k])
            self._refuse_infinite(block)

        list(thread_map(fill, row_blocks(table.n_rows) if columns.size else []))
        large = [(block, places) for block, places in self.blocks if block.reference is not None]
        levels = [np.where((k := b.dummy(values)) < 0, -1, k + own.start) for b, own in large]
        weights: Any = [block.dummy_weights(values) for block, _ in large]
        if any(each is not None for each in weights):
            pairs = zip(weights, levels, strict=True)
            weights = np.array([level >= 0 if each is None else each for each, level in pairs])
        random = [column for term in self.random for column in term.columns(table)]
        offset = None
        if self.offset is not None:
            offset = table[self.offset]
            if not is_number(offset) or not np.isfinite(offset).all():
                raise ValueError(f"The offset {self.offset!r} must be finite numbers.")
            offset = coordinates.sign * widened(offset)
        return Covariates(
            dense,
            np.array(levels, np.int32) if levels else None,
            offset,
            self.strata.codes(table),
            *tensor_mixture(self.shapes, table),
            np.array(random) if random else None,
            weights if isinstance(weights, np.ndarray) else None,
        )
