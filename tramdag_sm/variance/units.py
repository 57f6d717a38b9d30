"""Sums over a sample's independent units, which are its rows or its clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.rows.dependence import Dependence, sum_rows
from tramdag_sm.threads import thread_map

_MOST_DF = 1e3  # a chi-squared distribution that is as good as normal
#: Gives a dense row of terms for each row of a likelihood.
RowTerms = Callable[[Likelihood], Array]
#: From some units' totals of the terms, and the copies of each unit, to something that adds up.
UnitSummary = Callable[[Array, Array], Any]


def with_copies(terms: Array, counts: Array | None, is_copied: bool) -> Array:
    """Append two columns, so that the ratio of their totals is a unit's number of copies."""
    ones = np.ones(len(terms))
    return np.column_stack([terms, counts if counts is not None and is_copied else ones, ones])


def summarise_copies(summary: UnitSummary, totals: Array) -> Any:
    """Apply ``summary`` to the units' totals of rows from `with_copies`."""
    copies = totals[:, -2] / totals[:, -1]
    return summary(totals[:, :-2] / copies[:, None], copies)


def sum_over_units(
    likelihood: Likelihood,
    dependence: Dependence,
    counts: Array | None,
    terms_of: RowTerms,
    summary: UnitSummary,
) -> Any:
    """Add ``summary`` over rows in memory, or over their one-way clusters."""
    n_rows = likelihood.covariates.n_rows
    codes = np.arange(n_rows) if dependence.groups is None else dependence.groups[0]
    codes = np.unique(codes, return_inverse=True)[1]
    order, is_copied = codes.argsort(kind="stable"), dependence.weights_copy_terms

    def block(rows: slice) -> tuple[Any, Array, Array]:
        """Finish the block's inner units. Its first and last may go on in other blocks."""
        units, part = codes[order[rows]], likelihood.take(order[rows])
        repeats, ends = None if counts is None else counts[order[rows]], np.unique(units[[0, -1]])
        totals = sum_rows(with_copies(terms_of(part), repeats, is_copied), units - units[0])
        return summarise_copies(summary, totals[1:-1]), totals[ends - units[0]], ends

    inner, outer, ends = zip(*thread_map(block, likelihood.blocks()), strict=True)
    shared = np.unique(np.concatenate(ends), return_inverse=True)[1]
    return reduce(add, inner, summarise_copies(summary, sum_rows(np.vstack(outer), shared)))


@dataclass(frozen=True)
class SignFlips:
    """Sums over independent terms z, the units' scores: of zz', of |z|^2 zz' and of |z|^6.

    They give the first three moments of the terms' squared sum when their signs are flipped at
    random, which is what a wild bootstrap of the scores would simulate.
    """

    second: Array
    fourth: Array
    sixth: float

    @classmethod
    def of(cls, terms: Array, copies: Array) -> "SignFlips":
        """Sum over the rows of ``terms``, each of which counts ``copies`` times."""
        squares, weighted = np.square(terms).sum(axis=1), terms.T * copies
        return cls(weighted @ terms, (weighted * squares) @ terms, float(copies @ squares**3))

    def __add__(self, other: "SignFlips") -> "SignFlips":
        return SignFlips(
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
