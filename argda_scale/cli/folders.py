"""Where a command writes: locked while it works, never over an input, and published in steps that survive a kill.

A result is written to a local folder, and then renamed or uploaded to OUT/.argda/ready-*. The arrival of its run.json
there commits it. The old run.json then leaves OUT, the outputs move in, and the new run.json arrives last, so a folder
that has one holds a whole result. Each step can be repeated, and the next run on OUT finishes them, on any machine.

What a user has changed in a finished result, or added to it, is never replaced.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from argda_scale.errors import BudgetError, BusyError, InputError
from argda_scale.io import urls
from argda_scale.io.run_folder import MODEL, RESULT, RUN, Record, as_json, claimed, finished_run, plain, read_run

_HIDDEN, _READY = ".argda", "ready-"
_ARRAY_FILE = re.compile(r"zarr\.json|[^/]+/(zarr\.json|c(/\d+)+)")
_READ_BYTES = 2**22


def stand_in(url: str) -> Path:
    """The local folder that holds the lock and the scratch for a URL. A repeated command finds the same one."""
    key = f"{os.path.expanduser('~')} {urls.canonical(url)}"
    return Path(tempfile.gettempdir(), "argda-" + hashlib.sha256(key.encode()).hexdigest()[:24])


def signature(what: Record, inputs: Iterable[urls.Place]) -> str:
    """A hash that is the same for the same command on files that have not changed."""
    stamps = [urls.version(path) for path in inputs]
    return hashlib.sha256(json.dumps(plain([what, stamps]), sort_keys=True).encode()).hexdigest()[:16]


def local_out(out: str, work_dir: str | None) -> Path:
    """The folder on whose disk the result is written: OUT itself, unless that is a URL."""
    return Path(work_dir or stand_in(out)) if urls.is_url(out) else Path(out)


class RunFolders:
    """OUT, with the hidden folder in it, and the work folder. A cluster's workers write in the latter alone."""

    def __init__(self, out: urls.Place, work_dir: str | None, cluster: bool = False) -> None:
        self.out = urls.locate(out)
        self.local, self._remote = local_out(self.out, work_dir), urls.is_url(self.out)
        self.hidden = urls.join(self.out, _HIDDEN)
        self.lock = stand_in(self.out) if self._remote else Path(self.hidden)
        self.work = Path(work_dir, "argda-work") if work_dir else self.lock
        self.inputs, self.fit = self.work / "inputs", self.work / "fit"
        self.new = (self.work if self._remote or cluster else self.lock) / "new"
        self._record, self._retired = urls.join(self.out, RUN), urls.join(self.hidden, "old.json")
        self._placed = False

    def finished(self) -> Record | None:
        """The record of the result in OUT, if there is one."""
        return finished_run(self._record)

    def holds(self, signature: str) -> bool:
        """Whether OUT has all of the result of the run with this signature."""
        run = self.finished()
        return bool(run and run.get("signature") == signature and set(run["written"]) <= set(urls.names_in(self.out)))

    def _staged(self) -> list[str]:
        return [urls.join(self.hidden, name) for name in urls.names_in(self.hidden) if name.startswith(_READY)]

    def replaceable(self) -> list[str]:
        """The names in OUT that belong to a result, even to one whose publishing was cut short."""
        records = (self._record, self._retired, *(urls.join(folder, RUN) for folder in self._staged()))
        return [name for path in records if (run := finished_run(path)) for name in run["written"]]

    def check_free(self, names: list[str], overwrite: bool) -> None:
        """Refuse to replace a finished result without `overwrite`, or any file of the user's."""
        run = self.finished()
        if run and not overwrite:
            raise BusyError(f"{self.out} holds a finished result; add --overwrite, or choose another folder.")
        self.spare_users_work(run, names, run["written"] if run else [])

    def spare_users_work(self, run: Record | None, names: list[str], replaced: list[str]) -> None:
        """Refuse to write `names` over files that are not of the result `run`, or to lose changes to the `replaced`."""
        for name in names:
            path = urls.join(self.out, name)
            if name not in (run["written"] if run else ()) and (urls.exists(path) or os.path.lexists(path)):
                raise BusyError(
                    f"{path} is not part of a result that this argda can replace; move it, or choose another folder."
                )
        if run and (work := next(users_work(self.out, run, replaced), None)):
            raise BusyError(f"{work}, and would be lost; move it elsewhere or delete it, and repeat the command.")

    def check_writable(self) -> None:
        """Write a probe to a remote OUT, so that a lack of permission shows before the fit and not after it."""
        if self._remote:
            (probe := self.lock / "probe").touch()
            try:
                urls.copy_file(probe, urls.join(self.hidden, probe.name))
                urls.remove(urls.join(self.hidden, probe.name))
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"{self.out} cannot be written ({error.strerror}); choose another.") from None
            finally:
                probe.unlink()

    def publish(self, run: Record, overwrite: bool) -> Record:
        """Put what `new` holds in OUT, with this record. Outputs that it names and `new` lacks stay as they are."""
        names = [name for name in run["written"] if name != RUN and (self.new / name).exists()]
        kept = {part: crc for part, crc in run.get("checksums", {}).items() if part.partition("/")[0] not in names}
        (self.new / RUN).write_text(as_json(run | {"checksums": kept | checksums(self.new, names)}), encoding="utf-8")
        ready = urls.join(self.hidden, _READY + uuid.uuid4().hex)
        if self._remote:
            for name in names:
                urls.copy(self.new / name, urls.join(ready, name))
            # No lock reaches another machine, whose run would have cleared this upload away as it ended.
            if {*urls.files_under(ready), RUN} != {*urls.files_under(self.new)} or (self.finished() and not overwrite):
                raise BusyError(f"Another run wrote to {self.out} meanwhile; choose another folder.")
            urls.copy_file(self.new / RUN, urls.join(ready, RUN))
        else:
            if self.new.parent != self.lock:  # perhaps on another disk, from which a move is not one step
                shutil.rmtree(self.lock / "new", ignore_errors=True)
                shutil.move(self.new, self.lock)
            (self.lock / "new").rename(ready)
        self._place(ready)
        return read_run(self._record)

    def finish_publishing(self) -> bool:
        """Put a committed result in place. Return whether there was one."""
        for ready in self._staged():
            if run := finished_run(urls.join(ready, RUN)):
                # The user may since have deleted what had been placed.
                if {*urls.names_in(ready), *urls.names_in(self.out)}.issuperset(run["written"]):
                    self._place(ready)
                    return True
                urls.remove(ready)
        return False

    def _place(self, ready: str) -> None:
        run = read_run(record := urls.join(ready, RUN))
        names = [name for name in urls.names_in(ready) if name in run["written"] and name != RUN]
        if not (old := self.finished()) or urls.read_bytes(self._record) != urls.read_bytes(record):
            if old or not urls.exists(self._retired):
                # The user may have saved a file since the run began.
                dropped = [name for name in old["written"] if name not in run["written"]] if old else []
                self.spare_users_work(old, [*names, RUN], names + dropped)
                self._copy_whole(self._record if old else record, self._retired)
                urls.remove(self._record)
            stale = set(read_run(self._retired)["written"]).difference(run["written"])
            for name in stale.union(names).intersection(urls.names_in(self.out)):
                if self._remote:
                    urls.remove(urls.join(self.out, name))
                else:  # in one step, so that a reader never finds half a store
                    os.rename(urls.join(self.out, name), urls.join(ready, f"old-{uuid.uuid4().hex}"))
            for name in names:
                (urls.copy if self._remote else os.rename)(urls.join(ready, name), urls.join(self.out, name))
            self._copy_whole(record, self._record)
        self._placed = True

    def _copy_whole(self, source: str, target: str) -> None:
        if self._remote:
            urls.copy_file(source, target)
        else:
            os.replace(shutil.copyfile(source, self.lock / "copy.json"), target)

    def clear(self, keep_fit: bool) -> None:
        """Remove what a later run has no use for."""
        shutil.rmtree(self.new, ignore_errors=True)
        if keep_fit:
            with suppress(OSError):
                self.fit.rmdir()
        else:
            shutil.rmtree(self.inputs, ignore_errors=True)
            shutil.rmtree(self.fit, ignore_errors=True)

    def forget_publishing(self) -> None:
        """Remove the traces of publishing. Until then, a repeated command can tell that it was cut short."""
        if self._placed:
            urls.remove(self._retired)
            for folder in self._staged():
                urls.remove(urls.join(folder, RUN))
                urls.remove(folder)
            if self._remote:
                urls.remove(self.hidden)
            self._placed = False


