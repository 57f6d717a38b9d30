"""The curvature H of the log posterior of the random effects, in factored form.

Eliminating the chain's levels from the innermost outwards fills in nothing. What is left for the
crossed levels is dense. So the inverse of H is R R' + Y S Y', with sparse R and Y, and a dense S.
"""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels.groups import add_quadratic_forms, subtract_gram
from tramdag_sm.models.transformation.mixed.grouping import Grouping
from tramdag_sm.optimize.curvature import from_factor, scaled_cholesky

_LEAST_PIVOT = 0.1  # of the prior's. Under delayed entry, a likelihood need not be log-concave.


def _parts(matrix: Any) -> tuple[Array, Array, Array]:
    matrix = sparse.csr_array(matrix)
    return matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)


class Curvature:
    """The prior's precision, plus each row's ``curves`` times the products of its ``loadings``."""

    def __init__(self, grouping: Grouping, loadings: Array, curves: Array) -> None:
        self.grouping, self._loadings, self._curves = grouping, loadings, curves
        depth, pivots, multipliers = grouping.depth, list[Array](), list[Array]()
        products = (loadings[:depth] * curves)[:, None] * loadings[:depth]
        for k, starts in reversed([*enumerate([*grouping.children, grouping.firsts[-1]])]):
            products, power = (
                np.add.reduceat(products, starts, 2),
                grouping.powers[grouping.level(k)],
            )
            pivots.insert(0, np.maximum(power + products[k, k], _LEAST_PIVOT * power))
            multipliers.insert(0, products[:k, k] / pivots[0])
            products = products[:k, :k] - multipliers[0][:, None] * products[k, :k]
        self._pivots = np.concatenate(pivots)
        #: The rows of R, laid out like `Grouping.ancestors`.
        self.roots: list[Array] = []
        for k, ancestors in enumerate(grouping.ancestors):
            root = np.zeros(ancestors.shape)
            root[k] = pivots[k] ** -0.5
            for j in range(k):
                root[: j + 1] -= multipliers[k][j] * self.root_of(j, ancestors[j])
            self.roots.append(root)

    def root_of(self, level: int, variables: Array) -> Array:
        """Return `roots` for some variables of one level."""
        return self.roots[level][:, variables - self.grouping.offsets[level]]

    @cached_property
    def _root(self) -> sparse.csr_array:
        grouping = self.grouping
        data, columns = (
            np.concatenate([part.T.ravel() for part in parts])
            for parts in (self.roots, grouping.ancestors)
        )
        widths = np.arange(1, len(grouping.variables) + 1)
        starts = np.append(
            0, (widths * (widths <= grouping.depth)).repeat(np.diff(grouping.offsets))
        )
        return sparse.csr_array((data, columns, starts.cumsum()), (grouping.size,) * 2)

    @cached_property
    def _crossed(self) -> tuple[sparse.csr_array, Array, Array]:
        """R' times the crossed columns of H; the Cholesky factor of S's inverse, and its scales."""
        grouping, start, loadings = self.grouping, self._pivots.size, self._loadings
        places, *pattern = grouping.crossings
        terms = (loadings * self._curves)[:, None] * loadings[grouping.depth :]
        shape = grouping.size, grouping.size - start
        products = sparse.csr_array((np.bincount(places, terms.ravel()), *pattern), shape)
        reduced = sparse.csr_array(self._root.T.tocsr() @ products)
        rest = products[start:].toarray() + np.diag(grouping.powers[start:])
        subtract_gram(_parts(reduced), rest)
        return reduced, *scaled_cholesky(rest)[:2]

    @cached_property
    def _outer(self) -> sparse.csr_array:
        """Y."""
        reduced = self._crossed[0]
        return sparse.csr_array(
            sparse.eye(*reduced.shape, -self._pivots.size) - self._root @ reduced
        )

    @cached_property
    def _middle(self) -> Array:
        _, factor, scales = self._crossed
        return from_factor(factor) * scales * scales[:, None]

    def solve(self, vectors: Array) -> Array:
        """Multiply by the inverse."""
        if len(self.grouping.variables) == 1:
            return (vectors.T / self._pivots).T
        half, start = self._root.T @ vectors, self._pivots.size
        if not self.grouping.is_crossed:
            return self._root @ half
        reduced, factor, scales = self._crossed
        left = ((vectors[start:] - reduced.T @ half).T * scales).T
        crossed = (linalg.cho_solve((factor, False), left, check_finite=False).T * scales).T
        solution = self._root @ (half - reduced @ crossed)
        solution[start:] = crossed
        return solution

    @property
    def log_determinant(self) -> float:
        """Relative to the prior's precision, and with each group counted by its sample weight."""
        pivots, powers = self._pivots, self.grouping.powers
        if self.grouping.is_crossed:
            _, factor, scales = self._crossed
            pivots = np.append(pivots, (factor.diagonal() / scales) ** 2)
        return float(powers @ np.log(pivots / powers))

    def row_inverses(self) -> Array:
        """Return the inverse's entries among each row's own variables: levels twice, by rows."""
        variables, depth = self.grouping.variables, self.grouping.depth
        roots = np.zeros((len(variables), depth, variables.shape[1]))
        for k in range(depth):
            roots[k, : k + 1] = self.root_of(k, variables[k])
        entries = np.ascontiguousarray(np.einsum("jli,kli->jki", roots, roots))
        for j, k in combinations_with_replacement(
            range(len(variables) * self.grouping.is_crossed), 2
        ):
            add_quadratic_forms(
                _parts(self._outer), self._middle, variables[j], variables[k], entries[j, k]
            )
            entries[k, j] = entries[j, k]
        return entries

    def paired(self, left: Any, right: Any) -> Array:
        """Return the diagonal of ``left @ inverse @ right.T``, for sparse matrices."""
        total = np.ravel((left @ self._root).multiply(right @ self._root).sum(axis=1))
        if self.grouping.is_crossed:
            both, rows = (
                sparse.vstack([left, right], "csr") @ self._outer,
                np.arange(total.size),
            )
            add_quadratic_forms(_parts(both), self._middle, rows, rows + total.size, total)
        return total

    def draw(self, random: np.random.Generator, count: int) -> Array:
        """Draw normal deviations with the inverse as covariance: variables by draws."""
        draws = self._root @ random.normal(size=(self.grouping.size, count))
        if not self.grouping.is_crossed:
            return draws
        _, factor, scales = self._crossed
        inner = linalg.solve_triangular(factor, random.normal(size=(scales.size, count)))
        return draws + self._outer @ (inner * scales[:, None])


def row_design(grouping: Grouping, loadings: Array) -> sparse.csr_array:
    """Place each row's ``loadings`` at its variables: rows by variables."""
    width, n_rows = loadings.shape
    parts = loadings.T.ravel(), grouping.variables.T.ravel(), np.arange(n_rows + 1) * width
    return sparse.csr_array(parts, (n_rows, grouping.size))
