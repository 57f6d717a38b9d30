"""The distribution of a squared sum of independent terms, when their signs are flipped at random.

The terms are the scores of rows or of clusters. This is what a wild bootstrap of the scores would
simulate; its first three moments have a closed form in sums over the terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.covariance import Dependence, sum_rows
from tramdag_sm.estimation.likelihood import Likelihood
from tramdag_sm.estimation.sandwich import has_independent_rows
from tramdag_sm.estimation.threads import row_blocks, thread_map

_MOST_DF = 1e3  # a chi-squared distribution that is as good as normal

#: Gives a dense row of terms for each row of a likelihood.
RowTerms = Callable[[Likelihood], Array]


@dataclass(frozen=True)
class Moments:
    """Sums over independent terms z: of zz', of |z|^2 zz' and of |z|^6."""

    second: Array
    fourth: Array
    sixth: float

    @classmethod
    def of(cls, totals: Array) -> "Moments":
        """Sum over rows from `with_copies`, or over their totals by cluster."""
        copies = totals[:, -2] / totals[:, -1]
        terms = totals[:, :-2] / copies[:, None]
        squares, weighted = np.square(terms).sum(axis=1), terms.T * copies
        return cls(weighted @ terms, (weighted * squares) @ terms, float(copies @ squares**3))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.second + other.second, self.fourth + other.fourth, self.sixth + other.sixth
        )

    def as_chi_square(self, square: float, normal: Array) -> tuple[float, float]:
        """Return a chi-squared statistic and its df, with the three moments of ``square``.

        That is the squared length of the terms' sum plus a normal vector of variance ``normal``.
        """
        total = self.second + normal
        product = total @ total
        variance = 2 * (np.trace(product) - np.trace(self.fourth))
        third = 8 * (((product - 3 * self.fourth) * total).sum() + 2 * self.sixth)
        if variance <= 1e-10 * np.trace(product):  # one term is all there is
            return np.nan, np.nan
        df = 8 / max(max(third, 0.0) ** 2 / variance**3, 8 / _MOST_DF)
        statistic = df + (square - np.trace(total)) * np.sqrt(2 * df / variance)
        return max(float(statistic), 0.0), float(df)


#: Sums the moments of some terms, wherever the rows are.
MomentsOf = Callable[[RowTerms], Moments]


def with_copies(terms: Array, counts: Array | None, is_copied: bool) -> Array:
    """Append two columns, the ratio of whose totals is the copies that a row or cluster has."""
    ones = np.ones(len(terms))
    return np.column_stack([terms, counts if counts is not None and is_copied else ones, ones])


def moments_in_memory(
    likelihood: Likelihood, dependence: Dependence, counts: Array | None, terms_of: RowTerms
) -> Moments:
    """Sum the moments over rows, or over one way of clusters."""
    n_rows = likelihood.covariates.n_rows
    codes = np.arange(n_rows) if dependence.groups is None else dependence.groups[0]
    codes = np.unique(codes, return_inverse=True)[1]
    order, is_copied = codes.argsort(kind="stable"), dependence.weights_copy_terms
    blocks = row_blocks(n_rows) if has_independent_rows(likelihood) else [slice(0, n_rows)]

    def block(rows: slice) -> tuple[Moments, Array, Array]:
        """Finish the block's inner clusters. Its first and last may go on in other blocks."""
        own, part = codes[order[rows]], likelihood.take(order[rows])
        repeats, ends = None if counts is None else counts[order[rows]], np.unique(own[[0, -1]])
        totals = sum_rows(with_copies(terms_of(part), repeats, is_copied), own - own[0])
        return Moments.of(totals[1:-1]), totals[ends - own[0]], ends

    inner, outer, ends = zip(*thread_map(block, blocks), strict=True)
    shared = np.unique(np.concatenate(ends), return_inverse=True)[1]
    return reduce(add, inner, Moments.of(sum_rows(np.vstack(outer), shared)))
