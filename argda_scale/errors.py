"""The errors and warnings that users are meant to read. Each message names a cause and a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_noted: ContextVar["Noted | None"] = ContextVar("noted", default=None)


class InputError(ValueError):
    """The data, a file or a setting cannot be used."""


class BudgetError(ValueError):
    """The job does not fit the memory budget or the disk. Raised before any work."""


class BusyError(RuntimeError):
    """Another run is using the same folder."""


class ScratchError(OSError):
    """A scratch file is missing or cut short. Repeating the run recomputes it."""


class Noted(list[str]):
    """The texts of a run's warnings, each once."""

    def __init__(self) -> None:
        super().__init__()
        self.doubts: list[str] = []  # those that are `DoubtWarning`s


class NotedWarning(UserWarning):
    """A warning that the run's record and report repeat, whatever the caller's filters do with it."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        if (noted := _noted.get()) is not None and str(self) not in noted:
            noted.append(str(self))
            if isinstance(self, DoubtWarning):
                noted.doubts.append(str(self))


class AdaptationWarning(NotedWarning):
    """The fit finished, but its input or its result deserves a look."""


class DoubtWarning(AdaptationWarning):
    """The input looks wrong, or the evidence is against the result. It makes the verdict `doubtful`."""


def noted_doubts() -> list[str]:
    """The texts of the `DoubtWarning`s so far, inside `noting_warnings`."""
    return [] if (noted := _noted.get()) is None else list(noted.doubts)


@contextmanager
def noting_warnings() -> Iterator[Noted]:
    """Give the list of this thread's `NotedWarning` texts. An inner list keeps its own from an outer one.

    `warnings.catch_warnings` would not do: it changes the whole process, and two fits may overlap.
    """
    token = _noted.set(noted := Noted())
    try:
        yield noted
    finally:
        _noted.reset(token)
