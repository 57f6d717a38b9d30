"""The part of a population that an arm has no rows like, and what that does to an interval.

An arm's *gap* is the part with a lower propensity than all of its rows, or beyond them in some
covariate. Chance leaves small gaps, in which the outcome's model errs about as it does at the arm's
*edge*: its rows of low propensity. A gap is *structural* if it is no matter of chance. The outcome
there could be anything in its range, as in Manski's bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.factors import Factor
from tramdag_sm.rows.table import Table

_SURELY = 10.0  # independent rows that were expected in a region where there is none
FEWEST = 4.0  # independent rows in a structural gap
_CLEARLY = 0.9  # of the arm's least chance
SMALL_GAP = 0.05
# Two arms' errors may add up, and a 95% interval reaches 1.96 standard errors.
_RANGE_IN_ERRORS = np.sqrt(2) / 1.96


def negligible_chance(nobs: float) -> float:
    """Return the propensity below which an arm is as good as impossible."""
    return min(1 / nobs, 2e-3)


@dataclass(frozen=True, eq=False)
class Extent:
    """The least and the greatest of some numbers in some rows."""

    low: Array
    high: Array

    @classmethod
    def of(cls, columns: Sequence[Array]) -> "Extent":
        """Take them from the ``columns``, which may be empty."""
        return cls(*np.array([(x.min(initial=np.inf), x.max(initial=-np.inf)) for x in columns]).T)

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


class Features(NamedTuple):
    """The covariates of some rows: numbers, and the codes of categories with their counts."""

    numbers: list[Array]
    categories: list[tuple[Array, int]]

    @classmethod
    def of(cls, factors: Sequence[Factor], table: Table) -> "Features":
        """Evaluate the ``factors``."""
        numbers = [1.0 * factor.values(table) for factor in factors if factor.levels is None]
        return cls(numbers, [(f.values(table), len(f.levels)) for f in factors if f.levels])


def region_sums(
    features: Features, chance: Array, extent: Extent, least: float, rows: Array, terms: Array
) -> tuple[Array, ...]:
    """Sum ``terms``, which are sums by ``rows``, in each region of the chance and each covariate.

    ``extent`` is that of the arm's rows, in their chance and then in the numbers. The last sum is
    taken only in levels, and in a number that is constant in the arm.
    """
    is_below = chance[rows] < extent.low[0] * _CLEARLY
    regions = [(1 * is_below + (is_below & (chance[rows] < least)), 3, False)]
    for numbers, low, high in zip(features.numbers, extent.low[1:], extent.high[1:], strict=True):
        regions.append(
            ((numbers[rows] < low) + np.int8(2) * (numbers[rows] > high), 3, low == high)
        )
    regions += [(codes[rows], count, True) for codes, count in features.categories]
    sums = []
    for codes, size, are_levels in regions:
        sums.append(found := np.array([np.bincount(codes, term, size) for term in terms]))
        found[-1] *= are_levels
    return tuple(sums)


class Gap(NamedTuple):
    """An arm's gap and its structural part, as shares of the population."""

    share: float
    structural: float
    #: The arm's rows, less as many as their clustering makes redundant.
    units: float = np.inf

    @classmethod
    def of(cls, sums: Sequence[Array], units: float, all_units: float) -> "Gap":
        """Judge `region_sums` of the population, the arm's expected weight, its own, and all."""
        population, _, own, _ = sums[0].sum(axis=1)
        shares, expected = sums[0][:2] / [[population], [own / units]]
        share, structural = shares[1:].sum(), shares[2] * (shares[2] * all_units >= FEWEST)
        if expected[1:].sum() > _SURELY:
            structural = share
        for members, expected, seen, everyone in sums[1:]:
            # A ridge keeps an empty level's propensity above zero, so judge by the arm's share.
            expected = np.maximum(expected, everyone * units / all_units)
            is_shunned = (seen == 0) & (expected * units / own > _SURELY)
            structural = max(structural, members[is_shunned].sum() / population)
        return cls(max(share, structural), structural, units)

    def variance(self, residual_variance: Any, reach: Any) -> Any:
        """Return what the gap adds to an answer that can be wrong by at most ``reach``.

        Both parts are phased in, since the sandwich allows for the gaps of good overlap.
        """
        unseen = max(self.share * min(self.share / SMALL_GAP, 1.0), self.structural)
        unknown = self.structural * np.clip((self.structural / SMALL_GAP - 1) / 2, 0.0, 1.0)
        return unseen**2 * residual_variance + (unknown * reach * _RANGE_IN_ERRORS) ** 2


