"""The one way in which kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Full fastmath assumes finite values, and censoring bounds are infinite.
_FASTMATH = {"contract", "reassoc", "arcp", "nsz"}

# numba's cache misses changes to a callee in another file. Shared callees live in
# vector.py, so its checksum goes into every cache file's name.
_CALLEES = zlib.crc32(Path(__file__).with_name("vector.py").read_bytes())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, without the GIL, and cache it on disk.

    Kernels are serial because numba's own thread layers do not survive ``fork``.
    A kernel calls only jitted functions of its own file and of ``vector.py``.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": _FASTMATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    function.__qualname__ += f"_{_CALLEES:x}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a scalar helper into its callers, keeping its order of operations."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    return numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy", **options)(
        function
    )
