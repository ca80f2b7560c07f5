"""What the user sees: the summary on standard output; progress, warnings and errors on standard error."""

import logging
import shutil
import sys
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from argda_scale.io.record import as_json
from argda_scale.io.urls import redact
from argda_scale.messages import one_line
from argda_scale.report.progress import ProgressDisplay, say

_NARROWEST = 40


class Terminal(ProgressDisplay, logging.Handler):
    """One command's display."""

    def __init__(self) -> None:
        ProgressDisplay.__init__(self)
        logging.Handler.__init__(self)
        self.json = self.verbose = False
        self.next_step = "repeat the command"
        self.warnings: list[str] = []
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
        if str(message) not in self.warnings:
            self.warnings.append(str(message))

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose:
            say(record.getMessage())

    def _show_warnings(self) -> None:
        for text in self.warnings[self._warnings_shown :]:
            say(f"warning: {text}")
            self._warnings_shown += 1

    def progress(self, stage: str, round: int | None, done: int, total: int) -> None:
        if round is not None:  # until the input is accepted they wait, so that a refusal is one line
            self._show_warnings()
        super().progress(stage, round, done, total)

    def watch(self, run: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        """Call a function of `run/` under this display, and return its record."""
        from argda_scale.report.progress import watching

        with watching(self) as watch:
            return run(watch, *arguments)

    def conclude(self, record: dict[str, Any], lines: list[tuple[str, str]]) -> None:
        """Print the outcome: the record as JSON, or the lines as a two-column summary."""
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

    def fail(self, message: str, error: BaseException | None = None) -> None:
        self.close_bar()
        if self.verbose and error:
            sys.stderr.write(redact("".join(traceback.format_exception(error))))
        say(f"error: {redact(message)}")
