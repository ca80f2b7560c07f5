"""Make the benchmarks' files from public downloads. A recipe yields each file's name and its contents."""

import zipfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image
from scipy import io
from sklearn.datasets import fetch_covtype, fetch_file, fetch_openml, load_svmlight_file
from sklearn.preprocessing import scale

Files = Iterator[tuple[str, dict[str, np.ndarray] | pd.DataFrame]]

_UCI = "https://archive.ics.uci.edu/"
_UCI_FILES, _UCI_ARCHIVES = _UCI + "ml/machine-learning-databases/", _UCI + "static/public/"
_GITHUB = "https://raw.githubusercontent.com/"
_SURF = _GITHUB + "jindongwang/transferlearning/73cb050b7e8b969b9d0ebb04a9377aa033043eb2/code/BDA/data/"

_HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label"
_HEART_LEVELS = {
    "sex": {0: "female", 1: "male"},
    "cp": {1: "typical angina", 2: "atypical angina", 3: "non-anginal", 4: "asymptomatic"},
    "fbs": {0: "no", 1: "yes"},
    "restecg": {0: "normal", 1: "st-t abnormality", 2: "lv hypertrophy"},
    "exang": {0: "no", 1: "yes"},
    "slope": {1: "up", 2: "flat", 3: "down"},
    "thal": {3: "normal", 6: "fixed defect", 7: "reversible defect"},
}
_ADULT_COLUMNS = """age workclass weight education education_num marital_status occupation relationship race sex
    capital_gain capital_loss hours_per_week country label"""
_REGIONS = {  # in the census file's spelling
    "us": "United-States",
    "latam": """Mexico Puerto-Rico El-Salvador Cuba Jamaica Dominican-Republic Guatemala Columbia Haiti Nicaragua Peru
        Ecuador Trinadad&Tobago Honduras""",
    "asia": "Philippines India China Vietnam Japan Taiwan Iran Hong Cambodia Thailand Laos",
}
_ATTACKS = {
    "normal": "normal",
    "dos": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "probe": "ipsweep mscan nmap portsweep saint satan",
    "r2l": """ftp_write guess_passwd imap multihop named phf sendmail snmpgetattack snmpguess spy warezclient
        warezmaster worm xlock xsnoop""",
    "u2r": "buffer_overflow httptunnel loadmodule perl ps rootkit sqlattack xterm",
}
_STAY_COLUMNS = """time_in_hospital num_lab_procedures num_procedures num_medications number_outpatient number_emergency
    number_inpatient number_diagnoses race gender max_glu_serum A1Cresult metformin insulin change diabetesMed"""
_DIED_OR_HOSPICE = 11, 13, 14, 19, 20, 21  # discharge codes


def download(url: str) -> Path:
    """scikit-learn keeps it, under SCIKIT_LEARN_DATA or ~/scikit_learn_data."""
    return fetch_file(url)


def _sample(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    return table.sample(min(rows, len(table)), random_state=0)


def _commonest(column: pd.Series, count: int) -> pd.Series:
    return column.astype(str).where(column.isin(column.value_counts().index[:count]), "other")


def _encoded(table: pd.DataFrame, classes: list[str], domains: dict[str, pd.Index], csv: bool = False) -> Files:
    """Each domain's rows of a table with a `label`. Text is one-hot over the whole table, so that the columns agree."""
    features = pd.get_dummies(table.drop(columns="label"), prefix_sep="=").astype(np.float32)
    codes = table["label"].map({name: code for code, name in enumerate(classes)}).astype(int)
    titles = {"names": np.array(classes), "columns": np.array(list(features))}
    for stem, rows in domains.items():
        yield f"{stem}.npz", {"X": features.loc[rows].to_numpy(), "y": codes[rows].to_numpy(), **titles}
        if csv:
            yield f"{stem}.csv", table.loc[rows]


def usps() -> Files:
    """OpenML has pixels from -1 to 1, and numbers the digits from 1."""
    pixels, labels = fetch_openml(data_id=41082, return_X_y=True, as_frame=False)
    digits = labels.astype(int) - 1
    if list(np.argsort(-np.bincount(digits))[:3]) != [0, 1, 2]:
        raise ValueError("the commonest digits are not 0, 1 and 2, so the labels do not mean what they should")
    yield "usps_9298.npz", {"X": np.round(127.5 * (pixels + 1)).astype(np.uint8), "y": digits}


def mnist() -> Files:
    pixels, labels = fetch_openml(data_id=554, return_X_y=True, as_frame=False)
    images = map(Image.fromarray, pixels.astype(np.uint8).reshape(-1, 28, 28))
    small = [np.ravel(image.resize((16, 16), Image.Resampling.BILINEAR)) for image in images]
    yield "mnist_70000.npz", {"X": np.array(small), "y": labels.astype(int)}


def surf() -> Files:
    for site, name in {"amazon": "amazon", "caltech": "Caltech10", "dslr": "dslr", "webcam": "webcam"}.items():
        file = io.loadmat(download(f"{_SURF}{name}_SURF_L10.mat"), spmatrix=False)
        yield f"surf_{site}.npz", {"X": file["fts"], "y": file["labels"].ravel().astype(int) - 1}


def dsads() -> Files:
    """Rows are in order of activity, person and time. A channel is in sixteenths of its standard deviation."""
    with zipfile.ZipFile(download(_UCI_ARCHIVES + "256/daily+and+sports+activities.zip")) as archive:
        segments = sorted(map(Path, archive.namelist()))  # as data/a01/p1/s01.txt
        segments = [path for path in segments if path.match("a??/p?/s??.txt")]
        parts = [np.loadtxt(BytesIO(archive.read(path.as_posix())), delimiter=",") for path in segments]
    numbers = [[int(name[1:]) for name in path.parts[-3:-1]] for path in segments]
    activity, person = np.repeat(numbers, list(map(len, parts)), axis=0).T
    X = np.round(16 * scale(np.concatenate(parts))).clip(-127, 127).astype(np.int8)
    for people, rows in {"1to4": person <= 4, "5to8": person > 4}.items():
        yield f"dsads_{people}.npz", {"X": X[rows], "y": activity[rows] - 1}


def gas() -> Files:
    with zipfile.ZipFile(download(_UCI_ARCHIVES + "224/gas+sensor+array+drift+dataset.zip")) as archive:
        for batch in (1, 2, 3, 4, 5, 6, 8, 9):
            X, y = load_svmlight_file(BytesIO(archive.read(f"Dataset/batch{batch}.dat")), dtype=np.float32)
            yield f"gas_{batch}.npz", {"X": X.toarray(), "y": y.astype(int) - 1}


def covtype() -> Files:
    """From the first 15,120 rows, the authors' training and validation sets, where the classes are even."""
    X, y = (each[:15_120] for each in fetch_covtype(return_X_y=True))
    areas, features = X[:, 10:14], np.delete(X, np.s_[10:14], axis=1).astype(np.float32)
    for area, name in enumerate(("rawah", "neota", "comanche")):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(areas[:, area]))[:3_000]
        yield f"covtype_{name}.npz", {"X": features[rows], "y": y[rows] - 1}


