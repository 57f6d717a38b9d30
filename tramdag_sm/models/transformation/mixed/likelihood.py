"""The likelihood of rows in groups, with their random effects integrated out."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array, Result
from tramdag_sm.models.transformation.baseline.transformation import Family
from tramdag_sm.models.transformation.kernels.groups import SHIFT, add_score
from tramdag_sm.models.transformation.kernels.pieces import OPEN_BELOW
from tramdag_sm.models.transformation.likelihood.full import FullLikelihood
from tramdag_sm.models.transformation.mixed import laplace, quadrature
from tramdag_sm.models.transformation.mixed.geometry import MixedGeometry
from tramdag_sm.models.transformation.mixed.grouping import Grouping, chain_of
from tramdag_sm.models.transformation.mixed.modes import Mode
from tramdag_sm.models.transformation.mixed.quadrature import Integral
from tramdag_sm.models.transformation.mixed.rows import Rows, Varying
from tramdag_sm.node.covariates import Layout
from tramdag_sm.optimize.sums import INFORMATION, SCORE, VALUE, Sums
from tramdag_sm.rows.dependence import sum_rows
from tramdag_sm.rows.groups import renumbered
from tramdag_sm.rows.partitions.passes import merge
from tramdag_sm.threads import row_blocks, thread_map

_PART = 25_000  # rows
ROUGH_MODE = 0.02  # what a last step may gain, if the mode only places the nodes
_MOST_DIFFERENCES = 200  # of Laplace's score, each of which costs a third of a Newton step


def with_random_effects_alone(family: Family) -> Family:
    """Return the family without its coefficients."""
    layout = family.layout
    count = layout.random.stop - layout.random.start
    return replace(family, layout=Layout(count, 0, np.empty(0, np.int64), layout.effects))


def signs_of(layout: Layout, params: Array, sign: float) -> Array:
    """Return the factors that give the Cholesky factor's diagonal a ``sign``, and change no sum."""
    signs = np.ones(params.size)
    flips = np.where(layout.cholesky(params).diagonal() * sign < 0, -1.0, 1.0)
    signs[layout.random] = flips[layout.random_entries[1]]
    return signs


