"""The columns of a term of many parents, which `fit/search` learns from the outcome."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.terms.design import Block, Roughness
from tramdag_sm.formula.terms.expansion import Inputs, Products, Surface
from tramdag_sm.threads import row_blocks

_BLOCK_CELLS = 200_000  # functions times rows


@dataclass(frozen=True, eq=False)
class PendingBlock(Block):
    """Holds the place of such a term until the model is fitted. It has no columns."""

    is_smooth = is_learnt = True

    def columns(self, values: Mapping[Factor, Array], omitted: bool = False) -> Iterator[Array]:
        """Yield nothing."""
        return iter(())


@dataclass(frozen=True, eq=False, kw_only=True)
class LearntBlock(Block):
    """Combinations of products and bumps, each times an input of any ``by``.

    The first columns are fitted. The others are held at zero, and their ``doubts`` add to the
    covariance: they span what the search might have found instead.
    """

    is_smooth = is_learnt = True

    parents: Inputs
    by: Inputs | None
    products: Products
    surface: Surface
    #: The inputs of ``by``, or just one, by the products and then the bumps, by the columns.
    loadings: Array
    #: The fitted columns' penalties, and the other columns' variances.
    precisions: Array
    doubts: Array
    #: For averages over the fitted rows: `Products.moments`, and simulated inputs like theirs.
    moments: Array
    background: Array
    #: The degrees of freedom, beyond the columns' own, that the fit and that a test must count.
    hidden_df: float
    search_df: float
    #: The mean squared residual of new rows, over that of the fitted ones.
    optimism: float

    @classmethod
    def of(
        cls, term: str, names: list[str], parents: Inputs, by: Inputs | None, **fields: Any
    ) -> "LearntBlock":
        """Make the block that reads these inputs' factors."""
        factors = [*parents.factors, *(() if by is None else by.factors)]
        return cls(term, names, factors, [None] * len(factors), parents=parents, by=by, **fields)

    def functions(self, inputs: Array) -> Array:
        """Combine the products and bumps at ``inputs``: multipliers by columns by rows."""
        count, loadings = len(self.products.inputs), np.hstack([*self.loadings]).T

        def block(rows: slice) -> Array:
            part = np.ascontiguousarray(inputs[:, rows])
            total = loadings[:, :count] @ self.products.at(part)
            return total + loadings[:, count:] @ self.surface.at(part)

        blocks = row_blocks(inputs.shape[1], _BLOCK_CELLS // (loadings.shape[1] + 1) + 1)
        found = np.hstack(list(map(block, blocks)))
        return found.reshape(*self.loadings.shape[::2], inputs.shape[1])

    def multipliers(self, values: Mapping[Factor, Array]) -> Array:
        """Return the inputs of ``by``, by rows; or a single one."""
        return np.ones((1, 1)) if self.by is None else self.by.matrix(values)

    def columns(self, values: Mapping[Factor, Array], omitted: bool = False) -> Iterator[Array]:
        """Yield the columns. None is ever omitted."""
        functions = self.functions(self.parents.matrix(values))
        return iter((functions * self.multipliers(values)[:, None]).sum(axis=0))

    def penalty(self) -> Roughness | None:
        """Return the penalties that the search fixed."""
        profile = np.concatenate([self.precisions, np.ones(self.doubts.size)])
        doubts = np.concatenate([np.zeros(self.precisions.size), self.doubts])
        return Roughness(profile[None], 1.0, False, doubts) if self.names else None
