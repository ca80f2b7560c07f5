import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from argda_scale.blocks.machine import free_bytes, is_in_ram, parse_size
from argda_scale.errors import InputError


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("600MB", 600_000_000),
        ("1.5 gb", 1_500_000_000),
        ("2GiB", 2**31),
        ("512MiB", 2**29),
        ("1G", 10**9),
        (1e9, 10**9),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "0", "1,5GB", "lots"])
def test_bad_sizes(text):
    with pytest.raises(InputError, match="600MB"):
        parse_size(text)


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/jobs/mine", "jobs", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/jobs/mine",
            "memory/jobs",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_the_limit_of_a_control_group_above_ours_counts(tmp_path, membership, folder, names):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"2:cpu:/other\n{membership}\n")
    group = tmp_path / "sys/fs/cgroup" / folder
    (group / "mine").mkdir(parents=True)
    (group / "mine" / names[0]).write_text("max\n")
    (group / names[0]).write_text("5000\n")
    (group / names[1]).write_text("3000\n")
    (group / "memory.stat").write_text(f"anon 2000\n{names[2]} 1000\n")
    assert free_bytes(tmp_path) == 3000


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="no tmpfs here")
def test_tmpfs_is_recognised():
    assert is_in_ram(Path("/dev/shm/not/made/yet"))
    assert not is_in_ram(Path("/proc"))


_PAGE_FAULTS = """
import resource
from argda_scale.blocks.machine import lean_heap

def count():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        b"x" * 2**20
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

with lean_heap():
    count()
count()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the thresholds are glibc's")
def test_tasks_reuse_freed_blocks_under_the_heap_settings_of_a_dask_worker_which_then_return():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", _PAGE_FAULTS], env=environment, text=True)
    during, after = map(int, output.split())
    assert 10 * during < after
