"""The experiments that give tables. Each returns Markdown, of mean target accuracy in percent."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from argda_scale.presets import PRESETS
from bench.accuracy.runner import BASELINES, Runner
from bench.accuracy.tasks import BRIEF, LARGE, OTHER, PAPER, Task, half_the_classes, skewed

Measure = Callable[[Task], float]

# For the first three of `PAPER`. Their sources are in docs/accuracy.md.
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
_TUNED = BRIEF | {name: PAPER[name] for name in ("SURF", "DeCAF")} | OTHER | LARGE
_SCORES: dict[str, Callable[[dict[str, float]], float]] = {
    "reverse validation, neighbours": lambda scores: scores["reverse_neighbors"],
    "reverse validation, linear": lambda scores: scores["reverse_linear"],
    "coherence": lambda scores: scores["coherence"],
}


def _markdown(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = ["", *columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _mean(measure: Measure, tasks: list[Task]) -> float:
    return float(np.mean([measure(task) for task in tasks]))


def _rows(measures: Mapping[str, Measure], benchmarks: Mapping[str, list[Task]]) -> list[list[str]]:
    return [[name, *(f"{_mean(each, tasks):.1f}" for tasks in benchmarks.values())] for name, each in measures.items()]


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
        rows.append([name, f"{means[best]:.2f}", best, str(len(means))])
    return _markdown(["tuned on target labels", "settings", "settings tried"], rows)


def tuning(runner: Runner) -> str:
    """Every kind of data, with and without `tune`."""
    measures = _contenders(runner) | {"`tune`": runner.tuned}
    return _markdown(measures, zip(_TUNED, *(row[1:] for row in _rows(measures, _TUNED)), strict=True))


def ablation(runner: Runner) -> str:
    """The defaults, with one change at a time."""
    benchmarks = BRIEF | {"SURF": PAPER["SURF"]}
    return _markdown(benchmarks, _rows(_fits(runner, [{}, *ABLATIONS]), benchmarks))


def shares(runner: Runner) -> str:
    """Targets whose class shares differ from the source's."""

    def with_shares_of(side: int, task: Task) -> float:
        domains = runner.domains(task)
        counts = np.bincount(domains[side].y, minlength=domains[0].y.max() + 1)
        return runner.accuracy(task, {"class_prior": counts.tolist()})

    measures: dict[str, Measure] = {
        "always balanced to the source's shares": partial(with_shares_of, 0),
        **_fits(runner, [{"balance": 0.0}, {}]),
        "given the true `class_prior`": partial(with_shares_of, 1),
        "% of tasks where the defaults switched balance off": lambda task: (
            100 * (not runner.rounds(task, {})["balanced"])
        ),
    }
    changes: dict[str, Callable[..., Task]] = {
        "Skew of 10:1": partial(skewed, ratio=10),
        "Half the classes absent": half_the_classes,
    }
    parts = []
    for title, change in changes.items():
        benchmarks = {
            name: [change(task, seed=seed) for seed, task in enumerate(tasks * (4 // len(tasks)))]
            for name, tasks in BRIEF.items()
        }
        tuned = {"`tune`": runner.tuned} if change is half_the_classes else {}
        parts.append(f"{title}:\n\n{_markdown(benchmarks, _rows(measures | tuned, benchmarks))}")
    return "\n".join(parts)


def selection(runner: Runner) -> str:
    """Points by which each rule's choice falls short of the best candidate, on the sample that `tune` draws."""

    def shortfall(pick: Callable[[dict[str, Any]], int], task: Task) -> float:
        contest = runner.contest(task)
        return max(contest["accuracy"]) - contest["accuracy"][pick(contest)]

    def highest(score: Callable[[dict[str, float]], float], contest: dict[str, Any]) -> int:
        return int(np.argmax([score(scores) for scores in contest["scores"]]))

    picks: dict[str, Callable[[dict[str, Any]], int]] = {
        "always the defaults": lambda _: 0,
        **{name: partial(highest, score) for name, score in _SCORES.items()},
        "`tune`": lambda contest: contest["winner"],
    }
    rows = _rows({name: partial(shortfall, pick) for name, pick in picks.items()}, _TUNED)
    return _markdown(picks, zip(_TUNED, *(row[1:] for row in rows), strict=True))


def each_task(runner: Runner) -> str:
    """Every task of the paper's benchmarks."""
    measures = _contenders(runner) | {f"`{name}`": partial(runner.accuracy, settings=PRESETS[name]) for name in PRESETS}
    tasks = [task for tasks in PAPER.values() for task in tasks]
    return _markdown(measures, [[task.name, *(f"{each(task):.1f}" for each in measures.values())] for task in tasks])


TABLES = {table.__name__: table for table in (paper, tuning, oracle, shares, selection, presets, each_task, ablation)}
