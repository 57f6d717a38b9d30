"""Which values of an outcome are point masses."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.marginal import Tally

# A heap is a value with this share of the rows and this many: (4%, 5) or (2%, 30).
_HEAPS = ((0.04, 5), (0.02, 30))


def _on_lattice(values: Array) -> bool:
    """Whether the values are whole multiples of one step, as counts in any unit are."""
    gaps = np.diff(values)
    steps = gaps / gaps.min()
    return bool(steps.sum() <= 50 * values.size and np.abs(steps - steps.round()).max() < 1e-2)


def _end_heaps(counts: Array) -> Array | None:
    """Flag a floor or a top code that is small, but stands out from its neighbours.

    Its rows may lie any distance beyond it, so even a few can pull on the coefficients.
    """
    ends = [(0, counts[1:11]), (-1, counts[-11:-1])]
    heaped = [end for end, near in ends if counts[end] >= max(5, 2.5 * near.max())]
    if not heaped or counts.size < 20:
        return None
    atoms = np.zeros(counts.size, bool)
    atoms[heaped] = True
    return atoms


def find_atoms(events: Tally, force: bool, small_ends: bool) -> Array | None:
    """Flag the distinct values that are point masses, or return None if ties are slight.

    Heaps among otherwise distinct values (zeros, a top code) are point masses within a
    continuous outcome. If the other values are counts or mostly tied too, all are.
    ``small_ends`` also looks for smaller heaps at the two extremes.
    """
    counts = events.counts
    total = counts.sum()
    least = min(max(share * total, rows) for share, rows in _HEAPS)
    if counts.size > 2 and counts.max() < least:
        if force:
            return np.ones(counts.size, bool)
        return _end_heaps(counts) if small_ends and max(counts[0], counts[-1]) >= 5 else None
    heaps = counts >= least
    if events.is_sketch:
        return heaps
    # Distinct values, not rows, vote: repeating every row changes nothing.
    rest = counts[~heaps]
    if rest.size < 10 or (rest > rest.min()).mean() > 0.3 or _on_lattice(events.values):
        return np.ones(counts.size, bool)
    return heaps
