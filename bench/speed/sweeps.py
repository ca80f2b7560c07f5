"""The sweeps among the speed results, as curves of (value, seconds), with their exponents and log-log plots."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from argda_scale.execution.machine import parse_size

_ROW_SUITES = {
    "rows at recall": "generated, recall 0.95",
    "real rows": "dsads, recall 0.95",
    "blobs": "blobs",
    "dense rows": "dense form",
}
_VALUES = {
    "features": lambda trial: trial["data"]["features"],
    "classes": lambda trial: trial["data"]["classes"],
    "budget": lambda trial: parse_size(trial["settings"]["memory"]) / 1e6,
    "threads": lambda trial: trial["threads"],
    "workers": lambda trial: trial["settings"]["workers"],
}


def finished(results, suite, **wanted):
    """The suite's trials that ran to their end, and have the `wanted` entries."""
    return [trial for trial in results.get(suite, []) if "seconds" in trial and wanted.items() <= trial.items()]


def row_sweeps(results):
    """The seconds of a round, by rows."""
    return {
        name: [(trial["rows"], trial["round_seconds"]) for trial in finished(results, suite)]
        for suite, name in _ROW_SUITES.items()
    }


def sweeps(results):
    """For each variable, its curves by name. All but those over rows time the whole fit."""
    found = {"rows": row_sweeps(results)}
    for suite, value in _VALUES.items():
        found[suite] = defaultdict(list)
        for trial in finished(results, suite):
            found[suite][trial["data"]["name"]].append((value(trial), trial["seconds"]))
    return {
        variable: {name: points for name, points in curves.items() if len(dict(points)) > 1}
        for variable, curves in found.items()
    }


def exponent(points):
    """The slope of the least-squares line through the logarithms."""
    return np.polyfit(*np.log(points).T, 1)[0]


def plot(results, path):
    figure = Figure(figsize=(13, 8), layout="constrained")
    for axes, (variable, curves) in zip(figure.subplots(2, 3).ravel(), sweeps(results).items(), strict=True):
        axes.set(
            xlabel="budget, MB" if variable == "budget" else variable,
            ylabel="seconds a round" if variable == "rows" else "seconds a fit",
        )
        for name, points in curves.items():
            axes.loglog(*np.transpose(points), "o-", label=f"{name}: exponent {exponent(points):.2f}")
        if not curves:
            continue
        values, seconds = zip(*(point for points in curves.values() for point in points), strict=True)
        axes.set_ylim(min(seconds) / 2, max(seconds) * (50 if variable == "rows" else 2))  # room for the legend
        axes.legend(fontsize="small")
        axes.grid(alpha=0.3, which="both")
        if variable != "rows":  # these span too little for powers of ten
            axes.set_xticks(sorted(set(values)), [f"{value:g}" for value in sorted(set(values))], minor=False)
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.yaxis.set_minor_locator(LogLocator(subs=(2, 3, 5, 7)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("{x:g}")
    figure.savefig(path, dpi=80)
