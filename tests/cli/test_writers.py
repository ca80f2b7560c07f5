"""Long ids and labels go through the writers inside the memory that the plan gives them."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import zarr

from argda_scale.io.label_tables import WRITING_BYTES

MEASURE = """
import os, sys
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
from contextlib import closing
import numpy as np, pyarrow as pa
import pandas, pyarrow.parquet  # as a run has, before its plan measures the process
from argda_scale.domains import Coded
from argda_scale.execution.machine import peak_bytes, resident_bytes
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.label_tables import LabelWriter, Path
from argda_scale.io.result_store import ResultWriter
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
