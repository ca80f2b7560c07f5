import gc
import pickle

import numpy as np
import pytest
import zarr

from argda_scale import ARGDA
from tests.large_task import TRUTH, assert_identical, fit, unbroken


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_threads_change_no_bit(n_jobs):
    assert_identical(fit(n_jobs=n_jobs), unbroken())
    assert np.mean(unbroken().target_labels_ == TRUTH) > 0.9


def test_with_every_table_spilled_the_result_is_the_same(spill_everything):
    expected = unbroken()
    spill_everything()
    model = fit(n_jobs=2)
    for name in ("target_labels_", "target_proba_", "target_novelty_", "baseline_labels_"):
        assert isinstance(getattr(model, name), zarr.Array)
        np.testing.assert_array_equal(getattr(model, name)[:], getattr(expected, name))
        np.testing.assert_array_equal(getattr(pickle.loads(pickle.dumps(model)), name), getattr(expected, name))
    np.testing.assert_array_equal(model.audit(20), expected.audit(20))
    np.testing.assert_array_equal(model.suggest(5), expected.suggest(5))


@pytest.mark.parametrize("classes", [[0, 10, 20], ["a", "b", "c"]])
def test_labels_on_disk_have_the_values_and_the_operators_of_an_array(spill_everything, classes):
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    X, target = 5 * np.eye(3, 6)[y] + rng.normal(size=(2, 300, 6))
    target[:20] += 20
    expected = ARGDA(unknown="other", max_iter=1).fit(X, np.array(classes)[y], target).target_labels_
    spill_everything()
    model = ARGDA(unknown="other", max_iter=1).fit(X, np.array(classes)[y], target)
    labels = model.target_labels_
    assert isinstance(labels, zarr.Array)
    assert labels[:].tolist() == np.asarray(labels).tolist() == expected.tolist()
    assert {labels[0], labels[299]} == {"other", classes[2]}
    np.testing.assert_array_equal(labels == "other", model.target_novelty_ > 0.5)
    assert model.estimate_accuracy({row: labels[row] for row in model.audit(30)})[0] == 1


def test_scratch_is_removed_and_other_files_stay(spill_everything, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    spill_everything()
    model = fit(work_dir=tmp_path, max_iter=0)
    assert {path.name[:12] for path in tmp_path.iterdir()} == {"argda-result", "notes.txt"}
    del model
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
