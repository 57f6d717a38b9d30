"""The part of an arm's answer that lies after the follow-up of rows like its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.weighting.augmented import Terms
from tramdag_sm.causal.weighting.censoring import Censoring
from tramdag_sm.causal.weighting.support import Features
from tramdag_sm.formula.outcome import Response
from tramdag_sm.node.competing.conditional import CompetingConditional

_STARTS = 64  # the times from which competing risks are followed on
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


def _survival(response: Response, copies: Array) -> float:
    """Return Nelson and Aalen's survival, up to where only a few rows are left."""
    codes = np.unique(response.lower, return_inverse=True)[1]
    at_risk = np.bincount(codes, copies)[::-1].cumsum()[::-1]
    events = np.bincount(codes, copies * np.isfinite(response.upper))
    return float(np.exp(-(events / at_risk)[at_risk > 2].sum()))


def _failing(outcome: Any, reach: Array, at: Array) -> Array:
    """Return the model's risk by ``at`` from each row's ``reach``: causes by rows by times."""
    if not isinstance(outcome, CompetingConditional):
        alive = outcome.probability(lambda y: 1.0 * (y > reach), reach[None], None)[0]
        return 1 - np.minimum(outcome.sf(at) / np.maximum(alive, 1e-200)[:, None], 1.0)[None]
    starts = np.unique(np.quantile(reach, np.linspace(0, 1, _STARTS), method="lower"))
    own = np.arange(reach.size), starts.searchsorted(reach, "right") - 1
    passed = outcome.incidence(starts)[:, own[0], own[1], None]
    return np.maximum(outcome.incidence(at) - passed, 0.0) / np.maximum(1 - passed.sum(0), 1e-10)


def _error(outcome: Any, target: Any, reach: Array, origin: float) -> Array:
    """Return the error for those who outlive ``reach``: the model's whole part, or towards a bound.

    At worst they all fail at once. That is phased in with the share of the time that is not seen.
    """
    _, at, drops = target.steps(reach.min(keepdims=True))
    drops = np.atleast_2d(drops)[..., None]
    added = (_failing(outcome, reach, at) @ drops).sum(axis=0)[:, 0]
    worst = np.abs(((at > reach[:, None]) @ drops)[..., 0] - added).max(axis=0)
    unseen = np.minimum(2 * (target.horizon - reach) / (target.horizon - origin), 1.0)
    return np.maximum(np.abs(added), unseen * worst / 1.96)


def extrapolated(
    censoring: Censoring, targets: Sequence[Any], arm: Terms, copies: Array, features: Features
) -> Array:
    """Return each target's greatest error from one region whose follow-up ends too early."""
    found, table = np.zeros(len(targets)), censoring.table.take(arm.rows)
    if not arm.rows.size:
        return found
    response, origin = censoring.outcome.outcome.response(table), min(censoring.times[0], 0.0)
    outcome: Any = censoring.outcome.conditional(table, censoring.fitted)
    horizons = np.array([target.horizon for target in targets])
    reached = copies @ (response.lower[:, None] >= horizons)
    followed = reached / np.maximum(copies @ outcome.sf(horizons), 1e-200)
    for reach in _reaches(response.lower, features, arm.rows):
        for t, target in enumerate(targets):
            short = np.flatnonzero(reach < horizons[t])
            too_few = reached[t] and followed[t] * copies[short].sum() <= _EXPECTED
            if too_few or not np.isinf(response.upper[short]).any():
                continue
            # The model may not know that a region's rows end in events, so ask the rows.
            some, alive = outcome.take(short), _survival(response.take(short), copies[short])
            staying = 1 - _failing(some, reach[short], horizons[[t]]).sum(axis=0)[:, 0]
            expected = alive * copies[short] @ staying
            if not reached[t] or expected * followed[t] > _EXPECTED:
                error = arm.weights[short] @ _error(some, target, reach[short], origin)
                found[t] = max(found[t], alive * error / arm.weights.sum())
    return found
