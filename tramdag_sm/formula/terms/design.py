"""The columns of the shift or of the scale, named and coded as patsy does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix
from patsy.redundancy import pick_contrasts_for_term

from tramdag_sm.arrays import Array
from tramdag_sm.formula.code import Term
from tramdag_sm.formula.factors import Factor
from tramdag_sm.rows.table import Table

MAX_COLUMNS = 3000
_MAX_DUMMIES = 16  # a factor with more levels is stored as one code per row


class Roughness(NamedTuple):
    """The penalties on a block's coefficients."""

    #: The diagonal of each as a row, and their weight: a start, if it is ``automatic``.
    profiles: Array
    weight: float
    automatic: bool = True
    #: Where it is not zero, the variance of a coefficient that is held at zero.
    doubts: Array | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """Columns that are the products of some coded factors' columns."""

    #: Whether it is reported as a curve, and not by its coefficients.
    is_smooth: ClassVar[bool] = False
    #: Whether its columns are chosen by the outcome, when the model is fitted.
    is_learnt: ClassVar[bool] = False

    term: str
    names: list[str]
    factors: list[Factor]
    #: For each categorical factor, its contrast: levels by columns.
    contrasts: list[Array | None]
    #: For a large treatment-coded factor, in place of its contrast: the level left out.
    reference: int | None = None
    #: Columns that were left out, each as a combination of others. The constant's name is "".
    omitted: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Where they would stand.
    omitted_places: list[int] = field(default_factory=list)

    @property
    def variables(self) -> list[str]:
        """The data's columns that the block reads."""
        return list(dict.fromkeys(v for f in self.factors for v in f.expression.variables))

    def dummy(self, values: Mapping[Factor, Array]) -> Array:
        """For a large factor, return each row's column in the block, or -1."""
        assert self.reference is not None
        codes = values[self.factors[0]]
        return np.where(codes == self.reference, -1, codes - (codes > self.reference))

    def dummy_weights(self, values: Mapping[Factor, Array]) -> Array | None:
        """Return each row's value in its `dummy`, if that is not one."""
        return None

    def columns(self, values: Mapping[Factor, Array], omitted: bool = False) -> Iterator[Array]:
        """Yield the columns, or the ``omitted`` ones; the first factor's vary fastest."""
        if self.reference is not None:
            dummy, weights = self.dummy(values), self.dummy_weights(values)
            flags = (dummy == k for k in range(len(self.names)))
            yield from flags if weights is None else (weights * each for each in flags)
            return
        parts = list(zip(self.factors, self.contrasts, strict=True))[::-1]
        widths = [f.width if contrast is None else contrast.shape[1] for f, contrast in parts]
        left_out = set(self.omitted_places)
        for place, picks in enumerate(product(*map(range, widths))):
            if (place in left_out) != omitted:
                continue
            columns = (
                _column(values[factor], contrast, k)
                for (factor, contrast), k in zip(parts, picks, strict=True)
            )
            yield reduce(lambda a, b: np.multiply(a, b, dtype=float), columns)

    def penalty(self) -> Roughness | None:
        """Return the penalties, if there are any."""
        return None


def _column(values: Array, contrast: Array | None, k: int) -> Array:
    if contrast is not None:
        return contrast[:, k].take(values)
    return values if values.ndim == 1 else values[:, k]


