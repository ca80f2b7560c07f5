"""What is run: each suite is a list of trials, and a trial is a contender, its data and its settings."""

from bench.speed.graphs import BUILDERS

# The peers' grids are scored on target labels, and the best of each is reported.
_PEERS = {
    "CORAL": [{"reg": reg} for reg in ("auto", 0.5, 0.9, 0.99)],
    "linear optimal transport": [{"reg": reg} for reg in (1e-4, 0.01, 0.1, 1.0, 10.0)],
    "subspace alignment": [{"n_components": count} for count in (10, 20, 40, 100)],
    "TCA": [
        {"n_components": 40},
        *(
            {"fit_rows": 1_500, "kernel": kernel, "n_components": count}
            for kernel in ("rbf", "linear")
            for count in (20, 100)
        ),
    ],
    "LabelSpreading": [
        {"n_neighbors": k, "alpha": alpha, "symmetric": symmetric}
        for k, alpha, symmetric in ((100, 0.2, False), (30, 0.9, True), (100, 0.8, True))
    ],
}


def _trial(contender, data, repeats=3, threads=2, **settings):
    if contender == "argda":
        settings["n_jobs"] = threads
    return {"contender": contender, "data": data, "repeats": repeats, "threads": threads, "settings": settings}


def suites(quick):
    """Quick mode runs the first two points of each sweep once, on far fewer rows."""

    def real(name, rows=None, **shape):
        return {"name": name, "rows": 1_000 + min((rows or 70_000) // 10, 6_000) if quick else rows, **shape}

    def generated(rows, **shape):
        return {"name": "generated", "rows": rows // 10 if quick else rows, **shape}

    def short(data, repeats=3, **settings):
        return _trial("argda", data, repeats, max_iter=1, tol=0, **settings)

    def sweep(*values):
        return values[:2] if quick else values

    headline = real("headline")
    plan = {
        "machine": [_trial("rates", {})],
        "headline": [_trial("argda", headline, 5), _trial("stock parts", headline, 1)],
        "dsads": [_trial("argda", real("dsads"), 1, memory="1GB")],
        "graph": [
            _trial(name, real(data), 1 if name == "scikit-learn exact" else 3)
            for data in ("headline", "dsads")
            for name in BUILDERS
        ],
        "dense": [_trial("argda", real("headline", 10_000)), _trial("dense", real("headline", 10_000), 1)],
        "dense rows": [
            _trial("dense", real("headline", rows), 1, max_iter=1) for rows in sweep(2_500, 5_000, 10_000, 20_000)
        ],
        "peers": [
            _trial(name, headline, 1, **settings)
            for name, grid in _PEERS.items()
            for settings in (grid[-1:] if quick else grid)
        ],
        "features": [
            *(short(real("headline", 50_000, features=width)) for width in sweep(32, 64, 128, 256)),
            *(short(generated(50_000, features=width)) for width in sweep(32, 128, 512, 2048)),
        ],
        "classes": [
            *(short(real("dsads", 100_000, classes=count)) for count in sweep(2, 5, 10, 19)),
            *(short(generated(50_000, classes=count)) for count in sweep(3, 10, 100, 1_000)),
        ],
        "budget": [short(real("dsads"), 1, memory=size) for size in sweep("700MB", "1GB", "2GB")],
        "workers": [short(real("dsads", 570_000), 1, workers=count) for count in (1, 2)],
        "back ends": [
            _trial("argda", real("headline", rows), tol=0, neighbors=backend)
            for rows in sweep(3_000, 6_000, 12_000)
            for backend in ("exact", "cells")
        ],
        "eigensolvers": [
            short(generated(3_000, features=rank), max_rank=rank, feel=False, eigen_solver=solver)
            for rank in sweep(256, 512, 1_024, 2_048)
            for solver in ("eigh", "eigsh")
        ],
    }
    return {
        suite: [trial | {"suite": suite} | ({"repeats": 1} if quick else {}) for trial in trials]
        for suite, trials in plan.items()
    }
