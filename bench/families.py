"""Families of real shifts, each a few source-target tasks, and the plain classifier that adapting has to beat."""

import inspect
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import io, sparse
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from bench.folder import data_file, if_present, nothing_to_score, read_arrays

ROWS, LARGE_ROWS = 2_500, 200_000  # of each domain, at most
# Each family's tasks, as source>target.
FAMILIES = {
    "digits": "usps_1800>mnist_2000 mnist_2000>usps_1800",
    "coil": "1>2 2>1",
    "pie": "05>07 09>27 27>29 29>05",
    "surf": "amazon>caltech caltech>amazon amazon>webcam webcam>caltech",
    "lenet": "mnist>mnistm",
    "dsads": "1to4>5to8 5to8>1to4",
    "news": "source>target target>source",
    "pacs": "photo>art photo>sketch cartoon>art sketch>cartoon",
    "banking77": "en>msa en>palestinian",
    "xsid": "en>tr en>ar en>kk de>gsw",
    "hint3": "curekart_authored>curekart_live sofmattress_authored>sofmattress_live",
    "fdumtl": "books>electronics electronics>apparel apparel>mr mr>books",
    "heart": "cleveland>hungarian cleveland>va cleveland>switzerland hungarian>va",
    "adult": "us>latam us>asia asia>us",
    "pancreas": "xin>wang wang>xin",
    "celllines": "half>jurkat half>t293",
    "sib200": "eng>zho eng>swh eng>tgl",
    "tweets": "english>spanish english>arabic spanish>english",
    "powerplay": "authored>live",
    "nslkdd": "train>test",
    "pbmc": "3pv1>3pv2 3pv2>5p 5p>3pv1",
    "depth": "deep>shallow shallow>deep",
    "gas": "1>2 1>3 1>6 1>9",
    "covtype": "comanche>rawah comanche>neota rawah>neota rawah>comanche",
    "crc": "zeller>yu zeller>feng yu>zeller feng>zeller",
    "crops": "y2014>y2015 y2015>y2014",
    "hipc": "stanford>yale yale>miami ucla>stanford miami>nhlbi",
    "myo": "m0>m3 m3>f0 f0>m7 m7>f1",
    "papers": "acm>dblp dblp>citation citation>acm",
    "rain": "south>tropics east>desert tropics>south south>east",
    "readmit": "referral>emergency emergency>referral emergency>transfer",
    "watch": "aside0>bside0 bside1>aside1 aside0>bside1 bside0>aside1",
}
# The same of whole domains. Their files are in the folder `large`, unless the small family's hold every row already.
LARGE = {
    "digits": "usps_9298>mnist_70000 mnist_70000>usps_9298",
    "lenet": "mnist>mnistm",
    "dsads": "1to4>5to8 5to8>1to4",
    "hipc": "stanford>yale yale>stanford",
    "myo": "pretraining>evaluation evaluation>pretraining",
    "rain": "south>east east>south",
    "readmit": "emergency>referral referral>emergency",
    "bangla": "a>c c>a",
    "dialog": "phone>meetings meetings>phone",
    "dubai": "t123>t456 t456>t123 t123>t78",
    "ecg": "ds1>ds2 ds2>ds1",
    "kdd99": "train>test test>train",
    "zhreviews": "goods>other other>goods",
}
MIXED_UNITS = {"heart", "adult", "nslkdd", "gas", "covtype", "myo", "rain", "readmit", "watch"}
MIXED_UNITS |= {"dialog", "dubai", "ecg", "kdd99"}


class Task(NamedTuple):
    X_source: Any
    y_source: np.ndarray
    X_target: Any
    y_target: np.ndarray


def read_news(folder: Path, side: str) -> tuple[Any, np.ndarray]:
    counts, labels = (data_file(folder, f"news_{side}_{part}") for part in ("X.npz", "y.npy"))
    return sparse.load_npz(counts).tocsr(), np.load(labels)


def read_reuters(folder: Path, side: str) -> tuple[Any, np.ndarray]:
    file = io.loadmat(data_file(folder, "formats/reuters_org_vs_people.mat"), spmatrix=False)
    return file[f"X{side[0]}"].T.tocsr(), file[f"Y{side[0]}"].toarray().ravel().astype(int)


