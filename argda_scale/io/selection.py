"""Open a file by its format, and choose its features, labels and ids: the flags first, then the usual names.

Each format's module is imported on use, since its library counts against the budget.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.base import PARQUET_SUFFIXES, File, reading
from argda_scale.io.formats.table_file import TableFile
from argda_scale.io.hints import Hints, require_file
from argda_scale.io.staging import UNPACKERS, Staging
from argda_scale.messages import doubt, fold, listing, warn

_FORMATS = {  # the usual suffix first
    "text_table:TextTable": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "workbook:Sheet": (".xlsx", ".xlsm"),
    "parquet:open_parquet": PARQUET_SUFFIXES,
    "columnar:open_arrow": (".arrow", ".feather", ".ipc", ".arrows", ".jsonl", ".ndjson", ".json"),
    "tensors:open_tensors": (".npy", ".npz", ".safetensors"),
    "zarr_arrays:open_zarr": (".zarr", ".zip"),
    "hdf5:open_hdf5": (".h5", ".hdf5", ".hdf", ".h5ad"),
    "hdf5:open_matlab": (".mat",),
    "tensors:open_svmlight": (".svm", ".svmlight", ".libsvm"),
}
# These formats go by many suffixes, or none.
_SIGNATURES = {b"PAR1\x15": "parquet:open_parquet", b"\x89HDF\r": "hdf5:open_hdf5", b"ARROW": "columnar:open_arrow"}
# What a folder may hold besides Parquet.
_SHARDS = {
    "tensors:open_tensors": (".npy", ".safetensors"),
    "columnar:open_arrow": _FORMATS["columnar:open_arrow"][:-1],
}
_PICKLES = {  # and the Python that loads each as an array
    (".pt", ".pth"): "torch.load({!r}, map_location='cpu').detach().float().numpy()",
    (".pkl", ".pickle"): "pandas.read_pickle({!r})",
    (".joblib",): "joblib.load({!r})",
}
_NUMBER = rb"[-+]?(?:[.\d]+(?:e[-+]?\d+)?|nan|inf)"
# `label index:value`, and then another pair, a comment or the end of the line.
_PAIRS = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*%b[ \t]+(?:qid|\d+):%b(?:[ \t]+\d+:|[ \t]*(?:#|\r?$))" % (_NUMBER, _NUMBER), re.M | re.I
)
BESIDE_VECTORS = "beside the vectors"


def _refuse_pickle(path: str) -> None:
    for suffixes, load in _PICKLES.items():
        if path.lower().endswith(suffixes):
            raise InputError(
                f"{path} is a pickle, and opening one runs whatever code it holds. If you trust it, convert it in "
                f"Python: import numpy, {load.partition('.')[0]}; "
                f"numpy.save({Path(path).stem + '.npy'!r}, {load.format(str(path))})"
            )


def _folder_opener(path: str) -> str:
    """The opener for the commonest kind of file in a folder. A subfolder, or a tie, counts for Parquet."""
    names = [name for name in urls.names_in(path) if not name.startswith((".", "_"))]
    if any(name.endswith(("matrix.mtx", "matrix.mtx.gz")) for name in names):
        return "anndata_store:open_count_folder"
    if "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= set(names):
        return "columnar:open_arrow"
    kinds = {"parquet:open_parquet": ("", *PARQUET_SUFFIXES), **_SHARDS}
    suffixes = ["" if "=" in name else Path(name).suffix.lower() for name in names]
    counts = {opener: sum(suffix in kinds[opener] for suffix in suffixes) for opener in kinds}
    if not any(counts.values()):
        for name in names:
            _refuse_pickle(urls.join(path, name))
    return max(counts, key=counts.__getitem__)


def _opener(path: str, staging: Staging) -> str:
    if urls.is_dir(path):
        if any(urls.exists(urls.join(path, name)) for name in urls.ZARR_METADATA):
            return "zarr_arrays:open_zarr"
        return _folder_opener(path)
    with urls.open_ranged(staging.seekable(path)) as file:
        if opener := _SIGNATURES.get(file.read(5)):
            return opener
    compressed = Path(path).suffix.lower() in UNPACKERS
    suffix = Path(Path(path).stem if compressed else path).suffix.lower()
    if suffix in ("", ".txt", ".dat", ".data", ".t"):  # svmlight has no suffix of its own
        with staging.unpacked(path) as (stream, _):
            if _PAIRS.search(stream.read(2**16)):
                return "tensors:open_svmlight"
    _refuse_pickle(path)
    if suffix == ".mtx":
        raise InputError(f"{path} names neither cells nor genes; give Cell Ranger's whole folder, or an .h5ad file.")
    if not (opener := next((name for name, suffixes in _FORMATS.items() if suffix in suffixes), None)):
        raise InputError(
            f"{path} is of a kind that argda does not read; save it as one of "
            f"{', '.join(suffixes[0] for suffixes in _FORMATS.values())}, .jsonl, under a name that ends so."
        )
    if compressed and opener not in ("text_table:TextTable", "tensors:open_svmlight") and "json" not in suffix:
        raise InputError(f"{path} is compressed, and only text is read so; unpack it first.")
    return opener


def open_file(path: str | File, hints: Hints, staging: Staging, expected: Collection[str] = ()) -> File:
    """Open a file and read its table of contents. `expected` are the column names that it should have."""
    if isinstance(path, File):
        return path
    require_file(path := urls.locate(path))
    with reading(path):
        opener = resolve_name(f"argda_scale.io.formats.{_opener(path, staging)}")
        return opener(path, replace(hints, expected=tuple(expected)), staging)


@dataclass(frozen=True)
class Selection:
    """What to read from one file, by the file's own names."""

    file: File
    features: list[str]
    columns: list[str] | None  # the features' names as the source spells them, if they have names
    transposed: bool
    labels: str | None
    label_file: str | None
    label_flag: str
    needs_labels: bool  # the fit uses them, or a flag asked for them
    id: str | None = None
    domain: str | None = None

    @property
    def index(self) -> str | None:
        """The column that holds pandas' index, by which a baseline may name rows that have no id."""
        found = self.file.of_kind(["index"])
        return found[0] if len(found) == 1 and getattr(self.file, "has_header", False) and not self.id else None

    def unused(self, hints: Hints) -> dict[str, str]:
        """The columns of a table that have no role, and why."""
        if not isinstance(self.file, TableFile) or hints.features:
            return {}
        roles = {
            *self.features,
            self.labels,
            *map(self.file.find, (hints.id or "id", hints.domain, hints.target_labels)),
        }
        reasons = {"text": "text that the target lacks", "nested": "nested values", "key": "a partition's key"}
        if self.features[0] in self.file.of_kind(["lists"]):
            reasons |= dict.fromkeys(["numbers", "text"], BESIDE_VECTORS)
        found = {name: why for kind, why in reasons.items() for name in self.file.of_kind([kind])}
        found |= dict.fromkeys(_ignored(self.file, hints), "named in --ignore")
        return {name: found[name] for name in self.file.names if name in found and name not in roles}


