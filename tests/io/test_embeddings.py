"""Embeddings as they are stored: shards, Arrow, Hugging Face, JSON Lines, safetensors, bfloat16, vector columns."""

import gzip
import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
import zarr
from safetensors.numpy import save_file

from argda_scale import ARGDA, adapt
from argda_scale.errors import AdaptationWarning, BudgetError, InputError
from argda_scale.io.formats import base
from argda_scale.io.hints import Hints
from argda_scale.io.selection import open_file
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.validation import check_matrix
from tests.io.reading import read

HUGGING_FACE = Path(__file__).parents[1] / "fixtures/hugging-face"
ROWS, WIDTH = 120, 8
Y = np.random.default_rng(0).integers(3, size=(2, ROWS))
# The classes overlap, so that the labels depend on every value. Each value is exact in bfloat16.
X = (np.random.default_rng(1).standard_normal((2, ROWS, WIDTH)) + 1.5 * np.eye(WIDTH)[Y]).astype(ml_dtypes.bfloat16)
X = X.astype(np.float32)
SHARDS = list(enumerate(np.array_split(np.arange(ROWS), 12)))  # 10 sorts before 2 as text


def table(x, y):
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]), "label": y})


def in_shards(save):
    def write(path, x, y):
        path.mkdir()
        for at, rows in SHARDS:
            save(path, at, x[rows], y[rows])

    return write


def npy_shard(folder, at, x, y):
    np.save(folder / f"emb_{at}.npy", np.asfortranarray(x) if at % 2 else x)
    np.save(folder / f"labels_{at}.npy", y)


def stream(path, x, y):
    with pa.ipc.new_stream(path, table(x, y).schema) as writer:
        writer.write_table(table(x, y), max_chunksize=7)


def json_lines(x, y):
    return "".join(
        json.dumps({"embedding": row, "label": c}) + "\n" for row, c in zip(x.tolist(), y.tolist(), strict=True)
    )


def as_csv(spell, separator=","):
    return lambda path, x, y: pd.DataFrame({"label": y, "v": list(map(spell, x))}).to_csv(
        path, index=False, sep=separator
    )


WRITERS = {
    "shards": in_shards(npy_shard),
    "tensor shards": in_shards(lambda to, at, x, y: save_file({"x": x, "y": y}, to / f"p-{at}-of-12.safetensors")),
    "arrow shards": in_shards(lambda to, at, x, y: pa.feather.write_feather(table(x, y), to / f"{at}.arrow")),
    "lz4.feather": lambda path, x, y: pa.feather.write_feather(table(x, y), path, chunksize=50),
    "plain.feather": lambda path, x, y: pa.feather.write_feather(table(x, y), path, "uncompressed", chunksize=50),
    "stream.arrow": stream,
    "polars.ipc": lambda path, x, y: pl.DataFrame({"embedding": x, "label": y}).write_ipc(path),
    "polars-zstd.ipc": lambda path, x, y: pl.DataFrame({"embedding": x, "label": y}).write_ipc(
        path, compression="zstd"
    ),
    "rows.jsonl": lambda path, x, y: path.write_text(json_lines(x, y)),
    "rows.jsonl.gz": lambda path, x, y: path.write_bytes(gzip.compress(json_lines(x, y).encode())),
    "a.safetensors": lambda path, x, y: save_file({"embeddings": x, "labels": y}, path),
    "bf16.safetensors": lambda path, x, y: save_file({"embeddings": x.astype(ml_dtypes.bfloat16), "labels": y}, path),
    "bf16.npz": lambda path, x, y: np.savez(path, X=x.astype(ml_dtypes.bfloat16), y=y),
    "json.csv": as_csv(lambda row: str(row.tolist())),
    "numpy.csv": as_csv(lambda row: np.array2string(row.astype(float), 30, precision=17)),
    "scalars.tsv": as_csv(lambda row: str(list(row.astype(float))), "\t"),
    "postgres.csv": as_csv(lambda row: "{" + ",".join(map(str, row.tolist())) + "}", ";"),
    "bare.csv": as_csv(lambda row: " ".join(map(str, row.tolist()))),
}


