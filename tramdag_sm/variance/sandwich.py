"""The variance of a likelihood's score, without holding every row's score at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.optimize.curvature import Covariance, positive_part
from tramdag_sm.rows.dependence import Dependence, Products, sum_rows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.threads import row_blocks, thread_map


def cluster_scores(likelihood: Likelihood, params: Array, codes: Array) -> sparse.csr_array:
    """Sum the rows' scores by cluster. In cluster order, few totals span two blocks."""
    order = codes.argsort(kind="stable")

    def block(rows: slice) -> tuple[sparse.csr_array, Array]:
        ids = codes[order[rows]]
        scores = likelihood.take(order[rows]).row_scores(params)
        return sum_rows(scores, ids - ids[0]), np.arange(ids[0], ids[-1] + 1)

    totals, clusters = zip(*thread_map(block, likelihood.blocks()), strict=True)
    return sum_rows(sparse.vstack(totals, "csr"), np.concatenate(clusters))


def score_variance(
    likelihood: Likelihood,
    params: Array,
    dependence: Dependence,
    counts: Array | None,
    n_params: float,
) -> Products:
    """Estimate the middle of a sandwich; the arguments are those of `Dependence.products`."""
    if not likelihood.has_independent_rows:  # their scores cannot be found a block at a time
        return dependence.products(likelihood.row_scores(params), counts, n_params)
    covariates = likelihood.covariates
    n_rows = covariates.n_rows if counts is None else float(counts.sum())
    if dependence.groups is not None:
        if dependence.of_people and counts is not None:
            likelihood = likelihood.take(slice(None), counts**-0.5)
        totals_by = partial(cluster_scores, likelihood, params)
        return dependence.cluster_products(totals_by, n_rows, n_params)
    if dependence.maxlags or (middle := likelihood.score_products(params, counts)) is None:
        return dependence.products(likelihood.row_scores(params), counts, n_params)
    return [(np.eye(params.size), middle * dependence.correction(n_rows, n_params))]


class Sandwich(Covariance):
    """A robust covariance of thousands of cutpoints, applied without being formed."""

    holds_rows = True

    def __init__(self, bread: Covariance, products: Products) -> None:
        self.bread, self.products, self.size = bread, products, bread.size

    def dot(self, vectors: Array) -> Array:
        inner = self.bread.dot(vectors)
        terms = [left.T @ (right @ inner) for left, right in self.products]
        return self.bread.dot(np.sum(terms, axis=0))

    def diagonal(self) -> Array:
        diagonal = np.zeros(self.size)
        longest = max(self.size, *(left.shape[0] for left, _ in self.products))
        for block in row_blocks(self.size, 4_000_000 // longest + 1):
            columns = self.bread.dot(np.eye(self.size, block.stop - block.start, -block.start))
            for left, right in self.products:
                diagonal[block] += np.einsum("ij,ij->j", left @ columns, right @ columns)
        return diagonal


def dense_sandwich(bread: Array, middle: Array) -> Array:
    """Return ``bread @ middle @ bread``, as a sum of squares so that little cancels."""
    scales = np.sqrt(np.abs(middle.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(middle / scales / scales[:, None])
    root = (vectors.T * scales) @ bread
    matrix = (root.T * values) @ root
    if matrix.diagonal().min() < 0:  # two-way clustering can leave a negative variance
        matrix = positive_part(matrix)
    return (matrix + matrix.T) / 2


#: From a partition to the likelihood of a node's rows in it, if any, and their places.
Encoder = Callable[[Sample], tuple[Any, Array | slice]]


@dataclass(frozen=True, eq=False)
class Scores:
    """Gives a partition's scores: sparse rows by parameters, or dense rows by ``directions``."""

    encoder: Encoder
    params: Array
    directions: Array | None = None
    #: The root of a small-sample factor.
    factor: float = 1.0
    #: What the jackknife adds to the node's rows.
    additions: Any = None

    def _projected(self, likelihood: Likelihood, rows: slice) -> Array:
        return likelihood.take(rows).row_scores(self.params) @ self.directions

    def __call__(self, part: Sample) -> Any:
        likelihood, places = self.encoder(part)
        if likelihood is None:
            none = sparse.csr_array((part.table.n_rows, self.params.size))
            return none if self.directions is None else none @ self.directions
        if self.directions is None:
            scores = likelihood.row_scores(self.params)
        else:
            blocks = likelihood.blocks()
            scores = np.concatenate(list(thread_map(partial(self._projected, likelihood), blocks)))
        scores = scores if self.additions is None else scores + self.additions
        if not isinstance(places, slice):
            scores = sum_rows(scores, places, part.table.n_rows)
        return scores * self.factor
