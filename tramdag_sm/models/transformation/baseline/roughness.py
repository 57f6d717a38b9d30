"""How far a spline may stray from a simple shape, and from which.

Each log increment of h differs from the last as the shape's does, plus a normal step. Near a fit
the likelihood of those steps is normal too, so the marginal likelihood of every shape and step
variance has a closed form. Averaging over them keeps the fit continuous in the data.
"""

from functools import cache

import numpy as np
from scipy import special
from scipy.linalg import lapack

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.bases import Baseline
from tramdag_sm.models.transformation.baseline.scales import IS_SKEWING, Scales
from tramdag_sm.models.transformation.likelihood.links import Link

_FIRST_VARIANCE, _VARIANCES = 0.3, np.geomspace(1e-4, 10, 16)
_LOG_CHANCES = -np.sqrt(_VARIANCES) / 0.12
_RATES = np.array([0, -2, -1, 1, 2, 4, 6, 9, 12])[:, None]
_POWERS = np.array([0.3, 0.5, 0.7, 1.5, 2, 3, 5, 8])[:, None]
_SCORES = np.linspace(-7, 7, 57)


@cache
def _bend(link: Link) -> Array:
    """The log slope of the map from normal `_SCORES` to latent values.

    It is exaggerated, because fits average it with a straight line.
    """
    return 1.8 * (-(_SCORES**2) / 2 - link.logpdf(link.ppf(special.ndtr(_SCORES))))


