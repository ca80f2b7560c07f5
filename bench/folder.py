"""Read the folder of data, which may be incomplete: a command scores what is there, and names what is not."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_named: set[Path] = set()


class MissingData(SystemExit):
    """Outside `if_present`, it ends the command with its message."""

    def __init__(self, folder: Path | str, name: str) -> None:
        self.path = Path(folder, name)
        super().__init__(f"{self.path} is missing. `python -m bench.data {folder}` builds it, or gives its origin.")


def data_file(folder: Path | str, name: str) -> Path:
    if not (path := Path(folder, name)).is_file():
        raise MissingData(folder, name)
    return path


@contextmanager
def if_present() -> Iterator[None]:
    """Leave the block at the first file that is missing, and name that file once."""
    try:
        yield
    except MissingData as missing:
        if missing.path not in _named:
            print("Left out:", f"{missing.path} is missing." if _named else missing, file=sys.stderr, flush=True)
            _named.add(missing.path)


def nothing_to_score(folder: Path | str) -> SystemExit:
    return SystemExit(f"Nothing was scored. `python -m bench.data {folder}` builds the data, or gives its origin.")


def read_arrays(folder: Path | str, stem: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(data_file(folder, f"{stem}.npz")) as arrays:
        return arrays["X"], arrays["y"]
