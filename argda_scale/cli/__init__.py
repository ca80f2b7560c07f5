"""The `argda` command: runs one subcommand, and turns whatever stops it into one line and an exit code."""

import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import typer

from argda_scale.cli.commands import app
from argda_scale.cli.terminal import Terminal
from argda_scale.errors import BudgetError, BusyError, InputError

_INTERRUPTED = 130
_YOUNG_OBJECTS = 50_000  # between two runs of the garbage collector
_GRACE_SECONDS = 1.0  # for cleaning up after Ctrl-C. A folder can resume whenever the process ends.


def _explain(error: BaseException, terminal: Terminal) -> tuple[int, str]:
    """The exit code and the line for an error."""
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        return 2, f"{error.format_message()} See '{context.command_path if context else 'argda'} --help'."
    if isinstance(error, InputError):
        return 2, str(error)
    if isinstance(error, BudgetError):
        return 3, str(error)
    if isinstance(error, MemoryError):
        return 3, "The system refused more memory; give a --memory below what it allows this process."
    if isinstance(error, BusyError):
        return 4, str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return 5, f"The disk is full ({os.strerror(error.errno)}). Free some space, and {terminal.next_step}."
    if isinstance(error, OSError):
        return 5, f"{str(error).rstrip('.')}. Put that right, and {terminal.next_step}."
    return 1, f"Unexpected {type(error).__name__}: {error}. --verbose shows where; please report it."


class _Interruption:
    """Ends the process soon after Ctrl-C, even if a compiler swallows the exception or a task runs on."""

    def __init__(self, terminal: Terminal) -> None:
        self.terminal, self.happened, self._once = terminal, False, threading.Lock()

    def __call__(self, number: int, frame: object) -> None:
        if not self.happened:
            self.happened = True
            sys.unraisablehook = lambda unraisable: None
            threading.Timer(_GRACE_SECONDS, self.end).start()
            raise KeyboardInterrupt

    def end(self) -> NoReturn:
        with self._once:
            self.terminal.fail(_INTERRUPTED, f"Interrupted. To go on, {self.terminal.next_step}.")
            _leave(_INTERRUPTED)


def _leave(code: int) -> NoReturn:
    """Exit without waiting for tasks that are still running on other threads."""
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def _run(arguments: Sequence[str], terminal: Terminal, interruption: _Interruption) -> int:
    terminal.json = "--json" in arguments  # before they are parsed, which may fail
    try:
        with terminal.showing():
            code = app(list(arguments) or ["--help"], prog_name="argda", standalone_mode=False, obj=terminal)
    except (Exception, KeyboardInterrupt) as error:
        if not interruption.happened and not isinstance(error, KeyboardInterrupt):
            code, message = _explain(error, terminal)
            terminal.fail(code, message, error)
            return code
        code = _INTERRUPTED
    if interruption.happened:
        interruption.end()
    if code == _INTERRUPTED:
        terminal.fail(_INTERRUPTED, f"Interrupted. To go on, {terminal.next_step}.")
    return code or 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit code. With no `arguments` it is the whole program, and sets the process up."""
    terminal = Terminal()
    interruption = _Interruption(terminal)
    if arguments is not None:
        return _run(arguments, terminal, interruption)
    # Arrow's own allocator keeps what it frees, which would count against the budget for the whole fit.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Nearly all objects are those of modules, which live to the end. Going through them takes a tenth of the start.
    gc.set_threshold(_YOUNG_OBJECTS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGINT, interruption)
    if code := _run(sys.argv[1:], terminal, interruption):
        _leave(code)
    gc.freeze()  # or the interpreter collects them all once more as it ends
    return 0
