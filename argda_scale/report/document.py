"""The report as a user gets it: a page to save, which a notebook shows."""

import html
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.messages import counted

if TYPE_CHECKING:  # a loaded model does without the engine
    from argda_scale.report.digest import Digest, TrueLabels

# What rendering adds to the resident size. A test holds the measured peak under it.
REPORT_BYTES, CLASS_BYTES = 30_000_000, 300


class Report:
    """One HTML page that opens offline. `run` is the run's record so far, and `ids` are the review rows'."""

    def __init__(
        self,
        digest: "Digest",
        run: dict[str, Any],
        truth: "TrueLabels | None" = None,
        ids: Sequence[str] | None = None,
    ) -> None:
        self._digest, self._run, self._truth, self._ids = digest, run, truth, ids

    @cached_property
    def _page(self) -> str:
        from argda_scale.report.page import render

        # A file name that is not valid Unicode must not cost the user a finished run.
        return render(self._digest, self._run, self._truth, self._ids).encode(errors="backslashreplace").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        if urls.is_url(path):
            with tempfile.TemporaryDirectory() as folder:
                self.save(local := Path(folder, "report.html"))
                urls.copy_file(local, urls.locate(path))
            return
        page, file = self._page, Path(path).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        style = "width:100%;height:800px;border:0"
        return f'<iframe sandbox title="ARG-DA report" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'

    def __repr__(self) -> str:
        return f"<ARG-DA report on {counted(self._digest.tally.target_rows.sum(), 'target row')}>"


class Reporting:
    """Gives a scikit-learn estimator its report. Its `fit` sets `_digest`."""

    assessment_: dict[str, Any] | None
    _digest: "Digest | None" = None

    def report(self, path: str | os.PathLike[str] | None = None) -> Report:
        """The report of the fit, written to `path` if one is given. A notebook shows what this returns."""
        from sklearn.utils.validation import check_is_fitted  # late: the command line does without scikit-learn

        check_is_fitted(self)
        if self._digest is None:
            raise InputError(
                "This model was fitted with no target rows, so there is nothing to report; give fit X_target."
                if hasattr(self, "target_labels_")
                else "A loaded model holds nothing of the rows that it was fitted on, so it has no report; call "
                "report on the fitted model or a pickle of it, or open the report.html that the run wrote."
            )
        assessment = self.assessment_ or {}  # `calibrate` adds to it
        run = {"source": "source", "target": "target", "settings": self._digest.settings}
        report = Report(replace(self._digest, assessment=assessment), run | {"calibration": "audit" in assessment})
        if path is not None:
            report.save(path)
        return report

    # scikit-learn's two ways into a notebook. With no report to show, its own diagram stands.

    def _repr_html_inner(self) -> str:
        return self.report()._repr_html_() if self._digest else super()._repr_html_inner()  # type: ignore[misc]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return bundle | {"text/html": self._repr_html_inner()} if "text/html" in bundle else bundle
