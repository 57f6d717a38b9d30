"""The simple scales on which h may be a straight line. All move with the units and the origin."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Warp

_ORIGINS = np.linspace(0, 1, 12)
_WIDTHS, _CENTRES = (k.ravel() for k in np.meshgrid(np.geomspace(0.03, 2, 7), [-0.3, 0, 0.3]))
_BELOW, _ABOVE = (k.ravel() for k in np.meshgrid(*[np.arange(1, _ORIGINS.size, 3)] * 2))
_KINDS = ("linear", "log", "reflected", "asinh", "logit")
_SIZES = np.array([1, _ORIGINS.size, _ORIGINS.size, _WIDTHS.size, _BELOW.size])
_CHANCES = np.repeat([0.38, 0.33, 0.11, 0.16, 0.02] / _SIZES, _SIZES)
_HANDICAPS = np.repeat([0.0, 0.25, 0.35, 0.08, 0.7], _SIZES)


S = dict(close=0.1)


class Scales:
    """Scales for increasing ``points`` that are spread like the outcome's quantiles.

    A logarithm's origin lies from ``nearest`` beyond either end to far away.
    """

    def __init__(self, points: Array, nearest: Array) -> None:
        low, high, count = points[0], points[-1], points.size
        middle = (points[(count - 1) // 2] + points[count // 2]) / 2
        self._spread = points[-1 - count // 4] - points[count // 4]
        near = np.maximum(nearest, np.spacing(np.abs([low, high])))[:, None]
        far = np.maximum(5 * self._spread, near)
        below, above = self._distances = far * (near / far) ** _ORIGINS
        self._origins, self._widths = (low - below, high + above), _WIDTHS * self._spread
        self._centres = middle + _CENTRES * self._widths
        rising = np.log(points - low + below[:, None])
        falling = -np.log(high - points + above[:, None])
        centred = np.arcsinh((points - self._centres[:, None]) / self._widths[:, None])
        both = rising[_BELOW] + falling[_ABOVE]
        #: Scales by points.
        self.values = np.concatenate([points[None] - middle, rising, falling, centred, both])

    def log_prior(self) -> Array:
        """Weigh the scales. An origin that hugs the data fits them well, but only by accident."""
        below, above = (self._distances / (self._distances + 0.3 * self._spread)) ** 0.7
        room = [1.0], below, above, np.ones(_WIDTHS.size), below[_BELOW] * above[_ABOVE]
        return np.log(_CHANCES * np.concatenate(room))

    def straightest(self, latent: Array) -> Warp:
        """Return the scale along which ``latent`` rises most evenly, preferring plain ones."""
        rises, runs = latent[1:] - latent[:-1], self.values[:, 1:] - self.values[:, :-1]
        rises[[0, -1]] *= rises.size < 6  # outliers rule the ends
        slopes = np.log(np.maximum(runs[:, rises > 0], 1e-300) / rises[rises > 0])
        slopes -= slopes.mean(axis=1, keepdims=True)
        unevenness = np.square(slopes).mean(axis=1) + _HANDICAPS
        unevenness[1:][(runs <= 1e-9 * np.abs(self.values[:, 1:]))[1:].any(axis=1)] = np.inf
        index = int(unevenness.argmin())
        family = int(_SIZES.cumsum().searchsorted(index, "right"))
        kind, k = _KINDS[family], index - _SIZES[:family].sum()
        if kind == "asinh":
            return Warp(kind, self._centres[k], self._widths[k])
        low, high = (_BELOW[k], _ABOVE[k]) if kind == "logit" else (k, k)
        # An origin that is close anyway goes closest, which resolves the most extreme values too.
        low, high = (-1 if d[k] < S["close"] * self._spread else k for d, k in zip(self._distances, (low, high), strict=True))
        return Warp(kind, self._origins[0][low], self._origins[1][high]) if index else Warp()
