"""What the user sees: the summary on standard output; progress, warnings and errors on standard error."""

import logging
import shutil
import sys
import textwrap
import traceback
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from argda_scale.io.run_folder import as_json
from argda_scale.io.urls import redact
from argda_scale.messages import one_line
from argda_scale.report.progress import Watch

FAILED_ON = 6  # the exit code
_NARROWEST = 40


class Terminal(Watch, logging.Handler):
    """The display of one command, which also shows Python's warnings and the library's log."""

    def __init__(self) -> None:
        Watch.__init__(self)
        logging.Handler.__init__(self)
        self.verbose = False
        self.next_step = "repeat the command"
        self._caught: list[str] = []  # the warnings of any library, each once
        self._warnings_shown = 0

    def configure(self, quiet: bool = False, json: bool = False, verbose: bool = False) -> None:
        self.quiet, self.json, self.verbose = quiet, json, verbose
        if verbose:
            logging.getLogger("argda_scale").setLevel(logging.INFO)

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Take over the warnings and the library's log."""
        logger = logging.getLogger("argda_scale")
        level = logger.level
        logger.addHandler(self)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", UserWarning)
                warnings.showwarning = self._collect
                yield
        finally:
            self.close_bar()
            logger.removeHandler(self)
            logger.setLevel(level)

    def _collect(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in self._caught:
            self._caught.append(str(message))

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose:
            self.log("log", record.getMessage())

    def _show_warnings(self) -> None:
        for text in self._caught[self._warnings_shown :]:
            self.log("warning", text)
            self._warnings_shown += 1

    def progress(self, stage: str, round: int | None, done: int, total: int) -> None:
        if round is not None:  # until the input is accepted they wait, so that a refusal is one line
            self._show_warnings()
        super().progress(stage, round, done, total)

    def conclude(self, record: dict[str, Any], lines: list[tuple[str, str]], fail_on: Collection[str] = ()) -> None:
        """Print the record as JSON, or the lines as a two-column summary. Exit with 6 on an outcome in `fail_on`."""
        if record.get("repeated"):
            lines = [("finished", "already, by an earlier run of this command; --overwrite runs it again"), *lines]
        self.close_bar()
        self._show_warnings()
        if self.json:
            sys.stdout.write(as_json(record))
        elif not self.quiet:
            width = max(len(name) for name, _ in lines)
            for name, text in lines:
                parts = [one_line(text)]
                if sys.stdout.isatty():  # a script gets one line for each name
                    room = max(_NARROWEST, shutil.get_terminal_size().columns - width - 2)
                    parts = textwrap.wrap(parts[0], room, break_long_words=False, break_on_hyphens=False)
                print(f"{name:<{width}}  " + ("\n" + " " * (width + 2)).join(parts))
        judged = record.get("drift") or record
        if (outcome := "drifted" if judged.get("drifted") else judged.get("verdict")) in fail_on:
            self.log("error", f"--fail-on: the outcome is {outcome}. {judged['reason']}", exit_code=FAILED_ON)
            raise typer.Exit(FAILED_ON)

    def fail(self, code: int, message: str, error: BaseException | None = None) -> None:
        """Show an error. If it is the command's first line, it has no timestamp."""
        self.close_bar()
        details: dict[str, Any] = {"exit_code": code}
        if self.verbose and error:
            details["traceback"] = redact("".join(traceback.format_exception(error)))
        if self.json:
            sys.stdout.write(as_json({"error": redact(message)} | details))
        else:
            sys.stderr.write(details.get("traceback", ""))
        self.log("error", redact(message), timed=self.has_logged, **details)
