"""A greedy search for products of lines, hinges and steps, after Friedman's MARS.

Each sweep screens one more ramp for every stem: a chosen product, or a part of one. The best
of these, with the neighbours of the chosen products, get exact statistics and compete stepwise.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import DOWN, FALLING, LINEAR, RISING, UP, Grid, Ramp, Ramps
from tramdag_sm.fit.search.regression import SPANNED, Regression, Whitening
from tramdag_sm.fit.search.stepwise import Stepwise, falls
from tramdag_sm.formula.terms.expansion import MAX_DEGREE
from tramdag_sm.kernels.products import (
    HINGE,
    LINE,
    add_local_noise,
    add_to_bins,
    best_shapes,
    multiply_ramps,
)
from tramdag_sm.threads import row_blocks, thread_map

_MOST_SWEEPS = 20
_SCREENED, _PAIRS, _RIVALS = 120, 20, 120  # candidates that each stage passes on
_TWIN_COSTS = 3.0, 8.0  # of the main effect of a product with `by`, and the other way round
_BLOCK_CELLS = 500_000
_OPPOSITE = {RISING: FALLING, FALLING: RISING, UP: DOWN, DOWN: UP}


class Product(NamedTuple):
    """Some ramps of a term's parents, times one of the inputs of its ``by``."""

    term: int
    root: int
    ramps: Ramps


@dataclass(frozen=True, eq=False)
class Scope:
    """What one term may be made of."""

    grid: Grid
    #: The inputs of ``by`` by rows, or a row of ones.
    roots: Array
    #: For a term with ``by``, the place of a term with the same parents and none.
    main: int | None = None


class Choice(NamedTuple):
    """The chosen products, which lead the ``pool`` in which they competed."""

    chosen: list[Product]
    pool: list[Product]
    stepwise: Stepwise
    costs: Array
    #: The lengths by which the pool's columns were divided.
    lengths: Array


