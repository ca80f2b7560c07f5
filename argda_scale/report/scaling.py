"""The result of `argda scale`: the exponent and the forecast that its runs give, as a table and as a page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from argda_scale import __version__
from argda_scale.execution.layout import Layout
from argda_scale.io.run_folder import Record
from argda_scale.report import figures
from argda_scale.report.document import short_names, template

_COLUMNS = ("share", "n_source", "n_target", "threads", "seconds", "peak_bytes", "agreement")
_GRAPH_STAGES = ("index", "search", "graph", "propagate")
_PLOTTED_STAGES = 5


def _line(points: Any) -> tuple[float, float]:
    """The slope and the intercept of the least-squares line."""
    across, up = np.transpose(points)
    slope, intercept = np.polyfit(across, up, 1)
    return float(slope), float(intercept)


def exponent(points: figures.Points) -> float:
    """The slope of the least-squares line through the logarithms."""
    return _line(np.log(np.maximum(points, 1e-6)))[0]


def _rows(run: Record) -> int:
    return int(run["n_source"] + run["n_target"])


def _forecast(whole: Layout, opening: float, records: Sequence[Record]) -> dict[str, float]:
    """Seconds for each part of the whole job, from the runs on all threads. The first is on the largest sample."""
    largest, threads = records[0], records[0]["plan"]["threads"]
    stages = [run["stages"] for run in records]
    # Outside the stages, a run starts up in a fixed time, and then writes its result.
    outside = [(_rows(run), run["seconds"] - sum(run["stages"].values())) for run in records]
    start_up = min(max(_line(outside)[1], 0), outside[0][1])
    cores = [
        (run["plan"]["core_rows"], sum(own.values()) - own["survey"] - own["shards"])
        for run, own in zip(records, stages, strict=True)
    ]
    full = [seconds for rows, seconds in cores if rows > 0.9 * cores[0][0]]
    power = 1.0
    if len(full) < len(cores):
        power = np.clip(exponent([(cores[0][0], np.median(full)), *cores[len(full) :][:2]]), 0.5, 1)
    sample = replace(whole, n_source=largest["n_source"], n_target=largest["n_target"])
    shards = stages[0]["shards"] * _longest_queue(whole, threads) / _longest_queue(sample, threads)
    if whole.sharded and not sample.sharded:  # each shard builds a graph too, at the cost for each row of a round's
        last_round = largest["history"][-1]["seconds"]
        shards += sum(last_round.get(stage, 0) for stage in _GRAPH_STAGES) * whole.n_target / sample.core.n
    return {
        "start-up and opening the files": float(start_up + opening),
        "survey": stages[0]["survey"] * whole.n / sample.n,
        "core fit": float(np.median(full) * (whole.core.n / sample.core.n) ** power),
        "shard pass": shards,
        "writing the result": float((outside[0][1] - start_up) * whole.n / sample.n),
    }


def _longest_queue(layout: Layout, threads: int) -> float:
    """The target rows that the busiest thread labels."""
    full, rest = divmod(layout.n_target, layout.shard_rows)
    return -(-full // threads) * layout.shard_rows + (0 if full % threads else rest)


def study_of(whole: Layout, opening: float, records: Sequence[Record]) -> Record:
    """From the whole job's sizes, the seconds to open its files, and the runs' records.

    The first record is that of the largest sample on all threads.
    """
    runs: list[Record] = [
        run | {"stages": {each["stage"]: each["seconds"] for each in run["stages"]}} for run in records
    ]
    by_rows = [run for run in runs if run["threads"] == runs[0]["threads"]]
    forecast = _forecast(whole, opening, by_rows)
    runs = [{name: run[name] for name in (*_COLUMNS, "stages")} for run in runs]
    return {name: getattr(whole, name) for name in ("n_source", "n_target", "n_features")} | {
        "threads": runs[0]["threads"],
        "exponent": exponent([(_rows(run), sum(run["stages"].values())) for run in by_rows]),
        "forecast_seconds": sum(forecast.values()),
        "forecast": forecast,
        "peak_bytes": max(run["peak_bytes"] for run in runs),
        "budget": records[0]["plan"]["budget"],
        "warnings": records[0]["warnings"],
        "runs": sorted(runs, key=lambda run: (run["share"], run["threads"])),
    }


def table_of(study: Record) -> list[list[Any]]:
    """A header, and a line for each run."""
    stages = list(dict.fromkeys(stage for run in study["runs"][::-1] for stage in run["stages"]))
    lines = ([*map(run.get, _COLUMNS), *(run["stages"].get(stage, 0) for stage in stages)] for run in study["runs"])
    header = [*_COLUMNS, *(f"{stage.replace(' ', '_')}_seconds" for stage in stages)]
    return [header, *([round(value, 6) for value in line] for line in lines)]


def scaling_page(study: Record, files: Sequence[str]) -> str:
    runs = [run for run in study["runs"] if run["threads"] == study["threads"]]
    largest = [run for run in study["runs"] if run["share"] == runs[-1]["share"]]
    slowest = sorted(runs[-1]["stages"], key=runs[-1]["stages"].get, reverse=True)[:_PLOTTED_STAGES]

    def by_rows(name: str, unit: float = 1) -> figures.Points:
        return [(_rows(run), run[name] / unit) for run in runs]

    time = {"measured": by_rows("seconds")}
    time["forecast"] = [time["measured"][-1], (_rows(study), study["forecast_seconds"])]
    stages = {
        stage: [(_rows(run), max(run["stages"][stage], 1e-3)) for run in runs if stage in run["stages"]]
        for stage in slowest
    }
    threads = {"measured": [(run["threads"], run["seconds"]) for run in largest]}
    threads["perfect"] = [(run["threads"], largest[0]["seconds"] / run["threads"]) for run in largest]
    plots: list[tuple[str, str, dict[str, Any], bool]] = [
        ("Seconds by rows", "rows of both domains", time, True),
        ("Seconds of the slowest stages", "rows of both domains", stages, True),
        ("Seconds by threads, on the largest sample", "threads", threads, True),
        ("Peak memory in MB", "rows of both domains", {"": by_rows("peak_bytes", 1e6)}, False),
        ("Agreement in percent", "rows of both domains", {"": by_rows("agreement", 0.01)}, False),
    ]
    pictures = [
        (caption, figures.log_plot(list(curves.values()), axis, log_y), list(filter(None, curves)))
        for caption, axis, curves, log_y in plots
    ]
    given = {"study": study, "files": short_names(*files), "pictures": pictures, "version": __version__}
    return str(template("scaling").render(given, colors=figures.class_colors(_PLOTTED_STAGES)))
