"""The speed results as lines, ratios, fitted exponents and log-log plots."""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from argda_scale.blocks.machine import parse_size
from bench.speed.floors import stage_lines
from bench.speed.graphs import GOAL

_SHOWN = ("seconds", "round_seconds", "accuracy", "recall", "n_probes", "cg_steps")


def line(trial):
    named = f"{trial['suite']}: {trial['contender']} {trial['data']} {trial['settings']}"
    if ended := trial.get("capped") or trial.get("failed"):
        return f"{named}: {ended}"
    figures = [f"{key} {trial[key]:.4g}" for key in _SHOWN if trial.get(key) is not None]
    return f"{named}: {', '.join(figures)}, peak {trial['peak_bytes'] / 1e6:.0f} MB"


def _finished(results, suite, keep=lambda trial: True):
    return [trial for trial in results.get(suite, []) if "seconds" in trial and keep(trial)]


def _row_sweeps(results):
    return {
        "generated, 8 probes": _finished(results, "rows"),
        "generated, recall 0.95": _finished(results, "rows at recall"),
        "DSADS, recall 0.95": _finished(results, "real rows"),
        "Gaussian blobs": _finished(results, "blobs"),
    }


def ratios(results):
    for machine in results.get("machine", []):
        yield f"multiply-adds {machine['multiply_adds_per_second']} and bytes {machine['bytes_per_second']} a second"
        for trial in _finished(results, "headline", lambda trial: trial.get("n_probes")):
            yield from stage_lines(trial, machine)
    for suite in ("headline", "dense"):
        times = {trial["contender"]: trial["seconds"] for trial in _finished(results, suite)}
        if ours := times.pop("argda", None):
            yield from (
                f"against {name}: {ours / took:.3f} of its time, {took / ours:.1f} ×" for name, took in times.items()
            )
    for one, two in pairwise(_finished(results, "threads")):
        yield f"2 threads against 1: {one['seconds'] / two['seconds']:.2f} ×"
    for data in ("headline", "dsads"):
        trials = _finished(results, "graph", lambda trial, data=data: trial["data"]["name"] == data)
        times = {trial["contender"]: trial["seconds"] for trial in trials if trial["recall"] >= GOAL}
        if (ours := times.pop("argda", None)) and times:
            yield f"graph on {data} against {min(times, key=times.get)}: {min(times.values()) / ours:.1f} ×"
    for name, trials in _row_sweeps(results).items():
        for small, large in pairwise(trials):
            ratio = large["round_seconds"] / small["round_seconds"]
            yield f"a round, {name}, {small['rows']:,} to {large['rows']:,} rows: {ratio:.1f} ×"


def _curve(axes, name, x, y):
    if len(set(x)) > 1:
        axes.loglog(x, y, "o-", label=f"{name} (exponent {np.polyfit(np.log(x), np.log(y), 1)[0]:.2f})")


def plot(results, path):
    figure = Figure(figsize=(14, 8), layout="constrained")
    rows, *others = figure.subplots(2, 3).ravel()
    for name, trials in _row_sweeps(results).items():
        _curve(rows, name, [trial["rows"] for trial in trials], [trial["round_seconds"] for trial in trials])
    dense = _finished(results, "dense rows")
    _curve(rows, "dense form", [trial["rows"] for trial in dense], [trial["seconds"] / 2 for trial in dense])
    rows.set(xlabel="rows", ylabel="seconds a round")
    sweeps = {
        "features": lambda trial: trial["data"]["features"],
        "classes": lambda trial: trial["data"]["classes"],
        "budget": lambda trial: parse_size(trial["settings"]["memory"]),
        "threads": lambda trial: trial["threads"],
        "workers": lambda trial: trial["settings"]["workers"],
    }
    for axes, (suite, value) in zip(others, sweeps.items(), strict=True):
        trials = _finished(results, suite)
        _curve(axes, "whole fit", [value(trial) for trial in trials], [trial["seconds"] for trial in trials])
        axes.set(xlabel="budget, bytes" if suite == "budget" else suite, ylabel="seconds")
    for axes in figure.axes:
        if axes.lines:
            axes.legend()
            axes.grid(alpha=0.3, which="both")
    figure.savefig(path, dpi=80)
