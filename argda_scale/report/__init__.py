"""The HTML report of a fit: one file that opens offline."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from argda_scale.engine.results import Fit

# What `write_report` adds to the resident size, matplotlib included. A test holds the measured peak under it.
REPORT_BYTES = 60_000_000


def write_report(
    path: str | Path,
    fit: "Fit",
    *,
    classes: "np.ndarray",
    run: dict[str, Any],
    warnings: Sequence[str],
    true_labels: "np.ndarray | None" = None,
) -> None:
    """Write the report. `run` holds source, target and settings; `true_labels` are the user's values."""
    from argda_scale.report.page import render

    page = render(fit, classes, run, warnings, true_labels)
    # A file name that is not valid Unicode must not cost the user a finished run.
    Path(path).write_text(page, encoding="utf-8", errors="backslashreplace")
