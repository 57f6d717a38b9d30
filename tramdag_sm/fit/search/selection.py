"""One linear model of all terms: chosen products, beside weak lines and smooth surfaces.

The lines and the surfaces have normal priors. Their variances follow MacKay's evidence updates,
in turn with the stepwise choice of products, so each takes over what it explains best.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.greedy import Choice
from tramdag_sm.fit.search.grid import is_line
from tramdag_sm.fit.search.regression import SPANNED, Regression, inverse_root
from tramdag_sm.fit.search.space import Product, Space
from tramdag_sm.fit.search.stepwise import Stepwise
from tramdag_sm.formula.terms.expansion import Surface

_MOST_UPDATES, _MOST_RATIO = 12, 1e8
_SETTLED = 0.25  # a change in a log variance, times the root of its degrees of freedom
_STRONG = 6.0  # times its cost
_NEGLIGIBLE = 0.3  # degrees of freedom


class Shrunk(NamedTuple):
    """Whitened columns of one term whose coefficients share a normal prior."""

    term: int
    columns: Array
    #: What they combine, by ``mixing``: a surface's bumps under each root, or products.
    source: Surface | list[Product]
    mixing: Array
    #: A start for the prior's variance, over the noise's.
    ratio: float

    @property
    def is_linear(self) -> bool:
        """Whether it holds nothing but straight lines."""
        return isinstance(self.source, list) and all(
            is_line(p.ramps) for p in self.source if p.ramps
        )


@dataclass(frozen=True, eq=False)
class Features:
    """The ``products`` of unit length, and then the shrunk columns."""

    space: Space
    base: Regression
    products: list[Product]
    shrunk: Sequence[Shrunk]

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        columns, lengths = self.space.units(self.products)
        return np.vstack([columns, *(part.columns for part in self.shrunk)]), lengths

    @property
    def columns(self) -> Array:
        """Features by rows."""
        return self._scaled[0]

    @property
    def lengths(self) -> Array:
        """What the products were divided by."""
        return self._scaled[1]

    @cached_property
    def parts(self) -> Array:
        """For each feature, its place in ``shrunk``; -1 for a product."""
        sizes = [len(self.products), *(len(part.columns) for part in self.shrunk)]
        return np.repeat(np.arange(len(sizes)) - 1, sizes)

    @cached_property
    def terms(self) -> Array:
        """Each feature's term."""
        shrunk = (part.term for part in self.shrunk for _ in part.columns)
        return np.array([*(product.term for product in self.products), *shrunk], int)

    @cached_property
    def _products(self) -> Array:
        return self.columns @ self.columns.T

    def given(self, fit: Regression) -> tuple[Array, Array]:
        """Return the features' products with one another and with the responses, given ``fit``."""
        along = self.columns @ fit.basis.T
        return self._products - along @ along.T, self.columns @ fit.residuals.T

    @cached_property
    def sums(self) -> tuple[Array, Array]:
        """Those products, given the model's other terms."""
        return self.given(self.base)


@dataclass(frozen=True, eq=False)
class Selection:
    """The products that were chosen at some ``costs``, under the shrunk parts' ``ratios``."""

    features: Features
    stepwise: Stepwise
    costs: Array
    ratios: Array
    #: The `inverse_root` of the shrunk features' information.
    shrunk_root: Array

    @cached_property
    def used(self) -> Array:
        """The features in the model: the chosen products, and the parts that have a variance."""
        has_prior = np.append(self.ratios > 0, False)[self.features.parts]
        return np.concatenate([self.stepwise.chosen.nonzero()[0], has_prior.nonzero()[0]])

    @cached_property
    def precisions(self) -> Array:
        """Their priors, relative to the noise. Products have next to none."""
        return 1 / np.append(self.ratios, 100 / SPANNED)[self.features.parts[self.used]]

    @cached_property
    def root(self) -> Array:
        """A root of their posterior covariance, over the variance of the noise."""
        gram, count = self.features.sums[0], self.stepwise.chosen.sum()
        chosen, shrunk = self.used[:count], self.used[count:]
        along = self.shrunk_root.T @ gram[np.ix_(shrunk, chosen)]
        left = gram[np.ix_(chosen, chosen)] + np.diag(self.precisions[:count]) - along.T @ along
        root = linalg.block_diag(inverse_root(left), self.shrunk_root)
        root[count:, :count] = -self.shrunk_root @ (along @ root[:count, :count])
        return root

    @cached_property
    def mean(self) -> Array:
        """Their coefficients, for each response."""
        return self.root @ (self.root.T @ self.features.sums[1][self.used])

    @cached_property
    def df(self) -> Array:
        """Their effective degrees of freedom, in one response."""
        return 1 - self.precisions * np.square(self.root).sum(axis=1)

    @property
    def noise(self) -> float:
        """The variance of a unit column's score."""
        return (
            self.stepwise.variance * self.features.base.dispersion * self.features.base.unevenness
        )

    def by_part(self, values: Array) -> Array:
        """Add up the used features' ``values`` for each shrunk part."""
        return np.bincount(self.features.parts[self.used] + 1, values, self.ratios.size + 1)[1:]


