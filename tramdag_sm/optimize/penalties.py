"""Quadratic penalties, each a weighted sum of squared contrasts of the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.curvature import Covariance


@dataclass(frozen=True)
class PenaltyPart:
    """One term's contrasts of the parameters, and the components that weigh them."""

    term: str
    contrasts: Array
    profiles: Array
    weight: float = 1.0
    automatic: bool = True
    doubts: Array | None = None


@dataclass(frozen=True, eq=False)
class Penalties:
    """Components that add up to a normal prior on independent contrasts.

    The contrasts ``contrasts @ params[:size]`` of the internal parameters have mean zero
    and precisions ``weights @ profiles``. Components may share contrasts.
    """

    #: Contrasts by the leading parameters; the rows are linearly independent.
    contrasts: Array
    #: Components by contrasts.
    profiles: Array
    weights: Array
    #: Each component's term, or "ridge".
    terms: list[str]
    #: Whether each weight is chosen from the data.
    automatic: Array
    #: Each component's design effect, if its weight was chosen under a robust covariance. The
    #: weight is that multiple of the prior's, since the log-likelihood overstates what is known.
    design_effects: Array | None = None
    #: The variance of each contrast that is held at zero only because it was not selected.
    doubts: Array | None = None

    @property
    def size(self) -> int:
        """The number of leading parameters that the penalty covers."""
        return self.contrasts.shape[1]

    @cached_property
    def precisions(self) -> Array:
        """Each contrast's precision."""
        return self.weights @ self.profiles

    @cached_property
    def matrix(self) -> Array:
        """The whole quadratic form, of which half is taken from the log-likelihood."""
        return (self.contrasts.T * self.precisions) @ self.contrasts

    @cached_property
    def pull_variances(self) -> Array:
        """The variance, under the prior, of the penalty's pull on each contrast."""
        effects = 1.0 if self.design_effects is None else self.design_effects
        doubts = 0.0 if self.doubts is None else self.doubts * self.precisions**2
        return (self.weights * effects) @ self.profiles + doubts

    def cost(self, params: Array) -> float:
        """Return half the quadratic form. Unlike ``matrix``, this loses no digits."""
        return 0.5 * float(self.precisions @ (self.contrasts @ params[: self.size]) ** 2)

    def pull(self, params: Array) -> Array:
        """Return the gradient of ``cost``."""
        leading = (self.precisions * (self.contrasts @ params[: self.size])) @ self.contrasts
        return np.concatenate([leading, np.zeros(params.size - self.size)])

    def padded(self, n_params: int) -> Array:
        """Return the contrasts with a column for every parameter."""
        return np.pad(self.contrasts, ((0, 0), (0, n_params - self.size)))

    def covariance(self, inverse: Covariance) -> Array:
        """Return the contrasts' covariance, given the inverse penalised information."""
        return self.contrasts @ inverse.dot(self.padded(inverse.size).T)[: self.size]

    def shrinkage(self, inverse: Covariance) -> Array:
        """Return a symmetric matrix whose trace is the degrees of freedom taken away."""
        root = np.sqrt(self.precisions)
        return self.covariance(inverse) * root * root[:, None]
