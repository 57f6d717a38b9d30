"""How working models condition on the groups of random effects: by summaries of each group's rows.

Under a logit with an effect for each group, a group's counts of the arms are sufficient for that
effect (Arkhangelsky and Imbens 2024). So they adjust as an indicator of each group would, but add
no parameter that one group alone informs, and the jackknife over groups stays valid.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network
from tramdag_sm.rows.groups import group_codes, is_nested
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import factorize

_ADDED_ROWS = 0.2  # to each arm of a group, which keeps the logarithms finite


@dataclass(frozen=True, eq=False)
class Groups:
    """One grouping of some rows."""

    columns: tuple[str, ...]
    codes: Array
    sample: Sample

    @classmethod
    def each(cls, groupings: Iterable[tuple[str, ...]], sample: Sample) -> list["Groups"]:
        """Find each grouping in the ``sample``."""
        return [
            cls(columns, group_codes([sample.column(name) for name in columns]), sample)
            for columns in groupings
        ]

    @property
    def name(self) -> str:
        """As a formula has it."""
        return ":".join(self.columns)

    def splits(self, treatment: str) -> bool:
        """Whether the treatment varies within the groups, and is not assigned to whole ones."""
        return not is_nested(self.codes, factorize(self.sample.column(treatment))[0])

    def _counts(self, shares: Array) -> Array:
        """Add up ``shares``, which are rows by arms, to the groups' weighted numbers of rows."""
        weights, copies = self.sample.row_weights, self.sample.copies
        scale = np.bincount(self.codes, copies) / np.bincount(self.codes, weights)
        return np.transpose([scale * np.bincount(self.codes, weights * s) for s in shares.T])

    def shares(self, is_in: Array) -> Array:
        """Return each arm's share of each row's group. ``is_in`` is rows by arms."""
        counts = self._counts(is_in)
        return (counts / counts.sum(axis=1, keepdims=True))[self.codes]

    def log_odds(self, is_in: Array, chances: Array) -> Iterator[Array]:
        """Yield the groups' log odds of each arm: as observed, and as their covariates predict."""
        for shares in (is_in, chances):
            logs = np.log(self._counts(shares) + _ADDED_ROWS)[self.codes]
            yield from (logs[:, 1:] - logs[:, :1]).T

    def of_others(self, values: Array) -> Array:
        """Sum ``values`` over the other rows of each row's group."""
        return np.bincount(self.codes, values * self.sample.copies)[self.codes] - values


def groupings_of(network: Network, nodes: Iterable[str]) -> list[tuple[str, ...]]:
    """List the columns of each grouping of some nodes' random effects."""
    terms = (term for name in nodes for term in network.structures[name].predictors.random)
    return list(dict.fromkeys(tuple(term.groups) for term in terms))
