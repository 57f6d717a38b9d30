"""patsy's B-splines, for values beyond their outer knots too."""

from typing import Any

import numpy as np
from patsy import splines
from scipy import interpolate

from tramdag_sm.arrays import Array


class ExtendedBS(splines.BS):
    """Goes on as a straight line beyond the outer knots, as ``cr`` and ``cs`` do."""

    def transform(self, x: Any, *args: Any, **options: Any) -> Array:
        """Return the basis at ``x``: rows by columns."""
        x, knots = np.asarray(x, dtype=float).ravel(), self._all_knots
        inside = np.clip(x, knots[0], knots[-1])
        basis = np.array(super().transform(inside, *args, **options))
        if (rows := (x != inside).nonzero()[0]).size:
            size = len(knots) - self._degree - 1
            slopes = interpolate.BSpline(knots, np.eye(size), self._degree)(inside[rows], 1)
            basis[rows] += (x - inside)[rows, None] * slopes[:, size - basis.shape[1] :]
        return basis
