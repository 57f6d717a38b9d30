"""Whether a file's parts fit together. The compiled kernels check no index themselves."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.cohort import Cohort
from tramdag_sm.fit.components import Profile
from tramdag_sm.fit.pooling import ImputationReport
from tramdag_sm.fit.rubin import Between
from tramdag_sm.fit.satterthwaite import BetweenGroups
from tramdag_sm.formula.causes import MAX_CAUSES, Causes
from tramdag_sm.formula.factors import Factor
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.formula.terms.design import MAX_COLUMNS, Block
from tramdag_sm.formula.terms.expansion import MAX_DEGREE, Inputs
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.formula.terms.margins import Blend, Margin
from tramdag_sm.formula.terms.random import MAX_EFFECTS, RandomTerm
from tramdag_sm.formula.terms.smooth_terms import SmoothBlock
from tramdag_sm.formula.terms.strata import Ramp, Strata
from tramdag_sm.node.predictors import MAX_PARAMS, Predictors
from tramdag_sm.optimize.curvature import Summed, Widened
from tramdag_sm.optimize.penalties import Penalties
from tramdag_sm.rows.column_types import COLUMN_KINDS, ColumnType
from tramdag_sm.rows.dependence import COV_TYPES, Dependence
from tramdag_sm.rows.source import RowCounts
from tramdag_sm.saving.archive import require

_PARTS = {"plain": (1,), "Surv": (2, 3), "Interval": (2,)}


def finite(*arrays: Any) -> bool:
    """Whether no value is infinite or NaN."""
    return all(np.isfinite(array).all() for array in arrays)


def within(indices: Any, size: int) -> bool:
    """Whether all ``indices`` point into something of this ``size``."""
    return bool(((np.asarray(indices) >= 0) & (np.asarray(indices) < size)).all())


def ascending(values: Array) -> bool:
    """Whether the values are finite and never fall."""
    return finite(values) and bool((values[1:] >= values[:-1]).all())


def one_of(value: str, known: Collection[str]) -> None:
    """Raise unless an option is ``known``."""
    require(value in known, f"it has the unknown option {value!r}")


def column_type(variable: ColumnType) -> None:
    """Check a variable's type."""
    one_of(variable.kind, COLUMN_KINDS)


def cohort(cohort: Cohort) -> None:
    """Check the description of the fitted rows."""
    named = all(digest.columns.keys() == set(cohort.variables) for digest in cohort.digests)
    require(named and cohort.weights.keys() <= {"frequency", "sample"}, "its cohort is wrong")


def factor(factor: Factor) -> None:
    """Check a factor."""
    require(1 <= factor.width <= MAX_COLUMNS, f"{factor.name!r} has an impossible width")
    if (levels := factor.levels) is not None:
        require(0 < len(set(levels)) == len(levels), f"{factor.name!r} repeats a level")


def causes(causes: Causes) -> None:
    """Check the codes of competing risks."""
    codes, wrong = [*causes.labels, causes.censored], "its causes are wrong"
    require(all(np.ndim(code) == 0 for code in codes) and len(set(codes)) == len(codes), wrong)
    require(len(causes.counts) == len(causes.labels) <= MAX_CAUSES, wrong)
    require(all(0 < count < np.inf for count in causes.counts), wrong)
    require(within(causes.place, len(causes.labels)), wrong)


def outcome(outcome: Outcome) -> None:
    """Check an outcome."""
    one_of(outcome.storage, ("float", "int", "bool", "category"))
    require(len(outcome.expressions) in _PARTS.get(outcome.kind, ()), "its response is wrong")
    if outcome.causes is not None or outcome.status is not None:
        require(outcome.kind == "Surv" and outcome.labels is None, "its response is wrong")
    if (labels := outcome.labels) is not None:
        require(1 < len(set(labels)) == len(labels), "its outcome's levels are wrong")


