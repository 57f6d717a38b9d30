"""The likelihood of rows in memory: parameters in, sums out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Response
from tramdag_sm.models.transformation.baseline.transformation import Family, Points
from tramdag_sm.models.transformation.kernels.pieces import OPEN_ABOVE
from tramdag_sm.models.transformation.kernels.sums import chain_shift
from tramdag_sm.models.transformation.likelihood.accumulation import Derivatives, accumulate
from tramdag_sm.models.transformation.likelihood.events import Events, locate_events
from tramdag_sm.models.transformation.likelihood.geometry import MonotoneGeometry
from tramdag_sm.models.transformation.likelihood.plain import Adder, plain_adder
from tramdag_sm.node.covariates import Covariates, Layout, gram_matrix
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.optimize.sums import INFORMATION, SCORE, VALUE, Sums
from tramdag_sm.threads import row_blocks, thread_map


def emptied(family: Family) -> Family:
    """Return the family without its shift and scale."""
    return replace(family, layout=Layout(0, 0, np.empty(0, np.int64)))


@dataclass(frozen=True)
class FullLikelihood(Likelihood):
    """Encoded rows under a family."""

    family: Family
    covariates: Covariates
    events: Events
    #: Survival to the delayed entry, whose log probability is subtracted.
    entries: Events | None = None
    weights: Array | None = None

    @classmethod
    def of(
        cls,
        family: Family,
        covariates: Covariates,
        response: Response,
        weights: Array | None = None,
        snap: bool = False,
    ) -> "FullLikelihood":
        """Locate ``response``; ``snap`` scores unseen rounded values by their cell."""
        events = locate_events(family.transformation, response, covariates, snap)
        entries = None
        if response.entry is not None:
            survival = Response(response.entry, np.full(covariates.n_rows, np.inf))
            entries = locate_events(family.transformation, survival, covariates)
        return cls(family, covariates, events, entries, weights)

    def take(self, rows: Array | slice, factor: Array | None = None) -> "FullLikelihood":
        weights = None if self.weights is None else self.weights[rows]
        if factor is not None:
            weights = factor if weights is None else weights * factor
        covariates, events = self.covariates.take(rows), self.events.take(rows)
        entries = None if self.entries is None else self.entries.take(rows)
        return FullLikelihood(self.family, covariates, events, entries, weights)

    @cached_property
    def _blocks(self) -> list[slice]:
        # Each block has its own sums, so larger sums need longer blocks to pay off.
        family = self.family
        width = family.layout.n_outer + 4 if family.tridiagonal else family.n_params
        size = min(max(32_768, family.n_params * width // 4), 262_144)
        return row_blocks(self.covariates.n_rows, size)

    @cached_property
    def _constant(self) -> float:
        slopes = self.events.log_jacobian
        return float(slopes.sum() if self.weights is None else (slopes * self.weights).sum())

    def _parts(self, rows: slice) -> Iterator[tuple[Events, Array | float | None]]:
        weights = None if self.weights is None else self.weights[rows]
        yield self.events, weights
        if self.entries is not None:
            yield self.entries, -1.0 if weights is None else -weights

    def evaluate(self, params: Array, order: int = INFORMATION) -> Sums:
        family, add_rows = self.family, None
        if self.entries is None:
            add_rows = plain_adder(family, self.covariates, self.events, self.weights, params)
        add_block = add_rows or self._general_adder(params, order)
        shape = family.layout.n_outer, family.transformation.size, family.tridiagonal

        def block(rows: slice) -> Sums:
            sums = Sums.zeros(*shape, order)
            with np.errstate(all="ignore"):  # a trial step may be infeasible
                add_block(rows, sums)
            return sums

        total = reduce(add, thread_map(block, self._blocks))
        total.loglik = -np.inf if math.isnan(total.loglik) else total.loglik + self._constant
        return total

    def _general_adder(self, params: Array, order: int) -> Adder:
        family = self.family
        polynomials = family.transformation.polynomials(params[family.layout.n_outer :])

        def add_block(rows: slice, sums: Sums) -> None:
            for found in self._derivatives(params, polynomials, rows, order):
                sums.loglik += float(found.terms[0].sum())
                if order > VALUE:
                    accumulate(family, self.covariates, found, sums)

        return add_block

    def _derivatives(
        self, params: Array, polynomials: Array, rows: slice, order: int
    ) -> Iterator[Derivatives]:
        """Yield the derivatives of a block's events, and then those of any delayed entries."""
        covariates, layout = self.covariates, self.family.layout
        shift = covariates.shift(layout, params, rows)
        precision = covariates.precision(layout, params, rows)
        for events, weights in self._parts(rows):
            censored = None if events.censored is None else events.censored[rows]
            a = events.upper.evaluate(polynomials, covariates.curve_weights, rows)
            b = events.lower.evaluate(polynomials, covariates.curve_weights, rows)
            a += shift
            if censored is not None:
                moves = censored.astype(float)  # an exact row's slope does not move with the shift
                b += shift * moves
            if precision is not None:
                a *= precision
                b *= precision
            terms = self.family.link.row_terms(a, b, censored)
            if weights is not None:
                terms *= weights
            if order == VALUE or (censored is None and precision is None):
                curve = terms[3:4]
                yield Derivatives(events, rows, terms, terms[1:2], curve, curve, terms[:0])
                continue
            kinds = 1 if precision is None else 2
            slopes, upper, lower = np.empty((3, kinds, a.size))
            curves = np.empty((2 * kinds - 1, a.size))
            if precision is not None:
                _, by_a, by_b, aa, bb, ab = terms
                upper[1], lower[1] = by_a - aa * a - ab * b, by_b - ab * a - bb * b
                slopes[1], curves[2] = -(by_a * a + by_b * b), -(a * upper[1] + b * lower[1])
                for values in (terms[1:], terms[3:], upper[1], lower[1]):
                    values *= precision
            if censored is None:
                moves = np.zeros(a.size)
            chain_shift(terms, moves, slopes[0], upper[0], lower[0], curves[0])
            if precision is not None:
                curves[1] = upper[1] + moves * lower[1]
            yield Derivatives(events, rows, terms, slopes, curves, upper, lower)

    @property
    def independent(self) -> "FullLikelihood":
        """The likelihood if any random effects were zero."""
        return self

    @property
    def geometry(self) -> MonotoneGeometry:
        return MonotoneGeometry(self.family)

    def gram(self) -> Array:
        layout, n_strata = self.family.layout, len(self.family.transformation.baselines)
        return gram_matrix(layout, self.covariates, self.weights, n_strata, self._blocks)

    def cells(self) -> list[Array]:
        """Give the piece of h at each end of each row."""
        ends = self.events.upper, self.events.lower
        return [end.piece[0] for end in ends[: 1 if self.events.censored is None else 2]]

    def scale_grams(self, params: Array) -> Array:
        """Stack `gram` weighted by the squared precision, and by that times each scale column.

        Right-censored rows are left out, so that splitting follow-up into episodes changes nothing.
        """
        layout, every = self.family.layout, slice(0, self.covariates.n_rows)
        squares = np.asarray(self.covariates.precision(layout, params, every)) ** 2
        squares *= self.events.upper.piece[0] != OPEN_ABOVE
        columns = 1.0, *self.covariates.dense[layout.n_dense_shift :]
        return np.array([self.take(every, squares * column).gram() for column in columns])

    def without_covariates(self) -> "FullLikelihood":
        covariates = replace(self.covariates, dense=self.covariates.dense[:0], levels=None)
        return replace(self, family=emptied(self.family), covariates=covariates)

    def score_products(self, params: Array, counts: Array | None) -> Array | None:
        """Sum the outer products of the rows' scores; a row stands for ``counts`` rows.

        A row's score combines the same few vectors as its information, so it takes one pass.
        """
        family, m = self.family, self.family.layout.n_outer
        if self.entries is not None or self.covariates.curves is not None or family.tridiagonal:
            return None  # the score has more than two ends, or the products are too many
        polynomials = family.transformation.polynomials(params[m:])
        per_copy = self if counts is None else replace(self, weights=self.weights / np.sqrt(counts))

        def block(rows: slice) -> Sums:
            with np.errstate(all="ignore"):
                (found,) = per_copy._derivatives(params, polynomials, rows, SCORE)
            sums = Sums.zeros(m, family.transformation.size, False, INFORMATION)
            accumulate(family, self.covariates, found.squared(), sums)
            return sums

        return reduce(add, thread_map(block, self._blocks)).information()

    def _by_row(self, params: Array, order: int) -> list[Derivatives]:
        rows, family = slice(0, self.covariates.n_rows), self.family
        polynomials = family.transformation.polynomials(params[family.layout.n_outer :])
        with np.errstate(all="ignore"):
            return list(self._derivatives(params, polynomials, rows, order))

    def row_values(self, params: Array) -> Array:
        slopes = self.events.log_jacobian
        total = sum(found.terms[0] for found in self._by_row(params, VALUE))
        return total + (slopes if self.weights is None else slopes * self.weights)

    def shift_scores(self, params: Array) -> Array:
        """Return the derivative of each row's weighted log-likelihood in its shift."""
        return reduce(add, (found.slopes[0] for found in self._by_row(params, SCORE)))

    def shift_derivatives(self, params: Array) -> tuple[Array, Array]:
        parts = self._by_row(params, SCORE)
        information = reduce(add, (found.curves[0] for found in parts))
        return reduce(add, (found.slopes[:1] for found in parts)), information

    def row_scores(self, params: Array) -> sparse.csr_array:
        parts = self._by_row(params, SCORE)
        slopes = reduce(add, (found.slopes for found in parts))
        by_points: list[tuple[Points, Array]] = []
        for found in parts:
            events, terms = found.events, found.terms
            by_points += [(events.upper, terms[1]), (events.lower, terms[2])]
        by_scale = slopes[1] if self.family.layout.n_scale else None
        return self.family.row_jacobian(self.covariates, slopes[0], by_scale, by_points)

    def latent_design(self, points: Points, shifted: Array) -> sparse.csr_array:
        """Return the matrix from the parameters to h at ``points``, plus the shift if asked."""
        ones = np.ones(self.covariates.n_rows)
        return self.family.row_jacobian(self.covariates, shifted * ones, 0 * ones, [(points, ones)])
