"""The flags of the command and of `adapt`, and their parsing. One that is not given keeps the estimator's default."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from argda_scale.errors import InputError
from argda_scale.execution.machine import parse_size
from argda_scale.io import urls
from argda_scale.io.hints import require_file
from argda_scale.io.run_folder import RUN, Record, read_run

_USUAL_OUTPUTS = ("labels", "proba", "embeddings", "model", "report")
_WORDS = {"none": None, "true": True, "false": False}
ARGUMENTS, MAIN, RESULT = "Arguments", "Main options", "The result"
COLUMNS, TEXT = "Features and labels", "Text files and workbooks"
TARGET, RESOURCE, OUTPUT, EXPERT = "What you know of the target", "Resources", "Display", "The method (seldom needed)"
SECTIONS = (ARGUMENTS, MAIN, RESULT, COLUMNS, TEXT, TARGET, RESOURCE, OUTPUT, EXPERT)  # of --help, in order
PLACE = os.PathLike  # the kind of a flag that names a path or a URL


class Option(NamedTuple):
    section: str
    kind: Any
    shown: str | None  # the value's placeholder, or a switch's spelling
    text: str
    default: str | None = None  # for --help, which does not wait for the estimator to load
    required: bool = False


Options = dict[str, Option]  # by the flag's Python name
Flags = dict[str, Any]  # the values that were given, likewise


class FlagError(InputError, TypeError):
    """A keyword that is no flag, or a value of a type that its flag cannot take."""


def section(title: str, **flags: tuple[Any, ...]) -> Options:
    return {name: Option(title, *flag) for name, flag in flags.items()}


def argument(name: str, shown: str, text: str, required: bool = True) -> Options:
    return {name: Option(ARGUMENTS, PLACE, shown, text, required=required)}


def out(shown: str, text: str, required: bool = True) -> Options:
    return {"out": Option(MAIN, PLACE, shown, text, required=required)}


DATA = section(
    ARGUMENTS,
    source=(PLACE, "SOURCE", "The file of labelled rows."),
    target=(PLACE, "TARGET", "The file of rows to label. Without it, SOURCE's rows with no label."),
)
OUT = out("OUT", "The folder or URL for the result.")
OUTPUTS = section(
    RESULT, outputs=(str, "NAME,...", "What to write. Add parquet for labels.parquet.", ",".join(_USUAL_OUTPUTS))
)
OVERWRITE = section(RESULT, overwrite=(bool, "--overwrite", "Replace a finished result."))
FROM = section(RESULT, from_=(PLACE, "RUN.JSON", "Repeat an earlier run, with any changes that are given."))
TABLE = section(
    TEXT,
    encoding=(str, "NAME", "A CSV file's encoding.", "UTF-8"),
    separator=(str, "MARK", "Its separator: one character, tab or space.", "found in the file"),
    sheet=(str, "NAME", "A workbook's sheet, or the source's and the target's with a comma between."),
)
BASELINE = section(
    MAIN, baseline=(str, "FILE", "Your own model's probabilities for the rows to label: a column for each class.")
)
FILE = {
    **section(
        MAIN,
        labels=(str, "NAME|FILE", "The label column or array, or a file of labels.", "one named label, class or y"),
        id=(str, "NAME", "A column or array of row ids, carried to the table of labels."),
    ),
    **section(
        COLUMNS,
        features=(str, "NAME", "The feature array, a column of vectors, or columns with commas between.", "the rest"),
        ignore=(list[str], "NAME", "Columns that are not features. Repeat it, or use commas."),
        domain=(str, "NAME", "A column or array of sites or batches. Each of its values is a domain of its own."),
        samples_in_columns=(bool, "--samples-in-columns", "Each column of the matrix is a sample."),
    ),
    **TABLE,
    **section(
        TEXT,
        header=(bool, None, "Whether a CSV file has column names.", "found in the file"),
        decimal=(str, "MARK", "A CSV file's decimal mark.", "found in the file"),
    ),
}
KNOWN = section(
    MAIN, known=(list[str], "FILE", "Target rows that you have labelled: a column of ids or rows, and one of labels.")
)
TARGET_FILE = section(
    COLUMNS,
    target_features=(str, "NAME", "The target's features, if they are named differently."),
    target_labels=(str, "NAME|FILE", "The target's true labels, likewise. Only to print accuracy."),
    target_samples_in_columns=(
        bool,
        "--target-samples-in-columns/--target-samples-in-rows",
        "The target's layout, if it differs.",
    ),
)
FILES = FILE | KNOWN | BASELINE | TARGET_FILE
METHOD = section(
    TARGET,
    class_prior=(str, "PRIORS", "Its class priors: auto, none (the source's), cat=0.7,dog=0.3, or in order.", "auto"),
    class_weight=(str, "WEIGHTS", "Favour rare classes in the labels: balanced, or cat=1,dog=5.", "none"),
    unknown=(str, "LABEL", "It may hold new classes: the label for rows that are unlike every source class."),
) | section(
    EXPERT,
    preset=(str, "NAME", "One of the paper's variants: jda, cdda, dga-da, dga+f, dga+a or arg-da."),
    safeguard=(bool, None, "Weigh ARG-DA against plain classifiers, as the evidence says.", "on"),
    standardize=(str, "auto|joint|domain|none", "Scale columns to unit variance. auto: if in mixed units.", "auto"),
    normalize=(str, "auto|true|false", "Scale each row to unit length.", "auto"),
    balance=(float, "0..1", "How hard the target's labels are pulled to the class priors.", "0.8"),
    base_estimator=(str, "auto|linear|none|paper", "What makes the first guess. none: the nearest rows vote.", "auto"),
    soft=(bool, None, "Weigh votes by distance, and doubtful rows by their probabilities.", "on"),
    n_components=(int, "N", "Dimensions of the embedding.", "by the number of classes"),
    max_rank=(int, "N", "Principal components kept of the input.", "256"),
    n_neighbors=(int, "N", "Links from each row in the graph.", "8"),
    n_votes=(int, "N", "Source rows that vote on a target row's first label.", "5"),
    regularization=(float, "X", "Weight of the ridge term.", "0.003"),
    compactness=(float, "X", "Weight of the scatter within classes.", "0.5"),
    repulsion=(float, "0..1", "Weight of the distance between classes.", "0.25"),
    alpha=(float, "0..1", "How far labels spread over the graph.", "by the target's size"),
    attention=(bool, None, "Weigh the graph's links by the distance between their groups.", "on"),
    feel=(bool, None, "Use the graph term in finding the embedding.", "auto"),
    propagate=(bool, None, "Spread labels over the graph.", "on"),
    kernel=(str, "NAME", "A scikit-learn kernel, such as rbf, for a non-linear embedding."),
    kernel_params=(str, "NAME=X,...", "Its parameters, such as gamma=0.5."),
    n_landmarks=(int, "N", "Rows that the kernel is measured against.", "1024"),
    max_iter=(int, "N", "The most rounds after the first.", "10"),
    tol=(float, "0..1", "Stop when a smaller share of the labels changes in a round.", "by the job's size"),
    neighbors=(str, "NAME", "Neighbour search: auto, exact, cells (inverted lists) or nndescent.", "auto"),
    n_probes=(int, "N", "Inverted lists that each row searches.", "by the measured recall"),
    eigen_solver=(str, "NAME", "auto, eigh or eigsh.", "auto"),
    random_state=(int, "N", "The seed.", "0"),
)
MEMORY = section(
    MAIN, memory=(str, "SIZE", "The most memory that the process may take, such as 600MB.", "most of what is free")
)
BUDGET = MEMORY | section(RESOURCE, n_jobs=(int, "N", "Threads.", "all cores"))
RESOURCES = BUDGET | section(
    RESOURCE,
    work_dir=(PLACE, "FOLDER", "Where scratch files and checkpoints go.", "in OUT; for a URL, the temporary folder"),
    scheduler=(str, "ADDRESS", "A dask.distributed scheduler, whose workers can reach the work folder."),
)
SETTINGS = METHOD | RESOURCES
DISPLAY = section(
    OUTPUT,
    quiet=(bool, "--quiet", "No progress or summary: only warnings and errors."),
    json=(bool, "--json", "Print the summary or the error as JSON, and progress as JSON lines."),
    verbose=(bool, "--verbose", "Show the library's log, and the traceback of an error."),
)


class Arguments(TypedDict):
    """What a fit on files was asked for, under the keys that run.json gives it."""

    command: str
    source: str  # of an update, the model
    target: str | None  # None if the source's file holds both domains
    files: dict[str, Any]  # the flags about files
    outputs: list[str]
    settings: dict[str, Any]  # the estimator's


def parse_flags(given: Flags, table: Options) -> Flags:
    """The flags' values in one form, from Python's values or from the command's text."""
    return {name: None if value is None else _parse_value(name, value, table[name]) for name, value in given.items()}


