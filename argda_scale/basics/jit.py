"""The numba defaults of every kernel."""

from collections.abc import Callable
from typing import Any

import numba

# Kernels are serial and free the GIL: dask supplies the threads. They allocate nothing, so they need no
# reference counts, which threads would contend for and which double the time to compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the result wherever a cache can be written."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper of kernels in the same file. numba's cache does not notice edits in another."""
    return numba.njit(**_OPTIONS, **_INLINED)(function)
