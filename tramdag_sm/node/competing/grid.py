"""The times at which the causes' hazards are compared.

They depend on the models alone, so an answer at one time does not depend on which others are
asked for, and answers from separate calls add up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.node.structure import Structure

_MOST_STEPS = 512  # beyond this many, neighbouring steps of a baseline share a cell
_CELLS = 96  # of equal width, and as many that follow the knots
#: Shares of the follow-up near its start, where hazards may be steep; and multiples beyond it.
_EARLY = 2.0 ** -np.r_[np.arange(2, 10, 0.25), np.arange(10, 30)]
_LATE = 2.0 ** np.r_[np.arange(0, 2, 1 / 32), np.arange(2, 6, 0.125), np.arange(6, 40, 0.5)]


class Grid(NamedTuple):
    """Cells that each end at one of ``times``. The first starts at minus infinity."""

    times: Array
    #: Flags the cells that hold only a point mass, at their end.
    is_atom: Array

    @classmethod
    def of(cls, causes: Sequence[Structure]) -> "Grid":
        """Give each point mass a cell, and cut the time between them finely."""
        each = (np.setdiff1d(cause.atoms, _unshared(cause)) for cause in causes)
        atoms = np.unique(np.concatenate(list(each)))
        marks = [cause.landmarks for cause in causes if cause.landmarks.size]
        if not marks and atoms.size <= _MOST_STEPS:
            return cls(atoms, np.ones(atoms.size, bool))
        knots = np.unique(np.concatenate([atoms, *(found[1:] for found in marks)]))
        lowest = min((found[0] for found in marks), default=knots[0])
        start = min(lowest if np.isfinite(lowest) else 0.0, knots[0])
        last = min(cause.follow_up for cause in causes)
        span = max(knots[-1], last if np.isfinite(last) else knots[-1]) - start
        count = _CELLS if marks else 2 * _CELLS
        places = np.linspace(0, knots.size - 1, count + 1)
        shares = [np.linspace(0, 1, count + 1), *[_EARLY, _LATE] * bool(marks)]
        shares += [-shares[0], -_LATE[:96]] * bool(np.isinf(lowest))
        times = np.append(
            start + span * np.concatenate(shares), np.interp(places, np.arange(knots.size), knots)
        )
        if atoms.size > _MOST_STEPS:
            closings = np.concatenate([cause.closings for cause in causes])
            atoms = np.union1d(atoms[[0, -1]], closings[closings < atoms[-1]])
        times = np.unique(np.concatenate([times, atoms, np.nextafter(atoms, -np.inf)]))
        return cls(times, np.isin(times, atoms))


def _unshared(cause: Structure) -> Array:
    """Return the closings that are no event time of another stratum: those beyond follow-up."""
    return cause.closings[cause.closings > cause.follow_up]
