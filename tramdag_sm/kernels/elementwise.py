"""Functions of each number in an array, in place. Without AVX-512 numpy's take one at a time."""

import math
from collections.abc import Callable

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import inlined, kernel
from tramdag_sm.kernels.vector import log


def applied(function: Callable[[Array], None], values: Array) -> Array:
    """Apply an elementwise kernel to a copy of ``values``."""
    values = np.array(values, float)
    function(values.ravel("K"))
    return values[()]


@inlined
def _log(x: float) -> float:
    """`log`, for subnormal, infinite and undefined numbers too."""
    is_tiny = x < 1e-300
    value = log(x * 2.0**64 if is_tiny else x) - (64 * math.log(2) if is_tiny else 0.0)
    return np.nan if x < 0.0 else (value if x < np.inf else x)


@inlined
def _hypot_one(size: float) -> float:
    return size if size > 1e150 else math.sqrt(1.0 + size * size)


@kernel
def logarithm(values: Array) -> None:
    """``np.log``."""
    for i in range(values.size):
        values[i] = _log(values[i])


@kernel
def asinh(values: Array) -> None:
    """``np.arcsinh``, but with an absolute error near zero."""
    for i in range(values.size):
        size = abs(values[i])
        values[i] = math.copysign(_log(size + _hypot_one(size)), values[i])


@kernel
def asinh_slope(values: Array) -> None:
    """The derivative of `asinh`."""
    for i in range(values.size):
        values[i] = 1.0 / _hypot_one(abs(values[i]))