@dataclass(frozen=True)
class Wanted:
    """The features that a target or new rows must supply: those of the source, or of a model."""

    columns: list[str] | None
    text: bool  # whether any feature is text
    source: str | None = None  # the source's path, or None for a model
    left_out: tuple[str, ...] = ()  # columns that the fit saw and did not use


def _named_labels(file: File, named: str | None, flag: str) -> tuple[str | None, str | None]:
    """What a flag's value is: (an array or column, None), or (None, a file of its own)."""
    if named is None or (found := file.find(named)):
        return named and found, None
    if urls.exists(named):
        return None, named
    raise file.unclear(f"has no {file.noun} {named!r}, nor is that a file", flag)


def _ignored(file: File, hints: Hints) -> list[str]:
    """This file's spelling of the names that --ignore gave."""
    given = (*(hints.ignore or ()), *(hints.usual_ignore or ()))
    return [found for names in given for name in file.split(names) if (found := file.find(name))]


def _taken(file: File, hints: Hints, *names: str | None) -> set[str]:
    """The names that cannot be features: the ignored ones, the id, the domain and `names`."""
    return {
        *_ignored(file, hints),
        *filter(None, map(file.find, (hints.id or "id", hints.usual_id, hints.domain, *names))),
    }


def _check_ignored(hints: Hints, *files: File) -> None:
    for names in hints.ignore or ():
        if not any(file.find(names) for file in files):
            for name in files[0].split(names):
                if not any(file.find(name) for file in files):
                    files[0].require(name, "--ignore")


