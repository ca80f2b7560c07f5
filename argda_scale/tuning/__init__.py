"""Choose settings without target labels: fit candidates on a sample, and score each one's labelling."""

from argda_scale.tuning.choice import Choice, choose, tune

__all__ = ["Choice", "choose", "tune"]