def both(folder, name, write):
    paths = [folder / f"{side} {name}" for side in ("source", "target")]
    for path, x, y in zip(paths, X, Y, strict=True):
        write(path, x, y)
    return paths


def labels_of(paths, out):
    adapt(*paths, out, outputs="labels", n_jobs=1)
    return pd.read_csv(out / "labels.csv").label.tolist()


@pytest.fixture(scope="module")
def zarr_labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zarr")
    return labels_of(both(folder, "a.zarr", lambda path, x, y: zarr.save_group(path, X=x, y=y)), folder / "out")


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_rows_and_the_labels_that_zarr_does(tmp_path, zarr_labels, name):
    source, target = read(*(paths := both(tmp_path, name, WRITERS[name])))
    np.testing.assert_array_equal([source.X, target.X], X)
    assert [source.y, target.y] == Y.tolist()
    assert labels_of(paths, tmp_path / "out") == zarr_labels


@pytest.mark.parametrize("name", WRITERS)
def test_a_worker_reads_the_rows_by_path(tmp_path, name):
    WRITERS[name](tmp_path / name, X[0], Y[0])
    file = open_file(str(tmp_path / name), Hints(), Staging(tmp_path))
    rows = file.read(file.pick_features("source", None, ["label"], "--features"))
    sent = pickle.dumps(rows)
    assert (rows.portable, X[0, 5].tobytes() in sent) == (True, False)
    np.testing.assert_array_equal(pickle.loads(sent).read(5, 95), X[0, 5:95])
    assert rows.read(7, 7).shape == (0, WIDTH)


@pytest.mark.filterwarnings("ignore:.*not used as features")
@pytest.mark.parametrize("target", ["posts/validation", "validation.parquet", "posts/test"])
def test_hugging_faces_folder_gives_its_rows_and_the_names_of_its_classes(target):
    expected, found = np.load(HUGGING_FACE / "rows.npz"), read(HUGGING_FACE / "posts/train", HUGGING_FACE / target)
    np.testing.assert_array_equal([each.X for each in found], expected["X"])
    assert found[0].y == expected["y"][0].tolist()
    assert found[1].y == ([None] * 60 if target == "posts/test" else expected["y"][1].tolist())


@pytest.mark.filterwarnings("ignore:.*not used as features")
def test_hugging_faces_test_split_has_no_accuracy_and_its_json_is_read(tmp_path):
    assert "accuracy" not in adapt(
        HUGGING_FACE / "posts/train", HUGGING_FACE / "posts/test", tmp_path, outputs="labels"
    )
    rows = read(HUGGING_FACE / "posts/train", HUGGING_FACE / "validation.json")[1].X
    np.testing.assert_allclose(rows, np.load(HUGGING_FACE / "rows.npz")["X"][1], atol=1e-6)


def test_a_folder_of_splits_is_refused_with_their_names():
    with pytest.raises(InputError, match=r"several splits; name one of .*train, .*validation, .*test"):
        read(HUGGING_FACE / "posts")


def test_a_target_whose_labels_are_all_minus_one_is_unlabelled(tmp_path):
    source, target = both(tmp_path, "a.jsonl", WRITERS["rows.jsonl"])
    target.write_text(json_lines(X[1], np.full(ROWS, -1)))
    assert "accuracy" not in adapt(source, target, tmp_path / "out", outputs="labels")


@pytest.mark.parametrize(("name", "lost"), [("shards", "emb_5.npy"), ("tensor shards", "p-11-of-12.safetensors")])
def test_a_missing_shard_is_refused(tmp_path, name, lost):
    source, target = both(tmp_path, name, WRITERS[name])
    (target / lost).unlink()
    with pytest.raises(InputError, match="lacks a shard"):
        read(source, target)


