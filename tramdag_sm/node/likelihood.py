"""The likelihood of encoded rows: parameters in, sums out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array, Result
from tramdag_sm.node.covariates import Covariates
from tramdag_sm.optimize.newton import Geometry
from tramdag_sm.optimize.sums import INFORMATION, Sums
from tramdag_sm.threads import row_blocks

Self = TypeVar("Self", bound="Likelihood")


class Likelihood(ABC):
    """Rows in memory under a model. The coefficients come first, and then the baseline."""

    covariates: Covariates
    weights: Array | None
    #: Whether it is a sum over rows, so that any block of them can be taken by itself.
    has_independent_rows = True
    #: Whether it is a partial likelihood, which does not fit its baseline.
    is_partial = False

    @property
    @abstractmethod
    def geometry(self) -> Geometry:
        """The constraints on the parameters."""

    @property
    def variances(self) -> slice:
        """The places of the parameters of any random effects."""
        return slice(0)

    @abstractmethod
    def evaluate(self, params: Array, order: int = INFORMATION) -> Sums:
        """Sum the log-likelihood, and its derivatives up to ``order``, over the rows."""

    @abstractmethod
    def take(self: Self, rows: Array | slice, factor: Array | None = None) -> Self:
        """Select rows, multiplying their weights by ``factor``."""

    @abstractmethod
    def row_values(self, params: Array) -> Array:
        """Return each row's weighted log-likelihood."""

    @abstractmethod
    def row_scores(self, params: Array) -> sparse.csr_array:
        """Return each row's weighted score: rows by parameters."""

    @abstractmethod
    def shift_derivatives(self, params: Array) -> tuple[Array, Array]:
        """Return the weighted scores of the rows' shifts, equations by rows; and their information.

        Over several equations the information is the mean.
        """

    @abstractmethod
    def gram(self) -> Array:
        """Sum the weighted products of the design's columns and, last, the strata's indicators."""

    def exact_sums(self, params: Array) -> Sums:
        """As `evaluate`, whose information may be an approximation that will do for a solver."""
        return self.evaluate(params)

    def without_covariates(self) -> "Likelihood":
        """Return the empty model's likelihood."""
        raise NotImplementedError

    def blocks(self, size: int = 32_768) -> list[slice]:
        """Cut the rows into blocks whose scores can be found apart."""
        n_rows = self.covariates.n_rows
        return row_blocks(n_rows, size if self.has_independent_rows else n_rows)

    def cells(self) -> list[Array]:
        """Code the parts of the baseline that each row informs, so that a subsample has all."""
        return []

    def free_scores(self, params: Array) -> Any:
        """As `row_scores`, in the leading parameters that a solver moves."""
        return self.row_scores(params)

    def score_products(self, params: Array, counts: Array | None) -> Array | None:
        """Sum the outer products of the rows' scores, if that can be done without forming them."""
        return None

    def completed(self, params: Array, random: np.random.Generator | None = None) -> Array:
        """Return a solver's ``params``, with any that follow from the others filled in or drawn."""
        return params

    def unweighted(self: Self) -> Self:
        """Return the likelihood with every weight set to one."""
        return replace(self, weights=None)  # type: ignore[type-var]

    @property
    def mean_offset(self) -> float:
        """The rows' mean offset."""
        return 0.0 if self.covariates.offset is None else self.covariates.offset.mean()

    def reduce(self: Self, function: Callable[[Self], Result]) -> Result:
        """Apply ``function``, as partitioned rows do to the likelihood of each partition."""
        return function(self)

    def mapped(self: Self, change: Callable[[Self], Self]) -> Self:
        """Apply ``change``, as partitioned rows do to the likelihood of each partition."""
        return change(self)