@contextmanager
def run_folders(out: urls.Place, work_dir: str | None, cluster: bool, inputs: list[str]) -> Iterator[RunFolders]:
    """Lock both folders. A run that stops keeps its checkpoints, and one that is refused leaves no trace."""
    folders = RunFolders(out, work_dir, cluster)
    spare_inputs(inputs, [folders.hidden, *(urls.join(folders.out, name) for name in folders.replaceable())], "-o")
    spare_inputs(inputs, [folders.work], "--work-dir")
    with ExitStack() as stack:
        stack.enter_context(claimed(folders.lock, folders.out))
        if work_dir:
            stack.enter_context(claimed(folders.work))
        resumable = folders.fit.exists()
        try:
            yield folders
        except BaseException as error:
            folders.clear(keep_fit=resumable or not isinstance(error, InputError | BudgetError))
            if not folders.fit.exists():  # the copies of the input are kept for a fit that will resume
                shutil.rmtree(folders.inputs, ignore_errors=True)
            raise
        folders.clear(keep_fit=False)
        folders.forget_publishing()


@contextmanager
def _settled(out: urls.Place) -> Iterator[RunFolders]:
    """Lock a finished OUT, and complete any publishing that a kill cut short."""
    folders = RunFolders(out, None)
    with claimed(folders.lock, folders.out):
        folders.finish_publishing()
        folders.forget_publishing()
        yield folders


