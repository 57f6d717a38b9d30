"""Short cuts to a block's sums for the commonest models.

A plain model has dense shift terms alone, and no delayed entry. Its rows are all levels between
cutpoints; or all at single points of cubic pieces, exact or censored to one side; or all intervals
on such pieces.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.transformation import Family, Points
from tramdag_sm.models.transformation.kernels import plain as kernels
from tramdag_sm.models.transformation.kernels.links import FAR
from tramdag_sm.models.transformation.kernels.sums import fold_piece_sums
from tramdag_sm.models.transformation.likelihood.events import Events
from tramdag_sm.node.covariates import Covariates, add_covariates
from tramdag_sm.optimize.sums import Sums

#: Adds the log-likelihood of some rows, and the derivatives that the sums have room for.
Adder = Callable[[slice, Sums], None]
_MOST_PAIRED = 128  # pieces, since intervals keep sums for every pair of them


class _PlainRows(NamedTuple):
    family: Family
    covariates: Covariates
    events: Events
    weights: Array | None
    params: Array

    def _add_value(self, terms: Array, rows: slice, sums: Sums) -> None:
        if self.weights is not None:
            terms *= self.weights[rows]
        sums.loglik += float(np.add.reduce(terms[0]))

    def _add_end(self, terms: tuple[Array, ...], rows: slice, sums: Sums) -> None:
        """Add one point of each row to the baseline's sums; ``terms`` start with where it lies."""
        transformation, dense = self.family.transformation, self.covariates.dense
        second = sums.corner.size > 0
        moments = kernels.point_moments(transformation.n_pieces, *terms, dense, rows.start, second)
        by_piece = kernels.point_sums(transformation.basis, moments)
        pieces = transformation.first, transformation.width, self.family.layout.columns
        fold_piece_sums(by_piece, *pieces, sums.score, sums.border, *sums.flat_corner)

    def add_points(self, polynomials: Array, points: Points, rows: slice, sums: Sums) -> None:
        family, covariates, events, _, params = self
        layout, end = family.layout, (points.piece[0, rows], points.t[rows])
        latent = covariates.shift(layout, params, rows)
        kernels.point_values(polynomials, *end, latent, slope := np.empty(latent.size))
        terms = family.link.row_terms(latent, slope, None)
        if events.censored is not None:
            places = events.censored[rows].nonzero()[0]
            upper, lower = np.empty(places.size), np.empty(places.size)
            kernels.open_ends(latent, events.upper.piece[0, rows], places, upper, lower)
            kernels.scatter_open_terms(family.link.censored_terms(upper, lower), places, terms)
        self._add_value(terms, rows, sums)
        if not sums.score.size:
            return
        second = sums.corner.size > 0
        add_covariates(layout, covariates, rows, terms[1:2], terms[3 : 3 + second], sums)
        self._add_end((*end, terms[1], terms[2], terms[3], terms[4], terms[3]), rows, sums)

    def add_intervals(self, polynomials: Array, rows: slice, sums: Sums) -> None:
        family, covariates, events, _, params = self
        shift, ends = covariates.shift(family.layout, params, rows), (events.upper, events.lower)
        upper, lower = (end.evaluate(polynomials, None, rows) + shift for end in ends)
        self._add_value(terms := family.link.censored_terms(upper, lower), rows, sums)
        if not sums.score.size:
            return
        second, zeros = sums.corner.size > 0, np.zeros(shift.size)
        with_shift = terms[3:5] + terms[5]
        slopes, curves = terms[1:2] + terms[2], with_shift[:second] + with_shift[1]
        add_covariates(family.layout, covariates, rows, slopes, curves, sums)
        places = [(end.piece[0, rows], end.t[rows]) for end in ends]
        for k, end in enumerate(places):
            own = terms[1 + k], zeros, terms[3 + k], zeros, with_shift[k]
            self._add_end((*end, *own), rows, sums)
        if second:
            table = family.transformation
            basis = table.basis[: table.n_pieces]
            kernels.add_between_ends(basis, table.first, *places, terms[5], sums.corner)

    def add_levels(self, bounds: Array, levels: Array, rows: slice, sums: Sums) -> None:
        layout, covariates, level = self.family.layout, self.covariates, levels[rows]
        upper, lower = np.empty(level.size), np.empty(level.size)
        kernels.level_ends(bounds, level, covariates.shift(layout, self.params, rows), upper, lower)
        self._add_value(terms := self.family.link.censored_terms(upper, lower), rows, sums)
        if not sums.score.size:
            return
        slopes, curves = np.empty((1, level.size)), np.empty((min(sums.corner.size, 1), level.size))
        kernels.add_cutpoint_score(level, terms, slopes[0], sums.score[layout.n_outer :])
        if curves.size:
            into = layout.columns, curves[0], sums.border, *sums.flat_corner
            kernels.add_cutpoint_information(level, terms, covariates.dense, rows.start, *into)
        add_covariates(layout, covariates, rows, slopes, curves, sums)


def plain_adder(
    family: Family, covariates: Covariates, events: Events, weights: Array | None, params: Array
) -> Adder | None:
    """Return the short cut for rows without delayed entry, if there is one."""
    layout, transformation = family.layout, family.transformation
    if layout.n_scale or covariates.levels is not None or covariates.curves is not None:
        return None
    plain, theta = _PlainRows(family, covariates, events, weights, params), params[layout.n_outer :]
    if events.level is not None:
        return partial(plain.add_levels, np.concatenate([[-FAR], theta, [FAR]]), events.level)
    if transformation.basis.shape[1:] != (4, 4):
        return None
    if events.finite_end is not None:
        return partial(plain.add_points, transformation.polynomials(theta), events.finite_end)
    # Within one piece, the general path adds both ends at once, which keeps narrow ones' digits.
    spans_pieces = np.all(events.censored) and not events.in_one_piece
    if spans_pieces and transformation.n_pieces <= _MOST_PAIRED:
        return partial(plain.add_intervals, transformation.polynomials(theta))
    return None
