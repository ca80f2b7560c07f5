import json
import re
import shlex
from dataclasses import dataclass

import numpy as np
import pytest

from argda_scale.cli import main
from tests.small_task import small_task

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"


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
        """Assert one line on standard error, and nothing else; with --json, the error's object."""
        assert self.code == code, self.err
        if self.out:
            assert json.loads(self.out) == {
                "error": json.loads(self.err.splitlines()[-1])["message"],
                "exit_code": code,
            }
        else:
            assert re.fullmatch(f"({TIME} )?error: .*\n", self.err), self.err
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