def _domain(file: File, hints: Hints, features: list[str], labels: str | None) -> str | None:
    """The column of domains, if the file has it. Raises if any column would have two roles."""
    domain = file.find(hints.domain)
    if labels in features:
        raise InputError(f"{file.path}: {labels!r} cannot be both the labels and a feature; choose one.")
    if domain and domain in (*features, labels):
        role = "the labels" if domain == labels else "a feature"
        raise InputError(f"{file.path}: {domain!r} cannot be both the domain and {role}; choose one.")
    return domain


def _row_id(file: File, hints: Hints) -> str | None:
    return file.require(hints.id, "--id") if hints.id else file.find(hints.usual_id) or file.find("id")


def with_shared_text(source: Selection, target: File, hints: Hints) -> Selection:
    """Unless a flag names it, a column of text is a feature only if the target has it too."""
    text = set(source.features).intersection(source.file.of_kind(["text"]))
    if hints.features or not text:
        return source
    if isinstance(target, TableFile) and not hints.target_samples_in_columns:
        if target.has_header and source.columns:
            taken = _taken(target, hints, hints.target_labels)
            text = {name for name in text if target.find(name) in (None, *taken)}
        elif _same_layout(source.file, target) or len(text) == len(target.of_kind(["text"], _taken(target, hints))):
            text = set()
    if not text or len(text) == len(source.features):
        return source
    lacking = listing(name for name in source.features if name in text)
    warn(f"{source.file.path}: not used, as {target.path} lacks them: {lacking}. --ignore confirms it.")
    features = [name for name in source.features if name not in text]
    return replace(source, features=features, columns=source.columns and features)


def _same_layout(source: File, target: TableFile) -> bool:
    """Whether a table without a header has the source's columns."""
    return not target.has_header and isinstance(source, TableFile) and len(target.names) == len(source.names)


def choose_source(file: File, hints: Hints) -> Selection:
    labels, label_file = _named_labels(file, hints.labels, "--labels")
    ignored = _taken(file, hints)
    usual = [name for name in file.usual_labels("source", hints.features) if name not in ignored]
    if hints.labels is None and len(usual) == 1:
        labels = usual[0]
    if not labels and not label_file:
        if not isinstance(file, TableFile):  # if the features are unclear too, that comes first
            file.pick_features("source", hints.features, ignored, "--features")
        raise InputError(
            f"{file.path} has no single {file.noun} that is clearly the labels. It holds {file.describe()}; "
            "name one, or a file of labels, with --labels."
        )
    # With the labels in a file of their own, a column of labels here is still no feature.
    taken = _taken(file, hints, labels, hints.target_labels, *(usual if label_file else ()))
    transposed = bool(hints.samples_in_columns)
    features = file.pick_features("source", hints.features, taken, "--features", text=not transposed)
    columns = None if transposed else file.column_names(features)
    domain = _domain(file, hints, features, labels)
    return Selection(file, features, columns, transposed, labels, label_file, "--labels", True, domain=domain)


