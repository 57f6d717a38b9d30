"""The predictions of a multinomial logit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice
from tramdag_sm.models.multinomial.conditional import MultinomialConditional
from tramdag_sm.models.multinomial.structure import MultinomialStructure
from tramdag_sm.node.request import Request, Variances
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks, thread_map

_ORDERED_KINDS = (
    "mean",
    "quantile",
    "cdf",
    "sf",
    "pdf",
    "logpdf",
    "hazard",
    "cumhazard",
    "rmst",
    "trafo",
)
_CELLS = 250_000  # rows times parameters, differentiated at once


@dataclass(frozen=True)
class MultinomialRequest(Request):
    """The probabilities of the levels ``at``, or their log odds. See the base class."""

    at: Array

    @classmethod
    def read(cls, structure: MultinomialStructure, which: str | None, at: Any) -> Request:
        which = which or "prob"
        if which in _ORDERED_KINDS:
            structure.require_order(f"which={which!r}")
        check_choice("which", which, ("prob", "linear"))
        if at is None:
            at = structure.levels if which == "prob" else structure.equations
        given = list(at) if np.ndim(at) else [at]
        return cls(structure, which, structure.to_numbers(given), given if np.ndim(at) else None)

    @property
    def range(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.which == "prob" else (-np.inf, np.inf)

    def values(self, rows: MultinomialConditional, table: Table) -> Array:
        return (rows.chances if self.which == "prob" else rows.log_odds)[:, self.at.astype(int)]

    def _slopes(self, rows: MultinomialConditional, number: float) -> Array:
        """Differentiate one column of the predictions in the log odds."""
        is_level = rows.by_odds(1.0 * (self.structure.atoms == number)[None])
        if self.which == "linear":
            return np.broadcast_to(is_level, (is_level.size, rows.n_rows))
        return (is_level - rows.odds_chances) * rows.chances[:, int(number)]

    def errors(
        self, rows: MultinomialConditional, table: Table, values: Array, variances: Variances
    ) -> tuple[Array, None]:
        errors = np.empty_like(values)

        def fill(block: slice) -> None:
            part = rows.take(block)
            slopes = [self._slopes(part, number) for number in self.at]
            if variances.matrix is None or part.covariates.levels is not None:
                found = [variances(part.odds.row_jacobian(each)) for each in slopes]
            else:
                of_odds = part.odds.covariances(variances.matrix)
                found = [(np.einsum("jkr,kr->jr", of_odds, s) * s).sum(axis=0) for s in slopes]
            errors[block] = np.sqrt(np.maximum(found, 0.0)).T

        size = _CELLS // max(rows.params.size, rows.odds.count**2) + 1
        list(thread_map(fill, row_blocks(rows.n_rows, size)))
        return errors, None

    def summed_jacobian(
        self, rows: MultinomialConditional, table: Table, values: Array, weights: Array
    ) -> sparse.csr_array:
        columns = zip(self.at, np.broadcast_to(weights, values.shape).T, strict=True)
        sums = [rows.odds.summed_jacobian(self._slopes(rows, y) * w) for y, w in columns]
        return sparse.csr_array(np.array(sums))

    def summed_jacobians(
        self,
        rows: MultinomialConditional,
        table: Table,
        values: Array,
        weights: Array,
        factors: Array,
    ) -> Array:
        columns = zip(self.at, np.broadcast_to(weights, values.shape).T, strict=True)
        slopes = (self._slopes(rows, y) * w for y, w in columns)
        sums = [[rows.odds.summed_jacobian(each * f) for f in factors] for each in slopes]
        return np.stack(sums, axis=1)
