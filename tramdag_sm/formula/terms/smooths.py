"""The columns of ``cs()`` and ``ci()`` terms.

A term is a sum of parts: one for each parent, and one for each set of parents that
interact. A part that the formula already has, in any spelling, is not made again.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.calls import Factors, Tallies, TermCall
from tramdag_sm.formula.terms.design import MAX_COLUMNS, Block, Design
from tramdag_sm.formula.terms.learnt import PendingBlock
from tramdag_sm.formula.terms.margins import Blend, Margin, ParentDistribution, learn_margin
from tramdag_sm.formula.terms.smooth_terms import SmoothBlock, SmoothTerm
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks

_INTERACTION_KNOTS = {2: 7, 3: 4}  # by the number of parents


def _block(label: str, margins: list[Margin], n_parents: int) -> SmoothBlock:
    """Multiply ``margins``, of which any beyond the parents' is that of ``by``."""
    if (size := math.prod(margin.size for margin in margins)) > MAX_COLUMNS:
        raise ValueError(
            f"{label!r} would make about {size:,} columns, and the limit is {MAX_COLUMNS:,}."
        )
    picks = np.indices([margin.size for margin in margins]).reshape(len(margins), -1)
    bends = [m.roughness[:, k] for m, k in zip(margins, picks, strict=True) if m.roughness.size]
    # An effect that differs over many levels is shrunk too, since some may have few rows.
    varies_by_level = n_parents == 1 and len(margins) > 1 and not bends and margins[0].size > 1
    if n_parents > 1 or varies_by_level:
        # Shrink to zero, with one penalty on the products of lines and another on the rest.
        stiffness = np.array([rows[0] for rows in bends]).reshape(len(bends), size)
        curved = stiffness.any(axis=0)
        product = np.where(stiffness > 0, stiffness, 1.0).prod(axis=0)
        groups = np.array([~curved, product * curved])
        bends = [groups[groups.any(axis=1)]]
    factors = [margin.factor for margin in margins]
    roughness = np.vstack([np.empty((0, size)), *bends])
    return SmoothBlock(
        label, [], factors, [None] * len(factors), margins=margins, picks=picks, roughness=roughness
    )


def _free_columns(block: Block, table: Table) -> Array:
    if isinstance(block, SmoothBlock):  # only its columns have penalties
        block = replace(block, picks=block.picks[:, ~block.roughness.any(axis=0)])
    values = {factor: factor.values(table) for factor in block.factors}
    return np.array(list(block.columns(values)), float).reshape(-1, table.n_rows)


def _without_repeats(
    block: SmoothBlock, earlier: Sequence[Block], strata: Sequence[Factor], table: Table
) -> SmoothBlock:
    """Drop the unpenalised columns that earlier terms or the strata already span."""
    free, reads = np.flatnonzero(~block.roughness.any(axis=0)), set(block.variables)
    known = [_free_columns(other, table) for other in earlier if reads.issuperset(other.variables)]
    known += [
        1.0 * (factor.values(table) == np.arange(len(factor.levels or ()))[:, None])
        for factor in strata
        if reads.issuperset(factor.expression.variables)
    ]
    if not known or not free.size:
        return block
    columns = np.vstack([*known, _free_columns(block, table)])
    if not np.isfinite(columns).all():  # encoding the rows raises, and names the column
        return block
    columns -= columns.mean(axis=1, keepdims=True)
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    products, repeated = columns @ columns.T, np.zeros(len(columns), bool)
    for k in range(len(columns)):
        repeated[k] = products[k, k] < 1e-11
        if not repeated[k]:
            products -= np.outer(products[k], products[k] / products[k, k])
    dropped = free[repeated[-free.size :]]
    picks, roughness = np.delete(block.picks, dropped, 1), np.delete(block.roughness, dropped, 1)
    return replace(block, picks=picks, roughness=roughness)


def _parts(smooth: TermCall) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """Yield the parents and the ``by`` of each part."""
    if smooth.by is not None:
        yield (), smooth.by
    for count in range(1, 0 if smooth.is_learnt else len(smooth.parents) + 1):
        for parents in combinations(smooth.parents, count):
            yield parents, smooth.by


def _with_centre(
    term: SmoothTerm, terms: list[SmoothTerm], shift: Design, table: Table, repeats: Array | None
) -> SmoothTerm:
    if term.by is not None:
        return term
    held = {
        other.by.expression.variables[0]: other.by_values[0]
        for other in terms
        if other.by is not None and other.by.expression.variables[0] not in term.variables
    }
    for factor in shift.factors:
        if factor.levels and (name := factor.column) in held and held[name] not in factor.levels:
            raise ValueError(
                f"{name!r} is a category in {factor.name}, but a number in by={name}. "
                f"Write by=C({name})."
            )
    weights = np.ones(table.n_rows) if repeats is None else repeats
    totals = [
        weights[rows] @ term.curve_columns(shift, table.take(rows), held)
        for rows in row_blocks(table.n_rows)
    ]
    return replace(term, held=held, centre=np.sum(totals, axis=0) / weights.sum())


def learn_smooths(
    smooths: Sequence[TermCall],
    factors: Factors,
    linear: Design,
    strata: Sequence[Factor],
    table: Table,
    repeats: Array | None = None,
    tallies: Tallies | None = None,
) -> tuple[Design, list[SmoothTerm], list[Blend]]:
    """Return the whole shift, the smooth terms, and the shapes of ``ci()``."""
    codes = dict.fromkeys(code for smooth in smooths for code in smooth.splined)
    tallies = tallies or {c: ParentDistribution.of(factors[c], table, repeats) for c in codes}
    # cs(x, by=t) is a difference from the main effect cs(x), so it implies that term.
    implied = [smooth.without_by() for smooth in smooths if smooth.by is not None]
    ordered = sorted(smooths, key=lambda s: (s.by is not None, len(s.parents)))
    n_plain = len(smooths) - len(implied)
    blocks, terms, blends = list(linear.blocks), [], []
    made: set[tuple[frozenset[str], str | None]] = set()
    pending: dict[tuple[frozenset[str], str | None], Block] = {}
    for smooth in [*ordered[:n_plain], *implied, *ordered[n_plain:]]:
        count, n_made = 0, len(made)
        for parents, by in _parts(smooth):
            if (key := (frozenset(parents), by)) in made:
                continue
            made.add(key)
            margins = []
            for code in parents:
                usual = min(max(round(2.2 * tallies[code].values.size ** (1 / 3)), 12), 40)
                n_knots = smooth.k or _INTERACTION_KNOTS.get(len(parents), usual)
                margins.append(learn_margin(factors[code], tallies[code], n_knots))
            margins += [] if by is None else [learn_margin(factors[by], tallies[by], 2)]
            block = _block(smooth.label, margins, len(parents))
            block = _without_repeats(block, blocks, strata, table)
            places = range(count, count := count + block.picks.shape[1])
            if places:
                blocks.append(replace(block, names=[f"{smooth.label}[{k}]" for k in places]))
        written = any(smooth is other for other in smooths)
        if smooth.is_learnt:
            if (key := (frozenset(smooth.parents), smooth.by)) in pending:
                continue
            read = [factors[code] for code in smooth.codes]
            pending[key] = PendingBlock(smooth.label, [], read, [None] * len(read))
        elif not written and (len(made) == n_made or not count):
            continue
        term, shapes = smooth.term(factors, tallies)
        terms.append(replace(term, written=written))
        blends += shapes
    shift = Design([*blocks, *pending.values()])
    return shift, [_with_centre(term, terms, shift, table, repeats) for term in terms], blends
