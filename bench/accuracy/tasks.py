"""The benchmarks: which files make each task, and the conventional preprocessing that every contender gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from bench.families import read_news, read_reuters, read_wine
from bench.folder import read_arrays
from bench.scoreboard import mixed_rows


class Domain(NamedTuple):
    X: Any
    y: np.ndarray


Reader = Callable[[Path], Domain]


@dataclass(frozen=True)
class Task:
    name: str
    source: Reader
    target: Reader


def _npz(stem: str, folder: Path) -> Domain:
    return Domain(*read_arrays(folder, stem))


def _surf(site: str, folder: Path) -> Domain:
    counts, labels = _npz(f"surf_{site}", folder)
    return Domain(scale(counts / counts.sum(axis=1, keepdims=True, dtype=np.float64)), labels)


def _news(side: str, folder: Path) -> Domain:
    return Domain(*read_news(folder, side))


def _reuters(side: str, folder: Path) -> Domain:
    return Domain(*read_reuters(folder, side))


def _wine(colour: str, folder: Path) -> Domain:
    table = read_wine(folder, colour)
    return Domain(table.drop(columns="quality").to_numpy(), table["quality"].to_numpy())


def _sensors(stem: str, folder: Path) -> Domain:
    """Every 200th row, since consecutive rows are near copies."""
    rows, labels = _npz(stem, folder)
    return Domain(rows[::200], labels[::200])


def _small_digits(name: str, folder: Path) -> Domain:
    """scikit-learn's 8 × 8 digits, or every fifth USPS digit at that size."""
    if name == "optdigits":
        pixels, labels = load_digits(return_X_y=True)
        return Domain(pixels / 16, labels)
    pixels, labels = _npz("usps_9298", folder)
    return Domain(pixels[::5].reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4)).reshape(-1, 64) / 255, labels[::5])


def _pairs(read: Callable[[str, Path], Domain], *names: str) -> list[Task]:
    return [Task(f"{a} → {b}", partial(read, a), partial(read, b)) for a, b in permutations(names, 2)]


_SITES = ("amazon", "caltech", "dslr", "webcam")
PAPER = {
    "digits": _pairs(_npz, "usps_1800", "mnist_2000"),
    "COIL20": _pairs(_npz, "coil_1", "coil_2"),
    "PIE": _pairs(_npz, "pie_05", "pie_07", "pie_09", "pie_27", "pie_29"),
    "SURF": _pairs(_surf, *_SITES),
    "DeCAF": _pairs(_npz, "decaf6_dslr", "decaf6_webcam"),
}
OTHER = {
    "news": [replace(_pairs(_news, "source", "target")[0], name="news")],
    "Reuters": [replace(_pairs(_reuters, "source", "target")[0], name="Reuters")],
    "wine": _pairs(_wine, "red", "white"),
    "8 × 8 digits": _pairs(_small_digits, "optdigits", "usps"),
    "sensors": [replace(_pairs(_sensors, "dsads_1to4", "dsads_5to8")[0], name="sensors")],
    "SURF counts": _pairs(_npz, "surf_amazon", "surf_caltech") + _pairs(_npz, "surf_dslr", "surf_webcam"),
}
# For experiments with many rows: the PIE pairs are the three small poses in a ring.
_RING = ("pie_07 → pie_09", "pie_09 → pie_29", "pie_29 → pie_07")
BRIEF = {
    "digits": PAPER["digits"],
    "COIL20": PAPER["COIL20"],
    "PIE, 3 pairs": [task for task in PAPER["PIE"] if task.name in _RING],
}


def mixed(task: Task, mix: str) -> Task:
    """The task with one of the scoreboard's mixes of target classes."""
    return Task(f"{task.name}, {mix}", task.source, partial(_mixed, task.target, mix))


def _mixed(read: Reader, mix: str, folder: Path) -> Domain:
    rows, labels = read(folder)
    chosen = mixed_rows(labels, 0)[mix]
    return Domain(rows[chosen], labels[chosen])


_DIGITS, _SENSORS = _pairs(_npz, "usps_9298", "mnist_70000"), _pairs(_npz, "dsads_1to4", "dsads_5to8")[0]
LARGE = {task.name: [task] for task in (*_DIGITS, mixed(_DIGITS[0], "dominated"), _SENSORS, mixed(_SENSORS, "absent"))}