def _parse_value(name: str, value: Any, flag: Option) -> Any:
    """A setting that is not text stays a Python value, for the estimator to check."""
    if flag.kind is PLACE:
        if not isinstance(value, str | os.PathLike):
            raise FlagError(
                f"{name} is of type {type(value).__name__}; give a path. "
                "For arrays or frames, use ARGDA().fit; for AnnData objects, argda_scale.annotate."
            )
        return urls.locate(value)
    if hasattr(value, "keys"):
        value = dict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if flag.kind is bool:
        if (word := str(value).strip().lower()) not in ("true", "false", "1", "0"):
            raise FlagError(f"{name} is {value!r}; give True or False.")
        return word in ("true", "1")
    if flag.kind == list[str]:
        return [_as_text(name, each) for each in (value if isinstance(value, list | tuple | set) else [value])]
    if name in FILES or name in OUTPUTS:
        return _as_text(name, value)
    try:
        return flag.kind(value) if isinstance(value, str) else value
    except ValueError:
        raise InputError(f"{name} is {value!r}; give a {'whole ' * (flag.kind is int)}number.") from None


def _as_text(name: str, value: Any) -> str:
    """A name, a path, or several names, as the command line spells them."""
    if isinstance(value, os.PathLike):
        return urls.locate(value)
    if isinstance(value, str | int) and not isinstance(value, bool):
        return str(value)
    if name.endswith(("features", "outputs")) and isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    raise FlagError(f"{name} is of type {type(value).__name__}; give a name or a path, as for `argda adapt`.")