def block(block: Block) -> None:
    """Check that a block makes as many columns as it names."""
    wrong, widths = f"the columns of {block.term!r} are wrong", []
    require(0 < len(block.factors) == len(block.contrasts), wrong)
    if block.reference is not None:
        count = len(block.factors[0].levels or ())
        require(not block.omitted and not block.omitted_places, wrong)
        require(len(block.factors) == 1, wrong)
        require(0 <= block.reference < count == len(block.names) + 1, wrong)
        return
    for part, contrast in zip(block.factors, block.contrasts, strict=True):
        require((contrast is None) == (part.levels is None), wrong)
        require(contrast is None or len(contrast) == len(part.levels or ()), wrong)
        widths.append(part.width if contrast is None else contrast.shape[1])
    size, left_out = math.prod(widths), set(block.omitted_places)
    require(within(block.omitted_places, size) and len(left_out) == len(block.omitted), wrong)
    require(size == len(block.names) + len(left_out), wrong)


def margin(margin: Margin) -> None:
    """Check one parent of a smooth term."""
    shape, levels = margin.coefficients.shape, margin.factor.levels
    if margin.breaks is None:
        fits = levels is not None and shape[:-1] == (len(levels),)
    else:
        fits = levels is None and shape[:-1] == (4, margin.breaks.size - 1)
        fits = fits and margin.breaks.size > 1 and ascending(margin.breaks) and margin.unit > 0
    fits = fits and finite(margin.coefficients) and margin.roughness.shape[1] == margin.size > 0
    require(fits, f"the spline of {margin.factor.name!r} is wrong")


def smooth_block(block: SmoothBlock) -> None:
    """Check a smooth term's columns."""
    wrong, count = f"the columns of {block.term!r} are wrong", len(block.names)
    require(block.margins and block.picks.shape == (len(block.margins), count), wrong)
    require(all(within(p, m.size) for p, m in zip(block.picks, block.margins, strict=True)), wrong)
    require(block.roughness.shape[1] == count > 0, wrong)


def inputs(inputs: Inputs) -> None:
    """Check the inputs of a term of many parents."""
    owners, wrong = inputs.owners, "the parents of a term are wrong"
    require(owners.size == inputs.levels.size == inputs.origins.size == inputs.units.size, wrong)
    require(inputs.factors and all(factor.width == 1 for factor in inputs.factors), wrong)
    require(ascending(owners) and within(owners, len(inputs.factors)), wrong)
    require(finite(inputs.origins, inputs.units) and (inputs.units > 0).all(), wrong)


def learnt_block(block: LearntBlock) -> None:
    """Check that the products and bumps read inputs that exist, and make the named columns."""
    wrong, size = f"the columns of {block.term!r} are wrong", block.parents.owners.size
    products, surface, count = block.products, block.surface, len(block.products.inputs)
    require(
        products.inputs.shape == (count, MAX_DEGREE) and within(products.inputs + 1, size + 1),
        wrong,
    )
    require(
        products.ramps.shape == (count, MAX_DEGREE, 4) and not np.isnan(products.ramps).any(), wrong
    )
    require(within(surface.inputs, size) and surface.knots.shape == surface.positions.shape, wrong)
    require(surface.inputs.size == len(surface.knots) == len(surface.centres), wrong)
    require(all(knots.size and ascending(knots) for knots in surface.knots), wrong)
    roots, width = 1 if block.by is None else block.by.owners.size, len(block.names)
    require(
        roots and block.loadings.shape == (roots, count + surface.centres.shape[1], width), wrong
    )
    require(block.moments.shape == (count, 2**MAX_DEGREE) and finite(block.moments), wrong)
    require(block.precisions.size + block.doubts.size == width, wrong)
    require(len(block.background) == size and (block.background.shape[1] or not size), wrong)
    require(finite(block.loadings, block.background, surface.positions, surface.centres), wrong)
    sizes = np.r_[
        block.precisions, block.doubts, block.hidden_df, block.search_df, block.optimism - 1
    ]
    require(finite(sizes) and (sizes >= 0).all(), wrong)


def widened(covariance: Widened) -> None:
    """Check a covariance that allows for a search."""
    require(
        len(covariance.columns) == covariance.size and finite(covariance.columns),
        "a covariance is wrong",
    )


def summed(covariance: Summed) -> None:
    """Check a pooled covariance that is not held whole."""
    parts, factors = covariance.parts, covariance.factors
    fits = len(parts) == factors.size and all(part.size <= covariance.size for part in parts)
    require(fits and finite(factors), "a covariance is wrong")


