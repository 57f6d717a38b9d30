"""From a selection to the columns, penalties and doubts with which the node is fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.greedy import Greedy, Product
from tramdag_sm.fit.search.grid import LINEAR
from tramdag_sm.fit.search.regression import SPANNED, Regression
from tramdag_sm.fit.search.selection import Selection
from tramdag_sm.formula.terms.expansion import FLAT, Surface

DRAWS = 32  # of the structures that might have been found
_PRODUCT_COST = 2.0  # rows' worth: one for the residual variance, and one for new rows
_WEAKEST = 1e-4  # a penalty that only keeps a coefficient finite


@dataclass(frozen=True, eq=False)
class Posterior:
    """The selection as one linear model. Its functions are columns of weights on its features.

    The features are the chosen products, the shrunk columns, and some products that are ``spare``.
    """

    greedy: Greedy
    base: Regression
    selection: Selection
    spare: list[Product]

    @property
    def chosen(self) -> list[Product]:
        """The chosen products."""
        return self.selection.choice.chosen

    @cached_property
    def terms(self) -> Array:
        """Each feature's term."""
        shrunk = [part.term for part in self.selection.shrunk for _ in part.columns]
        return np.array(
            [*(p.term for p in self.chosen), *shrunk, *(p.term for p in self.spare)], int
        )

    @property
    def size(self) -> int:
        """The number of features that are not spare."""
        return self.terms.size - len(self.spare)

    @cached_property
    def columns(self) -> Array:
        """Whitened features by rows."""
        shrunk = (part.columns for part in self.selection.shrunk)
        columns = self.greedy.columns
        return np.vstack([columns(self.chosen), *shrunk, columns(self.spare)])

    @cached_property
    def gram(self) -> Array:
        """The features' products, given the model's other terms."""
        return self.base.gram(self.columns)

    @cached_property
    def precisions(self) -> Array:
        """The priors of the features in the model, relative to the noise. Products have none."""
        flat = SPANNED / 100 * self.gram.diagonal()[: len(self.chosen)]
        return np.concatenate([flat, np.ones(self.size - flat.size)])

    @cached_property
    def root(self) -> Array:
        """A root of their posterior covariance, over the variance of the noise."""
        information = self.gram[: self.size, : self.size] + np.diag(self.precisions)
        factor = linalg.cholesky(information) if self.size else information
        return linalg.solve_triangular(factor, np.eye(self.size)) if self.size else factor

    @cached_property
    def mean(self) -> Array:
        """The fitted function of each response."""
        scores = self.columns[: self.size] @ self.base.residuals.T
        return np.pad(self.root @ (self.root.T @ scores), ((0, len(self.spare)), (0, 0)))

    @cached_property
    def df(self) -> Array:
        """Each feature's degrees of freedom in all responses, with those spent on finding it."""
        choice, count = self.selection.choice, len(self.base.residuals)
        df = count * (1 - self.precisions * np.square(self.root).sum(axis=1))
        costs = choice.costs[choice.stepwise.chosen]
        # A product that barely passed may be chance, and then it took its whole statistic.
        doubtful = costs / 2 * special.expit(2 - 2 * choice.stepwise.statistics / costs)
        sizes = [self.greedy.scopes[product.term].grid.sizes for product in self.chosen]
        knots = [
            sum(ramp.shape != LINEAR and size[ramp.input] > 3 for ramp in product.ramps)
            for product, size in zip(self.chosen, sizes, strict=True)
        ]
        df[: len(knots)] += doubtful + np.array(knots)
        place = len(knots)
        for part in self.selection.shrunk:
            df[place] += part.source.inputs.size if isinstance(part.source, Surface) else 1
            place += len(part.columns)
        return np.pad(df, (0, len(self.spare)))

    @cached_property
    def optimism(self) -> float:
        """How much larger the squared residuals of new rows will be, by leaving out each row."""
        fit = self.selection.fit
        leverages = np.square(fit.basis[len(self.base.basis) :]).sum(axis=0)
        searched = self.df.sum() / len(fit.residuals) - leverages.sum()
        leverages = leverages * (1 + searched / max(leverages.sum(), 1e-9))
        squares = np.square(fit.residuals).sum(axis=0) + 1e-300
        return float(np.average((1 - leverages.clip(0, 0.7)) ** -2, weights=squares))

    @property
    def variance(self) -> float:
        """The mean squared residual of new rows."""
        residuals = self.selection.fit.residuals
        return max(np.square(residuals).sum() / self.base.count * self.optimism, 1e-12)

    def doubts(self) -> Array:
        """Draw functions whose products add up to the posterior covariance.

        With logistic noise on the costs, the stepwise choice draws other plausible structures.
        """
        choice, random = self.selection.choice, np.random.default_rng(0)
        count, sd = len(self.base.residuals), np.sqrt(self.selection.fit.variance)
        places = {product: k for k, product in enumerate(self.spare)}
        rivals = [k for k, product in enumerate(choice.pool) if product in places]
        moves = np.zeros((len(self.spare), -(-DRAWS // count), count))
        for draw in range(moves.shape[1]):
            stepwise = choice.stepwise.copy()
            noise = 2 * random.logistic(size=choice.costs.size)
            stepwise.climb(np.maximum(choice.costs + noise, 1.0), self.greedy.most)
            slopes = (stepwise.slopes / choice.lengths[:, None])[rivals]
            moves[[places[choice.pool[k]] for k in rivals], draw] = slopes
        moves = moves.reshape(len(self.spare), moves.shape[1] * count)
        noise = sd * random.normal(size=(self.size, moves.shape[1]))
        inside = self.root @ (noise - self.root.T @ self.gram[: self.size, self.size :] @ moves)
        return np.vstack([inside, moves]) / np.sqrt(moves.shape[1])

    def _fitted(self, term: int, guards: Array) -> tuple[Array, Array]:
        """Return the functions that the node fits, and the penalty on their coefficients."""
        own, n_chosen, count = self.terms == term, len(self.chosen), len(self.base.residuals)
        mean = self.mean * own[:, None] / np.sqrt(self.variance)
        products = np.eye(own.size, n_chosen)[:, own[:n_chosen]]
        smooth = mean * (np.arange(own.size) >= n_chosen)[:, None]
        sizes = np.square(products.T @ mean).sum(axis=1)
        penalty = linalg.block_diag(np.diag(_PRODUCT_COST * count / sizes), smooth.T @ smooth)
        # On h a penalty acts like so many rows fewer. What the others leave of the optimism falls
        # on the term's size, so that the node's spread is that of new rows.
        spent = _PRODUCT_COST * count * sizes.size + np.square(smooth).sum()
        wanted = (
            self.base.count
            * (1 - 1 / self.optimism)
            * self.df[own].sum()
            / max(self.df.sum(), 1e-9)
        )
        functions = np.hstack([products, smooth, guards * own[:, None]])
        along, size = functions.T @ self.gram @ mean, mean.T @ self.gram @ mean
        rest = np.clip(wanted - spent, 0, np.trace(size) / 2) / max(np.square(size).sum(), 1e-300)
        return functions, np.pad(penalty, (0, guards.shape[1])) + rest * along @ along.T

    def _orthonormal(self, functions: Array) -> Array:
        """Return combinations of ``functions`` that are uncorrelated, with unit mean squares."""
        gram = functions.T @ self.gram @ functions / self.columns.shape[1]
        scales = np.sqrt(gram.diagonal().clip(1e-200))
        values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
        kept = values > SPANNED
        return vectors[:, kept] / np.sqrt(values[kept]) / scales[:, None]

    def _expansion(self, term: int, functions: Array) -> dict[str, Any]:
        """Write the term's ``functions`` in its products and bumps, with mean zero."""
        scope, shrunk = self.greedy.scopes[term], self.selection.shrunk
        ends = np.cumsum([len(self.chosen), *(len(part.columns) for part in shrunk)])
        first, *middle, last = np.split(functions, ends)
        weights: list[tuple[Product, Array]] = [
            *zip([*self.chosen, *self.spare], [*first, *last], strict=True)
        ]
        surface, bumps = FLAT, np.zeros((len(scope.roots), 0, functions.shape[1]))
        for part, some in zip(shrunk, middle, strict=True):
            if not isinstance(part.source, Surface):
                weights += zip(part.source, part.mixing.T @ some, strict=True)
            elif part.term == term:
                surface = part.source
                bumps = np.array(np.split(part.mixing.T @ some, len(scope.roots)))
        weights = [(product, row) for product, row in weights if product.term == term and row.any()]
        places = {
            ramps: k for k, ramps in enumerate(dict.fromkeys([(), *(p.ramps for p, _ in weights)]))
        }
        loadings = np.zeros((len(scope.roots), len(places), functions.shape[1]))
        for product, row in weights:
            loadings[product.root, places[product.ramps]] += row
        products = scope.grid.products(list(places))
        return {"products": products, "surface": surface, "loadings": np.hstack([loadings, bumps])}

    def fields(self, term: int, guards: Array, doubts: Array) -> dict[str, Any]:
        """Return what a term's `LearntBlock` learns."""
        own, choice = self.terms == term, self.selection.choice
        functions, penalty = self._fitted(term, guards)
        basis = self._orthonormal(functions)
        precisions, axes = np.linalg.eigh(basis.T @ penalty @ basis)
        fitted, doubts = functions @ basis @ axes, doubts * own[:, None]
        doubts = doubts - fitted @ (fitted.T @ self.gram @ doubts) / self.columns.shape[1]
        variances, axes = np.linalg.eigh(doubts.T @ self.gram @ doubts / self.columns.shape[1])
        kept = variances > 1e-6 * self.variance / self.columns.shape[1]
        held = doubts @ axes[:, kept] / np.sqrt(variances[kept])
        costs = choice.costs[choice.stepwise.chosen][own[: len(self.chosen)]]
        counted = (costs.size + own[len(self.chosen) : self.size].any()) * len(self.base.residuals)
        smooth_df = self.df[len(self.chosen) :][own[len(self.chosen) :]].sum()
        return self._expansion(term, np.hstack([fitted, held])) | {
            "precisions": precisions.clip(_WEAKEST),
            "doubts": variances[kept],
            "hidden_df": max(float(self.df[own].sum() - counted), 0.0),
            "search_df": max(float(costs.sum() + 2 * smooth_df - counted), 0.0),
            "optimism": self.optimism,
        }
