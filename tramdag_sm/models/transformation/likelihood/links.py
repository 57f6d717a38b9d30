"""The latent distributions F of P(Y <= y | x) = F(h(y) + shift)."""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.elementwise import applied
from tramdag_sm.models.transformation.kernels import distributions
from tramdag_sm.models.transformation.kernels import links as kernels


class Link(ABC):
    """A latent distribution. Every method takes infinite arguments."""

    name: str
    distribution: str
    #: Latent values beyond which less than 1e-16 of the mass lies.
    reach: tuple[float, float]
    #: Whether the upper tail is exponential, so that exp(U) may have no mean.
    heavy_upper_tail = False
    variance: float

    def logcdf(self, u: Array) -> Array:
        """Return log F(u)."""
        return self.mirror.logsf(-u)

    def cdf(self, u: Array) -> Array:
        """Return F(u)."""
        return np.exp(self.logcdf(u))

    def sf(self, u: Array) -> Array:
        """Return 1 - F(u)."""
        return self.mirror.cdf(-u)

    def pdf(self, u: Array) -> Array:
        """Return the density."""
        return np.exp(self.logpdf(u))

    def hazard(self, u: Array) -> Array:
        """Return the density over 1 - F(u), at finite values."""
        return np.exp(self.logpdf(u) - self.logsf(u))

    def isf(self, p: Array) -> Array:
        """Return the latent value with upper tail ``p``."""
        return -self.mirror.ppf(p)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw latent values."""
        return self.ppf(np.maximum(rng.random(size), 2.0**-54))

    def draw_between(self, rng: np.random.Generator, lower: Array, upper: Array) -> Array:
        """Draw latent values from their intervals, working in the nearer tail."""
        share = np.clip(rng.random(lower.size), 1e-9, 1 - 1e-9)
        latent, rows = upper.copy(), (lower < upper).nonzero()[0]
        low, high, share = lower[rows], upper[rows], share[rows]
        mass = self.between(low, high)
        with np.errstate(all="ignore"):
            from_above = self.isf(self.sf(high) + (1 - share) * mass)
            drawn = np.where(low > 0, from_above, self.ppf(self.cdf(low) + share * mass))
            # Where the mass underflows, it all lies at the end nearer the centre.
            nudge = 1e-6 * np.minimum(high - low, 1.0)
            nearest = np.where(low > 0, low + nudge, high - nudge)
        latent[rows] = np.where((drawn > low) & (drawn < high), drawn, nearest)
        return latent

    def between(self, lower: Array, upper: Array) -> Array:
        """Return F(upper) - F(lower), accurately in both tails."""
        from_above = self.sf(lower) - self.sf(upper)
        return np.where(lower > 0, from_above, self.cdf(upper) - self.cdf(lower))

    @property
    def mirror(self) -> "Link":
        """The distribution of -U."""
        return self

    @abstractmethod
    def logsf(self, u: Array) -> Array:
        """Return log(1 - F(u))."""

    @abstractmethod
    def from_logsf(self, logs: Array) -> Array:
        """Invert `logsf`."""

    @abstractmethod
    def logpdf(self, u: Array) -> Array:
        """Return the log density."""

    @abstractmethod
    def ppf(self, p: Array) -> Array:
        """Return the latent value with lower tail ``p``."""

    @abstractmethod
    def _exact(self, a: Array, b: Array, out: Array) -> None: ...

    @abstractmethod
    def _censored(self, a: Array, b: Array, out: Array) -> None: ...

    def censored_terms(self, a: Array, b: Array) -> Array:
        """Return ``row_terms`` for rows that are all censored."""
        self._censored(a, b, out := np.empty((6, a.size)))
        return out

    def row_terms(self, a: Array, b: Array, censored: Array | None) -> Array:
        """Return each row's log-likelihood and derivatives, as in ``kernels.links``."""
        if censored is not None and censored.all():
            return self.censored_terms(a, b)
        self._exact(a, b, out := np.empty((6, a.size)))
        if censored is not None:
            rows = censored.nonzero()[0]
            kernels.scatter_terms(self.censored_terms(a.take(rows), b.take(rows)), rows, out)
        return out


class Logistic(Link):
    """Shifts are log odds ratios."""

    name, distribution, reach, heavy_upper_tail = "logit", "logistic", (-37.0, 37.0), True
    variance = math.pi**2 / 3
    _exact = staticmethod(kernels.logistic_exact)
    _censored = staticmethod(kernels.logistic_censored)

    def cdf(self, u: Array) -> Array:
        return applied(distributions.logistic_cdf, u)

    def logsf(self, u: Array) -> Array:
        return special.log_expit(-u)

    def from_logsf(self, logs: Array) -> Array:
        return np.log(-np.expm1(logs)) - logs

    def pdf(self, u: Array) -> Array:
        return applied(distributions.logistic_pdf, u)

    def logpdf(self, u: Array) -> Array:
        return -np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))

    def ppf(self, p: Array) -> Array:
        return special.logit(p)


class Normal(Link):
    """Shifts are differences in latent standard deviations."""

    name, distribution, reach = "probit", "normal", (-8.5, 8.5)
    variance = 1.0
    _exact = staticmethod(kernels.normal_exact)
    _censored = staticmethod(kernels.normal_censored)

    def cdf(self, u: Array) -> Array:
        return special.ndtr(u)

    def logsf(self, u: Array) -> Array:
        return special.log_ndtr(-u)

    def from_logsf(self, logs: Array) -> Array:
        return -special.ndtri_exp(logs)

    def logpdf(self, u: Array) -> Array:
        return -0.5 * (np.square(u) + math.log(2 * math.pi))

    def ppf(self, p: Array) -> Array:
        return special.ndtri(p)


class _Extreme(Link):
    side: float
    variance = math.pi**2 / 6

    def logpdf(self, u: Array) -> Array:
        minimum = np.minimum(self.side * u, 700.0)
        return minimum - np.exp(minimum)

    def _exact(self, a: Array, b: Array, out: Array) -> None:
        kernels.extreme_exact(a, b, self.side, out)

    def _censored(self, a: Array, b: Array, out: Array) -> None:
        kernels.extreme_censored(a, b, self.side, out)


class MinimumExtreme(_Extreme):
    """Shifts are log hazard ratios."""

    name, distribution, reach, side = "cloglog", "minimum extreme value", (-37.0, 3.7), 1.0

    @property
    def mirror(self) -> Link:
        return LINKS["loglog"]

    def logsf(self, u: Array) -> Array:
        with np.errstate(over="ignore"):
            return -np.exp(u)

    def from_logsf(self, logs: Array) -> Array:
        return np.log(-logs)

    def hazard(self, u: Array) -> Array:
        return np.exp(u)

    def ppf(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(-np.log1p(-p))


class MaximumExtreme(_Extreme):
    """Shifts are log ratios of reverse-time hazards."""

    name, distribution, reach, side = "loglog", "maximum extreme value", (-3.7, 37.0), -1.0
    heavy_upper_tail = True

    @property
    def mirror(self) -> Link:
        return LINKS["cloglog"]

    def logsf(self, u: Array) -> Array:
        return np.where(u > 36, -u, np.log(-np.expm1(-np.exp(-np.clip(u, -700, 36)))))

    def from_logsf(self, logs: Array) -> Array:
        return np.where(logs < -36, -logs, -np.log(-np.log1p(-np.exp(np.maximum(logs, -36)))))

    def ppf(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return -np.log(-np.log(p))


LINKS: dict[str, Link] = {
    link.name: link for link in (Logistic(), Normal(), MinimumExtreme(), MaximumExtreme())
}
