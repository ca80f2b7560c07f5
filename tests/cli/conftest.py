import json
import shlex
from dataclasses import dataclass

import numpy as np
import pytest

from argda_scale.cli import main
from tests.small_task import small_task


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def record(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, code, *words):
        """Assert one line on standard error, and nothing else."""
        assert (self.code, self.out) == (code, ""), self.err
        assert self.err.startswith("error: ")
        assert self.err.count("\n") == 1
        assert [word for word in words if word not in self.err] == [], self.err


@pytest.fixture
def task(tmp_path, monkeypatch):
    """The small task, as s.npz and t.npz in the current folder."""
    monkeypatch.chdir(tmp_path)
    task = small_task()
    np.savez_compressed("s.npz", X=task.X, y=task.y)
    np.savez_compressed("t.npz", X=task.target, y=task.truth)
    return task


@pytest.fixture
def argda(task, capsys):
    """Run a command line in this process."""

    def argda(line):
        code = main(shlex.split(line))
        return Outcome(code, *capsys.readouterr())

    return argda


@pytest.fixture
def tree(tmp_path):
    """Call it for every path under the test's folder, with the bytes of each file."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
