"""From a selection to the columns, penalties and doubts with which the node is fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import LINEAR, is_line
from tramdag_sm.fit.search.regression import SPANNED
from tramdag_sm.fit.search.selection import Features, Selection
from tramdag_sm.fit.search.space import Product
from tramdag_sm.formula.terms.expansion import FLAT, Surface
from tramdag_sm.optimize.curvature import whitening

DRAWS = 32  # of the structures that might have been found
_PRODUCT_COST = 2.0  # rows' worth: one for the residual variance, and one for new rows
_HIDDEN, _DF_PER_PRODUCT = 4.0, 8.0
_MOST_COST = 60.0  # that chance could gain; a higher cost only keeps a product out
_WEAKEST = 1e-4  # a penalty that only keeps a coefficient finite
_LEVERAGE_ROWS, _MOST_LEVERAGE = 1000, 0.7


def _expansion(features: Features, term: int, functions: Array) -> dict[str, Any]:
    """Write a term's ``functions`` in its products and bumps. The constant comes first."""
    scope, count = features.space.scopes[term], functions.shape[1]
    weights: list[tuple[Product, Array]] = [
        *zip(
            features.products,
            functions[features.parts < 0] / features.lengths[:, None],
            strict=True,
        )
    ]
    surface, bumps = FLAT, np.zeros((len(scope.roots), 0, count))
    for k, part in enumerate(features.shrunk):
        if not (own := functions[features.parts == k]).any():
            continue
        if isinstance(part.source, Surface):
            surface, bumps = part.source, part.mixing.T @ own.reshape(len(scope.roots), -1, count)
        else:
            weights += zip(part.source, part.mixing.T @ own, strict=True)
    weights = [(product, row) for product, row in weights if row.any()]
    every = list(dict.fromkeys([(), *(product.ramps for product, _ in weights)]))
    loadings = np.zeros((len(scope.roots), len(every), count))
    for product, row in weights:
        loadings[product.root, every.index(product.ramps)] += row
    products = scope.grid.products(every)
    return {"products": products, "surface": surface, "loadings": np.hstack([loadings, bumps])}


