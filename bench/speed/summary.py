"""The speed results in words: a line for each trial, and the ratios between trials."""

from collections import defaultdict

from argda_scale.execution.machine import parse_size
from argda_scale.report.scaling import exponent
from bench.speed.floors import stage_lines
from bench.speed.graphs import GOAL

_SHOWN = ("seconds", "round_seconds", "accuracy", "recall", "n_probes", "cg_steps")
_SWEEPS = {
    "dense rows": lambda trial: trial["rows"],
    "features": lambda trial: trial["data"]["features"],
    "classes": lambda trial: trial["data"]["classes"],
    "budget": lambda trial: parse_size(trial["settings"]["memory"]),
    "workers": lambda trial: trial["settings"]["workers"],
}


def finished(results, suite, **wanted):
    """The suite's trials that ran to their end, and have the `wanted` entries."""
    return [trial for trial in results.get(suite, []) if "seconds" in trial and wanted.items() <= trial.items()]


def line(trial):
    named = f"{trial['suite']}: {trial['contender']} {trial['data']} {trial['settings']}"
    if ended := trial.get("capped") or trial.get("failed"):
        return f"{named}: {ended}"
    figures = [f"{key} {trial[key]:.4g}" for key in _SHOWN if trial.get(key) is not None]
    figures += [f"{key} {trial[key][0]:.3g} and {trial[key][1]:.3g}" for key in trial if key.endswith("_per_second")]
    if trial["suite"] == "eigensolvers":
        figures.append(f"solve {trial['stages']['solve']:.3g}")
    return f"{named}: {', '.join(figures)}, peak {trial['peak_bytes'] / 1e6:.0f} MB"


def _ours(results, suite):
    return finished(results, suite, contender="argda")


def _stages(results):
    for machine in results.get("machine", []):
        for trial in (each for suite in ("headline", "dsads") for each in _ours(results, suite)):
            yield f"stages on {trial['data']['name']}, {trial['rows']:,} rows:"
            yield from (f"  {text}" for text in stage_lines(trial, machine))


def _whole_fits(results):
    """A contender that has rounds is also timed up to the first of them that is as accurate as our result."""
    for suite in ("headline", "dense"):
        for ours in _ours(results, suite):
            for other in (trial for trial in finished(results, suite) if trial != ours):
                as_good = [seconds for seconds, accuracy in other.get("rounds", ()) if accuracy >= ours["accuracy"]]
                times = [("", other["seconds"]), *((" at our accuracy", seconds) for seconds in as_good[:1])]
                for note, took in times:
                    share = ours["seconds"] / took
                    yield f"{other['contender']}{note}, {took:.1f} s: we take {share:.3f} of it, {1 / share:.1f} ×"


def _graphs(results):
    for data in ("headline", "dsads"):
        trials = [trial for trial in finished(results, "graph") if trial["data"]["name"] == data]
        times = {trial["contender"]: trial["seconds"] for trial in trials if trial["recall"] >= GOAL}
        if (ours := times.pop("argda", None)) and times:
            yield f"graph on {data} against {min(times, key=times.get)}: {min(times.values()) / ours:.1f} ×"


def _scaling(results):
    for suite, value in _SWEEPS.items():
        curves = defaultdict(dict)
        for trial in finished(results, suite):
            curves[trial["data"]["name"]][value(trial)] = trial["seconds"]
        for name, points in curves.items():
            if len(points) > 1:
                yield f"exponent in {suite}, {name}: {exponent(list(points.items())):.2f}"


def ratios(results):
    return [text for part in (_stages, _whole_fits, _graphs, _scaling) for text in part(results)]
