"""How far a spline may stray from a simple shape, and from which.

Each log increment of h differs from the last by a normal step about the shape's own. Near a fit
the likelihood of those steps is normal too, so the marginal likelihood of every shape and step
variance has a closed form. Averaging over them keeps the fit continuous in the data.
"""

from functools import cache

import numpy as np
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.baselines import Baseline
from tramdag_sm.estimation.links import Link
from tramdag_sm.estimation.scales import Scales

_VARIANCES = np.geomspace(1e-4, 10, 16)
_BARRIER = 0.02
_SCORES = np.linspace(-7, 7, 57)
T = dict(end=0.5, first=0.3, sd=0.2, nu=3.0, stop=1.1, em=8, near=0.05, amp=1.3, normal=2.5, power=0.0, light=-1.0)


@cache
def _bend(link: Link) -> Array:
    """The log slope of the map from normal `_SCORES` to latent values, a little exaggerated."""
    return T["amp"] * (-(_SCORES**2) / 2 - link.logpdf(link.ppf(special.ndtr(_SCORES))))


class Roughness:
    """The prior of one spline's log increments, leaving out its jumps."""

    def __init__(self, baseline: Baseline, link: Link, n_strata: int) -> None:
        knots, warp = baseline.axis.values, baseline.axis.warp
        warped, is_smooth = warp(knots), knots[1:] > knots[:-1]
        # Under a straight line, the coefficients are its values at these (Greville) points.
        places, inner = warped.copy(), (is_smooth[1:] & is_smooth[:-1]).nonzero()[0]
        places[inner + 1] += (warped[inner] - 2 * warped[inner + 1] + warped[inner + 2]) / 3
        #: The coefficient at which each increment ends.
        self.ends = is_smooth.nonzero()[0] + 1
        kept, count = np.append(0, self.ends), self.ends.size
        places, self._link = places[kept], link
        # An exponential tail on a log scale is a power law, which the data must ask for. Many
        # small strata cannot ask, and would all bend the coefficients the same way.
        self._normal_odds = T["normal"] if link.heavy_upper_tail and n_strata < 5 else T["light"]
        self._points, self._scores = warp.inverse(places), special.ndtri(baseline.start[kept])
        self._differences = np.eye(count - 1, count, 1) - np.eye(count - 1, count)
        #: A little of a row holds each increment off zero. Knots at the extremes make h too steep
        #: there, so the extreme rows count only half.
        self.tilt = np.full(count, -_BARRIER)
        self.tilt[0] += T["end"] * baseline.counts.exact_below
        self.tilt[-1] += T["end"] * baseline.counts.exact_above
        #: The centre and the precision of a weak prior to start with.
        self.first = np.log(np.diff(places)), self._differences.T @ self._differences / T["first"]

    def _shapes(self) -> tuple[Array, Array]:
        """Return each shape's log increments, and its log prior probability.

        On each scale, h is straight or makes the outcome normal.
        """
        scales, link = Scales(self._points, T["near"] * np.diff(self._points)[[0, -1]]), self._link
        values, prior = scales.values, scales.log_prior()
        lines = np.log(np.maximum(values[:, 1:] - values[:, :-1], 1e-300))
        weights = np.exp(-np.square(self._scores) / 2)
        weights /= weights.sum()
        lines = np.maximum(lines, (lines @ weights[1:] / weights[1:].sum())[:, None] - 8)
        centred = self._scores - (mean := weights @ self._scores)
        if link.name == "probit" or not (variance := weights @ centred**2) > 1e-9:
            return lines, prior
        middles = (values[:, 1:] + values[:, :-1]) / 2 - (values @ weights)[:, None]
        rates = variance / np.maximum(values @ (weights * centred), 1e-100)
        scores = mean + middles * rates[:, None]
        odds = np.full(prior.size, self._normal_odds)
        odds[0] = -1.0
        bent = lines + np.interp(scores, _SCORES, _bend(link))
        return np.concatenate([lines, bent]), np.concatenate([prior, prior + odds])

    def chosen(self, mode: Array, information: Array, score: Array) -> tuple[Array, Array]:
        """Return the centre and precision, given the log increments' likelihood near ``mode``."""
        if mode.size < 2:
            return self.first
        totals, (shapes, prior) = np.tri(mode.size, mode.size - 1, -1), self._shapes()
        # Where no row lies, the likelihood is linear in an increment, so curved in its logarithm.
        values, vectors = np.linalg.eigh(information)  # scale terms can leave it indefinite
        information = (vectors * np.maximum(values, 0.0)) @ vectors.T
        information += np.diag(np.maximum(-score, 0.0) + 1e-3)
        level = information.sum(axis=0)
        information -= np.outer(level, level) / level.sum()
        information, score = totals.T @ information @ totals, score @ totals
        means = (shapes - mode) @ self._differences.T
        pulls = score - means @ information
        heights = prior + ((score + pulls) * means).sum(axis=1) / 2
        heights = heights[:, None] - np.sqrt(_VARIANCES) / T["sd"] + T["power"] * np.log(_VARIANCES)
        shares = np.ones(score.size)
        for _ in range(int(T["em"]) + 1):
            root = np.sqrt(shares)
            values, vectors = np.linalg.eigh(information * root * root[:, None])
            values, vectors = np.maximum(values, 0.0), vectors * root[:, None]
            left, rotated = 1 / (1 + values[:, None] * _VARIANCES), pulls @ vectors
            evidence = heights + (rotated**2 @ (left * _VARIANCES) + np.log(left).sum(axis=0)) / 2
            chances = np.exp(np.maximum(evidence - evidence.max(), -200.0))
            chances /= chances.sum()
            by_shape, variance = chances.sum(axis=1), np.exp(chances.sum(0) @ np.log(_VARIANCES))
            # As under Student's t, a long step gets a wider prior, so a kink roughens nothing else.
            variances, spread = variance * shares, variance / (1 + values * variance)
            squares = (vectors @ (spread * (by_shape @ rotated))) ** 2 + vectors**2 @ spread
            shares, before = (T["nu"] + squares / variance) / (T["nu"] + 1), shares
            if (shares < T["stop"] * before).all():
                break
        apart = means - by_shape @ means  # doubt about the shape widens the prior
        precision = np.linalg.inv((apart.T * by_shape) @ apart + np.diag(variances))
        return by_shape @ shapes, self._differences.T @ precision @ self._differences
