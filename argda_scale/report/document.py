"""The report as a user gets it: a page to save, which a notebook shows."""

import html
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from argda_scale import __version__
from argda_scale.errors import InputError
from argda_scale.evaluation.verdict import purpose_of
from argda_scale.execution.machine import format_size
from argda_scale.io import urls
from argda_scale.io.run_folder import Record
from argda_scale.messages import counted, format_duration, listing
from argda_scale.preprocessing.encoding import column_lines, leak_caveat
from argda_scale.report import figures

if TYPE_CHECKING:  # a loaded model does without the engine
    from argda_scale.report.digest import Digest

# What rendering adds to the resident size. A test holds the measured peak under it.
REPORT_BYTES, CLASS_BYTES = 30_000_000, 400
_LONGEST = 300  # characters of a label, an id or a setting
_NEAR_GUESS = 0.2  # how far mean confidence is along the way from a blind guess to certainty
_SHIFTED = 0.25  # share of target rows that would have to move for its class priors to be the source's
_VERDICT = re.compile(r'<section id="verdict".*?</section>', re.DOTALL)
_MEAN_CONFIDENCE = re.compile(r"(?<=<dt>Mean confidence</dt><dd>)[\d.]+")


def notes_on(digest: "Digest", names: Sequence[str]) -> Iterator[str]:
    """What a reader should know of a finished fit, though it is no evidence against the labels."""
    tally, guess = digest.tally, 1 / digest.n_classes
    if tally.mean_confidence < guess + _NEAR_GUESS * (1 - guess):
        yield (
            f"Confidence is low: {tally.mean_confidence:.2f} on average; a blind guess has {guess:.2g}. "
            "The classes may overlap in these features."
        )

    source_priors = tally.source_rows[: digest.n_classes] / tally.source_rows.sum()
    target_rows = tally.target_rows[: digest.n_classes]
    n_target = max(1, target_rows.sum())
    # In a small target, a rare class may be absent and the priors may differ by chance alone.
    if len(empty := np.flatnonzero((target_rows == 0) & (source_priors * n_target >= 5))):
        yield (
            f"No target row was given these classes: {listing((names[index] for index in empty.tolist()), 6)}. "
            "If the target does hold them, their rows carry other labels."
        )
    shift = np.abs(target_rows / n_target - source_priors).sum() / 2
    if (
        digest.run["assessment"]["shares"] == "source"
        and shift > _SHIFTED + np.sqrt(source_priors / n_target).sum() / 2
    ):
        yield (
            f"The target's class priors are far from the source's: {shift:.0%} of its rows would have to "
            "change class to match. If you know the priors, give them as class_prior."
        )

    peak = max(stage["peak_bytes"] for stage in digest.run["stages"])
    if peak > max(digest.plan.budget, digest.earlier_peak):
        yield (
            f"Memory peaked at {format_size(peak)}, over the budget of {format_size(digest.plan.budget)}. "
            "The labels are not affected. Under a hard limit, leave that much room above the budget."
        )


def short_names(*paths: str) -> list[str]:
    """The files' names, with their folders' if that is what tells them apart."""
    depth = 2 if len({PurePath(path).name for path in paths}) < len(set(paths)) else 1
    return [str(PurePath(*PurePath(path).parts[-depth:])) for path in paths]


