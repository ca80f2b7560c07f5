import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from argda_scale.cli import main
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution import machine
from argda_scale.execution.machine import format_size, free_bytes, is_in_ram, parse_size, peak_bytes, resident_bytes
from tests.small_task import fit, small_task


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("600MB", 600_000_000),
        ("1.5 gb", 1_500_000_000),
        ("2GiB", 2**31),
        ("512MiB", 2**29),
        ("1G", 10**9),
        (1e9, 10**9),
        (np.int64(10**9), 10**9),
        (" .5GB\n", 500_000_000),
        ("2Gi", 2**31),
        ("2.09GB", 2_090_000_000),
        ("1.999kB", 1_999),
        (600_000_999.0, 600_000_999),
        ("1e3 MB", 10**9),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "GB", "-1GB", "0", "1,5GB", "lots", "50%", "0.5", 0.5, "0.9B", "1e-9MB", True, np.nan, np.inf, "1e999"]
)
def test_bad_sizes(text):
    with pytest.raises(InputError, match="600MB"):
        parse_size(text)


@pytest.mark.parametrize("size", [8, 4_000, 600 * 10**6, 1_500 * 10**6])
def test_a_formatted_size_reads_back(size):
    assert parse_size(format_size(size)) == size


@pytest.mark.parametrize(
    ("memory", "named", "code"), [("0.5", "with its unit", 2), ("1.5", " 1B", 3), ("600", " 600B", 3)]
)
def test_a_budget_without_its_unit_is_refused(tmp_path, capsys, memory, named, code):
    X, y, target, _ = small_task()
    with pytest.raises((InputError, BudgetError), match=named):
        fit(X, y, target, memory=float(memory))
    np.savez(rows := str(tmp_path / "rows.npz"), X=X, y=y)
    assert main(["adapt", rows, rows, "-o", str(tmp_path / "out"), "--memory", memory]) == code
    assert named in " ".join(capsys.readouterr().err.split())


def system(root, membership, files):
    """A tree like the kernel's, with `files` under the control groups' mount."""
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"2:cpu:/other\n{membership}"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("changes", "free"),
    [
        pytest.param({"jobs/memory.stat": "anon 2000\ninactive_file 1000"}, 3000, id="a limit above our group"),
        pytest.param({"jobs/memory.stat": "active_file 1500\ninactive_file 500\nshmem 700"}, 4000, id="clean cache"),
        pytest.param({"jobs/memory.stat": "active_file 2000\nfile_dirty 300\nfile_mapped 200"}, 3500, id="busy cache"),
        pytest.param({"jobs/memory.stat": "active_file 100\nfile_mapped 900"}, 2000, id="mapped tmpfs"),
        pytest.param({"jobs/memory.high": 4000}, 1000, id="a lower memory.high"),
        pytest.param({"jobs/memory.high": 9000}, 2000, id="a higher memory.high"),
        pytest.param({"jobs/mine/memory.high": 1500}, 500, id="memory.high alone"),
        pytest.param({"jobs/memory.high": 2500}, 0, id="already past memory.high"),
        pytest.param({}, 2000, id="no memory.stat"),
        pytest.param({"jobs/memory.stat/folder": ""}, 2000, id="a memory.stat that cannot be read"),
    ],
)
def test_the_free_memory_of_a_control_group(tmp_path, changes, free):
    files = {"jobs/mine/memory.max": "max", "jobs/mine/memory.current": 1000}
    files |= {"jobs/memory.max": 5000, "jobs/memory.current": 3000}
    assert free_bytes(system(tmp_path, "0::/jobs/mine", files | changes)) == free


@pytest.mark.parametrize(
    ("stats", "free"),
    [("active_file 1\ntotal_active_file 700\ntotal_inactive_file 500\ntotal_dirty 200", 3000), (None, 2000)],
)
def test_the_free_memory_of_a_version_1_group(tmp_path, stats, free):
    files = {"memory/memory.limit_in_bytes": 5000, "memory/memory.usage_in_bytes": 3000}
    files |= {"memory/memory.stat": stats} if stats else {}
    assert free_bytes(system(tmp_path, "4:memory:/not/mounted/here", files)) == free


def test_a_group_that_hides_its_usage_holds_at_least_this_process(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "resident_bytes", lambda: 1200)
    assert free_bytes(system(tmp_path, "0::/", {"memory.max": 5000})) == 3800


def test_the_peak_is_vmhwm_and_without_it_still_covers_what_is_resident(tmp_path):
    (status := tmp_path / "proc/self/status").parent.mkdir(parents=True)
    status.write_text("Name:\tpython\nVmHWM:\t    1000 kB\nGroups:\n")
    assert peak_bytes(tmp_path) == 1_024_000
    status.write_text("Name:\tpython\nVmRSS:\t    1000 kB\n")
    assert resident_bytes() / 2 < peak_bytes(tmp_path) < 10**12


def test_a_fit_runs_in_a_sandbox_that_shows_neither_a_peak_nor_memory_stat(tmp_path, monkeypatch):
    files = {"memory/memory.limit_in_bytes": 10**10, "memory/memory.usage_in_bytes": 10**8}
    root, read = system(tmp_path, "4:memory:/", files), machine._kernel_text
    monkeypatch.setattr(machine, "_kernel_text", lambda path: read(root / path.relative_to(path.anchor)))
    X, y, target, truth = small_task()
    assert np.mean(fit(X, y, target).target_labels_ == truth) > 0.9


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="no tmpfs here")
def test_tmpfs_is_recognised():
    assert is_in_ram(Path("/dev/shm/not/made/yet"))
    assert not is_in_ram(Path("/proc"))


_PAGE_FAULTS = """
import resource
from argda_scale.execution.machine import lean_heap

def count(blocks):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        [b"x" * 2**20 for _ in range(blocks)]
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

with lean_heap():
    count(1)
count(4)  # more than fit in a hole that the first count may leave in the heap
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the thresholds are glibc's")
def test_tasks_reuse_freed_blocks_under_the_heap_settings_of_a_dask_worker_which_then_return():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", _PAGE_FAULTS], env=environment, text=True)
    during, after = map(int, output.split())
    assert 40 * during < after
