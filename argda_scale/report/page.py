"""Fills the report's template. Jinja escapes every value, so users' text stays text."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import jinja2

from argda_scale import __version__
from argda_scale.basics.wording import counted, format_duration, listing
from argda_scale.blocks.machine import format_size, release_freed_memory
from argda_scale.report.column_lines import column_lines
from argda_scale.report.digest import Digest, TrueLabels
from argda_scale.report.signs import doubts
from argda_scale.report.tallies import largest

_LONGEST = 300  # characters of a label, an id or a setting
_LISTED_CLASSES = 500


def _short_names(*paths: str) -> list[str]:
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


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        size=format_size, duration=format_duration, number="{:,}".format, counted=counted, percent="{:.1%}".format
    )
    return environment.get_template("report.html.jinja")


def _pictures(digest: Digest, truth: TrueLabels | None) -> dict[str, Any]:
    from argda_scale.report import figures

    sample, colors = digest.views, figures.class_colors(len(digest.classes))
    domains = (figures.SOURCE_COLOR, figures.TARGET_COLOR)
    views = (sample.before, sample.after)
    # Never the fit's own labels: it drew each target row towards those, so they always look well separated.
    known = truth.sampled if truth else sample.labels
    return {
        "class_colors": colors,
        "domain_colors": domains,
        "unlabelled_color": figures.UNLABELLED_COLOR,
        "by_domain": [figures.scatter(view, domains, sample.is_target.astype(int)) for view in views],
        "by_class": [figures.scatter(view, [*colors, figures.UNLABELLED_COLOR], known) for view in views],
        "mmd": figures.per_round(digest.history, {"mmd": "whole domains", "conditional_mmd": "class by class"}),
        "changed": figures.per_round(digest.history, {"changed": "labels changed"}, shares=True),
        "confidence": figures.histogram(digest.tally.confidence_rows),
    }


def render(digest: Digest, run: dict[str, Any], truth: TrueLabels | None, ids: Sequence[str] | None) -> str:
    """The whole page."""
    names = [_cut_short(label) for label in digest.classes]
    # matplotlib loads only now, so that its memory and that of the counts and samples do not add up.
    release_freed_memory()
    return _template().render(
        version=__version__,
        digest=digest,
        run=run,
        files=_short_names(*filter(None, (run["source"], run["target"]))),
        names=names,
        listed=largest(digest.tally.target_rows, _LISTED_CLASSES),
        settings={name: _cut_short(value) for name, value in run["settings"].items()},
        column_lines=column_lines(digest.columns) if digest.columns else [],
        decision_lines=[
            (name.replace("_", " "), _decision(value)) for name, value in digest.decisions.items() if value is not None
        ],
        tally=digest.tally,
        score=truth and truth.score,
        ids=ids and [_cut_short(each) for each in ids],
        warnings=list(dict.fromkeys([*digest.warnings, *doubts(digest, names)])),
        pictures=_pictures(digest, truth),
    )