def settle(out: str) -> None:
    """Before OUT is read: a command that was killed may have left its result half in place."""
    if urls.exists(urls.join(out, _HIDDEN)):
        with suppress(BusyError), _settled(out):
            pass


@contextmanager
def amending(out: urls.Place, run: Record) -> Iterator[Path]:
    """Give an empty local folder for run.json and the outputs that change in the finished result `run`, and publish it.

    Arrays that a new result.zarr lacks are taken over from the old one. A stopped run's checkpoints stay.
    """
    with _settled(out) as folders:
        if (now := folders.finished()) is None or as_json(now) != as_json(run):
            raise BusyError(f"Another command has changed {folders.out} meanwhile; repeat this one.")
        shutil.rmtree(folders.new, ignore_errors=True)
        folders.new.mkdir()
        try:
            yield folders.new
            folders.spare_users_work(now, names := os.listdir(folders.new), names)
            if (store := folders.new / RESULT).exists():
                for name in urls.names_in(old := urls.join(folders.out, RESULT)):
                    if not (store / name).exists():
                        urls.copy(urls.join(old, name), store / name)
            folders.publish(read_run(folders.new / RUN), overwrite=True)
            folders.forget_publishing()
        finally:
            shutil.rmtree(folders.new, ignore_errors=True)


def _within(path: urls.Place, place: urls.Place) -> bool:
    """Whether `path` is `place` or lies in it, by any spelling or link."""
    if urls.is_url(path) or urls.is_url(place):
        return f"{urls.canonical(path)}/".startswith(f"{urls.canonical(place)}/")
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


