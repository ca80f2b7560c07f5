"""Fills the report's template. Jinja escapes every value, so users' text stays text."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from argda_scale import __version__
from argda_scale.blocks.machine import format_size, release_freed_memory
from argda_scale.report import tallies
from argda_scale.report.signs import doubts
from argda_scale.report.views import Views, project

if TYPE_CHECKING:
    from argda_scale.engine.results import Fit


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.1f} s"


def _short_names(*paths: str) -> list[str]:
    """The files' names, with their folders' if that is what tells them apart."""
    depth = 2 if len({PurePath(path).name for path in paths}) < len(set(paths)) else 1
    return [str(PurePath(*PurePath(path).parts[-depth:])) for path in paths]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=format_size, duration=_duration, number="{:,}".format, percent="{:.1%}".format)
    return environment.get_template("report.html.jinja")


def _attention(table: np.ndarray, n_classes: int) -> dict[str, Any]:
    """The two parts of the table that attention sets, for the classes pulled together hardest."""
    shown = tallies.largest(table.diagonal(n_classes))
    return {
        "shown": shown,
        "within": table[np.ix_(shown, shown)],
        "across": table[np.ix_(shown, n_classes + shown)],
    }


def _pictures(fit: "Fit", sample: Views, tally: tallies.Tally) -> dict[str, Any]:
    from argda_scale.report import figures

    colors = figures.class_colors(len(tally.source_rows))
    domains = (figures.SOURCE_COLOR, figures.TARGET_COLOR)
    views = (sample.before, sample.after)
    return {
        "class_colors": colors,
        "domain_colors": domains,
        "by_domain": [figures.scatter(view, domains, sample.is_target.astype(int)) for view in views],
        "by_class": [figures.scatter(view, colors, sample.labels) for view in views],
        "mmd": figures.per_round(fit.history, {"mmd": "whole domains", "conditional_mmd": "class by class"}),
        "changed": figures.per_round(fit.history, {"changed": "labels changed"}, shares=True),
        "confidence": figures.histogram(tally.confidence_rows),
    }


def render(
    fit: "Fit",
    classes: np.ndarray,
    run: dict[str, Any],
    warnings: Sequence[str],
    true_labels: np.ndarray | None,
) -> str:
    """The whole page."""
    classes = np.asarray(classes)
    names = [str(label) for label in classes]
    tally = tallies.count(fit.source_labels, fit.labels, fit.confidence, len(names))
    score = None if true_labels is None else tallies.score(fit.labels, true_labels, classes)
    sample = project(fit)
    # matplotlib loads only now, so that its memory and that of the counts and samples do not add up.
    release_freed_memory()
    return _template().render(
        version=__version__,
        fit=fit,
        run=run,
        files=_short_names(run["source"], run["target"]),
        names=names,
        tally=tally,
        score=score if score and score.rows else None,
        sampled=len(sample.labels),
        warnings=list(dict.fromkeys([*warnings, *doubts(fit, tally, names)])),
        attention=_attention(fit.attention, len(names)),
        pictures=_pictures(fit, sample, tally),
    )