def parse_outputs(text: str, possible: tuple[str, ...]) -> list[str]:
    """The names that --outputs gives, with `labels`, in the order of the `possible` ones."""
    chosen = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in chosen if name not in possible]:
        raise InputError(f"--outputs has {unknown[0]!r}; choose among {', '.join(possible)}.")
    return [name for name in possible if name in ("labels", *chosen)]


def parse_arguments(command: str, flags: Flags) -> Arguments:
    """Check the flags of a fit, and lay them over those of the earlier run that --from names."""
    source, target, earlier, files = flags.get("source"), flags.get("target"), flags.get("from_"), file_flags(flags)
    settings = parse_settings({name: value for name, value in flags.items() if name in (*SETTINGS, "verbose")})
    outputs = _USUAL_OUTPUTS
    if earlier:
        run = read_run(urls.join(earlier, RUN) if urls.is_dir(earlier) else earlier)
        if run["command"] == "update" and not source:  # its source is a model
            if command not in ("adapt", "update"):
                raise InputError(f"{earlier} is of an update, which {command} cannot repeat; use argda update --from.")
            command = "update"
        if source and not target and run["target"]:
            raise InputError("With --from, give both SOURCE and TARGET, or neither.")
        of_rows = ("known", "baseline") if source else ()  # these were about the earlier target's rows
        kept = {name: value for name, value in run["files"].items() if name not in of_rows}
        files = file_flags(_laid_over(kept, files))
        of_run = ("work_dir", "scheduler")
        settings = {name: value for name, value in run["settings"].items() if name not in of_run} | settings
        source, target = source or urls.locate(run["source"]), target or (run["target"] and urls.locate(run["target"]))
        outputs = run["outputs"]
    if command == "update" and not (source and target):
        raise InputError("Name the model and the file to label: argda update MODEL BATCH -o OUT")
    if not source:
        raise InputError(f"Name the labelled file and the file to label: argda {command} SOURCE TARGET ...")
    if not target and (lone := [name for name in files if name.startswith("target_")]):
        raise InputError(
            f"--{lone[0].replace('_', '-')} is about a TARGET file, and only {source} is named; name both files, "
            "or leave the flag out. --ignore keeps a column from the features."
        )
    wanted = parse_outputs(flags.get("outputs", ",".join(outputs)), (*_USUAL_OUTPUTS, "parquet"))
    arguments = Arguments(command=command, source=source, target=target, files=files, outputs=wanted, settings=settings)
    for path in inputs_of(arguments):
        require_file(path)
    return arguments


