"""Candidates for the greedy search, found from sums over each input's bins."""

from collections.abc import Iterator, Sequence

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import DOWN, FALLING, LINEAR, RISING, UP, Ramp
from tramdag_sm.fit.search.regression import Regression
from tramdag_sm.fit.search.space import Product, Space
from tramdag_sm.formula.terms.expansion import MAX_DEGREE
from tramdag_sm.kernels.products import (
    HINGE,
    LINE,
    add_to_bins,
    best_shapes,
)
from tramdag_sm.threads import row_blocks, thread_map

_SCREENED, _PAIRS = 120, 20  # candidates that each passes on
_OPPOSITE = {RISING: FALLING, FALLING: RISING, UP: DOWN, DOWN: UP}


def _parts(product: Product) -> list[Product]:
    """Return the product without each of its ramps."""
    ramps = product.ramps
    return [product._replace(ramps=ramps[:k] + ramps[k + 1 :]) for k in range(len(ramps))]


def _times(space: Space, stem: Product, j: int, shape: int, knot: int) -> Iterator[Product]:
    """Yield the stem times each ramp of a screened ``shape``."""
    size = int(space.scopes[stem.term].grid.sizes[j])
    ramps = [Ramp(j, UP, knot), Ramp(j, DOWN, knot)]
    if shape == HINGE:
        ramps = [Ramp(j, RISING, knot), Ramp(j, FALLING, knot), Ramp(j, LINEAR)]
    elif shape == LINE:
        ramps = [Ramp(j, LINEAR), Ramp(j, RISING, 0), Ramp(j, FALLING, size - 1)]
        ramps = ramps[:1] if not stem.ramps else ramps
    if size == 2:
        is_repeated = any(ramp.input == j for ramp in stem.ramps)
        ramps = [] if is_repeated else [Ramp(j, UP), Ramp(j, DOWN)]
        ramps = ramps if stem.ramps else [Ramp(j, LINEAR)]
    for ramp in ramps:
        if stem.ramps or ramp.shape != DOWN:  # alone, it is the same as the step up
            yield stem._replace(ramps=tuple(sorted((*stem.ramps, ramp))))


def _scan(
    space: Space, stem: Product, values: Array, pulls: Array, variance: float, j: int | None = None
) -> tuple[Array, Array]:
    """Return the gains and knots of `best_shapes`, for all inputs or the one ``j``."""
    grid = space.scopes[stem.term].grid
    inputs, cells = (slice(None), grid.cells) if j is None else (slice(j, j + 1), grid.cells_of(j))
    means, sizes = grid.means[inputs], grid.sizes[inputs]
    shape = len(pulls), sizes.size, 3
    gains, knots = np.empty(shape), np.empty(shape, int)
    for k, pull in enumerate(pulls):
        sums = np.zeros((*means.shape, 4))
        add_to_bins(*cells, values, space.weights, pull, sums)
        best_shapes(sums, means, sizes, variance, gains[k], knots[k])
    if len(pulls) == 1:
        return gains[0], knots[0]
    return gains.sum(axis=0), np.take_along_axis(knots, gains.argmax(axis=0)[None], 0)[0]


def screened(space: Space, chosen: Sequence[Product], fit: Regression) -> Iterator[Product]:
    """Yield the best products of a stem and one more ramp."""
    stems = [*space.roots, *chosen, *(part for p in chosen for part in _parts(p))]
    # A ramp that matters in one term is a likely stem in the other.
    stems += [twin for stem in stems if len(stem.ramps) == 1 for twin in space.twins(stem)]
    stems = [stem for stem in dict.fromkeys(stems) if len(stem.ramps) < MAX_DEGREE]
    pulls = space.whitening.pulls(fit.residuals)

    def scan(some: slice) -> list[tuple[Array, Array]]:
        pairs = zip(stems[some], space.multiplied(stems[some], 1.0), strict=True)
        return [_scan(space, stem, values, pulls, fit.variance) for stem, values in pairs]

    found = [each for some in thread_map(scan, row_blocks(len(stems), 16)) for each in some]
    gains = np.concatenate([np.empty(0), *(gain.ravel() for gain, _ in found)])
    starts = np.cumsum([0, *(gain.size for gain, _ in found)])
    for place in np.argsort(-gains.round(6), kind="stable")[:_SCREENED]:
        k = int(starts.searchsorted(place, "right")) - 1
        j, shape = divmod(int(place - starts[k]), 3)
        if gains[place] > 0:
            yield from _times(space, stems[k], j, shape, int(found[k][1][j, shape]))


def pairs(space: Space, fit: Regression) -> Iterator[Product]:
    """Yield the best products of two lines, which may have no effect of their own."""
    pulls = space.whitening.pulls(fit.residuals)
    for root in space.roots:
        scope = space.scopes[root.term]
        x = scope.grid.values.clip(-4, 4)
        sums = [(x * (pull * scope.roots[root.root])) @ x.T for pull in pulls]
        gains = np.triu(np.square(sums).sum(axis=0))
        gains[np.diag_indices(len(x))] *= (scope.grid.sizes > 2) / 2  # a square varies more
        for place in np.argsort(-gains.ravel(), kind="stable")[
            : min(_PAIRS, np.count_nonzero(gains))
        ]:
            yield root._replace(ramps=tuple(Ramp(j, LINEAR) for j in divmod(int(place), len(x))))


def neighbours(space: Space, product: Product, own: Array, fit: Regression) -> Iterator[Product]:
    """Yield the product with one ramp dropped, turned or chosen anew; it adds ``own``."""
    pulls, sizes = (
        space.whitening.pulls(fit.residuals + own),
        space.scopes[product.term].grid.sizes,
    )
    stems = _parts(product)
    yield from space.twins(product)
    for ramp, stem, values in zip(product.ramps, stems, space.multiplied(stems, 1.0), strict=True):
        j = ramp.input
        knots = _scan(space, stem, values, pulls, fit.variance, j)[1][0]
        yield from [stem] * bool(stem.ramps)
        for shape, knot in enumerate(knots.tolist()):
            yield from _times(space, stem, j, shape, knot)
        if ramp.shape == LINEAR:
            continue
        near = [ramp._replace(knot=ramp.knot + move) for move in (-3, -1, 1, 3)]
        near = [other for other in near if 0 <= other.knot < sizes[j] - 1]
        is_inner = ramp.shape in (UP, DOWN) or 0 < ramp.knot < sizes[j] - 1
        for other in near + [ramp._replace(shape=_OPPOSITE[ramp.shape])] * bool(is_inner):
            yield stem._replace(ramps=tuple(sorted((*stem.ramps, other))))
