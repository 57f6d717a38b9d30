"""Columns of a term that the rows cannot tell from the term's margins.

An interaction has one for each empty cell, and a spline basis that sums to one has one too.
Such a column is left out. Collinearity between different terms stays an error.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Block, Design
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks

_PILOT_ROWS = 2_500
_EXACT = 1e-10  # a column is aliased if its residual on earlier ones is this share of it


def _triangle(blocks: Sequence[Block], table: Table) -> Array | None:
    """The R of the QR decomposition of a constant and the columns, unless a factor is unusable."""
    values = Design(list(blocks)).values(table)
    numbers = [column for factor, column in values.items() if factor.levels is None]
    if any(not np.isfinite(column).all() or (column == column[0]).all() for column in numbers):
        return None
    size = 1 + sum(len(block.names) for block in blocks)
    triangle = np.zeros((size, size))
    for rows in row_blocks(table.n_rows, 8_192):
        part = {factor: column[rows] for factor, column in values.items()}
        columns = [np.ones(rows.stop - rows.start), *(c for b in blocks for c in b.columns(part))]
        stacked = np.vstack([triangle, np.array(columns, dtype=float).T])
        triangle = linalg.qr(stacked, mode="r", check_finite=False)[0][:size]
    return triangle


def _has_full_rank(triangle: Array) -> bool:
    return bool((np.abs(triangle.diagonal()) > _EXACT * np.linalg.norm(triangle, axis=0)).all())


def _dependent(columns: Array) -> Array:
    """Flag the columns of unit length that the earlier ones span."""
    rest, flags = columns.copy(), np.zeros(columns.shape[1], bool)
    for k in range(flags.size):
        flags[k] = (length := np.linalg.norm(rest[:, k])) <= _EXACT
        if not flags[k]:
            unit = rest[:, k] / length
            rest[:, k:] -= np.outer(unit, unit @ rest[:, k:])
    return flags


def _reduced(block: Block, margins: Sequence[Block], table: Table) -> Block:
    blocks = [*margins, block]
    names = ["", *(name for part in blocks for name in part.names)]
    stride = max(table.n_rows // max(_PILOT_ROWS, 3 * len(names)), 1)
    triangle = _triangle(blocks, table.take(slice(None, None, stride)))
    if stride > 1 and (triangle is None or not _has_full_rank(triangle)):
        triangle = _triangle(blocks, table)
    if triangle is None or _has_full_rank(triangle):
        return block
    lengths = np.maximum(np.linalg.norm(triangle, axis=0), 1e-300)
    columns, first = triangle / lengths, len(names) - len(block.names)
    flags = _dependent(columns)
    kept, places = (~flags).nonzero()[0], flags[first:].nonzero()[0]
    loadings = np.linalg.lstsq(columns[:, kept], columns[:, first + places], rcond=None)[0]
    omitted = {
        names[k]: {
            names[j]: float(loading * lengths[k] / lengths[j])
            for j, loading in zip(kept, combination, strict=True)
            if abs(loading) > 1e-9
        }
        for k, combination in zip(first + places, loadings.T, strict=True)
    }
    kept_names = [names[k] for k in kept if k >= first]
    return replace(block, names=kept_names, omitted=omitted, omitted_places=places.tolist())


def without_aliases(design: Design, table: Table) -> Design:
    """Leave out each column that its term's margins and earlier columns span in ``table``."""
    blocks = list(design.blocks)
    done: list[Block] = []
    for k in sorted(range(len(blocks)), key=lambda k: len(blocks[k].factors)):
        factors = set(blocks[k].factors)
        # A variable crossed with itself is collinear whatever the rows, which stays an error.
        crossed = len({tuple(factor.expression.variables) for factor in factors})
        if crossed == len(factors) and (crossed > 1 or blocks[k].factors[0].width > 1):
            margins = [other for other in done if factors.issuperset(other.factors)]
            blocks[k] = _reduced(blocks[k], margins, table)
        done.append(blocks[k])
    return Design(blocks)


def _cell(block: Block, values: Mapping[Factor, Array], row: int) -> str:
    """Name a row's values of the block's factors."""
    return " and ".join(
        f"{f.name} = {f.levels[values[f][row]]!r}" if f.levels else f"{f.name} = {values[f][row]:g}"
        for f in block.factors
        if f.width == 1
    )


def inestimable(
    design: Design, values: Mapping[Factor, Array]
) -> Iterator[tuple[Block, str, Array]]:
    """For each omitted column, flag the rows in which it is not the combination of the fit."""
    for block in (b for b in design.blocks if b.omitted):
        margins = [b for b in design.blocks if set(block.factors).issuperset(b.factors)]
        needed = {name for loadings in block.omitted.values() for name in loadings}
        pairs = (p for b in margins for p in zip(b.names, b.columns(values), strict=True))
        columns = {"": np.ones(1), **{name: column for name, column in pairs if name in needed}}
        left_out = block.columns(values, omitted=True)
        for (name, loadings), column in zip(block.omitted.items(), left_out, strict=True):
            parts = [loading * columns[other] for other, loading in loadings.items()]
            yield block, name, np.abs(column - sum(parts)) > 1e-6 * sum(map(np.abs, parts))


def require_estimable(design: Design, values: Mapping[Factor, Array]) -> None:
    """Refuse a row that is `inestimable`."""
    for block, name, wrong in inestimable(design, values):
        if wrong.any():
            cell = _cell(block, values, int(wrong.argmax())) or f"such values of {block.term}"
            raise ValueError(
                f"The fitted data had no rows with {cell}, so {name!r} was left out and the "
                f"model cannot predict there. Merge levels, drop {block.term!r} from the "
                "formula, or ask about other rows."
            )