@contextmanager
def one_file(
    out: str,
    inputs: Iterable[urls.Place],
    overwrite: bool,
    spare: Callable[[str], None] | None = None,
    repeatable: bool = False,
) -> Iterator[tuple[Path, Path]]:
    """Give a local path to write, which becomes `out` on success, and an empty folder for scratch.

    If `out` exists, `spare` raises for one that holds a person's work. With `repeatable`, a file that exists needs no
    `overwrite` if the new one turns out to be the same.
    """

    def check_free(replace: bool) -> None:
        _spare_results(out)
        if spare and urls.exists(out):
            spare(out)
        if (urls.exists(out) or os.path.lexists(out)) and not replace:
            raise BusyError(f"{out} exists; add --overwrite, or choose another name.")

    if urls.is_dir(out) or (os.path.exists(out) and not os.path.isfile(out)):
        kind = "a folder" if urls.is_dir(out) else "a pipe or a device"
        raise InputError(f"{out} is {kind}; give -o the name of a CSV or Parquet file.")
    hidden = stand_in(out) if urls.is_url(out) else Path(out).parent / f".{Path(out).name}.argda"
    spare_inputs(inputs, [out, hidden], "-o")
    check_free(overwrite or repeatable)
    with claimed(hidden, out):
        shutil.rmtree(work := hidden / "work", ignore_errors=True)
        (scratch := work / "scratch").mkdir(parents=True)
        try:
            yield (partial := work / f"new{Path(out).suffix}"), scratch
            if not (repeatable and urls.exists(out) and urls.read_bytes(out) == partial.read_bytes()):
                check_free(overwrite)  # the user may have saved a file meanwhile
                (urls.copy_file if urls.is_url(out) else os.replace)(partial, out)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _parts(folder: urls.Place, name: str) -> dict[str, list[str]]:
    """The files of each part of the output `name`, by their paths in the folder."""
    parts: dict[str, list[str]] = {}
    for inner in urls.files_under(urls.join(folder, name)):
        if not urls.is_clutter(inner):
            part = f"{name}/{inner.partition('/')[0]}" if name == RESULT else name
            parts.setdefault(part, []).append(f"{name}/{inner}".rstrip("/"))
    return parts


def _checksum(folder: urls.Place, files: list[str]) -> str:
    crc = 0
    for name in sorted(files):
        crc = zlib.crc32(name.encode(errors="replace"), crc)
        with urls.open_binary(urls.join(folder, name)) as file:
            while content := file.read(_READ_BYTES):
                crc = zlib.crc32(content, crc)
    return f"{crc:08x}"


def checksums(folder: urls.Place, names: Iterable[str]) -> dict[str, str]:
    """The CRC-32 of each part of these outputs."""
    return {part: _checksum(folder, files) for name in names for part, files in _parts(folder, name).items()}


def users_work(out: str, run: Record, names: Iterable[str]) -> Iterator[str]:
    """A phrase for each file or array, among these outputs of the result in `out`, that is not as argda wrote it."""
    from argda_scale.cli.finished import is_unchanged  # late: a folder that is busy or finished needs no NumPy
    from argda_scale.model.storage import foreign_files

    recorded = run["checksums"]
    for name in sorted(set(names).intersection(run["written"]) - {RUN}):
        for part, files in _parts(out, name).items():
            if name == MODEL:
                added = list(foreign_files(urls.join(out, name))) if f"{name}/zarr.json" in files else []
            elif part not in recorded:
                added = [urls.join(out, part)]
            else:
                inner = [file for file in files if "/" in file]
                added = [urls.join(out, file) for file in inner if not _ARRAY_FILE.fullmatch(file.partition("/")[2])]
            yield from (f"{path} was not written by argda" for path in added)
            if recorded.get(part) is None:
                changed = part.startswith("labels.") and not is_unchanged(out, part)
            else:
                changed = recorded[part] != _checksum(out, files)
            if changed:
                yield f"{urls.join(out, part)} was changed after the run"
