"""The elementwise kernels agree with numpy, for extreme numbers too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tramdag_sm.kernels.elementwise import applied, asinh, asinh_slope, logarithm

SIZES = np.r_[
    0.0, 5e-324, 1e-310, np.geomspace(1e-305, 1e305, 999), np.linspace(0.1, 9, 99), np.inf
]
VALUES = np.r_[SIZES, -SIZES, np.nan]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(logarithm, np.log), (asinh, np.arcsinh), (asinh_slope, lambda x: 1 / np.hypot(x, 1))],
)
def test_against_numpy(ours, theirs):
    with np.errstate(all="ignore"):
        assert_allclose(applied(ours, VALUES), theirs(VALUES), rtol=1e-15, atol=4e-16)
    # A value at a knot must get the knot's position, wherever it stands in an array.
    assert_array_equal(applied(ours, VALUES), [applied(ours, value) for value in VALUES])
