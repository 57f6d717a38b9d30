"""An estimator's answers, with the covariance from the stacked estimating equations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.causal.covariance import covariance_of
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.weighting.augmented import Cell, Estimator, Terms, Weighted
from tramdag_sm.causal.weighting.follow_up import extrapolated
from tramdag_sm.causal.weighting.quantiles import CellQuantile, cell_quantiles, quantile_values
from tramdag_sm.causal.weighting.support import (
    ArmSums,
    Extent,
    Features,
    negligible_chance,
    region_sums,
)
from tramdag_sm.rows.sample import Sample
from tramdag_sm.variance.jackknife import cluster_layout

#: A cell, and whether the mean is that of its arm's residuals.
Part = tuple[Cell, bool]
_MOST_LEVERAGE = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class _Passes:
    """What each pass makes of a partition. Rows in memory are evaluated only once."""

    estimator: Estimator
    params: Params
    whole: Weighted | None
    quantiles: dict[Cell, list[CellQuantile]]
    kept: dict[Part, Terms]

    def _weighted(self, part: Sample) -> Weighted:
        return self.whole or Weighted(self.estimator, self.params, part)

    def _targets(self, cell: Cell) -> Any:
        if self.quantiles:
            return [quantile.target for quantile in self.quantiles[cell]]
        return self.estimator.estimand.targets

    def _terms(self, weighted: Weighted) -> dict[Part, Terms]:
        if self.kept:
            return self.kept
        name = self.estimator.name
        halves = [False] * (name != "weighting") + [True] * (name != "model")
        terms: dict[Part, Terms] = {}
        for cell, in_arm in product(weighted.cells(), halves):
            population = terms.get((cell, False))
            terms[cell, in_arm] = weighted.terms(cell, in_arm, self._targets(cell), population)
            if in_arm and self.quantiles:
                is_reached = np.array([quantile.is_reached for quantile in self.quantiles[cell]])
                terms[cell, in_arm] = terms[cell, in_arm].only(is_reached)
        self.kept.update(terms if self.whole else {})
        return terms

    def extents(self, part: Sample) -> tuple[Extent, dict[Cell, Extent]]:
        """Find the outcome's range, and each arm's in its propensity and its covariates."""
        weighted, arms = self._weighted(part), self.estimator.arms
        numbers = Features.of(self.estimator.propensity.adjusters.columns, weighted.table).numbers
        extents = {}
        for cell in weighted.cells():
            # A row raises its own chance, so take the chance that it would have if it were new.
            rows = weighted.rows(cell, True)[0]
            chances = weighted.assignment.chances[rows, arms[cell[1]]] * np.exp(
                -weighted.leverages[rows]
            )
            extents[cell] = Extent.of([chances, *(column[rows] for column in numbers)])
        return Extent.of([weighted.response.lower]), extents

    def _arm_sums(
        self, weighted: Weighted, features: Features, cell: Cell, extent: Extent, found: Terms
    ) -> tuple[Any, ...]:
        """Return the fields of `ArmSums`."""
        estimator, assignment, part = self.estimator, weighted.assignment, weighted.part
        arm, rows, copies = (
            estimator.arms[cell[1]],
            weighted.groups[cell[0]],
            weighted.copies[found.rows],
        )
        chance, tilt, weights = (
            assignment.chances[:, arm],
            assignment.tilt[rows],
            part.row_weights[rows],
        )
        counted = np.array(
            [
                assignment.membership[rows],
                chance[rows],
                assignment.arms[rows] == arm,
                np.ones(rows.size),
            ]
        )
        regions = region_sums(
            features,
            chance,
            extent,
            negligible_chance(estimator.estimand.nobs),
            rows,
            counted * weights,
        )
        powers = np.vander(found.weights / copies, 4, increasing=True).T @ copies
        in_arm = part.row_weights[found.rows]
        moments = found.values ** np.arange(3)[:, None, None]
        residuals, edge = moments @ in_arm, moments @ (found.weights**2 / in_arm)
        tilts = np.array([np.ones(rows.size), tilt, tilt**2 / chance[rows]]) @ weights
        swayed = weighted.leverages[found.rows] @ (found.weights**2 / copies)
        beyond = np.zeros(len(found.values))
        if self.quantiles:
            beyond += [quantile.extrapolated for quantile in self.quantiles[cell]]
        elif estimator.censoring is not None:
            beyond += extrapolated(
                estimator.censoring, self._targets(cell), found, copies, features
            )
        return powers, residuals, edge, tilts, regions, beyond, swayed

    def sums(self, extents: Mapping[Cell, Extent], part: Sample) -> tuple[Any, Any]:
        """Sum each part's terms and gradients, and the fields of each `ArmSums`."""
        terms = self._terms(weighted := self._weighted(part))
        features = Features.of(self.estimator.propensity.adjusters.columns, weighted.table)
        arms = {
            cell: self._arm_sums(weighted, features, cell, extent, terms[cell, True])
            for cell, extent in extents.items()
            if cell[0] in weighted.groups
        }
        return {key: (found.sums, found.gradients) for key, found in terms.items()}, arms

    def influence(
        self, sums: Mapping[Part, Array], layout: Array, clusters: Any, part: Sample
    ) -> sparse.csr_array:
        """Return what each row adds to each answer, other than through the parameters.

        A residual counts as it would with its row left out; with the jackknife, its cluster.
        """
        plan, is_augmented = self.estimator.estimand.plan, self.estimator.name == "augmented"
        overfit = plan.structures[plan.outcome].predictors.overfit if is_augmented else 1.0
        pieces = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        for (cell, in_arm), terms in self._terms(self._weighted(part)).items():
            if not terms.rows.size:
                continue
            total = sums[cell, in_arm]
            shares = leverages = terms.weights / total[-1]
            if in_arm and clusters is not None:
                codes, copies, cluster_shares = clusters
                cluster = codes[terms.rows]
                leverages = np.bincount(cluster, shares)[cluster] / np.maximum(copies, 1.0)[cluster]
                shares = shares * (1 - cluster_shares[cluster])  # `covariance_of` divides by it
            elif part.repeats is not None:
                leverages = shares / np.maximum(part.repeats[terms.rows], 1.0)
            if in_arm:
                shares = shares * np.sqrt(overfit) / (1 - np.minimum(leverages, _MOST_LEVERAGE))
            values = (terms.values - (total[:-1] / total[-1])[:, None]) * shares
            for places in layout[: 1 + in_arm, cell[0], :, cell[1]]:
                rows, columns = np.broadcast_arrays(terms.rows, places[:, None])
                pieces.append((values.ravel(), rows.ravel(), columns.ravel()))
        data, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
        return sparse.csr_array((data, (rows, columns)), (part.table.n_rows, layout.size))


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Answers run by subgroup, target and scenario."""

    values: Array
    #: The model's own answers, if they were augmented.
    model: Array | None
    #: The covariance of the ``values`` and then, with a ``model``, of their differences from it.
    covariance: Array
    arms: dict[Cell, ArmSums]
    #: The outcome's least and greatest value.
    outcome_range: tuple[float, float]
    quantiles: dict[Cell, list[CellQuantile]]


def _covariance(
    network: Network, gradients: Mapping[str, Array], influence: Any, places: Array
) -> Array:
    """Return `covariance_of`; but where two-way clustering fails, the sum over the two ways.

    It fails if it gives a scenario, or the difference of two, a negative variance.
    """
    covariance, dependence = covariance_of(network, gradients, influence), network.dependence
    blocks = covariance[places[..., None], places[..., None, :]]
    own = np.diagonal(blocks, 0, -2, -1)
    is_valid = own.min() >= 0 and (own[..., None] + own[..., None, :] >= 2 * blocks).all()
    if is_valid or dependence is None or dependence.maxlags or dependence.has_independent_terms:
        return covariance
    codes = [None] * 2 if dependence.groups is None else dependence.groups[:, None]
    ways = (
        replace(dependence, groups=codes[k], columns=dependence.columns[k : k + 1]) for k in (0, 1)
    )
    return np.add(
        *(covariance_of(replace(network, dependence=way), gradients, influence) for way in ways)
    )


def linearise(
    network: Network, estimator: Estimator, params: Params, n_groups: int
) -> Linearisation:
    """Estimate every cell, in two passes over the fitted rows and one for the covariance."""
    estimand, rows, sample = estimator.estimand, network.rows, network.sample
    assert rows is not None
    shape = n_groups, len(estimand.targets), len(estimand.scenarios)
    layout = np.arange((1 + (estimator.name == "augmented")) * np.prod(shape)).reshape(-1, *shape)
    whole = None if sample is None else Weighted(estimator, params, sample)
    quantiles = {}
    if whole is not None and (levels := estimator.estimand.quantile_levels):
        quantiles = {cell: list(cell_quantiles(whole, cell, levels)) for cell in whole.cells()}
    passes, outcomes = _Passes(estimator, params, whole, quantiles, {}), (0.0, 0.0)
    extents: dict[Cell, Extent] = {}
    if estimator.arms:
        extent, extents = rows.reduce(passes.extents)
        outcomes = extent.low[0], extent.high[0]
    parts, arms = rows.reduce(partial(passes.sums, extents))

    values = np.zeros(layout.size)
    gradients = {name: np.zeros((layout.size, params[name].size)) for name in params}
    for (cell, in_arm), (sums, slopes) in parts.items():
        if not sums[-1]:
            if in_arm and estimator.name == "augmented":
                continue
            raise ValueError("A subgroup has no row in one of the arms that the query needs.")
        means = sums[:-1] / sums[-1]
        for places in layout[: 1 + in_arm, cell[0], :, cell[1]]:
            values[places] += means
            for name, slope in slopes.items():
                gradients[name][places] += (slope[:-1] - means[:, None] * slope[-1]) / sums[-1]
    clusters = None
    if network.cov_type == "jackknife" and sample is not None and network.dependence is not None:
        clusters = cluster_layout(network.dependence, sample.weights, sample.repeats)
    totals = {key: sums for key, (sums, _) in parts.items()}
    influence = partial(passes.influence, totals, layout, clusters)
    covariance = _covariance(network, estimator.effects.gradients(gradients), influence, layout[0])
    values, *corrections = values.reshape(layout.shape)
    model = values - corrections[0] if corrections else None
    for (group, s), found in quantiles.items():
        values[group, :, s] = [quantile.value for quantile in found]
        if model is not None:
            model[group, :, s] = [quantile.model for quantile in found]
    summaries = {cell: ArmSums(*fields) for cell, fields in arms.items()}
    return Linearisation(values, model, covariance, summaries, outcomes, quantiles)


def reweighted_values(
    estimator: Estimator, found: Linearisation, sample: Sample, params: Params, factors: Array
) -> Array:
    """Return the flattened answers, with the rows' weights multiplied by ``factors``."""
    params = estimator.effects.params(params)
    weighted = Weighted(estimator, params, replace(sample, weights=sample.row_weights * factors))
    values = np.empty(found.values.shape)
    targets: Any = estimator.estimand.targets
    for cell in weighted.cells():
        values[cell[0], :, cell[1]] = (
            quantile_values(
                weighted, cell, estimator.estimand.quantile_levels, found.quantiles[cell]
            )
            if found.quantiles
            else weighted.value(cell, targets)
        )
    return values.ravel()
