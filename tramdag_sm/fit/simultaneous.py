"""Simultaneous bands, as pointwise intervals at a smaller alpha.

These are the sup-t bands of Hothorn, Bretz and Westfall (2008), and of Montiel Olea and
Plagborg-Moller (2019). As pointwise intervals they keep their scale and their degrees of freedom.
"""

from typing import Any

import numpy as np
from scipy import optimize, special

from tramdag_sm.arrays import Array
from tramdag_sm.fit.wald import critical_value, two_sided

MOST_POINTS = 2000
_DIRECTIONS, _BINS = 32_768, 512


def check_points(count: int) -> None:
    """Refuse a band whose covariance would be too large."""
    if count > MOST_POINTS:
        raise ValueError(
            f"A simultaneous band takes up to {MOST_POINTS:,} points, not {count:,}. A hundred "
            "along the curve give nearly the same band."
        )


def _correlation_root(covariance: Array) -> Array:
    """Return points by rank. Points that are certain, or have no variance, are left out."""
    variances = covariance.diagonal()
    kept = np.flatnonzero(np.isfinite(variances) & (variances > 1e-290))
    errors = np.sqrt(variances[kept])
    values, vectors = np.linalg.eigh(covariance[np.ix_(kept, kept)] / errors / errors[:, None])
    root = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-7][:, ::-1]
    # An eigenvector's sign is arbitrary, and must not change the result.
    return root * np.copysign(1.0, np.sqrt(np.arange(1, kept.size + 1)) @ root)


def pointwise_alpha(covariance: Array, alpha: float, t_df: Any = np.inf) -> float:
    """Return the alpha at which Wald intervals all cover with probability ``1 - alpha``.

    If the points differ in their degrees of freedom, the largest gives the widest band.
    """
    check_points(len(covariance))
    root = _correlation_root(covariance)
    df = float(np.max(t_df, initial=0.0, where=~np.isnan(t_df))) or np.inf
    (count, rank), least = root.shape, critical_value(alpha, df)
    if rank < 2:
        return alpha
    # A normal vector is a direction times a length. Only the directions are simulated, always the
    # same ones; the length is integrated exactly.
    directions = np.random.default_rng(0).standard_normal((rank, _DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    peaks = np.concatenate([np.abs(root @ part).max(axis=0) for part in np.hsplit(directions, 32)])
    peaks = np.sort(peaks).reshape(_BINS, -1).mean(axis=1)

    def excess(critical: float) -> float:
        squares = (critical / peaks) ** 2
        if np.isinf(df):
            return float(special.chdtrc(rank, squares).mean()) - alpha
        return float(special.fdtrc(rank, df, squares / rank).mean()) - alpha

    if excess(least) <= 0:
        return alpha
    bonferroni = critical_value(alpha / count, df)
    critical = bonferroni if excess(bonferroni) >= 0 else optimize.brentq(excess, least, bonferroni)
    return float(two_sided(np.array(critical), df))