def _laid_over(earlier: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A flag replaces the record's, but known labels add up: each round of labelling has a file of its own."""
    paths = map(urls.absolute, [*earlier.get("known", ()), *given.get("known", ())])
    known = list({path: path for path in paths}.values())  # of a URL named twice, the later has its credentials
    return earlier | given | ({"known": known} if known else {})


def files_among(flags: Mapping[str, Any]) -> dict[str, str]:
    """The flags that name one file. Those for labels may instead name an array or a column."""
    labels = {name: path for name in ("labels", "target_labels") if (path := flags.get(name)) and _is_file(path)}
    return labels | ({"baseline": flags["baseline"]} if flags.get("baseline") else {})


def _is_file(name: str) -> bool:
    return urls.is_url(name) or os.path.isfile(name) or (bool(Path(name).suffix) and os.path.isdir(name))


def file_flags(flags: Flags) -> Flags:
    """The flags about files, with each path or URL in the form that the package passes around."""
    files = {name: value for name, value in flags.items() if name in FILES}
    for name, value in files.items():
        if name == "known":
            files[name] = list(map(urls.locate, value))
        elif name == "baseline" or (name in ("labels", "target_labels") and urls.is_url(value)):
            files[name] = urls.locate(value)
    return files


def inputs_of(arguments: Arguments) -> list[str]:
    """Every file and folder that a run reads."""
    files = arguments["files"]
    return [
        *filter(None, (arguments["source"], arguments["target"])),
        *files_among(files).values(),
        *files.get("known", ()),
    ]


def recorded(arguments: Arguments) -> Record:
    """The arguments with their files named so that any folder can repeat the run."""
    files, target = dict(arguments["files"]), arguments["target"]
    named = files_among(files).items()
    files |= {name: urls.absolute(path) for name, path in named if Path(path).suffix or name == "baseline"}
    files |= {"known": list(map(urls.absolute, files["known"]))} if "known" in files else {}
    return {
        **arguments,
        "source": urls.absolute(arguments["source"]),
        "target": target and urls.absolute(target),
        "files": files,
    }


def parse_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The estimator's settings for these flags. Text is read as the command line spells it; the estimator checks."""
    settings = dict(flags)
    for name in ("standardize", "normalize", "base_estimator", "kernel", "neighbors", "eigen_solver"):
        if isinstance(settings.get(name), str):
            word = settings[name].strip().lower()
            settings[name] = _WORDS.get(word, word)
    for name in ("class_prior", "class_weight", "kernel_params"):
        if isinstance(settings.get(name), str):
            settings[name] = _parse_numbers(settings[name], "--" + name.replace("_", "-"))
    if settings.get("work_dir") is not None:
        if urls.is_url(folder := settings["work_dir"]):
            raise InputError(f"--work-dir is {folder}; give a folder on a disk. OUT may be a URL.")
        settings["work_dir"] = os.path.abspath(folder)
    if (name := settings.pop("preset", None)) is not None:
        from argda_scale.presets import PRESETS

        if str(name).lower() not in PRESETS:
            raise InputError(f"--preset is {name!r}; choose among {', '.join(PRESETS)}.")
        settings = {**PRESETS[str(name).lower()], **settings}
    return settings


def _parse_numbers(text: str, flag: str) -> Any:
    """A dict from a=1,b=2, a list from 1,2, or one word."""
    if (word := text.strip().lower()).isalpha():
        return _WORDS.get(word, word)
    pairs = [item.rpartition("=") for item in text.split(",")]
    names = [name.strip() for name, sign, _ in pairs if sign]
    try:
        numbers = [float(number) for _, _, number in pairs]
    except ValueError:
        numbers = []
    if not numbers or (names and len(set(names)) != len(numbers)):
        raise InputError(f"{flag} is {text!r}; write numbers with commas between, each once, as in a=0.7,b=0.3.")
    return dict(zip(names, numbers, strict=True)) if names else numbers


def check_settings(settings: dict[str, Any]) -> None:
    """Check the settings as the estimator does, but name the flag in a refusal."""
    from argda_scale.parameters import check_parameters  # late: --help needs no NumPy

    try:
        check_parameters(settings)
    except InputError as error:
        name, _, rest = str(error).partition(" ")
        raise InputError(f"--{name.replace('_', '-')} {rest}") from None


def budget_of(settings: dict[str, Any]) -> int | None:
    return None if settings.get("memory") is None else parse_size(settings["memory"])
