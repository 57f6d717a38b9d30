"""What a summary says of a weighting estimator, and of overlap."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import OVERLAP
from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.weighting.augmented import Cell, Estimator
from tramdag_sm.causal.weighting.linearisation import Linearisation
from tramdag_sm.causal.weighting.support import SMALL_GAP, ArmSums, Gap
from tramdag_sm.errors import literal

_FEW_EFFECTIVE, _FEW_IN_GAP = 30, 10  # rows
_TINY_GAP = 0.01  # a larger structural one is always reported


def _in_subgroup(query: EffectQuery, group: int) -> str:
    """Name a subgroup, if there are any."""
    labels = query.population.labels
    return "" if labels is None else f" in the subgroup {labels.tolist()[group]!r}"


def _remedy(query: EffectQuery, level: Any) -> str:
    """Say what to ask instead, where the arm of ``level`` is short of rows."""
    if not query.comparison.is_of_levels or query.comparison.held:
        return "Set values that such rows do take, as with a rule, or leave those rows out."
    options = [f"among={level!r}"] * (query.among != [level]) + ["among='overlap'"] * (
        query.among != OVERLAP
    )
    if query.comparison.levels in ([0, 1], [False, True]) and query.among != [level]:
        options[0] = f"among={'treated' if level else 'untreated'!r}"
    return (
        f"Ask for the effect {' or '.join(options)}, or keep only rows that could have been in "
        f"each arm; `plot_overlap({query.comparison.name!r})` shows them."
    )


def gap_note(
    query: EffectQuery, group: int, setting: str, share: float, is_wider: bool, level: Any
) -> str:
    """Word a gap."""
    return (
        f"Poor overlap: about {share:.0%} of the population{_in_subgroup(query, group)} is unlike "
        f"the rows with {setting}. For them the estimate is an extrapolation of the model"
        f"{', so its interval is widened' * is_wider}. {_remedy(query, level)}"
    )


def overlap_notes(
    query: EffectQuery,
    arms: Mapping[Cell, ArmSums],
    gaps: Mapping[Cell, Gap],
    sampling: Array,
    unseen: Array,
) -> Iterator[str]:
    """Word the worst gap or else the most uneven weights, and a short follow-up, if they matter.

    The variances from ``sampling`` and of what is ``unseen`` run by subgroup, target and scenario.
    """
    values, treatment = query.comparison.values, query.comparison.name
    sizes = np.bincount([group for group, _ in gaps], [gap.units for gap in gaps.values()])
    large, uneven, short = [], [], []
    for (group, s), arm in arms.items():
        # The errors are about those of a contrast.
        (share, structural, _), errors = gaps[group, s], 2 * np.abs(sampling[group]).mean(axis=1)
        is_doubled = (unseen[group, :, s] - arm.extrapolated**2 > errors).any()
        matters = share > 4 * SMALL_GAP or is_doubled or structural > _TINY_GAP
        if (matters and share * sizes[group] >= _FEW_IN_GAP) or structural > SMALL_GAP:
            large.append((share, group, s))
        size, count = arm.effective_rows, arm.powers[0]
        if size < min(_FEW_EFFECTIVE, count / 4) or (size < count / 10 and not query.among):
            uneven.append((size, count, group, s))
        if (4 * arm.extrapolated**2 > errors).any():
            short.append((group, s))
    if large:
        share, group, s = max(large)
        yield gap_note(query, group, f"{treatment} = {literal(values[s])}", share, True, values[s])
    elif uneven:
        size, count, group, s = min(uneven)
        yield (
            f"Poor overlap: after weighting, the {count:,.0f} rows with {treatment} = "
            f"{literal(values[s])}{_in_subgroup(query, group)} have an effective sample size of "
            f"only {size:,.0f}. " + _remedy(query, values[s])
        )
    for group, s in short[:1]:
        rows = f"{treatment} = {literal(values[s])}{_in_subgroup(query, group)}"
        fact, remedy = (
            f"The follow-up of some or all rows with {rows} ends before",
            "an earlier time",
        )
        if query.options.quantile is not None:
            fact, remedy = f"Too few rows with {rows} are seen beyond", "a more central quantile"
        yield (
            f"{fact} the point asked about. There the estimate is an extrapolation of the model, "
            f"so its interval is widened. Ask about {remedy}."
        )


def describe_estimator(query: EffectQuery, estimator: Estimator, found: Linearisation) -> str:
    outcome, propensity = estimator.estimand.plan.outcome, estimator.propensity
    weights = f"the propensity model for {propensity.treatment} is correct"
    if estimator.censoring is not None:
        weights = f"the models for {propensity.treatment} and for censoring are both correct"
    note = f"Estimator: inverse-probability weighting (IPW). It is consistent if {weights}."
    if estimator.name == "augmented":
        note = (
            "Estimator: augmented inverse-probability weighting (AIPW). It is doubly robust: "
            f"consistent if the outcome model for {outcome} is correct, or if {weights}."
        )
    note += f" Propensity scores come from {propensity.describe()}."
    if estimator.effects.jacobians:
        note += " The outcome model is conditional on the groups' predicted effects."
    if len(found.values) > 1 or len(estimator.arms) > 6:
        return note
    sizes = [
        f"{arm.effective_rows:,.0f} of {arm.powers[0]:,.0f} "
        f"with {propensity.treatment} = {literal(value)}"
        for value, arm in zip(query.comparison.values, found.arms.values(), strict=True)
    ]
    return f"{note} Effective sample sizes: {', '.join(sizes)}."
