"""The predictions of competing risks."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice
from tramdag_sm.node.competing.conditional import CompetingConditional
from tramdag_sm.node.competing.structure import CompetingStructure
from tramdag_sm.node.request import Request, Variances
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks

BY_CAUSE = ("incidence", "time_lost")
_KINDS = (*BY_CAUSE, "sf", "cdf", "rmst")
_CELLS = 4_000_000  # of a Jacobian, held at once


@dataclass(frozen=True)
class CompetingRequest(Request):
    """Each kind is a constant plus a combination of the causes' incidences or their integrals."""

    structure: CompetingStructure
    #: The times, once for each combination.
    at: Array
    #: Columns by causes.
    factors: Array

    @classmethod
    def read(
        cls, structure: CompetingStructure, which: str | None, at: Any, cause: Any = None
    ) -> "CompetingRequest":
        which, causes = which or "incidence", structure.causes
        check_choice("which, for competing risks:", which, _KINDS)
        if at is None or not np.size(at):
            raise ValueError(f"which={which!r} needs one time or several, as `at=`.")
        given = [at] if np.ndim(at) == 0 else list(at)
        times, labels = structure.horizons(given, "`at`"), None if np.ndim(at) == 0 else given
        if which not in BY_CAUSE:
            if cause is not None:
                raise ValueError(
                    f"which={which!r} is of the time to any cause. For one, use which='incidence'."
                )
            factors = np.full((times.size, len(causes.labels)), 1.0 if which == "cdf" else -1.0)
            return cls(structure, which, times, labels, factors)
        places = causes.chosen(cause)
        columns: Any = labels
        if cause is None or np.ndim(cause):
            columns = pd.Index([causes.labels[k] for k in places], name=causes.name)
            if labels is not None:
                pairs = product(columns, labels)
                columns = pd.MultiIndex.from_tuples(pairs, names=[causes.name, "at"])
        factors = np.eye(len(causes.labels))[places].repeat(times.size, axis=0)
        return cls(structure, which, np.tile(times, len(places)), columns, factors)

    @property
    def _integrates(self) -> bool:
        return self.which in ("time_lost", "rmst")

    def values(self, rows: CompetingConditional, table: Table) -> Array:
        if self.which == "sf":  # a difference would lose the digits of its tail
            return rows.sf(self.at)
        times, columns = np.unique(self.at, return_inverse=True)
        curves = rows.incidence(times, self._integrates)[..., columns]
        found = np.einsum("krc,ck->rc", curves, self.factors)
        return found + self.at if self.which == "rmst" else found

    def _jacobian(self, rows: CompetingConditional, column: int, weights: Any) -> Array:
        factors = self.factors[column, :, None, None]
        return rows.incidence_sum(self.at[[column]], factors, weights, self._integrates)[1]

    def errors(
        self, rows: CompetingConditional, table: Table, values: Array, variances: Variances
    ) -> tuple[Array, None]:
        se = np.empty(values.shape)
        for block in row_blocks(rows.n_rows, _CELLS // self.structure.n_params + 1):
            part = rows.take(block)
            each = sparse.csc_array(sparse.identity(part.n_rows))
            for column in range(self.width):
                se[block, column] = np.sqrt(variances(self._jacobian(part, column, each)))
        return se, None

    def summed_jacobian(
        self, rows: CompetingConditional, table: Table, values: Array, weights: Array
    ) -> Array:
        columns = np.broadcast_to(weights, values.shape).T
        return np.array([self._jacobian(rows, *column) for column in enumerate(columns)])

    @property
    def times(self) -> Array:
        return self.at

    @property
    def range(self) -> tuple[Any, Any]:
        if not self._integrates:
            return 0.0, 1.0
        start = np.minimum(self.structure.grid.times[0], self.at)
        return (start, self.at) if self.which == "rmst" else (0.0, self.at - start)
