"""The writers keep to their memory, and tasks that each write a part give the same result as one."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import adapt
from argda_scale.execution.scratch import DiskTable
from argda_scale.io.writers import WRITING_BYTES, ResultWriter

MEASURE = """
import os, sys
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
from contextlib import closing
import numpy as np, pyarrow as pa
import pandas, pyarrow.parquet  # as a run has, before its plan measures the process
from argda_scale.domains import Coded
from argda_scale.execution.machine import peak_bytes, resident_bytes
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.writers import LabelWriter, Path
from argda_scale.io.writers import ResultWriter
rows, folder = 30_000, Path(sys.argv[1])
def blocks(_):
    return (pa.array([f"{row:02000}" for row in range(first, first + 500)]) for first in range(0, rows, 500))
names = RowNames(rows, Ids("id", 2000, [0, rows], blocks))
labels = Coded(np.array(["猫" * 1000, "=,"], object), np.arange(rows) % 2)
columns = {"label": labels, "confidence": np.ones(rows, np.float32), "baseline": labels}
before = resident_bytes()
for name in ("labels.csv", "labels.parquet"):
    with closing(LabelWriter(folder / name, names)) as writer:
        writer.write(columns)
writer = ResultWriter(folder / "result.zarr", labels.names)
writer.vectors(columns)
writer.row_names(names)
print(peak_bytes() - before)
"""


def test_ids_of_2_kb_and_labels_of_3_kb(tmp_path):
    grown = int(subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path], cwd=Path(__file__).parents[2]))
    assert grown < WRITING_BYTES < (tmp_path / "labels.csv").stat().st_size / 3
    last = pd.read_parquet(tmp_path / "labels.parquet", filters=[("id", "==", f"{29_998:02000}")])
    assert last.label.tolist() == ["猫" * 1000]
    assert int(zarr.open_array(tmp_path / "result.zarr/ids", mode="r")[29_999:][0]) == 29_999
    (tmp_path / "labels.csv").unlink()


def test_workers_write_what_one_thread_does(task, shard, monkeypatch):
    from distributed import LocalCluster

    shard(32, 16)
    labels = [*np.array(["a,b", "=c", "d"])[task.y], *[None] * 60]
    both = pd.DataFrame(np.r_[task.X, task.target]).add_prefix("f").assign(label=labels, id=np.arange(120) * 7)
    both.sample(frac=1, random_state=0).to_csv("both.csv", index=False)
    flags = {"outputs": "proba,embeddings,parquet", "max_iter": 1, "unknown": "other"}
    adapt("both.csv", out="alone", n_jobs=1, **flags)
    for name, rows in (
        ("writers.TASK_ROWS", 14),
        ("writers._BLOCK_ROWS", 7),
        ("writers._CHUNK_ROWS", 7),
    ):
        monkeypatch.setattr(f"argda_scale.io.{name}", rows)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", **loopback) as cluster:
        adapt("both.csv", out="spread", scheduler=cluster.scheduler_address, work_dir="work", **flags)
    assert sorted(os.listdir("spread")) == ["labels.csv", "labels.parquet", "result.zarr", "run.json"]
    assert Path("spread/labels.csv").read_bytes() == Path("alone/labels.csv").read_bytes()
    pd.testing.assert_frame_equal(*(pd.read_parquet(f"{out}/labels.parquet") for out in ("alone", "spread")))
    alone, spread = (zarr.open_group(f"{out}/result.zarr", mode="r") for out in ("alone", "spread"))
    assert spread["ids"].nchunks == 9
    for name, array in alone.arrays():
        np.testing.assert_array_equal(spread[name][:], array[:])


@pytest.mark.parametrize("can_link", [True, False])
def test_a_table_of_the_scratch_is_linked_into_the_result(tmp_path, monkeypatch, can_link):
    table = DiskTable(tmp_path / "table", (10, 3), np.float32, 4).create()
    table.write(0, values := np.arange(30.0).reshape(10, 3))
    if not can_link:
        monkeypatch.setattr("argda_scale.io.writers.os", SimpleNamespace(link=lambda *_: os.stat("no such disk")))
    ResultWriter(tmp_path / "result.zarr", np.arange(3)).matrix("proba", table, lambda *_: None)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "result.zarr/proba", mode="r")[:], values)
    assert table.chunk_path(2).samefile(tmp_path / "result.zarr/proba/c/2/0") == can_link
