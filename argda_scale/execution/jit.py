"""The numba defaults of every kernel."""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Kernels are serial and free the GIL: dask supplies the threads. They allocate nothing, so they need no
# reference counts, which threads would contend for and which double the time to compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


class _Cache(FunctionCache):
    """A cache that is full or damaged costs a compilation, and never the fit."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(*_CACHE_ERRORS):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            with suppress(OSError):  # the index was written first, and may now point to an earlier release's code
                os.remove(self._cache_file._index_path)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the result wherever a cache can be written."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written
        compiled._cache = _Cache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper of kernels in the same file. numba's cache does not notice edits in another."""
    return numba.njit(**_OPTIONS, **_INLINED)(function)
