"""Kernel ARG-DA (Eq. 23): the same method on Nyström features, exact when every row is a landmark."""

from dataclasses import replace

from argda_scale.errors import InputError
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import Draws
from argda_scale.preprocessing.features import Features, Kernel
from argda_scale.preprocessing.inputs import Inputs
from argda_scale.settings import PreparationSettings

KERNEL_LIBRARIES = "sklearn.kernel_approximation", "sklearn.gaussian_process"  # `pairwise_kernels` loads the second
_GAMMA_ROWS = 500
_DISTANCES = {"rbf": ("euclidean", 2), "laplacian": ("manhattan", 1)}


def kernel_bytes(layout: Layout) -> tuple[int, int]:
    """What fitting the kernel takes, and what it keeps."""
    width = layout.width * bool(layout.settings.kernel)
    return 56 * width**2, 8 * width * (width + layout.input_values)


def add_kernel(draws: Draws, settings: PreparationSettings, inputs: Inputs, features: Features) -> Features:
    """Draw the landmarks from both domains. Unless given, gamma is 1 over their mean distance in the kernel."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.metrics import pairwise_distances

    name, params = str(settings.kernel), dict(settings.kernel_params or {})
    rows = draws.sample("landmarks", inputs.layout.n, inputs.layout.width)
    landmarks = inputs.take(features, rows)
    if name in _DISTANCES and "gamma" not in params:
        metric, power = _DISTANCES[name]
        some = landmarks[draws.sample("gamma", len(rows), _GAMMA_ROWS)]
        params["gamma"] = 1 / (float((pairwise_distances(some, metric=metric) ** power).mean()) or 1)
    try:
        fitted = Nystroem(name, n_components=len(rows), random_state=0, **params).fit(landmarks)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {name} kernel cannot take these rows ({error}); choose another.") from None
    return replace(features, kernel=Kernel(name, params, fitted.components_, fitted.normalization_))
