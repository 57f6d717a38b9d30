"""What averaging over a normal effect b of variance t does to a latent value u.

The mean of F(u + b) is F(W(u, t)) for an increasing function W. So the averaged model is again a
transformation model with the same link, whose latent value is W. It is read from a table in
asinh(u / sqrt(1 + t)) and log t, to about eight digits. Its rows are made when first needed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.kernels.tables import POINTS, interpolate
from tramdag_sm.models.transformation.likelihood.links import LINKS, Link

_STEP = 0.025
_X = np.sinh(_STEP * np.arange(-176, 177))
_ROW_STEP, _SMALL = 0.1, 1e-3  # rows are evenly spaced in log(1 + t / _SMALL)
_NORMAL = 0.15 * np.arange(-256, 257)
_MOST_STEPS = 100


def _log_survival(link: Link, u: Array, sd: float) -> Array:
    """Return log P(U > u + b), by the trapezoidal rule over the narrower of the two variables."""
    if sd <= 1:
        logs, weights = link.logsf(u[:, None] + sd * _NORMAL), -(_NORMAL**2) / 2
    else:
        places = 0.02 * np.arange(-(count := int(50 * np.arcsinh(100 * sd))), count + 1)
        logs = special.log_ndtr((np.sinh(places) - u[:, None]) / sd)
        weights = link.logpdf(np.sinh(places)) + np.log(np.cosh(places))
    return special.logsumexp(logs + weights, axis=1) - special.logsumexp(weights)


@cache
def _row(name: str, place: int) -> Array:
    """Tabulate W at one variance. Each half is found from its own tail."""
    link, variance = LINKS[name], _SMALL * np.expm1(_ROW_STEP * place)
    u, sd = _X * np.sqrt(1 + variance), np.sqrt(variance)
    below = link.mirror.from_logsf(_log_survival(link.mirror, -u[u < 0], sd))
    return np.append(-below, link.from_logsf(_log_survival(link, u[u >= 0], sd)))


class Attenuated(NamedTuple):
    """W with its derivatives, which are zero where it is infinite."""

    value: Array
    by_u: Array
    by_uu: Array
    by_t: Array
    by_ut: Array


class Attenuation:
    """W for some rows, each with its variance. Methods take a value for each row, or a grid."""

    def __init__(self, link: Link, variances: Array) -> None:
        self._variances = variances[:, None]
        places = np.log1p(np.minimum(variances, 1e12) / _SMALL) / _ROW_STEP
        first = max(int(places.min(initial=1e3)) - 2, 0) * bool(places.size)
        stop = max(int(places.max(initial=0)) + 4, first + POINTS)
        self._table = np.array([_row(link.name, place) for place in range(first, stop)])
        self._places, self._shrink = places - first, (1 + self._variances) ** -0.5

    def _read(self, u: Array, count: int) -> tuple[Array, Array]:
        x = np.ascontiguousarray((u if u.ndim == 2 else u[:, None]) * self._shrink)
        interpolate(self._table, _STEP, self._places, x, out := np.empty((count, *x.shape)))
        return x, out

    def __call__(self, u: Array) -> Array:
        """Return W."""
        return self._read(u, 1)[1].reshape(u.shape)

    def with_slope(self, u: Array) -> tuple[Array, Array]:
        """Return W, and its derivative in u."""
        value, by_x = self._read(u, 2)[1]
        return value.reshape(u.shape), (by_x * self._shrink).reshape(u.shape)

    def with_derivatives(self, u: Array) -> Attenuated:
        """Return W, and all its derivatives."""
        x, (value, by_x, by_xx, by_r, by_rx) = self._read(u, 5)
        x, shrink = np.where(np.isfinite(x), x, 0.0), self._shrink
        rate, half = 1 / (_ROW_STEP * (self._variances + _SMALL)), shrink**2 / 2
        by_t = by_r * rate - by_x * x * half
        by_ut = shrink * (by_rx * rate - (by_xx * x + by_x) * half)
        parts = value, by_x * shrink, by_xx * shrink**2, by_t, by_ut
        return Attenuated(*(part.reshape(u.shape) for part in parts))

    def inverse(self, values: Array) -> Array:
        """Return the u at which W has these ``values``, by Newton's method."""
        targets = np.where(is_finite := np.isfinite(values), values, 0.0)
        u = np.clip(targets, -3.0, 3.0) / self._shrink[:, 0]
        for _ in range(_MOST_STEPS):
            found, slopes = self.with_slope(u)
            u = u + (errors := targets - found) / slopes
            if (np.abs(errors) <= 1e-9 * (1 + np.abs(targets))).all():
                break
        return np.where(is_finite, u, values)