@pytest.mark.parametrize(("numbers", "whole"), [((0, 2), False), ((0, 40, 120), False), ((0, 40, 80), True)])
def test_shards_are_numbered_in_turn_or_by_their_first_rows(tmp_path, numbers, whole):
    (folder := tmp_path / "shards").mkdir()
    for number, rows in zip(numbers, np.split(X[0], 3), strict=False):
        np.save(folder / f"emb_{number}.npy", rows)
    if whole:
        rows = open_file(str(folder), Hints(), Staging(tmp_path)).read(["emb"])
        np.testing.assert_array_equal(rows.take(np.array([3, 85, 119])), X[0, [3, 85, 119]])
    else:
        with pytest.raises(InputError, match="lacks a shard"):
            open_file(str(folder), Hints(), Staging(tmp_path))


def test_shards_of_another_width_or_beside_their_merged_copy_are_refused(tmp_path):
    source, target = both(tmp_path, "shards", WRITERS["shards"])
    np.save(target / "emb.npy", X[1])
    with pytest.raises(InputError, match="no single array that is clearly the target's features"):
        read(source, target)
    np.save(target / "emb_3.npy", X[1, :10, :5])
    with pytest.raises(InputError, match=r"emb_3.npy holds \(10, 5\)"):
        read(source, target)


