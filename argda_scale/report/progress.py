"""A run's progress on standard error, and the warnings, time and peak memory that its record keeps."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from argda_scale.errors import noting_warnings
from argda_scale.execution.machine import peak_bytes
from argda_scale.messages import format_duration, one_line

_LINE_SECONDS = 10  # between plain lines within one round
_STAGES = {
    "tune": "trying settings",
    "survey": "checking the rows",
    "axes": "finding the main axes",
    "project": "projecting the rows",
    "graph term": "linking the rows",
    "repeats": "finding duplicates",
    "members": "training plain classifiers",
    "pilot": "choosing the class priors",
    "warm start": "adapting a sample",
    "panel": "weighing the classifiers",
    "landmarks": "indexing the landmarks",
    "shards": "labelling the target",
    "collect": "gathering the result",
}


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


class Watch:
    """Shows a run's progress, and notes its warnings, time and peak memory.

    Progress goes to standard error: as a bar on a terminal, and otherwise as lines with the time.
    """

    def __init__(self, quiet: bool = False) -> None:
        self.quiet, self.json, self.has_logged, self.forecast = quiet, False, False, Forecast()
        self.warnings: list[str] = []
        self.earlier_peak = peak_bytes()  # a notebook's may be far above the run's
        self._started = time.monotonic()
        self._bar: Any = None
        self._last_line: tuple[Any, float] | None = None

    def expect_rounds(self, max_iter: int) -> None:
        self.forecast.last_round = max_iter

    def describe(self) -> dict[str, Any]:
        """The run's warnings and cost so far, under the keys of run.json."""
        seconds = time.monotonic() - self._started
        return {"warnings": list(self.warnings), "seconds": seconds, "peak_bytes": peak_bytes()}

    def log(self, event: str, text: str, timed: bool = True, **details: Any) -> None:
        """Write one line. The bar, while it shows, stays below it."""
        now, self.has_logged = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), True
        line = f"{event}: " * (event in ("warning", "error")) + one_line(text)
        if self.json:
            line = json.dumps({"time": now, "event": event, "message": text} | details)
        elif timed and not sys.stderr.isatty():
            line = f"{now} {line}"
        print(line, file=sys.stderr, flush=True)

    def progress(self, stage: str, round: int | None, done: int, total: int) -> None:
        if self.quiet:
            return
        now = time.monotonic()
        where, left = self.forecast.describe(stage, round, done, total, now)
        if sys.stderr.isatty() and not self.json:
            self._draw_bar(one_line(where), left, done, total)
            return
        step = (stage, round) if self.json else round  # a program hears of each stage, and a reader of each round
        last_step, last_time = self._last_line = self._last_line or (None, now)
        if step not in (None, last_step) or now - last_time >= _LINE_SECONDS:
            self._last_line = (last_step if step is None else step, now)
            text = ", ".join(filter(None, [where, f"{done / total:.0%}" if done and total else "", left]))
            self.log("progress", text, stage=stage, round=round, done=int(done), total=int(total))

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

    def close_bar(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.stop()


@contextmanager
def watching(progress: Watch | bool) -> Iterator[Watch]:
    """Note the warnings of the enclosed run. `progress` is the watch to use, or whether a new one shows progress."""
    watch = progress if isinstance(progress, Watch) else Watch(quiet=not progress)
    try:
        with noting_warnings() as watch.warnings:
            yield watch
    finally:
        watch.close_bar()
