"""A model whose attributes were edited or damaged is refused, as one with damaged arrays is."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import zarr

from argda_scale import load
from argda_scale.errors import InputError
from tests.small_task import fit, small_task

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit(*small_task()[:3], max_iter=0).save(path := tmp_path_factory.mktemp("saved") / "model.zarr")
    return path


def assert_refused(model, copy, change, inside="."):
    metadata = json.loads((shutil.copytree(model, copy) / inside / "zarr.json").read_text("utf-8"))
    change(metadata["attributes"] if inside == "." else metadata)
    (copy / inside / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="is damaged"):
        load(copy)


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it["classes"].reverse(),
        lambda it: it.update(classes=[0, 1, 7]),
        lambda it: it.update(bandwidth=2 * it["bandwidth"]),
        lambda it: it["settings"].update(unknown=-1),
        lambda it: it.update(format_version=3),
        lambda it: it.pop("roster"),
        lambda it: it.pop("attributes_sha256"),
    ],
)
def test_any_change_to_todays_model(saved, tmp_path, change):
    assert_refused(saved, tmp_path / "edited", change)


def test_an_array_read_as_another_type(saved, tmp_path):
    assert_refused(saved, tmp_path / "edited", lambda it: it.update(data_type="int32", fill_value=0), "kept_rows")


def test_a_users_own_attribute_changes_nothing(saved, tmp_path):
    zarr.open_group(shutil.copytree(saved, tmp_path / "noted")).attrs["owner"] = "me"
    assert load(tmp_path / "noted").classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["1/model.zarr", "1/kernel-model.zarr", "2/model.zarr", "3/model.zip"])
def test_what_can_be_checked_of_an_earlier_format(name, tmp_path):
    if (model := FIXTURES / f"format-{name}").is_file():
        with zipfile.ZipFile(model) as archive:
            archive.extractall(model := tmp_path / "unzipped")
    assert len(load(model).classes_) > 1
    changes = [
        lambda it: it["classes"].reverse(),
        lambda it: it["classes"].pop(),
        lambda it: it["classes"].__setitem__(1, it["classes"][0]),
        lambda it: it.update(n_features=it["n_features"] + 1),
        lambda it: it.update(n_neighbors=0),
    ]
    for number, change in enumerate(changes):
        assert_refused(model, tmp_path / str(number), change)
