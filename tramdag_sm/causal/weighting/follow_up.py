"""The part of an arm's answer that lies after the follow-up of rows like its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.weighting.augmented import Terms
from tramdag_sm.causal.weighting.censoring import Censoring
from tramdag_sm.causal.weighting.support import Features

_EXPECTED = 3.0  # rows that should have been followed to the horizon, in a region that has none


def _reaches(ends: Array, features: Features, rows: Array) -> Iterator[Array]:
    """Yield, by rows, the last time seen in the arm, in each level, and beyond each number."""
    yield np.full(ends.size, ends.max())
    for codes, count in features.categories:
        np.maximum.at(last := np.full(count, -np.inf), codes[rows], ends)
        yield last[codes[rows]]
    for numbers in features.numbers:
        values, codes = np.unique(numbers[rows], return_inverse=True)
        np.maximum.at(last := np.full(values.size, -np.inf), codes, ends)
        yield np.maximum.accumulate(last)[codes]
        yield np.maximum.accumulate(last[::-1])[::-1][codes]


def _after(outcome: Any, target: Any, reach: Array) -> Array:
    """Return what the model's events after each row's ``reach`` add to the target."""
    _, at, drops = target.steps(reach.min(keepdims=True))
    alive = outcome.probability(lambda y: 1.0 * (y > reach), reach[None], None)[0]
    return ((alive[:, None] - outcome.sf(at)) * (at > reach[:, None])) @ drops


def extrapolated(
    censoring: Censoring, targets: Sequence[Any], arm: Terms, copies: Array, features: Features
) -> Array:
    """Return, for each target, the most that the model adds beyond one region's follow-up."""
    found, table = np.zeros(len(targets)), censoring.table.take(arm.rows)
    if not arm.rows.size:
        return found
    response = censoring.outcome.outcome.response(table)
    outcome: Any = censoring.outcome.conditional(table, censoring.fitted)
    horizons = np.array([target.horizon for target in targets])
    alive = outcome.sf(horizons) * copies[:, None]
    reached = copies @ (response.lower[:, None] >= horizons)
    for reach in _reaches(response.lower, features, arm.rows):
        for t, target in enumerate(targets):
            short = np.flatnonzero(reach < horizons[t])
            is_shunned = alive[short, t].sum() * reached[t] > _EXPECTED * alive[:, t].sum()
            if (is_shunned or not reached[t]) and np.isinf(response.upper[short]).any():
                added = arm.weights[short] @ _after(outcome.take(short), target, reach[short])
                found[t] = max(found[t], abs(added) / arm.weights.sum())
    return found
