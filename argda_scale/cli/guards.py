"""An input is never written, and a file of ours takes its name only once it is whole."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from argda_scale.cli.edits import users_work
from argda_scale.errors import BusyError, InputError
from argda_scale.io import urls
from argda_scale.io.locks import claimed
from argda_scale.io.record import RUN, finished_run


def _within(path: urls.Place, place: urls.Place) -> bool:
    """Whether `path` is `place` or lies in it, by any spelling or link."""
    if urls.is_url(path) or urls.is_url(place):
        return f"{path}/".startswith(f"{place}/")
    path = Path(path)
    homes = {Path(os.path.realpath(path)), Path(os.path.realpath(path.parent))}
    if path.name == "..":
        homes = {Path(os.path.realpath(path))}
    above = {each for home in homes for each in (home, *home.parents)}
    return os.path.exists(place) and any(os.path.exists(each) and each.samefile(place) for each in above)


def spare_inputs(inputs: Iterable[urls.Place], written: Sequence[urls.Place], flag: str) -> None:
    """Refuse to write or replace paths that are an input, hold one, or lie in one."""
    for given in inputs:
        for path in written:
            if _within(given, path):
                raise InputError(
                    f"{given} is an input of this command, and writing {path} would replace it; "
                    f"move the input, or give {flag} another name."
                )
            if _within(path, given):
                raise InputError(
                    f"{given} is an input of this command, and {path} would be written into it; "
                    f"give {flag} a place in another folder."
                )


def _spare_results(out: str) -> None:
    """Of a finished result, only a table of labels may be replaced, and only if the user has not corrected it."""
    inner = out if urls.is_url(out) else os.path.join(os.path.realpath(Path(out).parent), Path(out).name)
    while (folder := urls.parent(inner)) != inner:
        run = finished_run(urls.join(folder, RUN)) if urls.is_url(out) or Path(folder, RUN).is_file() else None
        for name in run["written"] if run else []:
            if not _within(out, urls.join(folder, name)):
                continue
            if Path(name).stem != "labels":
                raise InputError(f"Writing {out} would damage the result in {folder}; give -o another name.")
            if run and (work := next(users_work(folder, run, [name]), None)):
                raise BusyError(f"{work}, and would be lost; give -o another name.")
        inner = folder


def _check_free(out: str, overwrite: bool) -> None:
    if urls.is_dir(out):
        raise InputError(f"{out} is a folder; give -o the name of a CSV or Parquet file.")
    if os.path.exists(out) and not os.path.isfile(out):
        raise InputError(f"{out} is a pipe or a device; give -o the name of a CSV or Parquet file.")
    if exists := urls.exists(out):
        from argda_scale.cli.label_files import spare_labels

        spare_labels(out, predictions=False)
    if (exists or os.path.lexists(out)) and not overwrite:
        raise BusyError(f"{out} exists; add --overwrite, or choose another name.")


@contextmanager
def one_file(out: urls.Place, inputs: Iterable[urls.Place], overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Give a local path to write, which becomes `out` on success, and an empty folder for scratch."""
    out = urls.locate(out)
    hidden = stand_in(out) if urls.is_url(out) else Path(out).parent / f".{Path(out).name}.argda"
    if not urls.is_dir(out):
        spare_inputs(inputs, [out, hidden], "-o")
        _spare_results(out)
    _check_free(out, overwrite)
    with claimed(hidden, out):
        shutil.rmtree(work := hidden / "work", ignore_errors=True)
        (scratch := work / "scratch").mkdir(parents=True)
        try:
            yield (partial := work / f"new{Path(out).suffix}"), scratch
            _check_free(out, overwrite)  # the user may have saved a file meanwhile
            (urls.copy_file if urls.is_url(out) else os.replace)(partial, out)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def stand_in(url: str) -> Path:
    """The local folder that holds the lock and the scratch for a URL. A repeated command finds the same one."""
    return Path(
        tempfile.gettempdir(), "argda-" + hashlib.sha256(f"{os.path.expanduser('~')} {url}".encode()).hexdigest()[:24]
    )
