"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Full fastmath assumes finite values, and censoring bounds are infinite.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, without the GIL, and cache it on disk.

    Kernels are serial because numba's own thread layers do not survive ``fork``.
    A kernel calls only jitted functions of its own file: numba does not notice
    changes in other files, and would load stale code.
    """
    options = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return numba.njit(**options)(function)
