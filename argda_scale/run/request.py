"""What was asked for: the flags, parsed and laid over an earlier run's if one is being repeated."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from argda_scale.errors import InputError
from argda_scale.files.hints import Hints, require_file
from argda_scale.run.record import read_run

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

    def absolute_hints(self) -> dict[str, Any]:
        """The file flags that were given, with files named so that any folder can repeat the run."""
        hints = {name: value for name, value in asdict(self.hints).items() if value is not None}
        files = {name: os.path.abspath(path) for name, path in files_among(self.hints).items() if Path(path).suffix}
        return hints | files | ({"known": list(map(os.path.abspath, self.hints.known))} if self.hints.known else {})

    def data_files(self) -> list[str]:
        return [self.source, *filter(None, [self.target])]

    def inputs(self) -> list[Path]:
        """Every file and folder that the run reads."""
        return list(map(Path, (*self.data_files(), *files_among(self.hints).values(), *(self.hints.known or ()))))


def files_among(hints: Hints) -> dict[str, str]:
    """The flags for labels that name a file of their own, and not an array or a column."""
    named = {"labels": hints.labels, "target_labels": hints.target_labels}
    return {name: path for name, path in named.items() if path and (os.path.isfile(path) or _is_store(path))}


def _is_store(path: str) -> bool:
    return bool(Path(path).suffix) and os.path.isdir(path)


def make_request(
    command: str,
    source: str | None,
    target: str | None,
    files: dict[str, Any],
    settings: dict[str, Any],
    outputs: str | None,
    earlier: Path | None,
) -> Request:
    settings = parse_settings(settings)
    chosen = USUAL_OUTPUTS if outputs is None else tuple(name.strip().lower() for name in outputs.split(","))
    if earlier:
        run = read_run(earlier / "run.json" if earlier.is_dir() else earlier)
        if source and not target and run["target"]:
            raise InputError("With --from, give both SOURCE and TARGET, or neither.")
        if source:  # the known labels were of the earlier target's rows
            run["files"].pop("known", None)
        source, target, files = source or run["source"], target or run["target"], _laid_over(run["files"], files)
        recorded = {"safeguard": False} | run["settings"]  # release 0.1.0 had none
        settings = {name: value for name, value in recorded.items() if name not in _PLACES} | settings
        chosen = tuple(run["outputs"]) if outputs is None else chosen
    if not source:
        raise InputError(f"Name the labelled file and the file to label: argda {command} SOURCE TARGET ...")
    if not target and (lone := [name for name in files if name.startswith("target_")]):
        raise InputError(
            f"--{lone[0].replace('_', '-')} is about a TARGET file, and only {source} is named; name both files, "
            "or leave the flag out. --ignore keeps a column from the features."
        )
    if unknown := [name for name in chosen if name not in OUTPUTS]:
        raise InputError(f"--outputs has {unknown[0]!r}; choose among {', '.join(OUTPUTS)}.")
    for path in filter(None, (source, target, *files.get("known", ()))):
        require_file(path)
    wanted = tuple(name for name in OUTPUTS if name in ("labels", *chosen))
    return Request(command, source, target, Hints(**files), settings, wanted)


def _laid_over(earlier: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A flag replaces the record's, but known labels add up: each round of labelling has a file of its own."""
    known = list(dict.fromkeys(map(os.path.abspath, [*earlier.get("known", ()), *given.get("known", ())])))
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
        settings["work_dir"] = os.path.abspath(settings["work_dir"])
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
