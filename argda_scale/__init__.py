"""Unsupervised domain adaptation by ARG-DA, for data too large for dense methods or for RAM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from argda_scale.cli.adapt import adapt
    from argda_scale.estimator import ARGDA, load
    from argda_scale.presets import preset
    from argda_scale.single_cell import annotate
    from argda_scale.tuning import tune

__version__ = "0.5.0"
__all__ = ["ARGDA", "adapt", "annotate", "load", "preset", "tune"]

# Imported on first use, so that `argda --help` does not wait for numba and scikit-learn.
_HOMES = {
    "ARGDA": "estimator",
    "adapt": "cli.adapt",
    "annotate": "single_cell",
    "load": "estimator",
    "preset": "presets",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