def read_wine(folder: Path, colour: str) -> pd.DataFrame:
    return pd.read_csv(data_file(folder, f"formats/winequality-{colour}.csv"), sep=None, engine="python")


def file_stem(family: str, name: str, whole: bool = False) -> str:
    return name if family == "digits" else f"{'large/' * (whole and family not in ('lenet', 'dsads'))}{family}_{name}"


def read_domain(
    folder: Path, family: str, name: str, rows: int | None = ROWS, whole: bool = False
) -> tuple[Any, np.ndarray]:
    """A seeded sample of `rows`, or all in their order."""
    X, y = read_news(folder, name) if family == "news" else read_arrays(folder, file_stem(family, name, whole))
    sample = np.random.default_rng(0).permutation(len(y))[:rows] if rows else slice(None)
    X = X[sample].astype(np.float32)
    if family == "surf":  # the convention for these counts
        X = StandardScaler().fit_transform(X / X.sum(axis=1, keepdims=True))
    return sparse.csr_array(X) if family == "papers" else X, y[sample].astype(int)


def on_one_scale(source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Gaps take the source's medians, and the columns are standardised over both domains."""
    both = np.concatenate([source, target])
    both = np.where(np.isnan(both), np.nan_to_num(np.nanmedian(source, axis=0)), both)
    return np.split(StandardScaler().fit_transform(both), [len(source)])


def pair_task(folder: Path, family: str, pair: str, open_set: bool = False, **reading: Any) -> Task:
    domains = (read_domain(folder, family, name, **reading) for name in pair.split(">"))
    (source, source_labels), (target, target_labels) = domains
    if family in MIXED_UNITS:
        source, target = on_one_scale(source, target)
    wanted = np.flatnonzero(open_set | np.isin(target_labels, source_labels))
    return Task(source, source_labels, target[wanted], target_labels[wanted])


def pair_tasks(folder: Path, family: str, pairs: str, open_set: bool = False, **reading: Any) -> dict[str, Task]:
    """By pair, the tasks whose files are there."""
    tasks = {}
    for pair in pairs.split():
        with if_present():
            tasks[pair] = pair_task(folder, family, pair, open_set, **reading)
    return tasks


def chosen(known: Collection[str], names: Iterable[str]) -> list[str]:
    """The names from a command line, or else all that are known."""
    names = list(names)
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"There is no {', '.join(unknown)}. Choose from {', '.join(known)}.")
    return names or list(known)


def families(
    folder: Path | str, names: Iterable[str] = (), open_set: bool = False, large: bool = False
) -> Iterator[tuple[str, list[Task]]]:
    """Each named family, or all, with the tasks that the folder has. It ends the command if the folder has none.

    With `open_set`, a target keeps classes that its source lacks.
    """
    found, (pairs, rows) = False, (LARGE, LARGE_ROWS) if large else (FAMILIES, ROWS)
    for family in chosen(pairs, names):
        if tasks := pair_tasks(Path(folder), family, pairs[family], open_set, rows=rows, whole=large):
            found = True
            yield family, list(tasks.values())
    if not found:
        raise nothing_to_score(folder)


def logistic_regression(inverse_penalty: float, **options: Any) -> Any:
    """A `LogisticRegression` with this `C`, which scikit-learn 1.10 takes as `alpha` = 1 / C."""
    if "alpha" in inspect.signature(LogisticRegression).parameters:
        return LogisticRegression(alpha=1 / inverse_penalty, **options)
    return LogisticRegression(C=inverse_penalty, **options)


def plain(X_source: Any, y_source: np.ndarray) -> VotingClassifier:
    """The rival, fitted: the mean probabilities of two logistic regressions, 5 neighbours and extra trees."""
    scaler = StandardScaler(with_mean=not sparse.issparse(X_source))
    voters = [
        make_pipeline(Normalizer(), logistic_regression(10, max_iter=300)),
        make_pipeline(scaler, logistic_regression(0.1, max_iter=300)),
        make_pipeline(Normalizer(), KNeighborsClassifier(5)),
        ExtraTreesClassifier(100, min_samples_leaf=2, random_state=0),
    ]
    return VotingClassifier([(str(at), voter) for at, voter in enumerate(voters)], voting="soft").fit(
        X_source, y_source
    )
