"""One contender on one data set, in this process: `python -m bench.speed.trial TRIAL_AS_JSON`. Prints JSON."""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from argda_scale import ARGDA
from argda_scale.execution.machine import peak_bytes
from bench.speed import contenders, graphs, rates
from bench.speed.data import load


def timed(function, repeats):
    """The run of median time: its result, and every run's seconds."""
    runs = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        runs.append((time.perf_counter() - started, result))
    seconds, result = sorted(runs, key=lambda run: run[0])[len(runs) // 2]
    return result, {"seconds": seconds, "runs": [run[0] for run in runs]}


def run_method(trial):
    X, y, target, truth = load(trial["folder"], **trial["data"])
    contender, settings = contenders.CONTENDERS[trial["contender"]], trial["settings"]
    if warm_rows := {"argda": 8_000, "stock parts": 24_000}.get(trial["contender"]):  # loads or compiles kernels
        some = [np.linspace(0, len(each) - 1, min(len(each), warm_rows // 2)).astype(int) for each in (X, target)]
        contender(X[some[0]], y[some[0]], target[some[1]], **settings | {"max_iter": 1})
    (labels, extra), times = timed(lambda: contender(X, y, target, **settings), trial["repeats"])
    contenders.stop_clusters()
    if "rounds" in extra:  # as (seconds so far, accuracy)
        extra["rounds"] = [(seconds, float(np.mean(each == truth))) for seconds, each in extra["rounds"]]
    accuracy = None if labels is None else float(np.mean(labels == truth))
    return {**times, **extra, "accuracy": accuracy, "rows": len(X) + len(target)}


def run_graph(trial):
    """The embedding is made once, by the first trial that needs it, and kept for the others."""
    kept = Path(trial["scratch"]) / f"{trial['data']['name']}.npz"
    if not kept.exists():
        X, y, target, _ = load(trial["folder"], **trial["data"])
        model = ARGDA(max_iter=1).fit(X, y, target)
        np.savez(kept, rows=np.vstack([model.transform(X, sample_domain=1), model.transform(target)]), n_source=len(X))
    with np.load(kept) as arrays:
        rows, n_source = arrays["rows"], int(arrays["n_source"])
    judge, builder = graphs.Judge(rows), graphs.BUILDERS[trial["contender"]]
    settings = graphs.best_settings(trial["contender"], rows, n_source, judge)
    found, times = timed(lambda: builder(rows, n_source, **settings)[judge.sample], trial["repeats"])
    return {**times, "settings": settings, "recall": judge.recall(found), "rows": len(rows)}


def main():
    trial = json.loads(sys.argv[1])
    warnings.simplefilter("ignore")
    result = {"graph": run_graph, "machine": rates.measure}.get(trial["suite"], run_method)(trial)
    kernels = sorted({each["architecture"] for each in threadpool_info() if each.get("architecture")})
    print(json.dumps({**result, "peak_bytes": peak_bytes(), "blas": kernels}))


if __name__ == "__main__":
    main()
