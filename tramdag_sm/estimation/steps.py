"""The step baseline of a partial likelihood, which predictions use but ``params`` leave out."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.estimation.axis import Axis
from tramdag_sm.estimation.baselines import Baseline, discrete_baseline
from tramdag_sm.estimation.coordinates import Coordinates
from tramdag_sm.estimation.covariance import Covariance
from tramdag_sm.estimation.curvature import StepInverse
from tramdag_sm.estimation.risk_sets import RiskSets


def step_baselines(risk_sets: RiskSets) -> list[Baseline]:
    """Give each stratum a cutpoint at each of its event times.

    Survival never reaches zero. What is left is placed just after the end of follow-up.
    """

    @cache  # strata with as many steps share their tables
    def of_size(size: int) -> Baseline:
        places = np.arange(size + 1.0)
        return discrete_baseline(places, places[:-1], places[1:] / (size + 1))

    starts = risk_sets.starts
    # As in `discrete_baseline`, an axis holds every level twice, but its first and last once.
    values = np.column_stack([risk_sets.times, np.roll(risk_sets.times, -1)])
    values[starts[1:] - 1, 1] = risk_sets.end
    baselines = []
    for low, high in pairwise(starts.tolist()):
        own = of_size(high - low)
        baselines.append(replace(own, axis=Axis(values[low:high].ravel(), own.axis.positions)))
    return baselines


@dataclass(frozen=True)
class StepCoordinates(Coordinates):
    """Reports the coefficients alone, of internal parameters that end in ``n_steps`` cutpoints."""

    n_steps: int

    @classmethod
    def of(cls, plain: Coordinates, n_steps: int) -> "StepCoordinates":
        """Keep the centres and spreads of ``plain``."""
        return cls(plain.centre, plain.spread, plain.n_shift, plain.sign, n_steps)

    def _padded(self, values: Array) -> Array:
        return np.concatenate([values, np.zeros((*values.shape[:-1], self.n_steps))], axis=-1)

    def to_public(self, internal: Array) -> Array:
        """Return the reported parameters."""
        return super().to_public(internal[: self.n_shift])

    def to_internal(self, public: Array) -> Array:
        """Return the internal parameters, with zeros for the cutpoints."""
        return self._padded(super().to_internal(public))

    def public_jacobian(self, internal: Array) -> tuple[Array, float]:
        """Differentiate ``to_public`` in the coefficients."""
        return np.diag(self.sign / self.spread), 1.0

    def public_score(self, public: Array, scores: Array) -> Array:
        """Convert derivatives in the internal parameters, which run along the last axis."""
        return scores[..., : self.n_shift] * self.sign * self.spread

    def pull_back(self, internal: Array, contrasts: Array) -> Array:
        """Convert derivatives in the reported parameters, which run along the last axis."""
        return self._padded(contrasts[..., : self.n_shift] * self.sign / self.spread)

    def public_covariance(self, internal: Array, covariance: Covariance) -> Array:
        """Return the reported parameters' whole covariance matrix."""
        m = self.n_shift
        if isinstance(covariance, StepInverse):
            matrix = covariance.outer
        else:
            matrix = covariance.dot(np.eye(internal.size, m))[:m]
        matrix = matrix / self.spread / self.spread[:, None]
        return (matrix + matrix.T) / 2

    def public_variances(self, internal: Array, covariance: Covariance) -> Array:
        """Return the reported parameters' variances."""
        return self.public_covariance(internal, covariance).diagonal().copy()