@dataclass(frozen=True, eq=False)
class Posterior:
    """What a selection leaves known and unknown. A function is a column of weights on features."""

    selection: Selection
    #: As `Structure.spread_information`.
    information: float

    @property
    def features(self) -> Features:
        """All that might have been chosen."""
        return self.selection.features

    def _spread(self, values: Array) -> Array:
        """Give the unused features zeros."""
        spread = np.zeros((self.features.terms.size, *values.shape[1:]))
        spread[self.selection.used] = values
        return spread

    @cached_property
    def df(self) -> Array:
        """Each feature's degrees of freedom in one response, with those spent on finding it."""
        selection, features = self.selection, self.features
        df, chosen = self._spread(selection.df), selection.stepwise.chosen.nonzero()[0]
        # A product that barely passed may be chance, and then it took its whole statistic.
        costs = selection.costs[chosen].clip(0, _MOST_COST)
        searched = costs / 2 * special.expit(2 - 2 * selection.stepwise.statistics / costs)
        for k, product in enumerate(features.products[k] for k in chosen):
            sizes = features.space.scopes[product.term].grid.sizes
            searched[k] += sum(r.shape != LINEAR and sizes[r.input] > 3 for r in product.ramps)
        df[chosen] += searched / len(features.base.residuals)
        for k, part in enumerate(features.shrunk):
            own = features.parts == k
            chosen_scales = part.source.inputs.size if isinstance(part.source, Surface) else 1
            df[own.argmax()] += min(chosen_scales, df[own].sum()) / len(features.base.residuals)
        return df

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        """The first rows' squared residuals, and their growth if each row were left out."""
        selection, base, rows = self.selection, self.features.base, slice(_LEVERAGE_ROWS)
        every, used = self.features.columns, selection.used
        columns = every[used, rows] - (every @ base.basis.T)[used] @ base.basis[:, rows]
        leverages = np.square(selection.root.T @ columns).sum(axis=0)
        leverages *= base.dispersion * self.df.sum() / max(selection.df.sum(), 1e-9)
        squares = np.square(base.residuals[:, rows] - selection.mean.T @ columns).sum(axis=0)
        return squares + 1e-200, (1 - leverages.clip(0, _MOST_LEVERAGE)) ** -2

    @property
    def optimism(self) -> float:
        """The size of new rows' residuals over that of the fitted ones, squared.

        Mean squares would follow a few remote rows, and make every other row's interval too wide.
        """
        squares, growth = self._squares
        return float(np.average(np.sqrt(growth), weights=np.sqrt(squares)) ** 2)

    @cached_property
    def variance(self) -> float:
        """The mean squared residual of new rows."""
        base = self.features.base
        total = self._squares[0].mean() * base.residuals.shape[1]
        return max(total / base.count * self.optimism, 1e-12 * base.variance, 1e-200)

    def doubts(self) -> Array:
        """Draw functions whose products add up to the posterior covariance.

        With logistic noise on the costs, the stepwise choice draws other plausible structures.
        """
        selection, random = self.selection, np.random.default_rng(0)
        count, chosen = len(self.features.base.residuals), selection.stepwise.chosen.nonzero()[0]
        # The more a truth has shown of curves and products, the more it is likely to hide.
        found = sum(not is_line(self.features.products[k].ramps) for k in chosen)
        found += selection.df[chosen.size :].sum() / _DF_PER_PRODUCT
        costs = np.maximum(selection.costs - _HIDDEN * np.log1p(found), selection.costs / 2)
        moves: Array = np.zeros((self.features.terms.size, -(-DRAWS // count), count))
        for draw in range(moves.shape[1]):
            stepwise = selection.stepwise.copy()
            noisy = np.maximum(costs + 2 * random.logistic(size=costs.size), 1.0)
            stepwise.climb(noisy, self.features.space.most)
            moves[: costs.size, draw] = stepwise.slopes * ~selection.stepwise.chosen[:, None]
        moves = moves.reshape(len(moves), moves.shape[1] * count)
        noise = random.normal(size=(selection.used.size, moves.shape[1]))
        noise *= np.sqrt(selection.noise)
        noise -= selection.root.T @ (self.features.sums[0][selection.used] @ moves)
        return (moves + self._spread(selection.root @ noise)) / np.sqrt(moves.shape[1])

    def _fitted(self, term: int, guards: Array) -> tuple[Array, Array]:
        """Return the functions that the node fits, and the penalty on their coefficients."""
        features, gram, base = self.features, self.features.sums[0], self.features.base
        own, count = features.terms == term, len(base.residuals)
        mean = self._spread(self.selection.mean) * own[:, None] / np.sqrt(self.variance)
        chosen = (mean.any(axis=1) & (features.parts < 0)).nonzero()[0]
        smooth = mean * (features.parts >= 0)[:, None]
        sizes, priors = np.square(mean[chosen]).sum(axis=1), self._spread(self.selection.precisions)
        free, shrunk = guards * own[:, None]
        smooth = np.hstack([smooth, shrunk])
        held = (smooth.T * priors) @ smooth
        penalty = linalg.block_diag(np.diag(_PRODUCT_COST * count / sizes), held)
        # On h a penalty acts like so many rows fewer. What the others leave of the optimism falls
        # on the term's size, so that the node's spread is that of new rows.
        wanted = (
            base.count
            * (1 - self.optimism ** (-self.information / 2))
            * self.df[own].sum()
            / max(self.df.sum(), 1e-9)
        )
        wanted -= _PRODUCT_COST * count * chosen.size + np.trace(held[:count, :count])
        products = 1.0 * np.equal.outer(np.arange(own.size), chosen)
        functions = np.hstack([products, smooth, free])
        along, size = functions.T @ (gram @ mean), mean.T @ gram @ mean
        along[len(penalty) :] = 0.0  # a penalty on a guard would bias its linear term
        rest = np.clip(wanted, 0, np.trace(size) / 2) / max(np.square(size).sum(), 1e-300)
        return functions, np.pad(penalty, (0, free.shape[1])) + rest * along @ along.T

    def fields(self, term: int, guards: Array, doubts: Array) -> dict[str, Any]:
        """Return what a term's `LearntBlock` learns, but for the means of its columns."""
        features, selection = self.features, self.selection
        own, (count, n_rows) = features.terms == term, features.base.residuals.shape
        gram, (functions, penalty) = features.sums[0] / n_rows, self._fitted(term, guards)
        # The columns are made uncorrelated, with unit mean squares and a diagonal penalty.
        basis = whitening(functions.T @ gram @ functions, SPANNED)
        precisions, axes = np.linalg.eigh(basis.T @ penalty @ basis)
        fitted, doubts = functions @ basis @ axes, doubts * own[:, None]
        doubts = doubts - fitted @ (fitted.T @ gram @ doubts)
        variances, axes = np.linalg.eigh(doubts.T @ gram @ doubts)
        kept = variances > 1e-6 * self.variance / n_rows
        held = doubts @ axes[:, kept] / np.sqrt(variances[kept])
        costs = selection.costs[selection.stepwise.chosen & own[: selection.costs.size]]
        smooth_df = count * self.df[own & (features.parts >= 0)].sum()
        counted = count * costs.size + min(smooth_df, count**2)
        return _expansion(features, term, np.hstack([fitted, held])) | {
            "precisions": precisions.clip(_WEAKEST),
            "doubts": variances[kept],
            "hidden_df": max(float(count * self.df[own].sum() - counted), 0.0),
            "search_df": max(float(costs.clip(0, _MOST_COST).sum() + 2 * smooth_df - counted), 0.0),
            "optimism": self.optimism,
        }