def heart() -> Files:
    hospitals = {}
    for name in ("cleveland", "hungarian", "switzerland", "va"):
        file = download(f"{_UCI_FILES}heart-disease/processed.{name}.data")
        hospitals[f"heart_{name}"] = pd.read_csv(file, names=_HEART_COLUMNS.split(), na_values="?")
    table = pd.concat(hospitals)
    table = table.assign(**{column: table[column].map(levels) for column, levels in _HEART_LEVELS.items()})
    table["label"] = np.where(table["label"] > 0, "disease", "healthy")
    domains = {stem: table.loc[[stem]].index for stem in hospitals}
    yield from _encoded(table, ["healthy", "disease"], domains, csv=True)


def adult() -> Files:
    file, gaps = download(_UCI_FILES + "adult/adult.data"), ["?", "Never-worked"]
    table = pd.read_csv(file, names=_ADULT_COLUMNS.split(), skipinitialspace=True, na_values=gaps)
    born = {f"adult_{region}": table["country"].isin(countries.split()) for region, countries in _REGIONS.items()}
    domains = {stem: _sample(table[rows], 4_000).index for stem, rows in born.items()}
    yield from _encoded(table.drop(columns=["weight", "country"]), ["<=50K", ">50K"], domains, csv=True)


def nslkdd() -> Files:
    """The files have no header. After 41 features, of which the third is the service, comes the attack's name."""
    parts = {}
    for name in ("Train", "Test"):
        file = download(f"{_GITHUB}defcom17/NSL_KDD/master/{quote(f'KDD{name}+.txt')}")
        parts[f"nslkdd_{name.lower()}"] = pd.read_csv(file, header=None)
    raw = pd.concat(parts)
    raw[2] = _commonest(raw[2], 63)
    kinds = {attack: kind for kind, attacks in _ATTACKS.items() for attack in attacks.split()}
    table = raw.iloc[:, :41].add_prefix("feature_").assign(label=raw[41].map(kinds))
    domains = {stem: _sample(table.loc[[stem]], 6_000).index for stem in parts}
    yield from _encoded(table, list(_ATTACKS), domains, csv=True)


def readmit() -> Files:
    with zipfile.ZipFile(download(_UCI_ARCHIVES + "296/diabetes+130-us+hospitals+for+years+1999-2008.zip")) as archive:
        stays = pd.read_csv(BytesIO(archive.read("diabetic_data.csv")), keep_default_na=False, low_memory=False)
    stays = stays[~stays["discharge_disposition_id"].isin(_DIED_OR_HOSPICE)]
    table = stays[_STAY_COLUMNS.split()].assign(
        age=stays["age"].str.extract(r"(\d+)")[0].astype(int) + 5,  # the middle of a decade, given as [50-60)
        **{name: _commonest(stays[name], 15) for name in ("discharge_disposition_id", "medical_specialty", "diag_1")},
        label=np.where(stays["readmitted"] == "NO", "no", "readmitted"),
    )
    ways = {"emergency": [7], "referral": [1], "transfer": [4, 5, 6]}
    admitted = {way: table[stays["admission_source_id"].isin(codes)] for way, codes in ways.items()}
    domains = {f"readmit_{way}": _sample(rows, 3_000).index for way, rows in admitted.items()}
    for way, rows in {"emergency": 51_001, "referral": 26_626}.items():
        domains[f"large/readmit_{way}"] = _sample(admitted[way], rows).index
    yield from _encoded(table, ["no", "readmitted"], domains)


def wine() -> Files:
    for colour in ("red", "white"):
        name = f"winequality-{colour}.csv"
        yield f"formats/{name}", pd.read_csv(download(f"{_UCI_FILES}wine-quality/{name}"), sep=";")
