"""The outcome's distribution in each of some rows: all that queries know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.formula.outcome import Response
from tramdag_sm.node.covariates import Covariates

Self = TypeVar("Self", bound="Conditional")


class Conditional(ABC):
    """The distribution given each row's covariates. Outcomes are the structure's numbers.

    Gradients are in the internal parameters. They are those of a sum under ``weights``, and
    zero without them.
    """

    params: Array
    covariates: Covariates
    n_rows: int

    @abstractmethod
    def take(self: Self, rows: Array | slice) -> Self:
        """Select rows, which may repeat."""

    @abstractmethod
    def masses(self, atoms: Array) -> Array:
        """Return P(Y = atom): rows by atoms."""

    @abstractmethod
    def probability(
        self, truth: Callable[[Array], Array], cuts: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        """Return the chance of an event, and its gradient.

        ``truth`` tells from an outcome for each row where the event holds. That changes only
        at the ``cuts``, which are thresholds by rows.
        """

    @abstractmethod
    def scores(self, numbers: Array) -> sparse.csr_array:
        """Differentiate the log probability or density of each row's outcome."""

    @abstractmethod
    def from_noise(self, noise: Array) -> Array:
        """Return the outcome that each row's noise leads to: the structural equation."""

    @abstractmethod
    def abduct(self, response: Response, random: np.random.Generator) -> tuple[Array, Array]:
        """Return noise that leads to ``response``, and flag the rows in which it was drawn."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, entry: Array | None = None) -> Array:
        """Draw each row's outcome, given that it lies beyond ``entry``."""


class OrderedConditional(Conditional):
    """The distribution of an outcome whose values have an order. Grids are rows by values."""

    @abstractmethod
    def cdf(self, at: Array) -> Array:
        """Return P(Y <= at) on a grid."""

    @abstractmethod
    def sf(self, at: Array, log: bool = False) -> Array:
        """Return P(Y > at), or its logarithm, on a grid."""

    @abstractmethod
    def sf_gradient(self, at: Array, factors: Array) -> Array:
        """Return the gradient of the sum of ``sf(at) * factors``, which are rows by values."""

    @abstractmethod
    def pdf(self, at: Array) -> Array:
        """Return the density apart from the point masses, on a grid."""

    @abstractmethod
    def quantile(self, p: float) -> Array:
        """Return the least outcome at which each row's distribution function reaches ``p``."""

    @abstractmethod
    def mean(self, limit: float, weights: Array | None) -> tuple[Array, Array | float]:
        """Return the mean of ``min(Y, limit)``, and its gradient."""

    @abstractmethod
    def cdf_sum(
        self, at: Array, factors: Array, weights: Array | None
    ) -> tuple[Array, Array | float]:
        """Return ``cdf(at) @ factors``, and its gradient."""

    @abstractmethod
    def squared_distances(self, centre: float) -> Array:
        """Return the mean of ``(Y - centre) ** 2``."""

    @abstractmethod
    def quantile_residuals(self, response: Response, rng: Seed) -> Array:
        """Map each outcome to a standard normal, drawing within its interval if it has one."""
