"""Degrees of freedom for estimates whose errors rest on the variance between few groups.

They are Satterthwaite's, from the share of an estimate's variance that each random term explains.
Maximum likelihood also leaves those variances too small, by the parameters that were fitted to the
groups. So the degrees of freedom are lowered until a 95% interval makes up for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from tramdag_sm.arrays import Array
from tramdag_sm.fit.wald import Calibrated, ChiSquare
from tramdag_sm.optimize.curvature import whitening

_LEVEL = 0.95
_MOST_BIAS = 0.8


@dataclass(frozen=True, eq=False)
class BetweenGroups:
    """How some estimates vary with the groups. It answers as `Between` does for imputations."""

    #: Estimates by columns. The squares of one term's columns add up to its part of an estimate's
    #: variance, over the root of its effective number of groups.
    deviations: Array
    #: Each column's term; and by term, the parameters that its groups pay for, over that root.
    terms: Array
    absorbed: Array
    #: The degrees of freedom within groups.
    complete_df: float

    @classmethod
    def joined(cls, parts: Sequence["BetweenGroups"]) -> "BetweenGroups":
        """Add the independent parts of the same estimates."""
        firsts = np.cumsum([0, *(part.absorbed.size for part in parts)])
        return cls(
            np.hstack([part.deviations for part in parts]),
            np.concatenate(
                [part.terms + first for part, first in zip(parts, firsts, strict=False)]
            ),
            np.concatenate([part.absorbed for part in parts]),
            min(part.complete_df for part in parts),
        )

    @classmethod
    def of_sample(cls, covariance: Array, n_groups: int) -> "BetweenGroups":
        """Describe a ``covariance`` that was estimated from the groups' totals."""
        values, vectors = np.linalg.eigh(covariance)
        deviations = vectors * np.sqrt(np.maximum(values, 0.0)) / (n_groups - 1) ** 0.25
        return cls(deviations, np.zeros(values.size, int), np.zeros(1), np.inf)

    def along(self, jacobian: Array) -> "BetweenGroups":
        """Return that of some functions of the estimates."""
        return replace(self, deviations=jacobian @ self.deviations)

    def _plain(self, squares: Array) -> tuple[Array, Array]:
        """Return Satterthwaite's df, and the share of the variance that the estimate keeps."""
        shares = np.nan_to_num(squares) @ np.equal.outer(self.terms, np.arange(self.absorbed.size))
        kept = 1 - np.minimum(shares @ self.absorbed, _MOST_BIAS)
        inverse = np.square(shares).sum(axis=-1) / kept + 1 / min(self.complete_df, 1e9)
        return np.maximum(1 / inverse, 1.0), kept

    def df(self, variances: Array) -> Array:
        """Return each estimate's degrees of freedom, given the total ``variances``."""
        with np.errstate(divide="ignore", invalid="ignore"):
            df, kept = self._plain(self.deviations**2 / variances[:, None])
        critical = special.stdtrit(df, (1 + _LEVEL) / 2) / np.sqrt(kept)
        return np.where(
            kept < 1 - 1e-6, np.fmin(special.stdtridf((1 + _LEVEL) / 2, critical), df), df
        )

    def _joint(self, covariance: Array) -> tuple[int, Array, Array]:
        white = whitening(covariance).T @ self.deviations
        return (size := max(len(white), 1)), *self._plain(np.square(white).sum(axis=0) / size)

    def calibrated(self, test: ChiSquare, covariance: Array) -> ChiSquare:
        """Refer a likelihood ratio or a score to F, which is exact for balanced normal groups."""
        _, df, kept = self._joint(covariance)
        share = float(test.statistic * kept / df)  # over the effective number of groups
        ratio = np.expm1(min(share, 700)) if test.method == "LR" else share / max(1 - share, 1e-3)
        tail = float(special.fdtrc(test.df, df, ratio * df / test.df))
        return Calibrated(test.statistic, test.df, test.method, max(tail, test.pvalue))

    def joint_df(self, covariance: Array) -> float:
        """Return the degrees of freedom under which Hotelling's test has the F test's level."""
        size, df, kept = self._joint(covariance)
        critical = special.fdtri(size, df, _LEVEL) / kept

        def excess(log_left: float) -> float:
            left = np.exp(log_left)
            return special.fdtri(size, left, _LEVEL) * (left + size - 1) / left - critical

        if excess(np.log(1e9)) >= 0:
            return 1e9
        return float(np.exp(optimize.brentq(excess, -2.0, np.log(1e9), xtol=1e-10))) + size - 1