def _chosen(features: Features, choice: Choice, start: Array, ratios: Array) -> Selection:
    """Choose from the pool, which leads the products, with the shrunk parts integrated out."""
    (gram, scores), base, size = features.sums, features.base, start.size
    priors = np.append(ratios, 0.0)[features.parts]
    shrunk = priors.nonzero()[0]
    root = inverse_root(gram[np.ix_(shrunk, shrunk)] + np.diag(1 / priors[shrunk]))
    along, pulls = root.T @ gram[shrunk, :size], root.T @ scores[shrunk]
    squares = max(base.squares - np.square(pulls).sum(), 1e-14 * base.squares)
    left = gram[:size, :size] - along.T @ along, scores[:size] - along.T @ pulls
    stepwise = Stepwise.of(*left, start, squares, base.count)
    if shrunk.size:
        # A strong line stays. A shrunk part that took it over would have to be rough.
        is_kept = np.array([is_line(product.ramps) for product in choice.pool], bool)
        is_kept &= (was_chosen := choice.stepwise.chosen)
        is_kept[was_chosen] &= choice.stepwise.statistics > _STRONG * choice.costs[was_chosen]
        stepwise.climb(choice.costs * ~is_kept, features.space.most)
    return Selection(features, stepwise, choice.costs, ratios, root)


def select(features: Features, choice: Choice) -> Selection:
    """Start from the greedy ``choice``, and settle what the shrunk parts take over."""
    ratios = np.array([part.ratio for part in features.shrunk])
    found = _chosen(features, choice, choice.stepwise.chosen, ratios)
    for _ in range(_MOST_UPDATES if ratios.size else 0):
        df, squares = found.by_part(found.df), found.by_part(np.square(found.mean).mean(axis=1))
        # One degree of freedom fewer is a flat prior on the standard deviation. It keeps a part
        # that the data can neither show nor rule out, so that intervals allow for it.
        ratios = squares / np.maximum(df - 1, df / 2).clip(1e-9) / found.noise
        ratios = np.where(df > _NEGLIGIBLE, ratios.clip(0, _MOST_RATIO), 0.0)
        changes = np.log(ratios.clip(1e-300) / found.ratios.clip(1e-300))
        if np.abs(changes * np.sqrt(df.clip(0))).max() < _SETTLED:
            break
        found = _chosen(features, choice, found.stepwise.chosen, ratios)
    return found


def _standardised(space: Space, term: int, products: list[Product]) -> Shrunk:
    """Take each product about its mean, and per standard deviation."""
    scope, count = space.scopes[term], len(products)
    values = scope.grid.products([product.ramps for product in products]).at(scope.grid.values)
    roots = [Product(term, root, ()) for root in range(len(scope.roots))]
    means = (
        np.eye(len(roots))[[product.root for product in products]] * values.mean(axis=1)[:, None]
    )
    mixing = np.hstack([-means, np.eye(count)]) / values.std(axis=1, keepdims=True).clip(1e-9)
    columns = mixing @ space.columns(source := [*roots, *products])
    df = min(count, columns.shape[1] / 10)  # to start with
    return Shrunk(term, columns, source, mixing, df / max(np.square(columns).sum(), 1e-100))


def weak_parts(space: Space, choice: Choice) -> Iterator[Shrunk]:
    """Yield what may hold many weak effects: lines, squares, and the twins of chosen products."""
    twins = dict.fromkeys(twin for product in choice.chosen for twin in space.twins(product))
    for term, scope in enumerate(space.scopes):
        lines, sizes = space.lines(term), scope.grid.sizes * (scope.main is None)
        squares = [p._replace(ramps=p.ramps * 2) for p in lines if sizes[p.ramps[0].input] > 2]
        squares = [square for square in squares if square not in choice.chosen]
        for products in filter(None, (lines, squares, [p for p in twins if p.term == term])):
            yield _standardised(space, term, products)