def choose_both(file: File, hints: Hints) -> Selection:
    """Choose from one file of both domains, whose rows without a label are the target."""
    _check_ignored(hints, file)
    if hints.domain:
        file.require(hints.domain, "--domain")
    return replace(choose_source(file, hints), id=_row_id(file, hints))


def choose_target(file: File, hints: Hints, source: Selection) -> Selection:
    """Choose the target's contents: by the source's names wherever it has them, unless a flag says otherwise."""
    _check_ignored(hints, source.file, file)
    if hints.domain and not source.domain and not file.find(hints.domain):
        source.file.require(hints.domain, "--domain")
    same_file = file.version() == source.file.version()  # two sheets of one workbook differ
    both_arrays = same_file and not isinstance(file, TableFile)
    inherited, features = source.labels, hints.target_features
    if isinstance(file, TableFile) and not file.has_header:
        if isinstance(source.file, TableFile) and _same_layout(source.file, file):
            file.names, file.has_header = source.file.names, source.file.has_header
            file.kinds = source.file.kinds if "index" in file.kinds else file.kinds  # a column that starts empty
        else:
            inherited = None  # a column's number means something else in a table of another width
    if features is None and hints.features and both_arrays:
        raise file.unclear("is both domains, and --features names only the source's array", "--target-features")
    if features is None and hints.features and all(map(file.find, file.split(hints.features))):
        features = hints.features
    turned = source.transposed if hints.target_samples_in_columns is None else hints.target_samples_in_columns
    # In a file of both domains, the source's labels are not the target's.
    apart = source.labels if both_arrays else None
    has_text = not set(source.features).isdisjoint(source.file.of_kind(["text"]))
    wanted = Wanted(source.columns, has_text, source.file.path)
    choice = _choose_unlabelled(file, hints, features, hints.target_labels, turned, wanted, inherited, apart)
    if same_file and choice.features == source.features:
        doubt(f"The target is the source itself ({listing(choice.features)} in {file.path}); name the rows to label.")
    return choice


def choose_new(file: File, hints: Hints, wanted: Wanted) -> Selection:
    """Choose from a file of new rows for a model."""
    _check_ignored(hints, file)
    features, usual = hints.features, file.find(hints.usual_features)
    if features is None and (not isinstance(file, TableFile) or usual in file.of_kind(["lists"])):
        features = usual  # plain columns are matched by their own names
    return _choose_unlabelled(file, hints, features, hints.labels, bool(hints.samples_in_columns), wanted)


def _choose_unlabelled(
    file: File,
    hints: Hints,
    named_features: str | None,
    named_labels: str | None,
    transposed: bool,
    wanted: Wanted,
    inherited: str | None = None,
    apart: str | None = None,
) -> Selection:
    """`inherited` names the source's labels, to look for here too. `apart` names labels that are only the source's."""
    columns, source = wanted.columns, wanted.source
    prefix = "--target-" if source else "--"
    labels, label_file = _named_labels(file, named_labels, prefix + "labels")
    reserved, features_folded = _taken(file, hints, apart), set(map(fold, columns or ()))
    usual = [
        name
        for name in file.usual_labels("target", named_features)
        if name not in reserved and fold(name) not in features_folded
    ]
    if (found := file.find(inherited)) and found != apart:
        usual = [found]
    if named_labels is None and len(usual) == 1:
        labels = usual[0]
    row_id = _row_id(file, hints)
    taken = _taken(file, hints, labels, *usual)
    by_name = not transposed and not (named_features and hints.target_features)
    if isinstance(file, TableFile) and file.has_header and columns and by_name:
        unused = file.names if hints.features else {*taken, *filter(None, map(file.find, wanted.left_out))}
        features = file.match(columns, unused, source or "the model")
    else:
        text, columns = wanted.text and not transposed, None
        features = file.pick_features("target", named_features, taken, prefix + "features", text)
    needed, domain = named_labels is not None, _domain(file, hints, features, labels)
    return Selection(file, features, columns, transposed, labels, label_file, prefix + "labels", needed, row_id, domain)