@dataclass(frozen=True, eq=False)
class Design:
    """Blocks of columns, with no intercept."""

    blocks: list[Block]

    @cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def factors(self) -> list[Factor]:
        """The distinct factors."""
        return list(dict.fromkeys(factor for block in self.blocks for factor in block.factors))

    def placed(self, start: int = 0) -> Iterator[tuple[Block, range]]:
        """Yield each block with its columns' places, counted from ``start``."""
        for block in self.blocks:
            yield block, range(start, start := start + len(block.names))

    def terms(self, start: int = 0) -> dict[str, list[int]]:
        """Return the places of each term's columns, counted from ``start``."""
        places: dict[str, list[int]] = {}
        for block, columns in self.placed(start):
            if columns:
                places.setdefault(block.term, []).extend(columns)
        return places

    def values(self, table: Table) -> dict[Factor, Array]:
        """Evaluate every factor once."""
        return {factor: factor.values(table) for factor in self.factors}

    def matrix(self, table: Table) -> Array:
        """Return all the columns as they are, unstandardised: rows by columns."""
        matrix, values = np.empty((len(self.names), table.n_rows)), self.values(table)
        for block, places in self.placed():
            for place, column in zip(places, block.columns(values), strict=True):
                matrix[place] = column
        return matrix.T


def _coded(factor: Factor, contrast: Any, full_rank: bool) -> tuple[Array | None, list[str]]:
    if factor.levels is None:
        return None, [f"[{k}]" for k in range(factor.width)] if factor.width > 1 else [""]
    try:
        coded = code_contrast_matrix(full_rank, factor.levels, contrast, default=patsy.Treatment)
    except patsy.PatsyError as error:
        raise ValueError(f"Could not code {factor.name!r}: {error.message}.") from error
    if coded.matrix.shape[0] != len(factor.levels):
        raise ValueError(f"The contrast of {factor.name!r} needs a row for each level with rows.")
    return np.asarray(coded.matrix, dtype=float), list(coded.column_suffixes)


def _block(
    term: Term, coding: Mapping[str, bool], factors: Mapping[str, tuple[Factor, Any]], compact: bool
) -> Block:
    used = [code for code in term if code in coding or factors[code][0].levels is None]
    parts = [factors[code][0] for code in used]
    for factor in parts:
        if factor.levels is not None and len(factor.levels) < 2:
            raise ValueError(f"{factor.name!r} is constant: every row is {factor.levels[0]!r}.")
    size = math.prod(len(factor.levels or ()) or factor.width for factor in parts)
    if size > MAX_COLUMNS:
        raise ValueError(
            f"{':'.join(term)!r} would make about {size:,} columns, and the limit is "
            f"{MAX_COLUMNS:,}. Is it an identifier?"
        )
    coded = [_coded(*factors[code], coding.get(code, False)) for code in used]
    contrasts, suffixes = zip(*coded, strict=True)
    names = [
        ":".join(code + suffix for code, suffix in zip(used, picks[::-1], strict=True))
        for picks in product(*suffixes[::-1])
    ]
    first = contrasts[0]
    if compact and len(used) == 1 and first is not None and len(names) > _MAX_DUMMIES:
        reference = int(np.abs(first).sum(axis=1).argmin())
        if np.array_equal(np.delete(first, reference, axis=0), np.eye(len(names))):
            return Block(":".join(term), names, parts, [None], reference)
    return Block(":".join(term), names, parts, list(contrasts))


def learn_design(
    terms: Sequence[Term], factors: Mapping[str, tuple[Factor, Any]], compact: bool
) -> Design:
    """Code ``terms`` as patsy would beside an intercept.

    ``factors`` maps codes to the results of ``learn_factor``. With ``compact``, large
    factors are kept as codes.
    """
    if not terms:
        return Design([])
    numeric = {code for code, (factor, _) in factors.items() if factor.levels is None}
    # patsy's order: by numeric factors, those with none first, and then by degree.
    groups: dict[frozenset[str], list[Term]] = {frozenset(): [()]}
    for term in terms:
        groups.setdefault(frozenset(numeric.intersection(term)), []).append(term)
    blocks = []
    for group in groups.values():
        spanned: set[Any] = set()
        for term in sorted(group, key=len):
            # Of a term, patsy reads only the factors here.
            for coding in pick_contrasts_for_term(SimpleNamespace(factors=term), numeric, spanned):
                if term:
                    blocks.append(_block(term, coding, factors, compact))
    return Design(blocks)
