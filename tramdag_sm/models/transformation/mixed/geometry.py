"""Newton's steps for a likelihood that is not concave in its standard deviations."""

from dataclasses import replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.models.transformation.baseline.transformation import Family
from tramdag_sm.models.transformation.likelihood.geometry import MixtureGeometry, MonotoneGeometry
from tramdag_sm.optimize.curvature import holding, invert
from tramdag_sm.optimize.newton import NewtonStep
from tramdag_sm.optimize.sums import Sums

_NOISE = 2e-5  # what a change of a group's order of quadrature may do to the log-likelihood


class MixedGeometry(MonotoneGeometry):
    """A standard deviation needs no bound, since the likelihood is even in it."""

    def __init__(self, family: Family, n_groups: int) -> None:
        super().__init__(family)
        self.noise = _NOISE * np.sqrt(n_groups)

    def step(
        self, sums: Sums, params: Array, fixed: Array | None = None, reach: float = 20
    ) -> NewtonStep:
        """Where the profile of the variances curves upwards, step as if it curved down."""
        sums, random = holding(sums, fixed), self.family.layout.random
        information, others = sums.information(), np.delete(np.arange(params.size), random)
        rest = information[others[:, None], others]
        if (inverted := invert(rest + 1e-9 * np.diag(np.abs(rest.diagonal()) + 1))) is None:
            return super().step(sums, params, None, reach)
        along = information[random, others] @ inverted[0]
        profile = information[random, random] - along @ information[others, random]
        curves, axes = np.linalg.eigh(profile)
        # No step may more than about double or halve the standard deviations.
        slopes = (sums.score[random] - along @ sums.score[others]) @ axes
        least = np.abs(slopes) / (0.3 + 0.7 * np.abs(params[random]).max())
        border = sums.border.copy()
        border[random, random] += (axes * (np.maximum(np.abs(curves), least) - curves)) @ axes.T
        return super().step(replace(sums, border=border), params, None, reach)


class MixedMixtureGeometry(MixedGeometry, MixtureGeometry):
    """The same for a baseline that mixes curves."""
