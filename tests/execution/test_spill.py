import numpy as np
import pytest
import zarr

from argda_scale.execution.tables import DiskTable, RamTable
from tests.large_task import TARGET, TRUTH, X, assert_identical, fit, unbroken
from tests.small_task import fit_despite_doubts, small_task


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_threads_change_no_bit(n_jobs):
    assert_identical(fit(n_jobs=n_jobs), unbroken())
    assert np.mean(unbroken().target_labels_ == TRUTH) > 0.9


def test_with_every_array_spilled_the_result_is_the_same_and_reading_is_bounded(spill_everything, monkeypatch):
    expected, reads, read = unbroken(), {}, DiskTable.read

    def counted(table, start, stop):
        name = table.folder.name if "-" in table.folder.name or " " in table.folder.name else table.folder.parent.name
        reads.setdefault(name.split("-")[0], []).append((stop - start) * table.row_bytes)
        return read(table, start, stop)

    def only_samples(table, *span, filling=RamTable.filling):
        assert len(table) not in (len(X) + len(TARGET), len(TARGET)), "an array stayed in RAM"
        return filling(table, *span)

    spill_everything()
    monkeypatch.setattr(DiskTable, "read", counted)
    monkeypatch.setattr(RamTable, "filling", only_samples)
    monkeypatch.setattr("argda_scale.report.digest.digest_of", lambda *_: None)  # it seeks its few rows on purpose
    model = fit(n_jobs=2)
    assert isinstance(model.target_proba_, zarr.Array)
    assert_identical(model, expected)

    # With one tile a task, which is the worst case, a pass that scatters rows reads its input once a tile.
    rows, rounds, tiles = len(X) + len(TARGET), len(model.history_) + 1, 13
    sweeps = sum(2 * 2 * (record["cg_steps"] + 4) for record in [model.history_[0], *model.history_])
    passes = {
        "working space": (4 * 32, 3 * rounds + tiles + 10),
        "embedding": (4 * 32, rounds * (tiles + 2)),
        "sorted embedding": (4 * 32, rounds * (3 * tiles + 8)),
        "links": (8 * 8, rounds * (tiles / 2 + 7)),
        "shortlists": (4 * 15, 2 * rounds),
        "graph": (8 * 8, sweeps),
        "seeds": (4 * 5, 4 * rounds),
        "scores": (4 * 5, 4 * rounds + tiles),
    }
    for name, (row_bytes, limit) in passes.items():
        assert 0 < sum(reads[name]) <= limit * rows * row_bytes, name
        assert np.median(reads[name]) >= 100 * row_bytes / 4, f"{name} is read a few rows at a time"


def test_the_files_of_the_scores_do_not_multiply_tiles_by_classes(spill_everything, monkeypatch):
    files, create = {"seeds": 0, "scores": 0}, DiskTable.create

    def counted(table):
        if (name := table.folder.name.split("-")[0]) in files:
            files[name] += -(-len(table) // table.tile)
        return create(table)

    spill_everything()
    monkeypatch.setattr(DiskTable, "create", counted)
    fit_despite_doubts(*small_task(320, 2_048, 20, n_classes=64)[:3], balance=0, max_iter=0, base_estimator=None)
    assert files == {"seeds": 2_048 // 512, "scores": 64 // 8}


def test_scratch_is_removed_and_other_files_stay(spill_everything, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    spill_everything()
    model = fit(work_dir=tmp_path, max_iter=0)
    assert sorted(path.name[:11] for path in tmp_path.iterdir()) == ["argda-proba", "notes.txt"]
    del model.target_proba_
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
