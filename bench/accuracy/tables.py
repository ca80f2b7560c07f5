"""The experiments that give tables. Each returns Markdown, of mean target accuracy in percent."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from argda_scale.presets import PRESETS
from bench.accuracy.runner import BASELINES, UNGUARDED, Runner
from bench.accuracy.tasks import BRIEF, LARGE, OTHER, PAPER, Task
from bench.folder import if_present

Measure = Callable[[Task], float]

# For the first three of `PAPER`. Their sources are in docs/benchmarks.md.
PUBLISHED = {
    "JDA": ("63.5", "88.9", "60.2"),
    "CDDA": ("69.1", "92.7", ""),
    "DGA-DA": ("76.5", "99.7", "about 65"),
    "ARG-DA": ("79.94", "100", "81.18"),
    "best other": ("80.8", "99.7", "84.7"),
}
# Changes to the `arg-da` preset. Each benchmark is scored with the best of its list, as papers do.
GRIDS: dict[str, list[dict[str, Any]]] = {
    "digits": [{}, *({"n_components": count, "n_votes": votes} for count in (20, 30, 40) for votes in (1, 10))],
    "COIL20": [{}, {"n_neighbors": 4, "alpha": 0.99}, {"n_neighbors": 3, "alpha": 0.99}],
    "PIE": [{}, {"n_components": 200, "regularization": 0.0005, "alpha": 0.9}],
}
ABLATIONS: list[dict[str, Any]] = [
    {"attention": False},
    {"feel": False},
    {"repulsion": 0.0},
    {"propagate": False},
    {"compactness": 0.0},
    {"soft": False},
    {"balance": 0.0},
    {"base_estimator": None},
    {"base_estimator": "linear"},
    {"n_neighbors": 4},
    {"n_neighbors": 16},
]


def _markdown(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = ["", *columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _mean(measure: Measure, tasks: list[Task]) -> float:
    """Over the tasks whose files are there; NaN if there are none."""
    found = []
    for task in tasks:
        with if_present():
            found.append(measure(task))
    return float(np.mean(found)) if found else np.nan


def _cell(measure: Measure, tasks: list[Task]) -> str:
    return "no data" if np.isnan(mean := _mean(measure, tasks)) else f"{mean:.1f}"


def _rows(measures: Mapping[str, Measure], benchmarks: Mapping[str, list[Task]]) -> list[list[str]]:
    return [[name, *(_cell(each, tasks) for tasks in benchmarks.values())] for name, each in measures.items()]


def _spelled(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{name}={value!r}`" for name, value in settings.items()) or "defaults"


def _fits(runner: Runner, settings: Iterable[dict[str, Any]]) -> dict[str, Measure]:
    return {_spelled(each): partial(runner.accuracy, settings=each) for each in settings}


def _contenders(runner: Runner) -> dict[str, Measure]:
    baselines = {name: partial(runner.baseline, name=name) for name in BASELINES}
    return {**baselines, **_fits(runner, [{}])}


def paper(runner: Runner) -> str:
    """The paper's benchmarks, with no target labels."""
    return _markdown(PAPER, _rows(_contenders(runner), PAPER))


def presets(runner: Runner) -> str:
    """The paper's methods, beside the published figures."""
    measures = {f"`{name}`": partial(runner.accuracy, settings=settings) for name, settings in PRESETS.items()}
    benchmarks = {name: PAPER[name] for name in GRIDS}
    published = [[f"published: {name}", *figures] for name, figures in PUBLISHED.items()]
    return _markdown(benchmarks, _rows(measures, benchmarks) + published)


def oracle(runner: Runner) -> str:
    """The `arg-da` preset, tuned for each benchmark on its target labels."""
    rows = []
    for name, grid in GRIDS.items():
        fits = {_spelled(each): partial(runner.accuracy, settings=PRESETS["arg-da"] | each) for each in grid}
        means = {settings: _mean(measure, PAPER[name]) for settings, measure in fits.items()}
        best = max(means, key=means.__getitem__)
        if not np.isnan(means[best]):
            rows.append([name, f"{means[best]:.2f}", best, str(len(means))])
    return _markdown(["tuned on target labels", "settings", "settings tried"], rows)


def other(runner: Runner) -> str:
    """Other kinds of data."""
    return _markdown(OTHER, _rows(_contenders(runner), OTHER))


def large(runner: Runner) -> str:
    """Whole data sets, with even and uneven targets."""
    measures = {"the fit's baseline": lambda task: runner.rounds(task, {})["baseline"], **_fits(runner, [{}])}
    return _markdown(measures, zip(LARGE, *(row[1:] for row in _rows(measures, LARGE)), strict=True))


def ablation(runner: Runner) -> str:
    """The rounds alone, with one change at a time."""
    benchmarks = BRIEF | {"SURF": PAPER["SURF"]}
    measures: dict[str, Measure] = {
        _spelled(each): partial(runner.accuracy, settings=UNGUARDED | each) for each in [{}, *ABLATIONS]
    }
    return _markdown(benchmarks, _rows(measures, benchmarks))


def each_task(runner: Runner) -> str:
    """Every task of the paper's benchmarks."""
    measures = _contenders(runner) | {f"`{name}`": partial(runner.accuracy, settings=PRESETS[name]) for name in PRESETS}
    tasks = [task for tasks in PAPER.values() for task in tasks]
    return _markdown(measures, [[task.name, *(_cell(each, [task]) for each in measures.values())] for task in tasks])


TABLES = {table.__name__: table for table in (paper, other, large, oracle, presets, each_task, ablation)}
