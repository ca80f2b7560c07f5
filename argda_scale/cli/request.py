"""What was asked for: the flags, parsed and laid over an earlier run's if one is being repeated."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from argda_scale.errors import InputError
from argda_scale.execution.machine import parse_size
from argda_scale.io import urls
from argda_scale.io.hints import Hints, require_file
from argda_scale.io.record import RUN, read_run

USUAL_OUTPUTS = ("labels", "proba", "embeddings", "model", "report")
OUTPUTS = (*USUAL_OUTPUTS, "parquet")
_PLACES = ("work_dir", "scheduler")  # these belong to one run, and are not repeated
_WORDS = {"none": None, "true": True, "false": False}


@dataclass(frozen=True)
class Request:
    command: str
    source: str
    target: str | None  # None if the source's file holds both domains
    hints: Hints
    settings: dict[str, Any]  # for the estimator
    outputs: tuple[str, ...]
    baseline: str | None = None  # a table of the user's own model's probabilities for the target

    def absolute_hints(self) -> dict[str, Any]:
        """The file flags that were given, with files named so that any folder can repeat the run."""
        hints = {name: value for name, value in asdict(self.hints).items() if value is not None}
        named = files_among(self.hints) | ({"baseline": self.baseline} if self.baseline else {})
        files = {name: urls.absolute(path) for name, path in named.items() if Path(path).suffix or name == "baseline"}
        return hints | files | ({"known": list(map(urls.absolute, self.hints.known))} if self.hints.known else {})

    def data_files(self) -> list[str]:
        return [self.source, *filter(None, [self.target])]

    def inputs(self) -> list[str]:
        """Every file and folder that the run reads."""
        tables = (*files_among(self.hints).values(), *(self.hints.known or ()), self.baseline)
        return [*self.data_files(), *filter(None, tables)]


def files_among(hints: Hints) -> dict[str, str]:
    """The flags for labels that name a file of their own, and not an array or a column."""
    named = {"labels": hints.labels, "target_labels": hints.target_labels}
    return {name: path for name, path in named.items() if path and _is_file(path)}


def _is_file(name: str) -> bool:
    return urls.is_url(name) or os.path.isfile(name) or (bool(Path(name).suffix) and os.path.isdir(name))


def locate_files(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags for files, with each path or URL in the form that the package passes around."""
    files = dict(flags)
    for name, value in flags.items():
        if name == "known":
            files[name] = list(map(urls.locate, value))
        elif name == "baseline" or (name in ("labels", "target_labels") and urls.is_url(value)):
            files[name] = urls.locate(value)
    return files


def make_request(
    command: str,
    source: str | None,
    target: str | None,
    files: dict[str, Any],
    settings: dict[str, Any],
    outputs: str | None,
    earlier: str | None,
) -> Request:
    settings, files = parse_settings(settings), locate_files(files)
    chosen = USUAL_OUTPUTS if outputs is None else tuple(name.strip().lower() for name in outputs.split(","))
    if earlier:
        earlier = urls.locate(earlier)
        run = read_run(urls.join(earlier, RUN) if urls.is_dir(earlier) else earlier)
        if run["command"] == "update" and not source:  # its source is a model
            if command not in ("adapt", "update"):
                raise InputError(f"{earlier} is of an update, which {command} cannot repeat; use argda update --from.")
            command = "update"
        if source and not target and run["target"]:
            raise InputError("With --from, give both SOURCE and TARGET, or neither.")
        if source:  # these were about the earlier target's rows
            run["files"] = {name: value for name, value in run["files"].items() if name not in ("known", "baseline")}
        source, target, files = source or run["source"], target or run["target"], _laid_over(run["files"], files)
        settings = {name: value for name, value in run["settings"].items() if name not in _PLACES} | settings
        chosen = tuple(run["outputs"]) if outputs is None else chosen
    if not source:
        raise InputError(f"Name the labelled file and the file to label: argda {command} SOURCE TARGET ...")
    source, target = urls.locate(source), target and urls.locate(target)
    if not target and (lone := [name for name in files if name.startswith("target_")]):
        raise InputError(
            f"--{lone[0].replace('_', '-')} is about a TARGET file, and only {source} is named; name both files, "
            "or leave the flag out. --ignore keeps a column from the features."
        )
    if unknown := [name for name in chosen if name not in OUTPUTS]:
        raise InputError(f"--outputs has {unknown[0]!r}; choose among {', '.join(OUTPUTS)}.")
    baseline = files.pop("baseline", None)
    wanted = tuple(name for name in OUTPUTS if name in ("labels", *chosen))
    request = Request(command, source, target, Hints(**files), settings, wanted, baseline)
    for path in request.inputs():
        require_file(path)
    return request


def _laid_over(earlier: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A flag replaces the record's, but known labels add up: each round of labelling has a file of its own."""
    paths = map(urls.absolute, [*earlier.get("known", ()), *given.get("known", ())])
    known = list({path: path for path in paths}.values())  # of a URL named twice, the later has its credentials
    return earlier | given | ({"known": known} if known else {})


def parse_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The estimator's settings for these flags. Text is read as the command line spells it; the estimator checks."""
    settings = dict(flags)
    for name in ("standardize", "normalize", "base_estimator", "kernel", "neighbors", "eigen_solver"):
        if isinstance(settings.get(name), str):
            word = settings[name].strip().lower()
            settings[name] = _WORDS.get(word, word)
    for name in ("class_prior", "kernel_params"):
        if isinstance(settings.get(name), str):
            settings[name] = _parse_numbers(settings[name], "--" + name.replace("_", "-"))
    if settings.get("work_dir") is not None:
        if urls.is_url(folder := urls.locate(settings["work_dir"])):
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
    """A refusal names the flag."""
    try:
        from argda_scale.parameters import check_parameters  # late: --help needs no NumPy

        check_parameters(settings)
    except InputError as error:
        name, _, rest = str(error).partition(" ")
        raise InputError(f"--{name.replace('_', '-')} {rest}") from None


def budget_of(settings: dict[str, Any]) -> int | None:
    return None if settings.get("memory") is None else parse_size(settings["memory"])
