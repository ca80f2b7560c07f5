"""Read the folder of data, which may be incomplete: a command scores what is there, and names what is not."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

_named: set[str] = set()


class MissingData(SystemExit):
    """Outside `if_present`, it ends the command with its message."""


def data_file(folder: Path | str, name: str) -> Path:
    if not (path := Path(folder, name)).is_file():
        raise MissingData(f"{path} is missing; `python -m bench.data {folder}` builds it or says where it comes from.")
    return path


@contextmanager
def if_present() -> Iterator[None]:
    """Leave the block at the first file that is missing, and name that file once."""
    try:
        yield
    except MissingData as missing:
        if missing.code not in _named:
            _named.add(missing.code)
            print(f"Left out: {missing.code}", file=sys.stderr, flush=True)


def nothing_to_score(folder: Path | str) -> SystemExit:
    return SystemExit(f"{folder} has none of the data that this needs.")


def read_arrays(folder: Path | str, stem: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(data_file(folder, f"{stem}.npz")) as arrays:
        return arrays["X"], arrays["y"]
