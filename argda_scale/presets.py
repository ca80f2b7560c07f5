"""The paper's family of methods, as settings of the one engine."""

from typing import TYPE_CHECKING, Any

from argda_scale.errors import InputError

if TYPE_CHECKING:
    from argda_scale.estimator import ARGDA

_NO_EXTENSIONS: dict[str, Any] = {
    "compactness": 0.0,
    "balance": 0.0,
    "soft": False,
    "class_prior": None,
    "safeguard": False,
}
_STEPS = {"base_estimator": "paper", "n_votes": 1, "feel": True}
_PAPER = _NO_EXTENSIONS | _STEPS | {"n_neighbors": 6, "alpha": 0.96, "regularization": 0.0015, "tol": 0.002}
_BARE = _PAPER | {"propagate": False, "attention": False, "feel": False}

PRESETS: dict[str, dict[str, Any]] = {
    "jda": _BARE | {"repulsion": 0.0},
    "cdda": _BARE,
    "dga-da": _BARE | {"propagate": True},
    "dga+f": _BARE | {"propagate": True, "feel": True},
    "dga+a": _BARE | {"propagate": True, "attention": True},
    "arg-da": _PAPER,
}


def preset(name: str, **overrides: Any) -> "ARGDA":
    """Set up an `ARGDA` as one of the paper's methods, with this package's extensions off.

    Parameters
    ----------
    name : {"jda", "cdda", "dga-da", "dga+f", "dga+a", "arg-da"}
        The method.
    **overrides
        Parameters of `ARGDA`, in place of the preset's.

    Returns
    -------
    ARGDA
        An unfitted model.
    """
    from argda_scale.estimator import ARGDA  # late: the command line does without scikit-learn

    if (settings := PRESETS.get(str(name).lower())) is None:
        raise InputError(f"There is no preset {name!r}; choose from {', '.join(PRESETS)}.")
    return ARGDA(**(settings | overrides))
