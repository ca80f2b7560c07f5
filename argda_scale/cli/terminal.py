"""What the user sees: the summary on standard output; progress, warnings and errors on standard error."""

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from argda_scale.cli.record import as_json

_LINE_SECONDS = 10  # between plain lines within one round
_STAGES = {
    "tune": "trying settings",
    "survey": "checking the rows",
    "axes": "finding the main axes",
    "project": "projecting the rows",
    "graph term": "linking the rows",
    "collect": "gathering the result",
}


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def one_line(text: str) -> str:
    """Text from users' files, with nothing that could break the line or steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in " ".join(text.split()))


class Forecast:
    """Time remaining: from the pace of the rounds so far, and until one has ended, of the stage."""

    def __init__(self) -> None:
        self.last_round = 0
        self._stage: tuple[str, int | None] | None = None
        self._stage_start = (0.0, 0)
        self._round_starts: dict[int, float] = {}

    def describe(self, stage: str, round: int | None, done: int, total: int, now: float) -> tuple[str, str]:
        """Where the run is, and how long it has left."""
        if self._stage != (stage, round) or done < self._stage_start[1]:
            self._stage, self._stage_start = (stage, round), (now, done)
        if round is not None:
            self._round_starts.setdefault(round, now)
        stage = _STAGES.get(stage, stage)
        where = stage if round is None else f"round {round} of at most {self.last_round}: {stage}"
        if round is not None and round - 1 in self._round_starts:
            pace = self._round_starts[round] - self._round_starts[round - 1]
            left = max(0, pace - (now - self._round_starts[round])) + pace * (self.last_round - round)
            return where, f"up to {format_duration(left)} left"
        started, first = self._stage_start
        if first < done < total:
            return (where, f"{format_duration((now - started) * (total - done) / (done - first))} left in this step")
        return where, ""


class Terminal(logging.Handler):
    """One command's display: a bar on a terminal, and plain lines elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.quiet = self.json = self.verbose = False
        self.next_step = "repeat the command"
        self.warnings: list[str] = []
        self.forecast = Forecast()
        self._warnings_shown = 0
        self._bar: Any = None
        self._last_line: tuple[int | None, float] | None = None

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
            self._close_bar()
            logger.removeHandler(self)
            logger.setLevel(level)

    def _collect(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in self.warnings:
            self.warnings.append(str(message))

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose:
            self._say(record.getMessage())

    def _say(self, text: str) -> None:
        print(one_line(text), file=sys.stderr, flush=True)  # the bar, while it shows, keeps this above it

    def _show_warnings(self) -> None:
        for text in self.warnings[self._warnings_shown :]:
            self._say(f"warning: {text}")
            self._warnings_shown += 1

    def progress(self, stage: str, round: int | None, done: int, total: int) -> None:
        if round is not None:  # until the input is accepted they wait, so that a refusal is one line
            self._show_warnings()
        if self.quiet:
            return
        now = time.monotonic()
        where, left = self.forecast.describe(stage, round, done, total, now)
        if sys.stderr.isatty():
            self._draw_bar(one_line(where), left, done, total)
            return
        last_round, last_time = self._last_line = self._last_line or (None, now)
        if round not in (None, last_round) or now - last_time >= _LINE_SECONDS:
            self._last_line = (last_round if round is None else round, now)
            self._say(", ".join(filter(None, [where, f"{done / total:.0%}" if done and total else "", left])))

    def _draw_bar(self, where: str, left: str, done: int, total: int) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

            self._bar = Progress(
                SpinnerColumn("line", finished_text="-"),
                BarColumn(16),
                TextColumn("{task.description}", markup=False),
                console=Console(stderr=True, soft_wrap=False),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=5,
            )
            self._bar.add_task("")
            self._bar.start()
        text = f"{where}, {left}" if left else where
        self._bar.update(self._bar.task_ids[0], description=text, completed=done, total=max(total, 1) + 1e-9)

    def _close_bar(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.stop()

    def conclude(self, record: dict[str, Any], lines: list[tuple[str, str]]) -> None:
        """Print the outcome: the record as JSON, or the lines as a two-column summary."""
        self._close_bar()
        self._show_warnings()
        if self.json:
            sys.stdout.write(as_json(record))
        elif not self.quiet:
            width = max(len(name) for name, _ in lines)
            print("\n".join(f"{name:<{width}}  {one_line(text)}" for name, text in lines))

    def fail(self, message: str, error: BaseException | None = None) -> None:
        self._close_bar()
        if self.verbose and error:
            traceback.print_exception(error)
        self._say(f"error: {message}")
