"""What is seen of a run from outside: its progress, its warnings, its time and its peak memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from argda_scale.basics.progress import ProgressDisplay
from argda_scale.blocks.machine import peak_bytes
from argda_scale.errors import noting_warnings


@dataclass(frozen=True)
class Watch:
    display: ProgressDisplay
    warnings: list[str]
    started: float = field(default_factory=time.monotonic)
    earlier_peak: int = field(default_factory=peak_bytes)  # a notebook's may be far above the run's

    def progress(self, stage: str, round: int | None, done: int, total: int) -> None:
        self.display.progress(stage, round, done, total)

    def expect_rounds(self, max_iter: int) -> None:
        self.display.forecast.last_round = max_iter

    def describe(self) -> dict[str, Any]:
        """The run so far, for a record."""
        return {"warnings": list(self.warnings), "seconds": time.monotonic() - self.started, "peak_bytes": peak_bytes()}


@contextmanager
def watching(progress: ProgressDisplay | bool) -> Iterator[Watch]:
    """`progress` is a display, or whether to show one."""
    display = progress if isinstance(progress, ProgressDisplay) else ProgressDisplay(quiet=not progress)
    try:
        with noting_warnings() as noted:
            yield Watch(display, noted)
    finally:
        display.close_bar()
