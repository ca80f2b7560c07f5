"""`argda adapt`, from Python."""

import difflib
import os
from collections.abc import Sequence
from typing import Any

from argda_scale.cli.adapt import run_adapt
from argda_scale.cli.options import DISPLAY, FILES, SETTINGS, Option
from argda_scale.cli.request import make_request
from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.report.progress import watching

FilePath = str | os.PathLike[str]
_OWN = ("out", "outputs", "overwrite", "from_", "progress")


class FlagError(InputError, TypeError):
    """A keyword that is no flag, or a value of a type that its flag cannot take."""


def adapt(
    source: FilePath | None = None,
    target: FilePath | None = None,
    out: FilePath | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    overwrite: bool = False,
    from_: FilePath | None = None,
    progress: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Label the file `target` from the file `source`, write the result to the folder `out`, and return its run.json.

    `flags` are those of `argda adapt`, with `_` for `-`: `labels="kind"`, `memory="1GB"`, `attention=False`. Each
    takes a Python value, or the text that the command takes. `from_` is `--from`. Nothing is printed unless
    `progress` is set. Repeat a call that was cut short, and it resumes.
    """
    earlier = flags.pop("from", from_)
    options = FILES | SETTINGS | DISPLAY
    if unknown := [name for name in flags if name not in options]:
        alike = difflib.get_close_matches(unknown[0].strip("-").replace("-", "_"), [*options, *_OWN], 1)
        remedy = f"did you mean {alike[0]}?" if alike else "`argda adapt --help` lists them; write _ for -."
        raise FlagError(f"adapt has no flag {unknown[0]!r}; {remedy}")
    if out is None:
        raise FlagError("adapt needs a folder for the result; give out.")
    given = {name: _value(name, value, options[name]) for name, value in flags.items()}
    request = make_request(
        "adapt",
        None if source is None else _path("source", source),
        None if target is None else _path("target", target),
        {name: value for name, value in given.items() if name in FILES and value is not None},
        {name: value for name, value in given.items() if name in SETTINGS or name == "verbose"},
        None if outputs is None else _names("outputs", outputs),
        None if earlier is None else _path("from_", earlier),
    )
    with watching(_switch("progress", progress) and not given.get("quiet")) as watch:
        return run_adapt(watch, request, _path("out", out), _switch("overwrite", overwrite))


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise FlagError(
            f"{name} is of type {type(value).__name__}; give a path. "
            "For arrays or frames, use ARGDA().fit; for AnnData objects, argda_scale.annotate."
        )
    return urls.locate(value)


def _names(name: str, value: Any) -> str:
    """A name, a path, or several names, as the command line spells them."""
    if isinstance(value, os.PathLike):
        return _path(name, value)
    if isinstance(value, str | int) and not isinstance(value, bool):
        return str(value)
    if name.endswith(("features", "outputs")) and isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    raise FlagError(f"{name} is of type {type(value).__name__}; give a name or a path, as for `argda adapt`.")


def _switch(name: str, value: Any) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false", "1", "0"):
        raise FlagError(f"{name} is {value!r}; give True or False.")
    return word in ("true", "1")


def _value(name: str, value: Any, flag: Option) -> Any:
    """What the command line's parser would have given, or a Python value for the estimator to check."""
    if hasattr(value, "keys"):
        value = dict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if value is None:
        return None
    if flag.kind is bool:
        return _switch(name, value)
    if flag.kind == list[str]:
        return [_names(name, each) for each in (value if isinstance(value, list | tuple | set) else [value])]
    if name in FILES:
        value = _names(name, value)
    if name == "work_dir":
        return _path(name, value)
    try:
        return flag.kind(value) if isinstance(value, str) else value
    except ValueError:
        raise InputError(f"{name} is {value!r}; give a {'whole ' * (flag.kind is int)}number.") from None
