"""The warning of a solver or a search that stopped short. It stands apart because it loads scikit-learn."""

from sklearn.exceptions import ConvergenceWarning

from argda_scale.errors import NotedWarning


class ShortfallWarning(NotedWarning, ConvergenceWarning):
    """scikit-learn's `ConvergenceWarning`, for the record and the report as well."""