def between(between: Between) -> None:
    """Check the variation between imputations."""
    fits = between.count > 1 and between.complete_df >= 1 and finite(between.deviations)
    require(fits, "its imputations are wrong")


def between_groups(between: BetweenGroups) -> None:
    """Check the variation between groups."""
    fits = between.terms.size == between.deviations.shape[1] and between.complete_df >= 1
    fits = fits and within(between.terms, between.absorbed.size)
    require(
        fits and finite(between.deviations, between.absorbed), "its degrees of freedom are wrong"
    )


def profile(profile: Profile) -> None:
    """Check the profile of a standard deviation."""
    fits = 0 < profile.values.size == profile.roots.size == profile.slopes.size
    fits = fits and finite(profile.values, profile.roots, profile.slopes)
    require(fits and (np.diff(profile.values) > 0).all(), "a profile is wrong")


def random_term(term: RandomTerm) -> None:
    """Check a term of random effects."""
    fits = term.groups and 0 < len(term.effects) == term.centre.size == term.unit.size
    require(
        fits and finite(term.centre, term.unit) and (term.unit > 0).all(), "a random term is wrong"
    )


def imputation(report: ImputationReport) -> None:
    """Check the account of the imputations."""
    fits = report.counts.keys() == report.models.keys() and report.counts and report.seed >= 0
    require(fits, "its imputations are wrong")


def strata(strata: Strata) -> None:
    """Check the strata."""
    possible = math.prod(len(part.levels or ()) for part in strata.factors)
    listed = strata.cells.size > 0 and (np.diff(strata.cells) > 0).all()
    require(listed and within(strata.cells, possible), "its strata are wrong")


def ramp(shape: Ramp) -> None:
    """Check a shape that is linear in a number."""
    require(finite(shape.low, shape.high) and shape.low < shape.high, "a shape's range is wrong")


def blend(shape: Blend) -> None:
    """Check that a shape mixes only curves that it has."""
    if shape.knots is None:
        fits = shape.factor.levels is not None and shape.degree == 0
    else:
        fits = shape.factor.levels is None and 1 <= shape.degree < shape.knots.size // 2
        fits = fits and ascending(shape.knots) and shape.knots[0] < shape.knots[-1]
    require(fits, f"the shape along {shape.factor.name!r} is wrong")


def predictors(predictors: Predictors) -> None:
    """Check the right side of a model."""
    count = sum(len(part.names) for part in (*predictors.shift.blocks, *predictors.scale.blocks))
    require(count <= MAX_PARAMS, "it has too many coefficients")
    require(
        sum(len(term.effects) for term in predictors.random) <= MAX_EFFECTS,
        "it has too many random effects",
    )
    require(all(part.reference is None for part in predictors.scale.blocks), "its scale is wrong")
    for term in predictors.smooths:
        centred = term.centre.size == (len(predictors.shift.names) if term.by is None else 0)
        require(term.parents and centred, f"the term {term.label!r} is wrong")


def counts(counts: RowCounts) -> None:
    """Check the counts of rows."""
    one_of(counts.weighting, ("", "frequency", "sample", "frequency and sample"))
    require(counts.used > 0 and 0 < counts.nobs < np.inf, "it counts no rows")


def penalties(penalty: Penalties) -> None:
    """Check a penalty."""
    wrong, count, n_contrasts = "its penalty is wrong", len(penalty.terms), len(penalty.contrasts)
    require(penalty.profiles.shape == (count, n_contrasts) and n_contrasts <= penalty.size, wrong)
    require(penalty.weights.size == penalty.automatic.size == count > 0, wrong)
    require(finite(penalty.contrasts, penalty.profiles, penalty.weights), wrong)
    if (effects := penalty.design_effects) is not None:
        require(effects.size == count and finite(effects) and (effects >= 1).all(), wrong)
    if (doubts := penalty.doubts) is not None:
        require(doubts.size == n_contrasts and finite(doubts) and (doubts >= 0).all(), wrong)


def dependence(dependence: Dependence) -> None:
    """Check a kind of covariance."""
    one_of(dependence.cov_type, COV_TYPES)
