"""Run a fit on files into a folder: `argda adapt`, `tune`, `update` and `demo`, and `adapt` from Python."""

import difflib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from argda_scale import __version__
from argda_scale.cli.folders import run_folders, signature
from argda_scale.cli.options import (
    DISPLAY,
    FILES,
    RESOURCES,
    SETTINGS,
    Arguments,
    Option,
    inputs_of,
    parse_arguments,
    recorded,
)
from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.run_folder import FORMAT, MODEL, RESULT, RUN, VERSION
from argda_scale.report.progress import Watch, watching

FilePath = str | os.PathLike[str]
DEMO_ROWS = {"source": 10_000, "target": 50_000}
_FILES = {"labels": [RESULT, "labels.csv"], "parquet": ["labels.parquet"], "model": [MODEL], "report": ["report.html"]}
_OWN = ("out", "outputs", "overwrite", "from_", "progress")


def run_adapt(watch: Watch, arguments: Arguments, out: urls.Place, overwrite: bool) -> dict[str, Any]:
    """Lock OUT, fit, publish, and return the record. A run that has finished already is only marked `repeated`."""
    given, inputs, run = arguments["settings"], inputs_of(arguments), recorded(arguments)
    method = {name: value for name, value in given.items() if name not in (*RESOURCES, "verbose")}
    made_up = {"source": None, "target": None} if arguments["command"] == "demo" else {}
    run = {"format": FORMAT, "format_version": VERSION, "argda_version": __version__, **run}
    run["signature"] = signature(run | made_up | {"settings": method}, () if made_up else inputs)
    run["written"] = [*(name for output in run["outputs"] for name in _FILES.get(output, [])), RUN]
    run["out"] = urls.locate(out)
    with run_folders(out, given.get("work_dir"), bool(given.get("scheduler")), inputs) as folders:
        if published := folders.finish_publishing():  # an earlier run was killed after its result was complete
            folders.clear(keep_fit=False)
            folders.forget_publishing()
        if (published or not overwrite) and folders.holds(run["signature"]):
            return (folders.finished() or {}) | {"repeated": True}
        folders.check_free(run["written"], overwrite)
        folders.check_writable()
        watch.progress("starting", None, 0, 1)
        from argda_scale.cli.fit import fit_files  # late, so that a busy or finished folder is answered at once

        folders.clear(keep_fit=True)
        folders.inputs.mkdir(exist_ok=True)
        folders.new.mkdir()
        with fit_files(watch, arguments, folders, run) as record:  # which keeps the checkpoints until this is done
            return folders.publish(record | watch.describe(), overwrite)


def run_demo(watch: Watch, settings: dict[str, Any], out: str | None, overwrite: bool) -> dict[str, Any]:
    """A run on two generated domains, beside 1-NN with no adaptation."""
    import numpy as np
    import zarr

    from argda_scale.synthetic import Generator

    generator, sample, step = Generator(), min(2_000, DEMO_ROWS["target"]), 10_000
    watch.progress("generating two domains", None, 0, 1)
    (X, y), (queries, truth) = generator.rows("source", 0, DEMO_ROWS["source"]), generator.rows("target", 0, sample)
    half_lengths = (X**2).sum(axis=1) / 2
    nearest = np.concatenate([(block @ X.T - half_lengths).argmax(axis=1) for block in np.array_split(queries, 20)])
    with tempfile.TemporaryDirectory(prefix="argda-demo-") as folder:
        source, target = paths = [str(Path(folder, f"{domain}.zarr")) for domain in DEMO_ROWS]
        for path, (domain, rows) in zip(paths, DEMO_ROWS.items(), strict=True):
            group, width = zarr.create_group(path), X.shape[1]
            features = group.create_array("X", shape=(rows, width), chunks=(step, width), dtype="f4", compressors=None)
            labels = group.create_array("y", shape=(rows,), chunks=(rows,), dtype="i4")
            for at in range(0, rows, step):
                features[at : at + step], labels[at : at + step] = generator.rows(domain, at, min(at + step, rows))
        del X, queries
        arguments = parse_arguments("demo", source, target, settings, None if out else "labels", None)
        run = run_adapt(watch, arguments, out or str(Path(folder, "out")), overwrite)
    return run | {"accuracy_before": float((y[nearest] == truth).mean()), "sampled_rows": sample}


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
    """Label one file from another, as `argda adapt` does.

    A call that was cut short resumes when it is repeated, and one that has finished returns at once.

    Parameters
    ----------
    source, target : path or URL
        The labelled rows, and the rows to label. Without `target`, those are the rows of `source` with no label.
    out : path or URL
        The folder for the result.
    outputs : str or list of str, optional
        What to write, as `--outputs`.
    overwrite : bool, default False
        Replace a finished result.
    from_ : path or URL, optional
        An earlier run to repeat, as `--from`.
    progress : bool, default False
        Show progress on standard error.
    **flags
        The command's other flags, with `_` for `-`: `labels="kind"`, `memory="1GB"`, `attention=False`. Each takes a
        Python value, or the text that the command takes.

    Returns
    -------
    dict
        The content of run.json.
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
    places = {"source": source, "target": target, "from_": earlier}
    first, second, earlier = (None if place is None else _path(name, place) for name, place in places.items())
    flags = {name: value for name, value in given.items() if name not in ("quiet", "json")}
    flags = {name: value for name, value in flags.items() if value is not None or name not in FILES}
    arguments = parse_arguments(
        "adapt", first, second, flags, None if outputs is None else _names("outputs", outputs), earlier
    )
    with watching(_switch("progress", progress) and not given.get("quiet")) as watch:
        return run_adapt(watch, arguments, _path("out", out), _switch("overwrite", overwrite))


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