class Roughness:
    """The prior of one spline's log increments, leaving out its jumps and gaps."""

    def __init__(self, baseline: Baseline, link: Link, n_strata: int) -> None:
        assert baseline.counts is not None
        warp, indices = baseline.axis.warp, baseline.axis.positions.astype(int)
        warped = warp(knots := baseline.axis.values)
        is_wide, rises = knots[1:] > knots[:-1], indices[1:] > indices[:-1]
        is_smooth = is_wide & rises
        # Under a straight line, the coefficients are its values at these (Greville) points.
        is_cubic = is_smooth & baseline.basis[indices[1:], 2:].any(axis=(1, 2))
        places, inner = warped.copy(), (is_cubic[1:] & is_cubic[:-1]).nonzero()[0]
        places[inner + 1] += (warped[inner] - 2 * warped[inner + 1] + warped[inner + 2]) / 3
        #: The coefficient at which each increment ends.
        self.ends = indices[1:][is_smooth]
        kept, count = np.append(True, is_wide), self.ends.size
        self._points, self._used, self._link = warp.inverse(places[kept]), rises[is_wide], link
        self._scores = special.ndtri(baseline.start[indices[kept]])
        # An exponential tail on a log scale is a power law, so there the prior favours a normal
        # outcome. Not in many strata: too small to overrule it, all would bias the shift alike.
        self._normal_odds = np.where(IS_SKEWING & link.heavy_upper_tail & (n_strata < 5), 2.3, -2.0)
        # A few extreme values that happen to lie close would pass for a bound, and end the tail.
        # So a near bound is a candidate only where the quantiles have shown one.
        is_bounded = warp.kind in ("log", "logit"), warp.kind in ("reflected", "logit")
        self._nearest = np.where(is_bounded, 0.5, 1.0 if warp.kind == "linear" else 6.0)
        self._origin = warp.a if baseline.counts.starts_late and count else None
        # Where no rows lie, as before an outlier, the slope may change freely.
        is_empty = np.diff(baseline.start)[self.ends - 1] * baseline.counts.rows < 0.4
        is_empty |= ~is_cubic[is_smooth] & is_cubic.any()
        usual = 10.0 if baseline.counts.is_bracketed else 1.0  # brackets cannot show smoothness
        self._freedom = np.where(is_empty[1:] | is_empty[:-1], 100.0, usual)
        steps, centre = np.diff(np.eye(count), axis=0), np.log(np.diff(places)[is_smooth])
        if self._origin is not None:
            # Few rows are at risk at first, and a flat h would pile risk there. So the shapes
            # fix the first increment too.
            steps, centre = np.vstack([np.eye(1, count), steps]), self._shapes()[0][0]
            self._freedom = np.append(1.0, self._freedom)
        self._steps = steps
        # Knots at the extremes make h too steep there, so those rows' pull on the slope
        # is spread over the others. A little of a row also holds each increment off zero.
        tilt = np.zeros(count)
        tilt[0] += baseline.counts.exact_below
        tilt[-1] += baseline.counts.exact_above
        self.tilt = tilt - tilt.mean() - 0.02
        #: The centre and the precision of a weak prior to start with.
        self.first = centre, steps.T @ steps / _FIRST_VARIANCE

    def _late_shapes(self, origin: float) -> tuple[Array, Array]:
        """Return `_shapes` under Gompertz's and Weibull's hazards, from the ``origin`` on."""
        since, passed = self._points - origin, max(origin, 0.0)
        gompertz = since * special.exprel(_RATES * since / since[-1])
        weibull = since**_POWERS if not passed else np.expm1(_POWERS * np.log1p(since / passed))
        totals = np.vstack([gompertz, weibull])
        middle = np.abs(self._scores).argmin()
        totals *= -special.log_ndtr(-self._scores[middle]) / totals[:, [middle]]
        rises = np.diff(np.log(totals))
        if self._link.name != "cloglog":
            rises = np.diff(-self._link.mirror.ppf(np.exp(-totals.clip(1e-15, 500))))
        return np.log(np.maximum(rises, 1e-6))[:, self._used], np.zeros(len(totals))

    def _shapes(self) -> tuple[Array, Array]:
        """Return each shape's log increments, and its log prior probability.

        On each scale, h is straight or makes the outcome normal.
        """
        if self._origin is not None:
            return self._late_shapes(self._origin)
        scales = Scales(self._points, np.diff(self._points)[[0, -1]] * self._nearest)
        values, prior = scales.values, scales.log_prior()
        weights = np.exp(-np.square(self._scores) / 2)
        weights /= weights.sum()
        lines = np.log(np.maximum(values[:, 1:] - values[:, :-1], 1e-300))
        # An increment far below the typical one would be lost in rounding the coefficients.
        lines = np.maximum(lines, (lines @ weights[1:] / weights[1:].sum())[:, None] - 8)
        centred = self._scores - (mean := weights @ self._scores)
        if self._link.name == "probit" or not (variance := weights @ centred**2) > 1e-9:
            return lines[:, self._used], prior
        middles = (values[:, 1:] + values[:, :-1]) / 2 - (values @ weights)[:, None]
        rates = variance / np.maximum(values @ (weights * centred), 1e-100)
        bent = lines + np.interp(mean + middles * rates[:, None], _SCORES, _bend(self._link))
        shapes = np.concatenate([lines, bent])[:, self._used]
        return shapes, np.concatenate([prior, prior + self._normal_odds])

    def chosen(self, mode: Array, information: Array, score: Array) -> tuple[Array, Array]:
        """Return the centre and precision, given the log increments' likelihood near ``mode``."""
        if mode.size < 2:
            return self.first
        values, vectors, _ = lapack.dsyevd(information)  # scale terms can leave it indefinite
        information = (vectors * np.maximum(values, 0.0)) @ vectors.T
        # Where no row lies, the likelihood is linear in an increment, so curved in its logarithm.
        information += np.diag(np.maximum(-score, 0.0) + 1e-3)
        if self._origin is None:  # the common level is free
            level = information.sum(axis=0)
            information -= np.outer(level, level) / level.sum()
        totals, (shapes, prior) = np.tri(mode.size)[:, -len(self._steps) :], self._shapes()
        information, score = totals.T @ information @ totals, score @ totals
        means = (shapes - mode) @ self._steps.T
        pulls = score - means @ information
        heights = (prior + ((score + pulls) * means).sum(axis=1) / 2)[:, None] + _LOG_CHANCES
        chances, variances = _weigh(information, pulls, heights, self._freedom)
        apart = means - chances @ means  # doubt about the shape widens the prior
        precision = np.linalg.inv((apart.T * chances) @ apart + np.diag(variances))
        return chances @ shapes, self._steps.T @ precision @ self._steps


def _weigh(information: Array, pulls: Array, heights: Array, freedom: Array) -> tuple[Array, Array]:
    """Return each shape's posterior probability, and each step's variance.

    ``pulls`` is the score at each shape, and ``heights`` the log posterior there, by variance.
    The steps have Student's t with 3 degrees of freedom, so that a kink roughens nothing else.
    Their variances are in proportion to ``freedom``.
    """
    shares = freedom
    for _ in range(9):
        root = np.sqrt(shares)
        values, vectors, _ = lapack.dsyevd(information * root * root[:, None])
        values, vectors = np.maximum(values, 0.0), vectors * root[:, None]
        left, rotated = 1 / (1 + values[:, None] * _VARIANCES), pulls @ vectors
        evidence = heights + (rotated**2 @ (left * _VARIANCES) + np.log(left).sum(axis=0)) / 2
        chances = np.exp(np.maximum(evidence - evidence.max(), -200.0))
        chances /= chances.sum()
        by_shape, variance = chances.sum(axis=1), np.exp(chances.sum(axis=0) @ np.log(_VARIANCES))
        spread = variance / (1 + values * variance)
        squares = (vectors @ (spread * (by_shape @ rotated))) ** 2 + vectors**2 @ spread
        used, shares = shares, (3 * freedom + squares / variance) / 4
        if (shares < 1.1 * used).all():
            break
    return by_shape, variance * used
