"""`scipy.sparse`, loaded on first use, so that dense rows never wait for it."""

import sys
from importlib import import_module
from typing import Any


def issparse(value: Any) -> bool:
    """Nothing is sparse before SciPy has been loaded."""
    test = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return test is not None and test(value)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # as the import system and inspection ask
        raise AttributeError(name)
    return getattr(import_module("scipy.sparse"), name)
