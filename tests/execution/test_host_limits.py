"""A full cache, a file system without flock, and limits set by ulimit."""

import errno
import os
import runpy
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from argda_scale.errors import BusyError
from argda_scale.execution import machine
from argda_scale.io.run_folder import claimed


def test_a_kernel_runs_when_its_cache_is_full_or_damaged(tmp_path, monkeypatch):
    def answer(version):
        module = tmp_path / "kernels.py"
        module.write_text(
            f"from argda_scale.execution.kernels import kernel\n@kernel\ndef answer(): return {version}\n"
        )
        os.utime(module, (version, version))
        return runpy.run_path(str(module), run_name=__name__)["answer"]()

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert answer(1) == 1
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)
        assert answer(2) == 2
    assert answer(2) == 2  # and not the first version's code, which the failed write left in place
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert answer(2) == 2


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_lock_still_holds_and_a_dead_runs_is_named(tmp_path, monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with claimed(folder := tmp_path / "ours"), pytest.raises(BusyError, match="Another run"), claimed(folder):
        pass
    folder.mkdir()
    (folder / "lock").write_text("4242\nanother-machine\n")
    with pytest.raises(BusyError, match=f"delete {folder / 'lock'}"), claimed(folder):
        pass
    (folder / "lock").unlink()
    with claimed(folder):
        assert (folder / "lock").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_default_budget_can_be_allocated_under_ulimit(limit, used):
    script = f"""
import psutil, resource
from argda_scale.execution.machine import memory_budget, resident_bytes
resource.setrlimit(resource.{limit}, (psutil.Process().memory_info().{used} + 200 * 10**6, resource.RLIM_INFINITY))
print(len(bytes(memory_budget(None) - resident_bytes())))
"""
    assert 50 * 10**6 < int(subprocess.check_output([sys.executable, "-c", script])) < 200 * 10**6


@pytest.mark.parametrize(
    "variables", [{"SLURM_MEM_PER_NODE": "2000"}, {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"}], ids=str
)
def test_slurm_bounds_the_default_budget(variables, monkeypatch):
    monkeypatch.setattr(machine, "resident_bytes", lambda: 1000 * 2**20)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert machine.memory_budget(None) <= 1800 * 2**20
