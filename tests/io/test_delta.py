"""Delta Lake tables give their live rows, in their own schema."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from argda_scale.errors import AdaptationWarning, InputError
from tests.io.reading import X, Y, read

deltalake = pytest.importorskip("deltalake")
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


@pytest.mark.parametrize("given", ["lake", "lake/table", "lake/table/k=a%20b"])
def test_above_or_inside_a_table_only_live_rows_are_read(tmp_path, given):
    for rows in (FRAME[::-1], FRAME):
        deltalake.write_deltalake(tmp_path / "lake/table", rows.assign(k="a b"), mode="overwrite", partition_by="k")
    assert read(tmp_path / given, features="a,b,c,d,e,f")[0].y == Y


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_column_that_was_added_later_is_empty_in_the_earlier_rows(tmp_path, newest_first):
    table, names = tmp_path / "table", ["b", "a"] if newest_first else ["a", "b"]
    deltalake.write_deltalake(table, FRAME[:2].drop(columns="f").assign(k=names[0]), partition_by="k")
    deltalake.write_deltalake(table, FRAME[2:].assign(k=names[1]), mode="append", schema_mode="merge")
    FRAME.to_csv(tmp_path / "s.csv", index=False)
    with pytest.warns(AdaptationWarning, match=r"has gaps.* f \(2\)"):
        target = read(tmp_path / "s.csv", table)[1]
    expected = X.copy()
    expected[:2, 5] = np.median(X[:, 5])
    np.testing.assert_array_equal(target.X, np.roll(expected, -2 * newest_first, axis=0))


def test_a_log_that_starts_at_a_checkpoint(tmp_path):
    for rows in (FRAME[::-1], FRAME):
        deltalake.write_deltalake(tmp_path, rows, mode="overwrite")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    np.testing.assert_array_equal(read(tmp_path)[0].X, X)


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path):
    deltalake.write_deltalake(tmp_path, pd.concat([FRAME] * 5), configuration={"delta.enableDeletionVectors": "true"})
    assert read(tmp_path, features="a,b,c,d,e,f")[0].y == Y * 5
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    inline = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"  # rows 3, 4, 7, 11, 18 and 29
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 44, "cardinality": 6}
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(InputError, match="deletion vectors; export"):
        read(tmp_path)


def test_the_missing_library_is_named(tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path, FRAME)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"install deltalake: .*argda-scale\[delta\]"):
        read(tmp_path)


def test_a_lone_float32_feature_that_was_added_later(tmp_path):
    deltalake.write_deltalake(tmp_path, FRAME[["label"]][:2].assign(k="a"), partition_by="k")
    later = FRAME[["label", "f"]][2:].astype({"f": "f4"}).assign(k="b")
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    with pytest.warns(AdaptationWarning, match="has gaps|no value in any feature|the source itself"):
        assert read(tmp_path, tmp_path, features="f")[0].X[2:, 0].tolist() == X[2:, 5].tolist()


def commit(table, version, change):
    """Rewrite each action of a commit."""
    log = table / f"_delta_log/{version:020}.json"
    log.write_text("\n".join(json.dumps(change(json.loads(line))) for line in log.read_text().splitlines()))


def test_partition_values_come_from_the_log_and_not_from_folder_names(tmp_path):
    def flatten(action):
        if added := action.get("add"):  # as Databricks' random prefixes leave them
            added["path"] = (tmp_path / added["path"]).rename(tmp_path / added["path"].partition("/")[2]).name
        return action

    deltalake.write_deltalake(tmp_path, FRAME, partition_by="label")
    commit(tmp_path, 0, flatten)
    source = read(tmp_path)[0]
    assert sorted(zip(source.y, source.X.tolist(), strict=True)) == sorted(zip(Y, X.tolist(), strict=True))


def test_a_column_that_the_table_does_not_declare_is_not_read(tmp_path):
    deltalake.write_deltalake(tmp_path, FRAME)
    FRAME.assign(**{"_row-id-col-1f": np.sqrt(range(6))}).to_parquet(next(tmp_path.glob("*.parquet")))  # row tracking's
    assert read(tmp_path)[0].columns == tuple("abcdef")
