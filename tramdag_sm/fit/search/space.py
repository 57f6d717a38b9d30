"""The products that a search may choose: their columns, and what each must gain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import LINEAR, Grid, Ramp, Ramps
from tramdag_sm.fit.search.regression import SPANNED, Whitening
from tramdag_sm.kernels.products import (
    add_local_noise,
    multiply_ramps,
)

_TWIN_COSTS = 3.0, 8.0  # of the main effect of a product with `by`, and the other way round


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


@dataclass(frozen=True, eq=False)
class Space:
    """Some terms in some rows, with the ``most`` products that they may have."""

    scopes: Sequence[Scope]
    whitening: Whitening
    most: int

    @cached_property
    def weights(self) -> Array:
        """The rows' weights."""
        return self.whitening.roots**2

    @cached_property
    def roots(self) -> list[Product]:
        """The products without ramps, from which all others grow."""
        counts = [len(scope.roots) * bool(scope.grid.sizes.size) for scope in self.scopes]
        return [Product(t, r, ()) for t, count in enumerate(counts) for r in range(count)]

    def multiplied(self, products: Sequence[Product], weights: Array | float) -> Array:
        """Return products by rows, times the rows' ``weights``."""
        columns = np.empty((len(products), self.whitening.roots.size))
        terms, roots = np.reshape([product[:2] for product in products], (-1, 2)).astype(int).T
        for term, scope in enumerate(self.scopes):
            places = np.flatnonzero(terms == term)
            found, first = (
                scope.grid.products([products[k].ramps for k in places.tolist()]),
                scope.roots * weights,
            )
            multiply_ramps(
                scope.grid.values, found.inputs, found.ramps, first, roots[places], places, columns
            )
        return columns

    def columns(self, products: Sequence[Product]) -> Array:
        """Return whitened products by rows."""
        return self.whitening.centred(self.multiplied(products, self.whitening.roots))

    def units(self, products: Sequence[Product]) -> tuple[Array, Array]:
        """Return the `columns` divided by their lengths, and those."""
        columns = self.columns(products)
        lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns)).clip(1e-150)
        return np.divide(columns, lengths[:, None], out=columns), lengths

    def lines(self, term: int) -> list[Product]:
        """List the line of every input of a term, under each root."""
        inputs, roots = range(self.scopes[term].grid.sizes.size), len(self.scopes[term].roots)
        return [Product(term, r, (Ramp(j, LINEAR),)) for r in range(roots) for j in inputs]

    def twins(self, product: Product) -> Iterator[Product]:
        """Yield the same ramps in the terms that differ only by ``by``."""
        main = self.scopes[product.term].main
        for root in self.roots:
            if root.term == main or self.scopes[root.term].main == product.term:
                yield Product(root.term, root.root, product.ramps)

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

    def inflation(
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
