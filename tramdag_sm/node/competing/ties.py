"""How often the causes tie.

Those who fail by one cause cannot fail by another at the same time. So ties correlate the causes'
estimates, which their separate likelihoods do not show, and a sandwich does.
"""

from functools import partial

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.source import RowSource

_HEAVY = 0.04  # about the share of an incidence's variance that is left out


def _counts(outcome: Outcome, atoms: Array, part: Sample) -> Array:
    """Count, at each of ``atoms``, the cause's events, the other causes', and the rows at risk."""
    response, weights = outcome.response(part.table), part.copies

    def by_next_atom(times: Array, flags: Array | bool = True) -> Array:
        return np.bincount(atoms.searchsorted(times, "right"), weights * flags, atoms.size + 1)

    is_own, is_tied = response.upper < np.inf, np.isin(response.lower, atoms)
    is_other = (outcome.cause_places(part.table) >= 0) & ~is_own
    entry = np.full(weights.size, -np.inf) if response.entry is None else response.entry
    at_risk = (by_next_atom(entry) - by_next_atom(response.lower)).cumsum()[:-1]
    events = (by_next_atom(response.lower, flags & is_tied)[1:] for flags in (is_own, is_other))
    return np.array([*events, at_risk])


def ties_are_heavy(structure: Structure, rows: RowSource) -> bool:
    """Whether the other causes take much of the risk set at the times of this one's events."""
    if not (structure.outcome.causes and structure.is_discrete):
        return False
    own, others, at_risk = rows.reduce(partial(_counts, structure.outcome, structure.atoms))
    return bool(own @ (others / np.maximum(at_risk, 1e-300)) > _HEAVY * own.sum())
