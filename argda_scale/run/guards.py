"""An input is never written, and a file of ours takes its name only once it is whole."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from argda_scale.blocks.claims import claimed
from argda_scale.errors import BusyError, InputError
from argda_scale.run.record import RUN, finished_run


def _within(path: Path, place: Path) -> bool:
    """Whether `path` is `place` or lies in it, by any spelling or link."""
    homes = {Path(os.path.realpath(path)), Path(os.path.realpath(path.parent))}
    if path.name == "..":
        homes = {Path(os.path.realpath(path))}
    above = {each for home in homes for each in (home, *home.parents)}
    return os.path.exists(place) and any(os.path.exists(each) and each.samefile(place) for each in above)


def spare_inputs(inputs: Iterable[Path], written: Sequence[Path], flag: str) -> None:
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


def _spare_results(out: Path) -> None:
    """A finished result's table of labels may be replaced by another. Its other files may not."""
    for folder in Path(os.path.realpath(out.parent), out.name).parents:
        run = finished_run(folder / RUN) if os.path.isfile(folder / RUN) else None
        for name in run["written"] if run else []:
            if Path(name).stem != "labels" and _within(out, folder / name):
                raise InputError(f"Writing {out} would damage the result in {folder}; give -o another name.")


@contextmanager
def one_file(out: Path, inputs: Iterable[Path], overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Give a path to write, which becomes `out` on success, and an empty folder for scratch."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; give -o the name of a CSV or Parquet file.")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is a pipe or a device; give -o the name of a CSV or Parquet file.")
    hidden = out.parent / f".{out.name}.argda"
    spare_inputs(inputs, [out, hidden], "-o")
    _spare_results(out)
    if os.path.lexists(out) and not overwrite:
        raise BusyError(f"{out} exists; add --overwrite, or choose another name.")
    with claimed(hidden):
        shutil.rmtree(work := hidden / "work", ignore_errors=True)
        (scratch := work / "scratch").mkdir(parents=True)
        try:
            yield (partial := work / f"new{out.suffix}"), scratch
            partial.replace(out)
        finally:
            shutil.rmtree(work, ignore_errors=True)
