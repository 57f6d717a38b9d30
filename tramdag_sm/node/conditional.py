"""The outcome's distribution in each of some rows: all that queries know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.formula.outcome import Response
from tramdag_sm.node.covariates import Covariates

Self = TypeVar("Self", bound="Conditional")


class Slopes(NamedTuple):
    """The derivatives of some sums over rows."""

    #: Sums by internal parameters.
    params: Array
    #: Sums by equations by rows: in the linear predictor to which the shift terms add.
    predictors: Array


class Conditional(ABC):
    """The distribution given each row's covariates. Outcomes are the structure's numbers.

    Gradients are in the internal parameters. They are those of a sum under ``weights``, and
    zero without them. `probability` and ``mean`` also take a sparse matrix of weights, sums by
    rows, and then give sums by parameters.
    """

    params: Array
    covariates: Covariates
    n_rows: int

    @abstractmethod
    def take(self: Self, rows: Array | slice) -> Self:
        """Select rows, which may repeat."""

    @abstractmethod
    def nudged(self: Self, equation: int, step: float) -> Self:
        """Add ``step`` to one equation's linear predictor in every row."""

    def given(self: Self, effects: Array) -> Self:
        """Condition on the random effects, as from `Structure.draw_effects`."""
        return self

    def compacted(self: Self) -> Self:
        """Return the same distributions in less memory, and without their gradients."""
        return self

    @abstractmethod
    def masses(self, atoms: Array) -> Array:
        """Return P(Y = atom): rows by atoms."""

    @abstractmethod
    def mass_slopes(self, atoms: Array, weights: Array) -> Slopes:
        """Differentiate sums of all `masses`, under ``weights``: sums by atoms by rows."""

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

    def score_sums(self, numbers: Array, weights: Array) -> Array:
        """Return ``weights`` (sums by rows) times the `scores`."""
        return np.asarray(weights @ self.finite_scores(numbers))

    def finite_scores(self, numbers: Array) -> sparse.csr_array:
        """Return the `scores`, with zeros for an outcome whose probability underflowed."""
        with np.errstate(all="ignore"):
            scores = self.scores(numbers)
        scores.data[~np.isfinite(scores.data)] = 0.0
        return scores

    @abstractmethod
    def from_noise(self, noise: Array) -> Array:
        """Return the outcome that each row's noise leads to: the structural equation."""

    @abstractmethod
    def slopes_from_noise(self, numbers: Array, by_noise: Array, below: bool = False) -> Slopes:
        """Convert derivatives in the noise (sums by components by rows) that led to ``numbers``.

        A change of the parameters acts as one of the noise. On a point mass, take the change at
        the threshold above it, or ``below`` it.
        """

    @abstractmethod
    def noise_jacobian(
        self, numbers: Array, by_noise: Array, below: bool = False
    ) -> sparse.csr_array:
        """As `slopes_from_noise` for one sum, but with its terms apart: rows by parameters."""

    def outcome_slopes(self, numbers: Array) -> Array:
        """Differentiate `from_noise` where it gave ``numbers``, unless it `has_jumps`."""
        raise NotImplementedError

    def has_jumps(self) -> bool:
        """Whether `from_noise` jumps, or rises too steeply for `outcome_slopes` to describe it."""
        return True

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
    def hazard_jacobian(self, at: Array, factors: Array, weights: Any) -> Array:
        """Differentiate each row's sum of ``factors`` times its cumulative hazard on a grid.

        The result is ``weights``, which are sums by rows and may be sparse, times that.
        """

    def remaining(
        self, at: Array, drops: Array, since: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return the mean of ``sum(drops * (Y <= at))`` given Y > ``since``: rows by ``since``.

        Also return what gives the gradient of its sum under some weights.
        """
        ahead = drops[:, None] * (at[:, None] > since)
        alive = np.maximum(self.sf(since), 1e-200)
        surviving = self.sf(at) @ ahead / alive

        def gradient(weights: Array) -> Array:
            weights = weights / alive
            factors = np.hstack([-weights @ ahead.T, weights * surviving])
            return self.sf_gradient(np.append(at, since), factors)

        return ahead.sum(axis=0) - surviving, gradient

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
