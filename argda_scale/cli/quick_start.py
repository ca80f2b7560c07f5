"""Settings that shorten the start of `argda predict`. They last, so a process that is not ours does without."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _WithoutPandas:
    """Makes pandas look absent. Arrow works without it, but otherwise loads it for any array: 0.4 s and 45 MB."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("argda predict runs without pandas", name=name)


@contextmanager
def quick_imports(owns_process: bool) -> Iterator[None]:
    """Modules live to the end, so the collector need not go through them, while they load or at the exit."""
    if not owns_process:
        yield
        return
    sys.meta_path.insert(0, _WithoutPandas())
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
