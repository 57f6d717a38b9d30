"""Which rows share which of the standard normal variables behind the random effects.

The variables of a row are put in order. First comes a *chain*, from the outermost groups to the
innermost, in which each level lies within the one before; correlated effects are levels with the
same groups. Whatever crosses the chain comes after it. Rows are sorted by the chain, so each of its
groups is a run of rows. A *unit* is a set of rows that shares no variable with the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.rows.groups import is_nested

#: The most variables of a row that quadrature integrates over.
MAX_DEPTH = 3


def chain_of(groupings: Sequence[Array]) -> list[int]:
    """List the terms of the chain, which ends in the one that has most groups."""
    chain: list[int] = []
    for k in sorted(range(len(groupings)), key=lambda k: (groupings[k].max(), k), reverse=True):
        if not chain or is_nested(groupings[chain[0]], groupings[k]):
            chain.insert(0, k)
    return chain


def run_starts(codes: Array) -> Array:
    """Return where each run of equal codes starts."""
    return np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))


@dataclass(frozen=True, eq=False)
class Grouping:
    """The variables of sorted rows. All variables are numbered, level by level."""

    #: For each sorted row, its place among those given.
    order: Array
    #: For each of the model's effects, its level.
    position: Array
    #: Each row's variable: levels by rows.
    variables: Array
    #: Where each level's variables start, and then their number.
    offsets: Array
    #: The number of levels in the chain.
    depth: int
    #: The sample weight of each variable's group, which is a power on its integral.
    powers: Array

    @classmethod
    def of(
        cls,
        groupings: Sequence[Array],
        effects: Sequence[int],
        weights: Array | None,
        sampling: Array | None,
    ) -> "Grouping":
        """Arrange terms with so many ``effects``. ``sampling`` is a factor of ``weights``."""
        chain = chain_of(groupings)
        terms = chain + [k for k in range(len(groupings)) if k not in chain]
        order = np.lexsort([groupings[k] for k in reversed(chain)])
        codes, powers, firsts = list[Array](), list[Array](), [0, *accumulate(effects)]
        for k in terms:
            own = groupings[k][order]
            own = np.append(0, np.cumsum(own[1:] != own[:-1])) if k in chain else own
            power = np.ones(own.max() + 1)
            if weights is not None and sampling is not None:
                # Within a group, the weights then add up to its effective size (Pfeffermann 1998).
                power = np.bincount(own, (weights * sampling)[order]) / np.bincount(
                    own, weights[order]
                )
            codes, powers = codes + [own] * effects[k], powers + [power] * effects[k]
        offsets = np.array([0, *accumulate(map(len, powers))])
        position = np.concatenate([np.arange(firsts[k], firsts[k + 1]) for k in terms]).argsort()
        depth, variables = sum(effects[k] for k in chain), np.array(codes) + offsets[:-1, None]
        return cls(order, position, variables, offsets, depth, np.concatenate(powers))

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.powers.size

    @property
    def is_crossed(self) -> bool:
        """Whether some levels lie outside the chain. Then all rows count as one unit."""
        return self.depth < len(self.variables)

    @property
    def takes_quadrature(self) -> bool:
        """Whether the integral splits into nested ones, and those are few enough."""
        return not self.is_crossed and self.depth <= MAX_DEPTH

    def level(self, k: int) -> slice:
        """Return one level's variables."""
        return slice(self.offsets[k], self.offsets[k + 1])

    @cached_property
    def firsts(self) -> list[Array]:
        """For each level of the chain, the first row of each group."""
        return [run_starts(codes) for codes in self.variables[: self.depth]]

    @cached_property
    def ancestors(self) -> list[Array]:
        """For each level of the chain, its groups' variables at the levels up to their own."""
        return [self.variables[: k + 1, firsts] for k, firsts in enumerate(self.firsts)]

    @cached_property
    def children(self) -> list[Array]:
        """For each level of the chain but the last, each group's first child."""
        return [run_starts(ancestors[-2]) for ancestors in self.ancestors[1:]]

    @cached_property
    def unit_of_row(self) -> Array:
        """Each row's unit."""
        return self.variables[0] * (not self.is_crossed)

    @cached_property
    def unit_of_variable(self) -> Array:
        """Each variable's unit."""
        if self.is_crossed:
            return np.zeros(self.size, int)
        return np.concatenate([ancestors[0] for ancestors in self.ancestors])

    @cached_property
    def crossings(self) -> tuple[Array, Array, Array]:
        """The pairs of a variable and a crossed one that share a row, as a sparse matrix's entries.

        Returns each pair's place, by level, crossed level and row; the columns; and the row starts.
        """
        start = self.offsets[self.depth]
        pairs = self.variables[:, None] * self.size + self.variables[self.depth :]
        distinct, places = np.unique(pairs.ravel(), return_inverse=True)
        rows, columns = np.divmod(distinct, self.size)
        return places, columns - start, rows.searchsorted(np.arange(self.size + 1))

    def shift(self, loadings: Array, values: Array) -> Array:
        """Return what the variables' ``values`` add to each row, given its ``loadings``."""
        return (loadings * values[self.variables]).sum(axis=0)

    def collect(self, terms: Array) -> Array:
        """Add up ``terms``, which are levels by rows, by variable."""
        return np.bincount(self.variables.ravel(), terms.ravel(), self.size)
