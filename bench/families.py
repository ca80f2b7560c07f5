"""Families of real shifts, each a few source-target tasks, and the plain classifier that adapting has to beat."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import io, sparse
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from argda_scale.basics.spellings import logistic_regression

ROWS = 2_500  # of each domain, at most
FAMILIES = {
    "digits": [("usps_1800", "mnist_2000"), ("mnist_2000", "usps_1800")],
    "coil": [("1", "2"), ("2", "1")],
    "pie": [("05", "07"), ("09", "27"), ("27", "29"), ("29", "05")],
    "surf": [("amazon", "caltech"), ("caltech", "amazon"), ("amazon", "webcam"), ("webcam", "caltech")],
    "lenet": [("mnist", "mnistm")],
    "dsads": [("1to4", "5to8"), ("5to8", "1to4")],
    "news": [("source", "target"), ("target", "source")],
    "pacs": [("photo", "art"), ("photo", "sketch"), ("cartoon", "art"), ("sketch", "cartoon")],
    "banking77": [("en", "msa"), ("en", "palestinian")],
    "xsid": [("en", "tr"), ("en", "ar"), ("en", "kk"), ("de", "gsw")],
    "hint3": [(f"{shop}_authored", f"{shop}_live") for shop in ("curekart", "sofmattress")],
    "fdumtl": [("books", "electronics"), ("electronics", "apparel"), ("apparel", "mr"), ("mr", "books")],
    "heart": [("cleveland", "hungarian"), ("cleveland", "va"), ("cleveland", "switzerland"), ("hungarian", "va")],
    "adult": [("us", "latam"), ("us", "asia"), ("asia", "us")],
    "pancreas": [("xin", "wang"), ("wang", "xin")],
    "celllines": [("half", "jurkat"), ("half", "t293")],
}
MIXED_UNITS = {"heart", "adult"}


class Task(NamedTuple):
    X_source: Any
    y_source: np.ndarray
    X_target: Any
    y_target: np.ndarray


def read_domain(folder: Path, family: str, name: str) -> tuple[Any, np.ndarray]:
    stem = name if family == "digits" else f"{family}_{name}"
    if family == "news":
        X, y = sparse.load_npz(folder / f"{stem}_X.npz").tocsr(), np.load(folder / f"{stem}_y.npy")
    else:
        with np.load(folder / f"{stem}.npz") as arrays:
            X, y = arrays["X"], arrays["y"]
    chosen = np.random.default_rng(0).permutation(len(y))[:ROWS]
    X = X[chosen].astype(np.float32)
    if family == "surf":  # the convention for these counts
        X = StandardScaler().fit_transform(X / X.sum(axis=1, keepdims=True))
    return X, y[chosen].astype(int)


def read_reuters(folder: Path, side: str) -> tuple[Any, np.ndarray]:
    file = io.loadmat(folder / "formats" / "reuters_org_vs_people.mat", spmatrix=False)
    return file[f"X{side[0]}"].T.tocsr(), file[f"Y{side[0]}"].toarray().ravel().astype(int)


def read_wine(folder: Path, colour: str) -> pd.DataFrame:
    return pd.read_csv(folder / "formats" / f"winequality-{colour}.csv", sep=None, engine="python")


def on_one_scale(source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Gaps take the source's medians, and the columns are standardised over both domains."""
    both = np.concatenate([source, target])
    both = np.where(np.isnan(both), np.nan_to_num(np.nanmedian(source, axis=0)), both)
    return np.split(StandardScaler().fit_transform(both), [len(source)])


def pair_task(folder: Path, family: str, pair: Iterable[str], open_set: bool = False) -> Task:
    (source, source_labels), (target, target_labels) = (read_domain(folder, family, name) for name in pair)
    if family in MIXED_UNITS:
        source, target = on_one_scale(source, target)
    wanted = np.flatnonzero(open_set | np.isin(target_labels, source_labels))
    return Task(source, source_labels, target[wanted], target_labels[wanted])


def families(folder: Path | str, names: Iterable[str] = (), open_set: bool = False) -> Iterator[tuple[str, list[Task]]]:
    """Each named family, or all, with its tasks. With `open_set`, a target keeps classes that its source lacks."""
    for family in list(names) or FAMILIES:
        yield family, [pair_task(Path(folder), family, pair, open_set) for pair in FAMILIES[family]]


def plain(X_source: Any, y_source: np.ndarray) -> Pipeline:
    """The best on the source, by 3-fold cross-validation, of two logistic regressions and 5 neighbours; fitted."""
    rivals = [
        make_pipeline(Normalizer(), logistic_regression(10, max_iter=500)),
        make_pipeline(StandardScaler(with_mean=not sparse.issparse(X_source)), logistic_regression(0.1, max_iter=500)),
        make_pipeline(Normalizer(), KNeighborsClassifier(5)),
    ]
    folds = KFold(3, shuffle=True, random_state=0)
    scores = [cross_val_score(rival, X_source, y_source, cv=folds).mean() for rival in rivals]
    return rivals[int(np.argmax(scores))].fit(X_source, y_source)