@dataclass(frozen=True, kw_only=True)
class MixedLikelihood(FullLikelihood):
    """The rows that are selected from it must be whole groups."""

    #: Each row's group: terms by rows.
    groups: Array
    #: The sign of the reported coefficients.
    sign: float
    #: The sample weights, which are a factor of ``weights``.
    sampling: Array | None = None
    #: What the larger model of a test of constant shifts adds.
    varying: Varying | None = None

    has_independent_rows = False

    def take(self, rows: Array | slice, factor: Array | None = None) -> "MixedLikelihood":
        """Select rows. The ``factor`` counts as a sample weight."""
        sampling = None if self.sampling is None else self.sampling[rows]
        if factor is not None:
            sampling = factor if sampling is None else sampling * factor
        taken, groups = super().take(rows, factor), [renumbered(g[rows]) for g in self.groups]
        return replace(self, **vars(taken), groups=np.array(groups), sampling=sampling)

    def unweighted(self) -> "MixedLikelihood":
        return replace(self, weights=None, sampling=None)

    def without_covariates(self) -> "MixedLikelihood":
        covariates = super().without_covariates().covariates
        return replace(self, family=with_random_effects_alone(self.family), covariates=covariates)

    @cached_property
    def independent(self) -> FullLikelihood:
        return FullLikelihood(self.family, self.covariates, self.events, self.entries, self.weights)

    @property
    def geometry(self) -> MixedGeometry:
        layout, added = self.family.layout, self.varying.size if self.varying else 0
        family = replace(self.family, layout=replace(layout, n_shift=layout.n_shift + added))
        return MixedGeometry(family, self.groups.max() + 1)

    @property
    def variances(self) -> slice:
        return self.family.layout.random

    @cached_property
    def _whole_groups(self) -> list["MixedLikelihood"]:
        """Blocks of whole groups that fit in the processor's cache; none if one will do."""
        n_rows = self.covariates.n_rows
        if (
            n_rows <= _PART
            or self.varying
            or len(chain := chain_of([*self.groups])) < len(self.groups)
        ):
            return []
        ends = np.bincount(outer := self.groups[chain[0]]).cumsum()
        cuts = ends[ends.searchsorted([block.stop for block in row_blocks(n_rows, _PART)])]
        blocks = np.split(outer.argsort(kind="stable"), np.unique(cuts)[:-1])
        return [self.take(rows) for rows in blocks] if len(blocks) > 1 else []

    def reduce(self, function: Callable[["MixedLikelihood"], Result]) -> Result:
        return reduce(merge, thread_map(function, self._whole_groups or [self]))

    @cached_property
    def _sources(self) -> Array:
        """The rows, and then again those with a delayed entry."""
        every = np.arange(self.covariates.n_rows)
        if self.entries is None:
            return every
        return np.append(every, every[self.entries.lower.piece[0] != OPEN_BELOW])

    @cached_property
    def grouping(self) -> Grouping:
        """The arrangement of the random effects."""
        sources, n_rows = self._sources, self.covariates.n_rows
        weights = None if self.weights is None else np.pad(self.weights, (0, sources.size - n_rows))
        sampling = None if self.sampling is None else self.sampling[sources]
        return Grouping.of(
            [*self.groups[:, sources]], self.family.layout.effects, weights, sampling
        )

    @cached_property
    def owners(self) -> Array:
        """For each of the grouping's rows, its place among the rows here."""
        return self._sources[self.grouping.order]

    @cached_property
    def rows(self) -> Rows:
        """The grouping's rows."""
        grouping, varying = self.grouping, self.varying
        if varying is not None:
            varying = varying._replace(columns=varying.columns[:, self.owners])
        is_entry = grouping.order >= self.covariates.n_rows
        return Rows.of(self.independent.take(self.owners), is_entry, grouping.position, varying)

    def check_weights(self) -> None:
        """Raise unless Laplace's approximation can take the sample weights."""
        if self.sampling is None or self.grouping.takes_quadrature:
            return
        powers = self.grouping.powers[self.grouping.variables]
        if not np.allclose(powers, powers[0]):
            raise ValueError(
                "These random effects take Laplace's approximation, under which all rows that "
                "share a group must have the same sample weight."
            )

    def mode(self, params: Array, tol: float = laplace.MODE_TOLERANCE) -> Mode | None:
        """Find the most probable random effects; None if some row is impossible."""
        with np.errstate(all="ignore"):
            return Mode.find(self.rows.at(params), self.grouping, tol)

    def require_mode(self, params: Array, tol: float = laplace.MODE_TOLERANCE) -> Mode:
        """As `mode`, but raise if there is none."""
        if (mode := self.mode(params, tol)) is None:
            raise ValueError(
                "Some outcome is impossible under the model, so its group has no effect."
            )
        return mode

    def _score(self, slopes: Array) -> Array:
        score = np.zeros(self.rows.n_params)
        add_score(tuple(self.rows.entries), np.arange(len(slopes)), slopes, score)
        return score

    def integral(self, params: Array, order: int, exact: Iterable[int] = ()) -> Integral | None:
        """Integrate. Laplace's information is exact for the variances, and the places ``exact``."""
        by_quadrature = self.grouping.takes_quadrature
        mode = self.mode(params, ROUGH_MODE if by_quadrature else laplace.MODE_TOLERANCE)
        if mode is None:
            return None
        if by_quadrature:
            return quadrature.integrate(mode, order)
        with np.errstate(all="ignore"):
            found = laplace.approximate(mode, order)
            if order < INFORMATION:
                return found
            places = sorted({*exact, *range(params.size)[self.family.layout.random]})
            return laplace.with_exact_columns(found, mode, params, places, self._score)

    def _sums(self, found: Integral | None, order: int) -> Sums:
        size = self.rows.n_params
        m = size - self.family.transformation.size
        sums = Sums.zeros(m, size - m, False, order)
        loglik = np.nan if found is None else float(found.values.sum())
        if found is None or not math.isfinite(loglik + found.information.sum()):
            return replace(sums, loglik=-np.inf)
        sums.loglik = loglik + self._constant
        if order >= SCORE:
            sums.score = self._score(found.slopes)
        if order == INFORMATION:
            sums.border[:], sums.corner[:] = found.information[:, :m], found.information[m:, m:]
        return sums

    def evaluate(self, params: Array, order: int = INFORMATION) -> Sums:
        return self.reduce(lambda part: part._sums(part.integral(params, order), order))

    def exact_sums(self, params: Array) -> Sums:
        """With more parameters than the limit, Laplace's is exact for the leading ones."""
        exact = range(min(params.size, _MOST_DIFFERENCES))
        return self.reduce(
            lambda part: part._sums(part.integral(params, INFORMATION, exact), INFORMATION)
        )

    def completed(self, params: Array, random: np.random.Generator | None = None) -> Array:
        """Make the reported standard deviations positive."""
        return params * signs_of(self.family.layout, params, self.sign)

    def _of_owners(self, terms: Any) -> Any:
        return sum_rows(terms, self.owners, self.covariates.n_rows)

    def _slopes(self, params: Array) -> Array:
        if (found := self.integral(params, SCORE)) is None:
            raise ValueError("Some outcome is impossible under these parameters.")
        return found.slopes

    def row_values(self, params: Array) -> Array:
        """Share each unit's log-likelihood among its rows, by their weights."""
        n_rows, found = self.covariates.n_rows, self.integral(params, VALUE)
        if found is None:
            return np.full(n_rows, -np.inf)
        weights, unit = (
            np.ones(n_rows) if self.weights is None else self.weights,
            np.zeros(n_rows, int),
        )
        unit[self.owners] = self.grouping.unit_of_row * (found.values.size > 1)
        totals = found.values + np.bincount(unit, weights * self.events.log_jacobian)
        return (totals / np.bincount(unit, weights))[unit] * weights

    def row_scores(self, params: Array) -> sparse.csr_array:
        """Return the rows' mean scores given their groups, which add up to each unit's score."""
        return self._of_owners(self.rows.entries.chained(self._slopes(params), self.rows.n_params))

    def shift_scores(self, params: Array) -> Array:
        return self._of_owners(self._slopes(params)[:, SHIFT])

    def score_products(self, params: Array, counts: Array | None) -> None:
        return None
