"""A subsample's likelihood, corrected so that it can stand in for all rows near one point.

The correction is the gap between the two at that point, carried on as a quadratic. Newton's method
takes the whole likelihood as quadratic instead, which is poor where few rows inform a parameter.
"""

from dataclasses import dataclass

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.optimize.sums import Evaluate, Sums


@dataclass(frozen=True)
class Surrogate:
    """The sums of some rows that are weighted to stand for all."""

    evaluate: Evaluate
    #: The decrement within which the corrected sums are as good as a pass over all rows.
    reach: float

    def near(self, sums: Sums, origin: Array) -> Evaluate | None:
        """Match all rows' ``sums`` at ``origin``; None if the subsample misjudges a coefficient."""
        gap = sums - self.evaluate(origin)
        # So it does with a rare dummy, whose gap is then far from quadratic.
        if not (np.abs(gap.border.diagonal()) <= sums.border.diagonal() / 2).all():
            return None
        return lambda params: (
            sums if params is origin else self.evaluate(params) + gap.moved(params, origin)
        )
