"""A greedy search for products of lines, hinges and steps, after Friedman's MARS.

Each sweep screens one more ramp for every stem: a chosen product, or a part of one. The best
of these, with the neighbours of the chosen products, get exact statistics and compete stepwise.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.regression import Regression
from tramdag_sm.fit.search.screening import neighbours, pairs, screened
from tramdag_sm.fit.search.space import Product, Space
from tramdag_sm.fit.search.stepwise import Stepwise, falls
from tramdag_sm.threads import row_blocks

_RIVALS = 120  # that compete with the chosen products
_BLOCK_CELLS = 500_000


class Choice(NamedTuple):
    """The chosen products, and the ``pool`` in which they competed."""

    chosen: list[Product]
    pool: list[Product]
    stepwise: Stepwise
    costs: Array
    #: The lengths by which the pool's columns were divided.
    lengths: Array


def _rivals(
    space: Space,
    candidates: list[Product],
    choice: Choice,
    own: Array,
    base: Regression,
    fit: Regression,
) -> list[Product]:
    """Keep the candidates that come nearest to entering, or to replacing a chosen product.

    The chosen have the columns ``own``.
    """
    stepwise, count = choice.stepwise, len(choice.chosen)
    inside = stepwise.chosen.nonzero()[0]
    inverse, slopes = -stepwise.matrix[np.ix_(inside, inside)], stepwise.slopes[inside]
    kept = base.left(own) / choice.lengths[inside, None]
    known = np.vstack([kept, base.basis, fit.residuals])

    def gains(some: slice) -> Array:
        columns = space.columns(candidates[some])
        lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns)).clip(1e-150)
        cross, fixed, scores = np.split(known @ columns.T / lengths, [count, -len(fit.residuals)])
        along = inverse @ cross
        sizes = 1 - np.square(fixed).sum(axis=0) - (along * cross).sum(axis=0)
        drops = falls(scores.T, sizes, along, slopes, inverse.diagonal())
        return (drops / fit.variance + np.append(choice.costs[inside], 0.0)[:, None]).max(axis=0)

    blocks = row_blocks(len(candidates), _BLOCK_CELLS // known.shape[1] + 1)
    net = np.concatenate(list(map(gains, blocks))) - space.costs(
        candidates, choice.chosen, len(fit.residuals)
    )
    return [candidates[k] for k in np.sort(np.argsort(-net.round(4), kind="stable")[:_RIVALS])]


def _compete(
    space: Space,
    chosen: list[Product],
    rivals: list[Product],
    base: Regression,
    residuals: Array | None,
) -> Choice:
    """Choose stepwise. A product in noisy rows must gain more, as the ``residuals`` show."""
    pool = [*chosen, *rivals]
    columns, lengths = space.units(pool)
    along, scores = columns @ base.basis.T, columns @ base.residuals.T
    gram = columns @ columns.T - along @ along.T
    stepwise = Stepwise.of(
        gram, scores, np.arange(len(pool)) < len(chosen), base.squares, base.count
    )
    costs = space.costs(pool, chosen, len(base.residuals))
    if residuals is not None:
        costs *= space.inflation(pool, columns, residuals, chosen) * base.dispersion
        stepwise.climb(costs, space.most)
    chosen = [product for product, is_in in zip(pool, stepwise.chosen, strict=True) if is_in]
    return Choice(chosen, pool, stepwise, costs, lengths)


def search(space: Space, base: Regression, start: Iterable[Product], sweeps: int) -> Choice:
    """Find the products that best explain what ``base`` leaves."""
    choice = _compete(space, list(start), [], base, None)
    for sweep in range(sweeps):
        chosen, own = choice.chosen, space.columns(choice.chosen)
        fit, taken = base.with_free(own), {*chosen}
        slopes = (choice.stepwise.slopes / choice.lengths[:, None])[choice.stepwise.chosen]
        candidates = [
            *screened(space, chosen, fit),
            *(pairs(space, fit) if sweep % 3 == 0 else ()),
        ]
        for product, slope, column in zip(chosen, slopes, own, strict=True):
            candidates += neighbours(space, product, np.outer(slope, column), fit)
        candidates = [p for p in dict.fromkeys([*candidates, *choice.pool]) if p not in taken]
        rivals = _rivals(space, candidates, choice, own, base, fit) if candidates else []
        before, choice = choice, _compete(space, chosen, rivals, base, fit.residuals)
        gain = fit.count * np.log(before.stepwise.squares / choice.stepwise.squares)
        gain += choice.costs[: len(chosen)].sum() - choice.costs[choice.stepwise.chosen].sum()
        if gain < 3 + fit.count / 1000:
            break
    return choice
