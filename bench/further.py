"""Further families for the scoreboard: other pairs of its domains, other data, and shifts made of real rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn import datasets

from argda_scale.synthetic import Generator
from bench.families import ROWS, Task, on_one_scale, pair_tasks, read_domain, read_reuters, read_wine
from bench.folder import data_file, if_present, nothing_to_score, read_arrays

OTHER_PAIRS = {
    "pie": "07>05 29>09",
    "surf": "dslr>amazon caltech>webcam",
    "pacs": "art>photo cartoon>sketch photo>cartoon sketch>art",
    "banking77": "en>moroccan msa>en",
    "xsid": "it>tr it>kk ar>de gsw>it",
    "fdumtl": "books>mr mr>apparel",
    "heart": "hungarian>cleveland va>cleveland va>hungarian hungarian>switzerland",
    "adult": "latam>us latam>asia asia>latam",
    "lenet": "mnistm>mnist",
    "decaf6": "dslr>webcam webcam>dslr",
    "hint3": "curekart_live>curekart_authored sofmattress_live>sofmattress_authored",
    "gas": "2>4 3>8 6>2",
    "myo": "f1>m0 m7>m3",
    "watch": "aside1>aside0 bside1>bside0",
    "hipc": "nhlbi>ucla yale>stanford",
    "sib200": "eng>tam zho>eng",
}
# Families that share data with another, and so are left out of a fit with it.
RELATED = dict.fromkeys(
    ["no shift", "rotated", "spoilt", "offset", "scrambled", "some digits", "8 × 8 digits", "lenet"], "digits"
)
RELATED |= {
    "census": "adult",
    "one person": "dsads",
    "decaf6": "surf",
    "powerplay": "hint3",
    "depth": "pbmc",
    "kdd99": "nslkdd",
}
RELATED |= dict.fromkeys(["far blobs", "lopsided blobs", "one far blob", "many blobs"], "blobs")
_DRAWN = 2_000  # rows of each domain that is made here
_LOPSIDED = (4, 6), (6, 6), (3, 4), (6, 4)  # classes, and the distance between them
Families = Iterator[tuple[str, list[Task]]]


def further(folder: Path, names: Iterable[str] = ()) -> Families:
    """Each named family, or all, with the tasks that the folder has."""
    scored = False
    for group in (*(make(folder) for make in (_pairs, _images, _small_digits, _texts, _tables, _people)), _generated()):
        with if_present():
            for family, tasks in group:
                if tasks and (not names or family in names):
                    scored = True
                    yield family, tasks
    if not scored:
        raise nothing_to_score(folder)


def _pairs(folder: Path) -> Families:
    for family, pairs in OTHER_PAIRS.items():
        yield family, list(pair_tasks(folder, family, pairs).values())


def _both_ways(task: Task) -> list[Task]:
    return [task, Task(*task[2:], *task[:2])]


def _images(folder: Path) -> Families:
    rng = np.random.default_rng(1)
    X, y = read_arrays(folder, "mnist_70000")
    rows = rng.permutation(len(y))[: 2 * _DRAWN]
    (source, target), labels = np.split(X[rows].astype(np.float32), 2), np.split(y[rows], 2)
    images = target.reshape(-1, 16, 16)
    changed = {
        "no shift": [images],
        "rotated": [ndimage.rotate(images, angle, axes=(1, 2), reshape=False, order=1) for angle in (20, -35)],
        "spoilt": [
            images + rng.normal(0, 70, images.shape).astype(np.float32),
            ndimage.gaussian_filter(images, (0, 1.3, 1.3)),
            np.roll(images, 1, axis=2),
            0.3 * images + 100,
        ],
        "offset": [images + 300, images + 3_000],
        "scrambled": [rng.permutation(target, axis=1), rng.uniform(100, 255, images.shape).astype(np.float32)],
    }
    for family, targets in changed.items():
        yield family, [Task(source, labels[0], each.reshape(source.shape), labels[1]) for each in targets]
    usps = read_domain(folder, "digits", "usps_1800")
    halves = [np.isin(labels[1], rng.permutation(10)[:kept]) for kept in (4, 5, 6, 7)]
    yield "some digits", [Task(*usps, target[rows], labels[1][rows]) for rows in halves]


def _small_digits(folder: Path) -> Families:
    small, small_labels = datasets.load_digits(return_X_y=True)
    usps, usps_labels = read_domain(folder, "digits", "usps_1800")
    halved = usps.reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4)).reshape(-1, 64)
    yield "8 × 8 digits", _both_ways(Task(small.astype(np.float32) / 16, small_labels, halved, usps_labels))


def _texts(folder: Path) -> Families:
    (X, y), (target, truth) = (read_reuters(folder, side) for side in ("source", "target"))
    task = Task(X.astype(np.float32), (y > 0).astype(int), target.astype(np.float32), (truth > 0).astype(int))
    yield "Reuters", _both_ways(task)


def _split_table(X: Any, y: Any, in_source: Any) -> Task:
    X, y, in_source = np.asarray(X, np.float32), np.asarray(y, int), np.asarray(in_source)
    source, target = on_one_scale(X[in_source], X[~in_source])
    shared = np.isin(y[~in_source], y[in_source])
    return Task(source, y[in_source], target[shared], y[~in_source][shared])


def _tables(folder: Path) -> Families:
    with if_present():
        red, white = (read_wine(folder, name).sample(frac=1, random_state=0).head(ROWS) for name in ("red", "white"))
        wines, is_red = pd.concat([red, white]), np.arange(len(red) + len(white)) < len(red)
        grades = wines.pop("quality")
        yield "wine", [_split_table(wines, y, side) for side in (is_red, ~is_red) for y in (grades, grades > 5)]
    X, y = datasets.load_breast_cancer(return_X_y=True)
    yield "tumours", [_split_table(X, y, X[:, column] < np.median(X[:, column])) for column in (1, 4, 8)]
    people, (X, y) = pd.read_csv(data_file(folder, "adult_us.csv")), read_arrays(folder, "adult_us")
    groups = people["sex"] == people["sex"][0], people["age"] < 38
    yield "census", [_split_table(X, y, side) for group in groups for side in (group, ~group)]


def _people(folder: Path) -> Families:
    """Each activity's rows are in order of person, so a quarter of them is one person's."""
    X, y = read_arrays(folder, "dsads_1to4")
    X, rng = X.astype(np.float32), np.random.default_rng(1)
    quarters = np.hstack([np.flatnonzero(y == label).reshape(4, -1) for label in np.unique(y)])
    rows, tasks = rng.permuted(quarters, axis=1)[:, :_DRAWN], []
    for source, target, sensors in ((0, 1, slice(45)), (2, 3, slice(18)), (1, 2, slice(27, 45))):
        tasks.append(Task(X[rows[source], sensors], y[rows[source]], X[rows[target], sensors], y[rows[target]]))
    yield "one person", tasks


def _generated() -> Families:
    """Gaussian classes with unit noise, under shifts that real data has shown to be hard."""
    rng = np.random.default_rng(2)

    def task(centres: np.ndarray, sizes: list[int], move: float) -> Task:
        labels = [rng.permutation(np.repeat(np.arange(len(centres)), n)) for n in (sizes, 1_200 // len(centres))]
        source, target = (centres[y] + rng.standard_normal((len(y), centres.shape[1])) for y in labels)
        return Task(source, labels[0], target + move * rng.standard_normal(centres.shape[1]), labels[1])

    def blobs(classes: int, columns: int, apart: float) -> np.ndarray:
        return rng.standard_normal((classes, columns)) * apart / np.sqrt(2 * columns)

    def path(columns: int, move: float) -> Task:
        """Six stages cut from one smooth curve, so that no gap parts them."""
        waves, times = rng.standard_normal((3, columns)), rng.random((2, 1_200))
        source, target = np.cos(np.pi * times[..., None] * np.arange(1, 4)) @ waves
        source, target = (rows + rng.standard_normal(rows.shape) for rows in (source, target))
        stages = (6 * times).astype(int)
        return Task(source, stages[0], target + move * rng.standard_normal(columns), stages[1])

    yield "blobs", [task(blobs(6, 10, apart), [200] * 6, move) for apart, move in ((6, 0.3), (4, 0.3), (6, 1), (4, 1))]
    yield "far blobs", [task(blobs(n, d, 7), [200] * n, move) for n, d, move in ((4, 30, 3), (6, 10, 2), (2, 20, 5))]
    yield "lopsided blobs", [task(blobs(n, 10, apart), [210 * (n - 1)] + [90] * (n - 1), 0.3) for n, apart in _LOPSIDED]
    yield "stages", [path(columns, move) for columns, move in ((40, 0.3), (40, 0.3), (10, 0.3), (20, 1))]

    def lone(classes: int, columns: int) -> Task:
        """A target of one class, moved far along a column that tells no class from another."""
        (centres := blobs(classes, columns, 8))[:, -1] = 0
        X, y, target, truth = task(centres, [200] * classes, 0)
        return Task(X, y, target[truth == 0] + 30 * np.eye(columns)[-1], truth[truth == 0])

    def topics(classes: int, move: float) -> Task:
        """The classes overlap, inside clusters that say nothing of them."""
        (X, y, target, truth), centres = task(blobs(classes, 40, 2), [250] * classes, move), blobs(12, 40, 18)
        return Task(X + rng.choice(centres, len(y)), y, target + rng.choice(centres, len(truth)), truth)

    def curved(classes: int, columns: int) -> Task:
        generator = Generator(columns, classes, seed=classes)
        X, y, target, truth = (*generator.rows("source", 0, ROWS), *generator.rows("target", 0, ROWS))
        return Task(X, y, target[np.isin(truth, y)], truth[np.isin(truth, y)])

    yield "one far blob", [lone(classes, columns) for classes in (2, 4) for columns in (4, 8, 30)]
    yield "topics", [topics(classes, move) for classes, move in ((2, 0.1), (2, 0.3), (4, 0.2))]
    yield (
        "many blobs",
        [task(blobs(n, d, 5), [10] * n, move) for n, d, move in ((150, 20, 0.1), (240, 60, 0.3), (200, 30, 1))],
    )
    yield "many curves", [curved(classes, columns) for classes, columns in ((140, 32), (200, 64), (300, 128))]
