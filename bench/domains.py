"""Does naming the domains beat pooling them? Several sources, several targets, and the cost of 200 domains."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning
from bench.families import MIXED_UNITS, on_one_scale, read_domain
from bench.folder import if_present, nothing_to_score
from bench.tasks import real

LEFT_OUT = {
    "pacs": ("photo", "art", "cartoon", "sketch"),
    "pie": ("05", "07", "09", "27", "29"),
    "surf": ("amazon", "caltech", "dslr", "webcam"),
    "fdumtl": ("books", "electronics", "apparel", "mr"),
    "heart": ("cleveland", "hungarian", "switzerland", "va"),
}
TARGETS = {"pie": ("27", "05", "07", "09", "29"), "xsid": ("en", "tr", "ar", "kk", "de", "gsw", "it")}  # source first


def accuracies(folder: Path, family: str, sources: list[str], targets: list[str]) -> tuple[float, float]:
    """On all target rows: of the pooled fit, and of the fit with ids."""
    rows, labels = zip(*(read_domain(folder, family, name) for name in sources + targets), strict=True)
    ids = np.repeat([*range(1, len(sources) + 1), *range(-len(targets), 0)], list(map(len, labels)))
    X, y = np.concatenate(rows), np.concatenate(labels)
    if family in MIXED_UNITS:
        X = np.concatenate(on_one_scale(X[ids > 0], X[ids < 0]))
    kept = np.isin(y, y[ids > 0])
    X, y, ids = X[kept], y[kept], ids[kept]
    fits = (ARGDA().fit(X, np.where(ids < 0, -1, y), sample_domain=each) for each in (np.sign(ids), ids))
    pooled, named = (100 * np.mean(fit.target_labels_ == y[ids < 0]) for fit in fits)
    return pooled, named


def accuracy_table(folder: Path) -> None:
    splits = {
        (family, "each left out"): [([name for name in names if name != target], [target]) for target in names]
        for family, names in LEFT_OUT.items()
    } | {(family, f"{len(others)} targets"): [([source], others)] for family, (source, *others) in TARGETS.items()}
    print("| | pooled | with ids | gain |\n|---|---|---|---|")
    gains = []
    for (family, kind), tasks in splits.items():
        with if_present():
            pooled, named = np.mean([accuracies(folder, family, *task) for task in tasks], axis=0)
            gains.append(named - pooled)
            print(f"| {family}, {kind} | {pooled:.1f} | {named:.1f} | {gains[-1]:+.1f} |", flush=True)
    if not gains:
        raise nothing_to_score(folder)
    print(f"| mean | | | {np.mean(gains):+.1f} |")


def cost(folder: Path) -> None:
    """The headline task, with each side cut at random into 1 or 100 domains. Every fit takes six rounds."""
    (source, labels), (target, truth) = real(folder, "headline")
    X, y = np.concatenate([source, target]), np.concatenate([labels, np.full(len(target), -1)])
    sides, rng, seconds = np.repeat([1, -1], [len(source), len(target)]), np.random.default_rng(0), {}
    for count in (1, 100) * 3:
        started, ids = time.perf_counter(), sides * rng.integers(1, count + 1, len(X))
        model = ARGDA(max_iter=5, tol=0).fit(X, y, sample_domain=ids)
        seconds.setdefault(count, []).append((time.perf_counter() - started, np.mean(model.target_labels_ == truth)))
    for count, runs in seconds.items():
        print("{} domains: {:.1f} s, {:.1%} right".format(2 * count, *np.median(runs, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.domains", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench.data builds")
    parser.add_argument("--cost", action="store_true", help="time 200 domains against 2")
    options = parser.parse_args()
    warnings.simplefilter("ignore", AdaptationWarning)
    (cost if options.cost else accuracy_table)(options.data)
