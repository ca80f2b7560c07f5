"""Run a fit on files into a folder: `argda adapt`, `tune`, `update` and `demo`, and `adapt` from Python."""

import difflib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from argda_scale import __version__
from argda_scale.cli import options
from argda_scale.cli.folders import run_folders, signature
from argda_scale.cli.options import Arguments, FlagError, Flags, Option, inputs_of, parse_arguments, parse_flags
from argda_scale.io import urls
from argda_scale.io.run_folder import FORMAT, MODEL, REPORT, RESULT, RUN, VERSION, Record
from argda_scale.report.progress import Watch, watching

FilePath = str | os.PathLike[str]
DEMO_ROWS = {"source": 10_000, "target": 50_000}
_FILES = {"labels": [RESULT, "labels.csv"], "parquet": ["labels.parquet"], "model": [MODEL], "report": [REPORT]}
_KEYWORDS = options.DATA | options.OUT | options.OUTPUTS | options.OVERWRITE | options.FROM | options.FILES
_KEYWORDS |= options.SETTINGS | options.DISPLAY | {"progress": Option(options.OUTPUT, bool, None, "Show progress.")}


def run_adapt(watch: Watch, arguments: Arguments, out: urls.Place, overwrite: bool) -> Record:
    """Lock OUT, fit, publish, and return the record. A run that has finished already is only marked `repeated`."""
    given, inputs, run = arguments["settings"], inputs_of(arguments), options.recorded(arguments)
    method = {name: value for name, value in given.items() if name not in (*options.RESOURCES, "verbose")}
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
            return (folders.finished() or {}) | {"out": folders.out, "repeated": True}
        folders.check_free(run["written"], overwrite)
        folders.check_writable()
        watch.progress("starting", None, 0, 1)
        from argda_scale.cli.fit import fit_files  # late, so that a busy or finished folder is answered at once

        folders.clear(keep_fit=True)
        folders.inputs.mkdir(exist_ok=True)
        folders.new.mkdir()
        with fit_files(watch, arguments, folders, run) as record:  # which keeps the checkpoints until this is done
            return folders.publish(record | watch.describe(), overwrite)


def run_demo(watch: Watch, flags: Flags) -> Record:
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
        out, files = flags.get("out"), {"source": source, "target": target}
        arguments = parse_arguments("demo", flags | files | ({} if out else {"outputs": "labels"}))
        run = run_adapt(watch, arguments, out or str(Path(folder, "out")), flags.get("overwrite", False))
    return run | {"out": out, "accuracy_before": float((y[nearest] == truth).mean()), "sampled_rows": sample}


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
    flags |= {"source": source, "target": target, "out": out, "outputs": outputs, "from_": flags.pop("from", from_)}
    if unknown := [name for name in flags if name not in _KEYWORDS]:
        alike = difflib.get_close_matches(unknown[0].strip("-").replace("-", "_"), _KEYWORDS, 1)
        remedy = f"did you mean {alike[0]}?" if alike else "`argda adapt --help` lists them; write _ for -."
        raise FlagError(f"adapt has no flag {unknown[0]!r}; {remedy}")
    if out is None:
        raise FlagError("adapt needs a folder for the result; give out.")
    flags = {name: value for name, value in flags.items() if value is not None or name in options.SETTINGS}
    flags = parse_flags(flags | {"overwrite": overwrite, "progress": progress}, _KEYWORDS)
    with watching(bool(flags["progress"]) and not flags.get("quiet")) as watch:
        return run_adapt(watch, parse_arguments("adapt", flags), flags["out"], flags["overwrite"])