def _cut_short(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _decision(value: Any) -> str:
    if isinstance(value, dict):
        return listing(f"{name} {_decision(each)}" for name, each in value.items())
    if isinstance(value, list):
        return listing(map(_decision, value), 20)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def template(name: str) -> Any:
    """Jinja escapes every value, so users' text stays text."""
    import jinja2  # late: a loaded model predicts without it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=format_size, duration=format_duration, number="{:,}".format, counted=counted)
    environment.filters.update(percent="{:.1%}".format, points=lambda share: f"{100 * share:+.1f}")
    environment.filters.update(cut_short=_cut_short)
    return environment.get_template(f"{name}.html.jinja")


def _pictures(digest: "Digest") -> Record:
    sample, history, colors = digest.views, digest.run["history"], figures.class_colors(len(digest.classes))
    domains, views = (figures.SOURCE_COLOR, figures.TARGET_COLOR), (sample.before, sample.after)
    return {
        "class_colors": colors,
        "domain_colors": domains,
        "unlabelled_color": figures.UNLABELLED_COLOR,
        "by_domain": [figures.scatter(view, domains, sample.is_target.astype(int)) for view in views],
        # Never by the fit's own labels: it drew each target row towards those, so they always look well separated.
        "by_class": [figures.scatter(view, [*colors, figures.UNLABELLED_COLOR], sample.labels) for view in views],
        "mmd": figures.per_round(history, {"mmd": "whole domains", "conditional_mmd": "class by class"}),
        "changed": figures.per_round(history, {"changed": "labels changed"}, shares=True),
        "confidence": figures.histogram(digest.tally.confidence_rows),
    }


def _verdict(run: Record) -> Record:
    """What the verdict's template needs. A run on files has its next command in the shell's form."""
    assessment, calibrated = run["assessment"], bool(run.get("calibration"))
    said = run if "next" in run else assessment
    return {"assessment": assessment, "said": said, "purpose": purpose_of(assessment["next"]), "calibrated": calibrated}


def with_verdict(page: str, run: Record) -> str:
    """A finished page, with the verdict and the mean confidence of this record. An early page had no verdict."""
    section = template("verdict").render(_verdict(run))
    if mean := run["assessment"].get("mean_confidence"):
        page = _MEAN_CONFIDENCE.sub(f"{mean:.2f}", page, count=1)
    page, found = _VERDICT.subn(lambda _: section, page, count=1)
    return page if found else page.replace("</h1>", f"</h1>{section}", 1)


class Report:
    """One HTML page that opens offline."""

    def __init__(self, digest: "Digest") -> None:
        run, names = digest.run, [_cut_short(label) for label in digest.classes]
        notes = dict.fromkeys([*run["warnings"], *notes_on(digest, names)])
        decisions = (run["decisions"] or {}).items()
        page = template("report").render(
            **_verdict(run),
            **vars(digest),
            version=__version__,
            files=short_names(*filter(None, (run["source"], run["target"]))),
            names=names,
            settings={name: _cut_short(value) for name, value in run["settings"].items()},
            decision_lines=[(name.replace("_", " "), _decision(each)) for name, each in decisions if each is not None],
            column_lines=column_lines(run["columns"]) if run["columns"] else [],
            leak_caveat=leak_caveat(run["columns"]),
            notes=[note for note in notes if note not in run["assessment"]["doubts"]],
            pictures=_pictures(digest),
        )
        # A file name that is not valid Unicode must not cost the user a finished run.
        self._page, self._n_target = page.encode(errors="backslashreplace").decode(), digest.tally.target_rows.sum()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a path or a URL."""
        with tempfile.TemporaryDirectory(prefix="argda-") as folder:
            (local := Path(folder, "report.html")).write_text(self._page, encoding="utf-8")
            urls.copy_file(local, urls.locate(path))

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        style = "width:100%;height:800px;border:0"
        return f'<iframe sandbox title="ARG-DA report" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'

    def __repr__(self) -> str:
        return f"<ARG-DA report on {counted(self._n_target, 'target row')}>"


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
        run = self._digest.run | {"assessment": assessment, "calibration": "audit" in assessment}
        report = Report(replace(self._digest, run=run))
        if path is not None:
            report.save(path)
        return report

    # scikit-learn's two ways into a notebook. With no report to show, its own diagram stands.

    def _repr_html_inner(self) -> str:
        return self.report()._repr_html_() if self._digest else super()._repr_html_inner()  # type: ignore[misc]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return bundle | {"text/html": self._repr_html_inner()} if "text/html" in bundle else bundle
