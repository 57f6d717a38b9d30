"""A checked request for one kind of prediction, which knows how to compute it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.forms import sparse_forms
from tramdag_sm.node.newdata import NewRows
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks

#: From a critical value to the lower and upper ends of intervals, laid out like the predictions.
Ends = Callable[[float], tuple[Array, ...]]
_DENSE_CELLS = 65_536  # of a Jacobian, which stay in the cache


@dataclass(frozen=True, eq=False)
class Variances:
    """From derivatives in the parameters, a row for each quantity, to the quantities' variances."""

    #: Does that through a covariance that may be too large to form.
    implicit: Callable[[Any], Array]
    #: The covariance, if forming it pays.
    matrix: Array | None = None

    def __call__(self, jacobian: Any) -> Array:
        """Return the variances. Absent last columns are zeros."""
        if self.matrix is None:
            return self.implicit(jacobian)
        (n_rows, width), total = jacobian.shape, np.empty(jacobian.shape[0])
        if sparse.issparse(jacobian):
            rows = jacobian.tocsr()
            sparse_forms(self.matrix, rows.data, rows.indices, rows.indptr, total)
            return np.maximum(total, 0.0)
        for block in row_blocks(n_rows, _DENSE_CELLS // (width + 1) + 1):
            products = jacobian[block] @ self.matrix[:width, :width]
            total[block] = np.einsum("rk,rk->r", products, jacobian[block])
        return np.maximum(total, 0.0)


@dataclass(frozen=True)
class Request(ABC):
    """Predictions are rows by ``at``, or one column. Quantiles are the outcome's numbers."""

    structure: Structure
    which: str
    #: Probabilities, or the outcome's numbers. None for each row's own outcome, and for
    #: the kinds that take no ``at``.
    at: Array | None
    #: The result's column labels, or None if it is one value per row.
    labels: list[Any] | None

    @classmethod
    @abstractmethod
    def read(cls, structure: Any, which: str | None, at: Any) -> "Request":
        """Check ``which`` and ``at`` against the model."""

    @abstractmethod
    def values(self, rows: Any, table: Table) -> Array:
        """Predict from the `Conditional` distribution of the rows of ``table``."""

    @abstractmethod
    def errors(
        self, rows: Any, table: Table, values: Array, variances: Variances
    ) -> tuple[Array, Ends | None]:
        """Return the standard errors, and the intervals unless they follow from those."""

    @abstractmethod
    def summed_jacobian(self, rows: Any, table: Table, values: Array, weights: Array) -> Any:
        """Differentiate the column sums of ``weights * values``: columns by parameters."""

    def summed_jacobians(
        self, rows: Any, table: Table, values: Array, weights: Array, factors: Array
    ) -> Array:
        """Stack `summed_jacobian`, with the rows' weights times each row of ``factors``."""
        each = (self.summed_jacobian(rows, table, values, weights * f[:, None]) for f in factors)
        return np.array([one.toarray() if sparse.issparse(one) else one for one in each])

    @property
    @abstractmethod
    def range(self) -> tuple[Any, Any]:
        """The least and greatest value that a prediction can take."""

    @property
    def needs_outcome(self) -> bool:
        """Whether it is evaluated at each row's own outcome."""
        return False

    @property
    def times(self) -> Array | None:
        """The outcome's numbers up to which it reads a curve, if they were given."""
        return None

    @property
    def width(self) -> int:
        """The number of columns."""
        return 1 if self.at is None else self.at.size

    def label(self, rows: NewRows, values: Array) -> Any:
        """Lay predictions out like the rows, with an ordinal outcome's quantiles as levels."""
        columns: Any = list(values.T)
        if as_levels := self.which == "quantile" and not self.structure.outcome.is_quantity:
            columns = [self.structure.to_column(column) for column in columns]
        if self.labels is None:
            return rows.series(columns[0], self.which)
        frame = rows.frame(dict(enumerate(columns)) if as_levels else values)
        frame.columns = self.labels
        return frame

    def require_smooth(self, purpose: str) -> None:
        """Refuse quantiles that move in steps."""
        if self.which == "quantile" and self.structure.atoms.size:
            raise ValueError(
                f"The quantiles of {self.structure.outcome.name!r} stick at its point masses, so "
                f"{purpose} has no standard error. Use which='cdf' or 'prob'."
            )