def test_a_sharded_tensor_named_x_keeps_its_name(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for at in range(2):
        save_file({"X": np.ones((3, 2), np.float32)}, folder / f"emb_{at}.safetensors")
    assert open_file(str(folder), Hints(), Staging(tmp_path)).names == ["X"]


def test_rows_are_named_by_their_shard(tmp_path):
    adapt(*both(tmp_path, "shards", WRITERS["shards"]), tmp_path / "out", outputs="labels")
    row = pd.read_csv(tmp_path / "out/labels.csv").iloc[113]
    assert (row["part"], row["part_row"]) == ("emb_11.npy", 3)


@pytest.mark.parametrize("name", ["plain.feather", "stream.arrow", "a.safetensors", "rows.jsonl"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    source, target = both(tmp_path, name, WRITERS[name])
    target.write_bytes(target.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"target {name}"):
        read(source, target)


def test_a_compressed_batch_is_refused_before_it_is_unpacked(tmp_path):
    rows = 2**12
    wide = table(np.zeros((rows, 2**12), np.float32), np.arange(rows) % 2)
    pa.feather.write_feather(wide, path := tmp_path / "a.feather")
    staging, sizes = Staging(tmp_path), []

    def refuse(size, *_):
        sizes.append(size)
        raise BudgetError

    staging.require = refuse
    with pytest.raises(BudgetError):
        open_file(str(path), Hints(), staging)
    assert 10 * path.stat().st_size < wide.nbytes <= sizes[0] < 1.5 * wide.nbytes


def test_json_keys_and_types_may_first_appear_late(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_LINE_BYTES", 64)
    rows = [{"id": f"2024-01-{at + 1:02}", "a": at, "b": at % 3} for at in range(8)]
    rows += [{"label": "xy"[at % 2], "b": at % 3, "a": at + 0.5} for at in range(8)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source, target = read(tmp_path / "a.jsonl", alone=True, features="a,b")
    assert (source.X[1].tolist(), source.y[:2], target.ids[:1]) == ([1.5, 1], ["x", "y"], ["2024-01-01"])


@pytest.mark.filterwarnings("ignore:.*no value in any feature")
def test_pythons_nan_in_json_is_a_gap(tmp_path):
    rows = [{"id": 'a "NaN', "a": [1, 5, np.nan][at % 3], "label": [0, 1, 1, None][at % 4]} for at in range(12)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(AdaptationWarning, match="has gaps"):
        target = read(tmp_path / "a.jsonl", alone=True)[1]
    assert (target.X.ravel().tolist(), target.ids[0]) == ([1, 5, 3], 'a "NaN')


def test_a_json_array_is_refused(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"a": 1, "label": 0}]))
    with pytest.raises(InputError, match="not JSON Lines"):
        read(tmp_path / "a.json")


def test_a_pickle_is_refused_with_a_line_that_converts_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("path.pkl").write_bytes(pickle.dumps(X[0]))
    with pytest.raises(InputError, match="is a pickle") as refusal:
        read("path.pkl")
    exec(str(refusal.value).partition("Python: ")[2])
    np.testing.assert_array_equal(np.load("path.npy"), X[0])
    Path("shards").mkdir()
    Path("shards/0.pt").touch()
    with pytest.raises(InputError, match=r"numpy.save\('0.npy', torch.load"):
        read("shards")


def test_safetensors_names_its_extra(tmp_path, monkeypatch):
    paths = both(tmp_path, "a.safetensors", WRITERS["a.safetensors"])
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(InputError, match=r"argda-scale\[safetensors\]"):
        read(*paths)


FRAMES = {
    "pandas of arrays": lambda x: pd.DataFrame({"v": list(x)}),
    "pandas of lists": lambda x: pd.DataFrame({"v": x.tolist()}),
    "pandas of text": lambda x: pd.DataFrame({"v": list(map(str, x.tolist()))}),
    "pandas over Arrow": lambda x: table(x, Y[0]).drop("label").to_pandas(types_mapper=pd.ArrowDtype),
    "polars array": lambda x: pl.DataFrame({"v": x}),
    "polars list": lambda x: pl.DataFrame({"v": x.tolist()}),
    "arrow": lambda x: table(x, Y[0]).drop("label"),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
}


@pytest.mark.parametrize("name", FRAMES)
def test_in_python_too(zarr_labels, name):
    source, target = map(FRAMES[name], X)
    model = ARGDA(n_jobs=1).fit(source, Y[0], target)
    assert model.target_labels_.tolist() == zarr_labels
    np.testing.assert_array_equal(model.predict(target), model.predict(X[1]))


def test_vectors_beside_a_few_numbers_are_the_features(tmp_path):
    frame = pd.DataFrame({"n": Y[1], "v": list(map(str, X[0].tolist())), "m": X[1, :, 0]})
    frame.assign(label=Y[0]).to_csv(path := tmp_path / "a.csv", index=False)
    frame.to_csv(other := tmp_path / "b.csv", index=False)
    with pytest.warns(AdaptationWarning, match="not used as features.*: n, m"):
        np.testing.assert_array_equal([read(path, other)[1].X, check_matrix(frame, "X").read(0, ROWS)], [X[0], X[0]])


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_vectors_beside_more_columns_are_refused_and_a_place_stays_text(tmp_path):
    frame = pd.DataFrame(X[1]).add_prefix("x").assign(v=list(map(str, X[0, :, :4].tolist())), label=Y[0])
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    for attempt in (lambda: read(path, path), lambda: check_matrix(frame.drop(columns="label"), "X")):
        with pytest.raises(InputError, match="vectors of length 4, which cannot be combined with its 8 other columns"):
            attempt()
    frame.assign(v=[str(tuple(row)) for row in X[0, :, :2].tolist()]).to_csv(path, index=False)
    np.testing.assert_allclose(read(path, path)[0].X, X[1])


@pytest.mark.parametrize("bands", [pd.cut(X[0, :, 0], 100), [f"[{10 * c}, {10 * c + 9}]" for c in Y[0]]])
def test_ranges_are_levels_and_not_vectors(bands):
    assert check_matrix(pd.DataFrame({"band": bands, "n": Y[1]}), "X").columns == ("band", "n")


@pytest.mark.parametrize("cell", ["[0.5, 1.5]", "[0.5 1.5 2.5 ... 0.5 1.5 2.5 3.5]", ""])
def test_a_damaged_vector_in_text_is_refused_by_row(tmp_path, cell):
    frame = pd.DataFrame({"v": list(map(str, X[0].tolist())), "label": Y[0]})
    frame.loc[70, "v"] = cell
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    for attempt in (lambda: read(path), lambda: check_matrix(frame[["v"]], "X").read(0, ROWS)):
        with pytest.raises(InputError, match="row 70, column 'v': the vector has"):
            attempt()


def test_vectors_as_text_in_parquet_are_not_dropped_as_free_text(tmp_path):
    frame = pd.DataFrame({"v": list(map(str, X[0].tolist())), "n": X[1, :, 0], "label": Y[0]})
    frame.to_parquet(path := tmp_path / "a.parquet")
    frame.to_parquet(other := tmp_path / "b.parquet")
    with pytest.raises(InputError, match="'v' holds vectors as text"):
        read(path, other)
