"""The first map: a Gaussian whose margins may be skewed."""

from dataclasses import dataclass

import numpy as np

from tramdag_sm.transport.target import Array

_MAX_SKEW = 0.7  # at 1 a tail would turn log-normal


def _bend(values: Array, skew: Array) -> tuple[Array, Array]:
    """The Yeo-Johnson transform with exponent 1 + ``skew``, and the log of its slope."""
    sign = np.sign(values)
    exponent, size = 1 + sign * skew, np.log1p(np.abs(values))
    return sign * np.expm1(exponent * size) / exponent, (exponent - 1) * size


def _symmetric_root(cov: Array) -> Array:
    """The square root that keeps each whitened coordinate closest to its original."""
    sd = np.sqrt(np.diag(cov))
    values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
    return (vectors * np.sqrt(values.clip(1e-15))) @ vectors.T * sd


@dataclass(frozen=True)
class Preconditioner:
    """The map with bend((x - centre) / scale) = shift + u @ root.

    With zero ``skew`` the bend is the identity, and standard normal u gives Gaussian x.
    Bending each margin before mixing them takes out skewness that lies along the original
    axes, as that of a log-transformed positive parameter does, at no cost in rank.
    """

    centre: Array
    scale: Array
    skew: Array
    shift: Array
    root: Array

    @classmethod
    def gaussian(cls, mean: Array, cov: Array) -> "Preconditioner":
        """The map from the standard normal to N(mean, cov)."""
        sd, zeros = np.sqrt(np.diag(cov)), np.zeros_like(mean)
        return cls(mean, sd, zeros, zeros, _symmetric_root(cov) / sd)

    @classmethod
    def fit(cls, points: Array, weights: Array) -> "Preconditioner":
        """Match weighted draws: symmetric margins first, then their mean and covariance."""
        used = weights > 1e-6 * weights.mean()
        points, weights = points[used], weights[used] / weights[used].sum()
        centre = weights @ points
        scale = np.sqrt(weights @ (points - centre) ** 2)
        standard = (points - centre) / scale
        skew = np.zeros_like(centre)
        bent = standard
        for _ in range(4):
            centred = bent - weights @ bent
            square = centred * centred
            skewness = weights @ (square * centred) / (weights @ square) ** 1.5
            # Near the normal, a unit of skew adds about 1.6 to the skewness.
            skew = (skew - np.tanh(skewness) / 2).clip(-_MAX_SKEW, _MAX_SKEW)
            bent = _bend(standard, skew)[0]
        shift = weights @ bent
        cov = ((bent - shift).T * weights) @ (bent - shift)
        return cls(centre, scale, skew, shift, _symmetric_root(cov))

    def inverse(self, scores: Array) -> tuple[Array, Array]:
        """Points for ``scores``, and log |d scores / d points|."""
        bent = self.shift + scores @ self.root
        sign = np.sign(bent)
        exponent = 1 + sign * self.skew
        size = np.log1p(exponent * np.abs(bent)) / exponent
        points = self.centre + self.scale * sign * np.expm1(size)
        return points, (sign * size) @ self.skew - self._log_volume()

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Scores of ``points``, and log |d scores / d points|."""
        bent, log_slope = _bend((points - self.centre) / self.scale, self.skew)
        scores = np.linalg.solve(self.root.T, (bent - self.shift).T).T
        return scores, log_slope.sum(axis=1) - self._log_volume()

    def _log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1] + np.log(self.scale).sum())
