"""The outlier scores that models of formats 2 and 3 stored. They are applied as they were, and no longer fitted."""

import numpy as np

from argda_scale.novelty.detector import Detector
from argda_scale.safeguard.guard import Guard


def guard_and_detector(arrays: dict[str, np.ndarray]) -> tuple[Guard | None, Detector | None]:
    """Of a saved model of any format."""
    return Guard.from_arrays(arrays) if "guard" in arrays else None, Detector.from_arrays(arrays)
