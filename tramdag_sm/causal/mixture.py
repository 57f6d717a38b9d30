"""A node's marginal distribution: a weighted mixture of its conditional ones."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from tramdag_sm.arrays import Array
from tramdag_sm.causal.targets import Cumulative
from tramdag_sm.node.conditional import OrderedConditional
from tramdag_sm.node.structure import Structure
from tramdag_sm.threads import row_blocks

_CELLS = 2_000_000  # points times values held at once
HEAVY_LEVEL = 0.25  # a level with more mass cannot pass for a rounded continuous value


def _reach(p: float, nobs: float) -> float:
    return min(2 * np.sqrt(p * (1 - p) / nobs), p / 2, (1 - p) / 2)


@dataclass(frozen=True, eq=False)
class Mixture:
    """``parts`` yields conditional distributions with weights that sum to one in all."""

    structure: Structure
    parts: Callable[[], Iterable[tuple[Any, Array]]]

    def _average(self, function: Callable[[OrderedConditional, Array], Array], at: Array) -> Array:
        total = np.zeros(at.size)
        for rows, weights in self.parts():
            for some in row_blocks(at.size, _CELLS // rows.n_rows + 1):
                total[some] += weights @ function(rows, at[some])
        return total

    def cdf(self, at: Array) -> Array:
        """Return P(Y <= at)."""
        return self._average(lambda rows, y: rows.cdf(y), at).clip(0, 1)

    def sf(self, at: Array) -> Array:
        """Return P(Y > at)."""
        return self._average(lambda rows, y: rows.sf(y), at).clip(0, 1)

    def pmf(self, at: Array) -> Array:
        """Return P(Y = at)."""
        return self._average(lambda rows, y: rows.masses(y), at)

    def pdf(self, at: Array) -> Array:
        """Return the density apart from the point masses."""
        return self._average(lambda rows, y: rows.pdf(y), at)

    def incidence(self, at: Array, integrate: bool) -> Array:
        """Return the cumulative incidences of competing risks, or their integrals, by cause."""
        total = np.zeros((len(self.structure.members), at.size))
        for rows, weights in self.parts():
            for some in row_blocks(rows.n_rows, _CELLS // total.size + 1):
                total += weights[some] @ rows.take(some).incidence(at, integrate)
        return total

    def variance(self, mean: float) -> float:
        """Return the mean squared distance from ``mean``."""
        if self.structure.is_discrete:
            return float(self.pmf(self.structure.atoms) @ (self.structure.atoms - mean) ** 2)
        return float(sum(weights @ rows.squared_distances(mean) for rows, weights in self.parts()))

    def _below(self, number: float) -> float:
        return float(self.cdf(np.array([number]))[0])

    def _first_atom(self, p: float) -> int:
        """The first point mass at which the distribution function reaches ``p``."""
        return bisect_left(self.structure.atoms, p - 1e-13, key=self._below)

    def quantile(self, p: float) -> float:
        """Return the least number at which the distribution function reaches ``p``."""
        atoms, place = self.structure.atoms, self._first_atom(p)
        if self.structure.is_discrete:
            return float(atoms[min(place, atoms.size - 1)])
        if place < atoms.size and self._below(np.nextafter(atoms[place], -np.inf)) < p:
            return float(atoms[place])
        low, high = np.inf, -np.inf
        for rows, _ in self.parts():
            each = rows.quantile(p)
            low, high = min(low, each.min()), max(high, each.max())
        if p == 0 or self._below(low) >= p:
            return float(low)
        if p == 1 or self._below(high) <= p:
            return float(high)
        low, high = max(low, -1e300), min(high, 1e300)
        return optimize.brentq(lambda y: self._below(y) - p, low, high, xtol=1e-300, maxiter=3000)

    def interpolate(self, p: float) -> tuple[float, Cumulative]:
        """Return ``smooth_quantile``, and the distribution function there."""
        if not self.structure.is_discrete:
            value = self.quantile(p)
            return value, Cumulative(np.array([value]), np.ones(1))
        atoms = self.structure.atoms
        place = min(self._first_atom(p), atoms.size - 1)
        previous = atoms[place - 1] if place else np.nextafter(atoms[0], -np.inf)
        at = np.array([previous, atoms[place]])
        below, above = self.cdf(at)
        if above < p - 1e-9:  # competing risks leave the survivors beyond every point mass
            name = self.structure.outcome.name
            raise ValueError(f"The {p:g} quantile of {name!r} lies beyond its follow-up.")
        part = (p - below) / (above - below)
        neighbours = atoms.take([place - 1, place + 1], mode="clip")
        left, right = (neighbours + atoms[place]) / 2
        return left + part * (right - left), Cumulative(at, np.array([1 - part, part]))

    def smooth_quantile(self, p: float) -> float:
        """Return a quantile, with a discrete node's levels spread to the midpoints between."""
        return self.interpolate(p)[0]

    def secant(self, p: float, nobs: float, highest: float = 1.0) -> float:
        """Return the quantile's slope over the range that an estimate moves in (Woodruff)."""
        reach = _reach(p, nobs)
        low, high = p - reach, min(p + reach, highest)
        return (self.smooth_quantile(high) - self.smooth_quantile(low)) / (high - low)

    def slope(self, p: float, value: float, nobs: float) -> float:
        """Return the slope of the quantile ``value`` in ``p``. Point masses make it erratic."""
        if self.structure.atoms.size:
            return self.secant(p, nobs)
        return 1 / self.pdf(np.array([value]))[0]

    def heap_limit(self, value: float, reach: float) -> float:
        """Return the mass that ``value`` may hold, if an estimated share varies by ``reach``."""
        if value not in self.structure.atoms:
            return 1.0
        return HEAVY_LEVEL if self.structure.is_discrete else reach

    def linearised_quantile(self, p: float, nobs: float) -> tuple[float, Cumulative]:
        """Return ``smooth_quantile``, and an average that has the same derivatives."""
        value, below = self.interpolate(p)
        name, level = self.structure.outcome.name, below.at[-1]
        limit = self.heap_limit(level, _reach(p, nobs))
        if limit < 1 and (mass := self.pmf(below.at[-1:])[0]) > limit:
            raise ValueError(
                f"The {p:g} quantile of {name!r} falls on the value {level:g}, which holds "
                f"{mass:.0%} of the distribution, so it has no standard error. Ask for the "
                f"mean, another quantile, or an event such as '{name} > {level:g}'."
            )
        return value, Cumulative(below.at, -self.slope(p, value, nobs) * below.factors)