class ArmSums(NamedTuple):
    """What one cell's arm says of its own reliability."""

    #: The sums of the weights' powers 0 to 3.
    powers: Array
    #: Under the fit's weights, the sums of the residuals' powers 0 to 2, by targets.
    residuals: Array
    #: The same, with each row also counted by the square of its inverse-probability weight.
    edge: Array
    #: Over the subgroup, the sums of 1, the tilt, and its square over the arm's chance.
    tilts: Array
    regions: tuple[Array, ...]
    #: The part of each answer that lies beyond the arm's follow-up or its outcomes.
    extrapolated: Array
    #: The sum of the squared weights times the rows' leverages on their own propensities.
    swayed: float

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.powers[1] ** 2 / self.powers[2] if self.powers[0] else 0.0

    @property
    def least_risk_variance(self) -> float:
        """With no event, about the rule of three; and that of one event in the heaviest rows.

        A few rows may carry much of the arm, and lack an event though the others have many.
        """
        count, total, squares, cubes = self.powers
        least = 2 / max(self.effective_rows, 3.0) ** 2
        if not count:
            return least
        weight = cubes / squares  # of a heavy row
        n_heavy = squares / weight**2
        return max(least, (weight / total * min(n_heavy / 3, 1.0)) ** 2)

    @property
    def residual_variance(self) -> Array:
        """The variance of each target's residuals."""
        _, mean, square = self.residuals / np.maximum(self.residuals[0], 1e-300)
        return np.maximum(square - mean**2, 0.0)

    @property
    def edge_variance(self) -> Array:
        """The residuals' mean square at the edge, about the arm's mean, or their variance if more.

        A model that is wrong where an arm is rare shows it there, and hardly in the whole arm.
        """
        centre = self.residuals[1] / np.maximum(self.residuals[0], 1e-300)
        _, mean, square = self.edge / np.maximum(self.edge[0], 1e-300)
        return np.maximum(square - 2 * centre * mean + centre**2, self.residual_variance)

    def gap(self, design_effect: float) -> Gap:
        """Judge the arm's gap. One row alone shows nothing of its own error."""
        units = self.powers[0] / design_effect
        if self.powers[0] < 2:
            return Gap(1.0, 1.0, units)
        return Gap.of(self.regions, units, units * self.tilts[0] / self.residuals[0, 0])

    def unseen_variance(self, gap: Gap, reach: Array, sampling: Array, spent: float) -> Array:
        """Return the error of each answer that the arm's own rows cannot show.

        The variance from ``sampling`` has the small-sample factor ``spent``.
        """
        (count, total, squares, cubes), residual = self.powers, self.residual_variance
        # A row shows its own error poorly if it dominates its arm, or sets its own propensity as in
        # a small site. Equal weights add nothing.
        hidden = 0.0
        if count:
            hidden = max(cubes / total**3 - count**-2.0, 0.0)
            hidden += max(self.swayed - (spent - 1 + 1 / count) * squares, 0.0) / total**2
        # Whole clusters in a gap err as clusters' means do, which is less than a row.
        of_unit = self.edge_variance
        if gap.units < count / 2:
            of_unit = np.minimum(of_unit, np.abs(sampling) * gap.units)
        return gap.variance(of_unit, reach) + hidden * residual + self.extrapolated**2