@dataclass(frozen=True, eq=False)
class Greedy:
    """The search over some terms in some rows."""

    scopes: Sequence[Scope]
    whitening: Whitening
    most: int

    def _multiplied(self, products: Sequence[Product], weights: Array | float) -> Array:
        columns = np.empty((len(products), self.whitening.roots.size))
        for term, scope in enumerate(self.scopes):
            places = np.array(
                [k for k, product in enumerate(products) if product.term == term], int
            )
            found = scope.grid.products([products[k].ramps for k in places])
            roots = np.array([products[k].root for k in places], int)
            multiply_ramps(
                scope.grid.values,
                found.inputs,
                found.ramps,
                scope.roots * weights,
                roots,
                places,
                columns,
            )
        return columns

    def columns(self, products: Sequence[Product]) -> Array:
        """Return whitened products by rows."""
        return self.whitening.centred(self._multiplied(products, self.whitening.roots))

    def units(self, products: Sequence[Product]) -> tuple[Array, Array]:
        """Return the `columns` divided by their lengths, and those."""
        columns = self.columns(products)
        lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns)).clip(1e-150)
        return np.divide(columns, lengths[:, None], out=columns), lengths

    def lines(self, term: int) -> list[Product]:
        """List the line of every input of a term, under each root."""
        inputs, roots = range(self.scopes[term].grid.sizes.size), len(self.scopes[term].roots)
        return [Product(term, r, (Ramp(j, LINEAR),)) for r in range(roots) for j in inputs]

    def costs(self, products: Sequence[Product], chosen: Sequence[Product], count: int) -> Array:
        """Return the statistic that each product must reach: about twice the log of its rivals.

        The twin of a ``chosen`` product has few rivals. There are ``count`` responses.
        """
        costs, sizes = np.empty(len(products)), [s.grid.sizes.tolist() for s in self.scopes]
        twins = {twin for product in chosen for twin in self.twins(product)}
        for k, (term, _, ramps) in enumerate(products):
            rivals = math.log(max(len(sizes[term]) * len(self.scopes[term].roots), 5))
            knots = sum(ramp.shape != LINEAR and sizes[term][ramp.input] > 2 for ramp in ramps)
            costs[k] = 2 * rivals + 2 + (3 + 3 * knots if knots else 0)
            costs[k] += (rivals + 2) * (len(ramps) - 1) + 3 if len(ramps) > 1 else 0
            if products[k] in twins:
                costs[k] = _TWIN_COSTS[self.scopes[term].main is not None]
        return costs if count == 1 else stats.chi2.isf(stats.chi2.sf(costs, 1), count)

    def _times(self, stem: Product, j: int, shape: int, knot: int) -> Iterator[Product]:
        """Yield the stem times each ramp of a screened ``shape``."""
        size = int(self.scopes[stem.term].grid.sizes[j])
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

    @cached_property
    def _weights(self) -> Array:
        return self.whitening.roots**2

    def _scan(
        self, stem: Product, values: Array, pulls: Array, variance: float, j: int | None = None
    ) -> tuple[Array, Array]:
        """Return the gains and knots of `best_shapes`, for all inputs or the one ``j``."""
        grid = self.scopes[stem.term].grid
        inputs, cells = (
            (slice(None), grid.cells) if j is None else (slice(j, j + 1), grid.cells_of(j))
        )
        means, sizes = grid.means[inputs], grid.sizes[inputs]
        shape = len(pulls), sizes.size, 3
        gains, knots = np.empty(shape), np.empty(shape, int)
        for k, pull in enumerate(pulls):
            sums = np.zeros((*means.shape, 4))
            add_to_bins(*cells, values, self._weights, pull, sums)
            best_shapes(sums, means, sizes, variance, gains[k], knots[k])
        if len(pulls) == 1:
            return gains[0], knots[0]
        return gains.sum(axis=0), np.take_along_axis(knots, gains.argmax(axis=0)[None], 0)[0]

    @cached_property
    def _roots(self) -> list[Product]:
        counts = [len(scope.roots) * bool(scope.grid.sizes.size) for scope in self.scopes]
        return [Product(t, r, ()) for t, count in enumerate(counts) for r in range(count)]

    def _screened(self, chosen: Sequence[Product], fit: Regression) -> Iterator[Product]:
        """Yield the best products of a stem and one more ramp."""
        stems = [*self._roots, *chosen, *(part for p in chosen for part in _parts(p))]
        # A ramp that matters in one term is a likely stem in the other.
        stems += [twin for stem in stems if len(stem.ramps) == 1 for twin in self.twins(stem)]
        stems = [stem for stem in dict.fromkeys(stems) if len(stem.ramps) < MAX_DEGREE]
        pulls = self.whitening.pulls(fit.residuals)

        def scan(some: slice) -> list[tuple[Array, Array]]:
            pairs = zip(stems[some], self._multiplied(stems[some], 1.0), strict=True)
            return [self._scan(stem, values, pulls, fit.variance) for stem, values in pairs]

        found = [each for some in thread_map(scan, row_blocks(len(stems), 16)) for each in some]
        gains = np.concatenate([np.empty(0), *(gain.ravel() for gain, _ in found)])
        starts = np.cumsum([0, *(gain.size for gain, _ in found)])
        for place in np.argsort(-gains.round(6), kind="stable")[:_SCREENED]:
            k = int(starts.searchsorted(place, "right")) - 1
            j, shape = divmod(int(place - starts[k]), 3)
            if gains[place] > 0:
                yield from self._times(stems[k], j, shape, int(found[k][1][j, shape]))

    def _pairs(self, fit: Regression) -> Iterator[Product]:
        """Yield the best products of two lines, which may have no effect of their own."""
        pulls = self.whitening.pulls(fit.residuals)
        for root in self._roots:
            scope = self.scopes[root.term]
            x = scope.grid.values.clip(-4, 4)
            sums = [(x * (pull * scope.roots[root.root])) @ x.T for pull in pulls]
            gains = np.triu(np.square(sums).sum(axis=0))
            gains[np.diag_indices(len(x))] *= (scope.grid.sizes > 2) / 2  # a square varies more
            for place in np.argsort(-gains.ravel(), kind="stable")[
                : min(_PAIRS, np.count_nonzero(gains))
            ]:
                yield root._replace(
                    ramps=tuple(Ramp(j, LINEAR) for j in divmod(int(place), len(x)))
                )

    def twins(self, product: Product) -> Iterator[Product]:
        """Yield the same ramps in the terms that differ only by ``by``."""
        main = self.scopes[product.term].main
        for root in self._roots:
            if root.term == main or self.scopes[root.term].main == product.term:
                yield Product(root.term, root.root, product.ramps)

    def _neighbours(self, product: Product, own: Array, fit: Regression) -> Iterator[Product]:
        """Yield the product with one ramp dropped, turned or chosen anew; it adds ``own``."""
        pulls, sizes = (
            self.whitening.pulls(fit.residuals + own),
            self.scopes[product.term].grid.sizes,
        )
        stems = _parts(product)
        yield from self.twins(product)
        for ramp, stem, values in zip(
            product.ramps, stems, self._multiplied(stems, 1.0), strict=True
        ):
            j = ramp.input
            knots = self._scan(stem, values, pulls, fit.variance, j)[1][0]
            yield from [stem] * bool(stem.ramps)
            for shape, knot in enumerate(knots.tolist()):
                yield from self._times(stem, j, shape, knot)
            if ramp.shape == LINEAR:
                continue
            near = [ramp._replace(knot=ramp.knot + move) for move in (-3, -1, 1, 3)]
            near = [other for other in near if 0 <= other.knot < sizes[j] - 1]
            is_inner = ramp.shape in (UP, DOWN) or 0 < ramp.knot < sizes[j] - 1
            for other in near + [ramp._replace(shape=_OPPOSITE[ramp.shape])] * bool(is_inner):
                yield stem._replace(ramps=tuple(sorted((*stem.ramps, other))))

    def _rivals(
        self, candidates: list[Product], choice: Choice, base: Regression, fit: Regression
    ) -> list[Product]:
        """Keep the candidates that come nearest to entering, or to replacing a chosen product."""
        stepwise, count = choice.stepwise, len(choice.chosen)
        inside = stepwise.chosen.nonzero()[0]
        inverse, slopes = -stepwise.matrix[np.ix_(inside, inside)], stepwise.slopes[inside]
        kept = base.left(self.columns(choice.chosen)) / choice.lengths[inside, None]
        known = np.vstack([kept, base.basis, fit.residuals])

        def gains(some: slice) -> Array:
            columns = self.columns(candidates[some])
            lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns)).clip(1e-150)
            cross, fixed, scores = np.split(
                known @ columns.T / lengths, [count, -len(fit.residuals)]
            )
            along = inverse @ cross
            sizes = 1 - np.square(fixed).sum(axis=0) - (along * cross).sum(axis=0)
            drops = falls(scores.T, sizes, along, slopes, inverse.diagonal())
            return (drops / fit.variance + np.append(choice.costs[inside], 0.0)[:, None]).max(
                axis=0
            )

        blocks = row_blocks(len(candidates), _BLOCK_CELLS // known.shape[1] + 1)
        net = np.concatenate(list(map(gains, blocks))) - self.costs(
            candidates, choice.chosen, len(fit.residuals)
        )
        return [candidates[k] for k in np.sort(np.argsort(-net.round(4), kind="stable")[:_RIVALS])]

    def _inflation(
        self, pool: list[Product], columns: Array, residuals: Array, chosen: list[Product]
    ) -> Array:
        """Return how much less each product's statistic means than it seems to.

        Its rows may be few or noisy. With ``by``, it may also pass for its main effect, and so
        make up a contrast where only one arm has rows. The ``columns`` are overwritten.
        """
        roots = self.whitening.roots / np.linalg.norm(self.whitening.roots)
        noise, passing = np.zeros(len(pool)), np.zeros(len(pool))
        varying = [
            k for k, product in enumerate(pool) if self.scopes[product.term].main is not None
        ]
        twins = [next(self.twins(pool[k])) for k in varying]
        mains = self.units(twins)[0]
        along = np.einsum("ij,ij->i", columns[varying], mains)
        passing[varying] = along**2 * [twin not in chosen for twin in twins]
        columns[varying] -= along[:, None] * mains
        columns[varying] /= np.sqrt(1 - along**2 + SPANNED)[:, None]
        for residual in residuals:
            add_local_noise(columns, roots, residual, noise)
        noise *= roots.size / (np.square(residuals).sum() + 1e-200)
        return noise.clip(1) / (1 - passing + SPANNED)

    def _compete(
        self,
        chosen: list[Product],
        rivals: list[Product],
        base: Regression,
        residuals: Array | None,
    ) -> Choice:
        """Choose stepwise. A product in noisy rows must gain more, as the ``residuals`` show."""
        pool = [*chosen, *rivals]
        columns, lengths = self.units(pool)
        along, scores = columns @ base.basis.T, columns @ base.residuals.T
        gram = columns @ columns.T - along @ along.T
        stepwise = Stepwise.of(
            gram, scores, np.arange(len(pool)) < len(chosen), base.squares, base.count
        )
        costs = self.costs(pool, chosen, len(base.residuals))
        if residuals is not None:
            costs *= self._inflation(pool, columns, residuals, chosen) * base.dispersion
            stepwise.climb(costs, self.most)
        chosen = [product for product, is_in in zip(pool, stepwise.chosen, strict=True) if is_in]
        return Choice(chosen, pool, stepwise, costs, lengths)

    def search(
        self, base: Regression, start: Iterable[Product] = (), sweeps: int = _MOST_SWEEPS
    ) -> Choice:
        """Find the products that best explain what ``base`` leaves."""
        choice = self._compete(list(start), [], base, None)
        for sweep in range(sweeps):
            chosen, fit = choice.chosen, base.with_free(self.columns(choice.chosen))
            taken = {*chosen}
            slopes = (choice.stepwise.slopes / choice.lengths[:, None])[choice.stepwise.chosen]
            candidates = [
                *self._screened(chosen, fit),
                *(self._pairs(fit) if sweep % 3 == 0 else ()),
            ]
            for product, slope, column in zip(chosen, slopes, self.columns(chosen), strict=True):
                candidates += self._neighbours(product, np.outer(slope, column), fit)
            candidates = [p for p in dict.fromkeys([*candidates, *choice.pool]) if p not in taken]
            rivals = self._rivals(candidates, choice, base, fit) if candidates else []
            before, choice = choice, self._compete(chosen, rivals, base, fit.residuals)
            gain = fit.count * np.log(before.stepwise.squares / choice.stepwise.squares)
            gain += choice.costs[: len(chosen)].sum() - choice.costs[choice.stepwise.chosen].sum()
            if gain < 3 + fit.count / 1000:
                break
        return choice


def _parts(product: Product) -> list[Product]:
    """Return the product without each of its ramps."""
    ramps = product.ramps
    return [product._replace(ramps=ramps[:k] + ramps[k + 1 :]) for k in range(len(ramps))]
