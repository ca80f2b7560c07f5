"""The warning of a search or solver that stops short. It stands apart, since importing scikit-learn is costly."""

from sklearn.exceptions import ConvergenceWarning

from argda_scale.errors import NotedWarning


class ShortfallWarning(NotedWarning, ConvergenceWarning):
    """scikit-learn's `ConvergenceWarning`, for the record and the report as well."""
