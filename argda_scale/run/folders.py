"""The folders of a run: locked while it works, published in steps that survive a kill, and tidied after.

A result is written to OUT/.argda/new. Renaming that to `ready` commits it. The old result then moves out,
`ready` becomes `placing`, and its files move in. run.json leaves first and arrives last, so a folder that has
one holds a whole result. Each step can be repeated, and whoever next takes the lock finishes them.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from argda_scale.blocks.claims import claimed
from argda_scale.errors import BudgetError, BusyError, InputError
from argda_scale.run.guards import spare_inputs
from argda_scale.run.record import RUN, finished_run, read_run


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


class RunFolders:
    """OUT, with the hidden folder in it, and the work folder."""

    def __init__(self, out: Path, hidden: Path, work: Path) -> None:
        self.out, self.hidden = out, hidden
        self.new, self._ready, self._placing, self._old = (hidden / name for name in ("new", "ready", "placing", "old"))
        self.inputs, self.fit = work / "inputs", work / "fit"

    def finished(self) -> dict[str, Any] | None:
        """The record of the result in OUT, if there is one."""
        return finished_run(self.out / RUN)

    def replaceable(self) -> list[str]:
        """The names in OUT that belong to a result, even to one whose publishing was cut short."""
        records = (folder / RUN for folder in (self.out, self._ready, self._placing, self._old))
        return [name for path in records if (run := finished_run(path)) for name in run["written"]]

    def check_free(self, names: list[str], overwrite: bool) -> None:
        """Refuse to replace a result unasked, and anything that argda did not write at all."""
        run = self.finished()
        if run and not overwrite:
            raise BusyError(f"{self.out} holds a finished result; add --overwrite, or choose another folder.")
        ours = run["written"] if run else []
        if theirs := [name for name in names if name not in ours and os.path.lexists(self.out / name)]:
            raise BusyError(
                f"{self.out / theirs[0]} is not part of a result that this argda can replace; "
                "move it, or choose another folder."
            )

    def publish(self) -> None:
        self.new.rename(self._ready)
        self.finish_publishing()

    def finish_publishing(self) -> bool:
        """Put a committed result in place. Return whether there was one."""
        if self._ready.exists():
            self._old.mkdir(exist_ok=True)
            if self.finished():
                (self.out / RUN).rename(self._old / RUN)
            for name in read_run(self._old / RUN)["written"] if (self._old / RUN).exists() else []:
                if name in os.listdir(self.out):
                    (self.out / name).rename(self._old / name)
            self._ready.rename(self._placing)
        if not self._placing.exists():
            return False
        for path in sorted(self._placing.iterdir(), key=lambda path: path.name == RUN):
            path.rename(self.out / path.name)
        return True

    def clear(self, keep_fit: bool) -> None:
        """Remove what a later run has no use for."""
        remove(self.new)
        if keep_fit:
            with suppress(OSError):
                self.fit.rmdir()
            return
        remove(self.inputs)
        remove(self.fit)
        if not self._ready.exists():
            remove(self._old)
            with suppress(OSError):
                self._placing.rmdir()  # last: while it is there, the next run knows to finish this one


@contextmanager
def run_folders(out: Path, work_dir: str | None, inputs: list[Path]) -> Iterator[RunFolders]:
    """Lock both folders. A run that stops keeps its checkpoints, and one that is refused leaves no trace."""
    hidden = out / ".argda"
    work = Path(work_dir, "argda-work") if work_dir else hidden
    folders = RunFolders(out, hidden, work)
    spare_inputs(inputs, [hidden, *(out / name for name in folders.replaceable())], "-o")
    spare_inputs(inputs, [work], "--work-dir")
    with ExitStack() as stack:
        for folder in dict.fromkeys((hidden, work)):
            stack.enter_context(claimed(folder))
        resumable = folders.fit.exists()
        try:
            yield folders
        except BaseException as error:
            folders.clear(keep_fit=resumable or not isinstance(error, InputError | BudgetError))
            if not folders.fit.exists():  # the copies of the input are kept for a fit that will resume
                remove(folders.inputs)
            raise
        folders.clear(keep_fit=False)
