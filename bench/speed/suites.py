"""What is run: each suite is a list of trials, and a trial is a contender, its data and its settings."""

from bench.speed.graphs import BUILDERS

FIXED_EFFORT = {"n_probes": 8}
_SHORT = {"max_iter": 2, "tol": 0}
# The peers' grids are scored on target labels, and the best of each is reported.
_PEERS = {
    "CORAL": [{"n_neighbors": 5}, {"n_neighbors": 5, "reg": 0.1}, {"n_neighbors": 5, "reg": 0.9}],
    "subspace alignment": [{"n_neighbors": 5, "n_components": count} for count in (20, 40, 100)],
    "TCA": [{"n_components": 40}],
    "LabelSpreading": [{"n_neighbors": 8, "alpha": 0.99}, {"n_neighbors": 50, "alpha": 0.8}],
}


def _trial(contender, data, repeats=3, threads=2, **settings):
    if contender == "argda":
        settings["n_jobs"] = threads
    return {"contender": contender, "data": data, "repeats": repeats, "threads": threads, "settings": settings}


def suites(quick):
    """Quick mode runs every kind of trial once, on a few thousand rows."""

    def real(name, rows=None):
        return {"name": name, "rows": min(rows or 7_000, 7_000) if quick else rows}

    def generated(rows, name="generated", **shape):
        return {"name": name, "rows": max(2_000, rows // 100) if quick else rows, **shape}

    headline, sizes = real("headline"), (10**4, 10**5, 10**6) + (() if quick else (10**7,))
    plan = {
        "machine": [_trial("rates", {})],
        "headline": [_trial(name, headline) for name in ("argda", "exact graph", "stock parts")],
        "threads": [_trial("argda", headline, threads=threads) for threads in (1, 2)],
        "dense": [_trial(name, real("headline", 2_000 if quick else 10_000)) for name in ("argda", "dense")],
        "dense rows": [_trial("dense", real("headline", rows), 1, max_iter=1) for rows in (2_500, 5_000, 10_000, None)],
        "peers": [_trial(name, headline, 1, **settings) for name, grid in _PEERS.items() for settings in grid],
        "graph": [_trial(name, real(data)) for data in ("headline", "dsads") for name in BUILDERS],
        **{
            suite: [_trial("argda", generated(rows), 1 if rows == 10**7 else 3, **_SHORT, **effort) for rows in sizes]
            for suite, effort in (("rows", FIXED_EFFORT), ("rows at recall", {}))
        },
        "real rows": [_trial("argda", real("dsads", rows), 1, **_SHORT) for rows in (11_400, 114_000, 1_140_000)],
        "blobs": [_trial("argda", generated(rows, "blobs", features=40), 1, **_SHORT) for rows in (20_000, 200_000)],
        "features": [_trial("argda", generated(50_000, features=width), 1, **_SHORT) for width in (32, 128, 512, 2048)],
        "classes": [_trial("argda", generated(50_000, classes=count), 1, **_SHORT) for count in (3, 10, 30, 100)],
        "budget": [
            _trial("argda", real("dsads", 400_000), 1, memory=size, **_SHORT) for size in ("700MB", "900MB", "20GB")
        ],
        "switches": [
            *(
                _trial("argda", real("headline", rows), 1, neighbors=backend)
                for rows in (3_000, 6_000, 12_000)
                for backend in ("exact", "cells")
            ),
            *(
                _trial("argda", generated(3_000, features=rank), 1, max_rank=rank, eigen_solver=solver, **_SHORT)
                for rank in (256, 2_048)
                for solver in ("eigh", "eigsh")
            ),
        ],
        "workers": [_trial("argda", generated(200_000), 1, workers=count, **_SHORT) for count in (1, 2)],
    }
    return {
        suite: [trial | {"suite": suite} | ({"repeats": 1} if quick else {}) for trial in trials]
        for suite, trials in plan.items()
    }
