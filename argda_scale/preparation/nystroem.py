"""Kernel ARG-DA (Eq. 23): the same method on Nyström features, exact when every row is a landmark."""

from dataclasses import replace

from argda_scale.blocks.readers import stack
from argda_scale.blocks.workspace import Workspace
from argda_scale.errors import InputError
from argda_scale.preparation.features import Features, Kernel
from argda_scale.preparation.inputs import Inputs

_GAMMA_ROWS = 500
_DISTANCES = {"rbf": ("euclidean", 2), "laplacian": ("manhattan", 1)}


def add_kernel(work: Workspace, domains: Inputs, features: Features) -> Features:
    """Draw the landmarks from both domains. Unless given, gamma is 1 over their mean distance in the kernel."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.metrics import pairwise_distances

    name, params = str(work.method.kernel), dict(work.method.kernel_params or {})
    rows = work.sample("landmarks", work.layout.n, work.layout.width)
    landmarks = stack([features(block, domain) for domain, block in domains.take(rows)])
    if name in _DISTANCES and "gamma" not in params:
        metric, power = _DISTANCES[name]
        some = landmarks[work.sample("gamma", len(rows), _GAMMA_ROWS)]
        params["gamma"] = 1 / (float((pairwise_distances(some, metric=metric) ** power).mean()) or 1)
    try:
        fitted = Nystroem(name, n_components=len(rows), random_state=0, **params).fit(landmarks)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {name} kernel cannot take these rows ({error}); choose another.") from None
    return replace(features, kernel=Kernel(name, params, fitted.components_, fitted.normalization_))
