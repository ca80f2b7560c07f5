"""`argda scale`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from argda_scale.cli import scale
from argda_scale.domains import Coded
from argda_scale.execution.layout import Layout
from argda_scale.io.readers import MemoryReader
from argda_scale.report.scaling import study_of
from argda_scale.settings import Parameters
from tests.small_task import small_task


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_samples_are_nested_and_hold_every_class(form, tmp_path, monkeypatch):
    monkeypatch.setattr("argda_scale.io.readers.STEP_VALUES", 600)
    X, codes = np.c_[np.arange(1.0, 2001), np.zeros(2000)], np.repeat([0, 1, 2], [1500, 497, 3])
    labels = Coded(np.array(["a", "b", "c"]), codes)
    scale._write_samples(MemoryReader(form(X)), labels, Coded(np.arange(2), np.arange(2000) % 2), [0.2, 0.1], tmp_path)
    found = []
    for at, share in enumerate([0.2, 0.1]):
        with np.load(path := tmp_path / f"source-{at}.npz") as sample:
            places = (sample["X"] if "X" in sample else sparse.load_npz(path).toarray())[:, 0].astype(int) - 1
            assert (sample["y"].tolist(), sample["domain"].tolist()) == (
                labels.names[codes[places]].tolist(),
                list(places % 2),
            )
        assert np.bincount(codes[places]) == pytest.approx([1500 * share, 497 * share, 2], abs=3)
        found.append(set(places))
    assert found[1] < found[0]


def test_the_study_measures_each_sample_and_spares_its_own_result(argda, tree):
    task = small_task(400, 300, noise=2.0)
    pd.DataFrame(task.X).add_prefix("x").assign(kind=task.y).to_csv("<s>.csv", index=False)
    pd.DataFrame(task.target).add_prefix("x").to_csv("t.csv", index=False)
    line = "scale <s>.csv t.csv -o out --labels kind --n-jobs 2 --max-iter 1 --memory 700MB"
    record, table = argda(f"{line} --json").record, pd.read_csv("out/scaling.csv")
    assert table[["share", "threads"]].to_numpy().tolist() == [[0.125, 2], [0.25, 1], [0.25, 2]]
    assert table.n_target.tolist() == pytest.approx([37.5, 75, 75], abs=2)
    assert table.agreement[1:].tolist() == [1, 1] and 0.4 < table.agreement[0] < 1
    assert (
        table.peak_bytes.between(1e8, 7e8).all() and (table.seconds > table.filter(like="_seconds").sum(axis=1)).all()
    )
    page = Path("out/scaling.html").read_text("utf-8")
    assert (page.count("<img"), "&lt;s&gt;.csv" in page, f"{record['exponent']:.2f}" in page) == (5, True, True)
    before = tree()
    assert sorted(path.name for path in Path("out").iterdir()) == ["scaling.csv", "scaling.html"]
    argda(line).refused(4, "--overwrite")
    argda("scale s.npz t.npz -o new").refused(2, "60 rows", "argda adapt")
    assert tree() == before
    assert "forecast" in argda(f"{line} --overwrite --n-jobs 1").out
    assert pd.read_csv("out/scaling.csv").threads.tolist() == [1, 1]


@pytest.mark.parametrize("n", [200_000, 600_000, 5_000_000])
def test_the_forecast_of_a_fixed_core_and_linear_passes(n):
    sizes = Parameters()

    def run(share):
        layout = Layout(rows := int(n * share), rows, 64, 10, 64, False, sizes)
        graph = 1e-5 * layout.core.n
        stages = {"survey": 1e-6 * rows, "rounds": 5 * graph, "shards": (4e-6 + 1e-5 * layout.sharded) * rows}
        return {"share": share, "n_source": rows, "n_target": rows, "threads": 1, "peak_bytes": 1, "agreement": 1} | {
            "seconds": 2 + 2e-6 * rows + sum(stages.values()),
            "stages": [{"stage": stage, "seconds": seconds} for stage, seconds in stages.items()],
            "history": [{"seconds": {"search": graph}}],
            "plan": {"threads": 1, "core_rows": layout.core.n, "budget": 1},
            "warnings": [],
        }

    study = study_of(Layout(n, n, 64, 10, 64, False, sizes), 0, [run(0.25 / 2**at) for at in range(5)])
    assert study["forecast_seconds"] == pytest.approx(run(1)["seconds"], rel=0.02)
