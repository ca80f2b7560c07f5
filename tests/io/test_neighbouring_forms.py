"""Files that differ a little from those of the other tests, and lose no row or column in silence."""

import h5py
import numpy as np
import pandas as pd
import pytest

from argda_scale.errors import AdaptationWarning, InputError
from tests.io.reading import X, Y, read

FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


@pytest.mark.parametrize("odd", ["-", "unknown", "oops"])
def test_a_lone_quote_takes_in_no_row_that_has_an_odd_cell(tmp_path, odd):
    (path := tmp_path / "a.csv").write_text(f'id,a,b,c,label\np,1,2,3,0\n"q,1,2,3,1\nr",{odd},2,3,0\ns,1,2,3,1\n')
    with pytest.raises(InputError, match="line 3 opens a quote that takes in the rows down to line 4"):
        read(path)


def test_the_names_of_rows_that_r_drew_twice(tmp_path):
    names = ["5", "2", "5.1", "7", "5.2", "2.1"]
    FRAME.set_axis(names).to_csv(path := tmp_path / "a.txt", sep=" ", index_label=False)
    FRAME.to_csv(source := tmp_path / "s.csv", index=False)
    target = read(source, path)[1]
    assert (target.ids, target.X.tolist()) == (names, X.tolist())


def test_a_counter_in_steps_of_ten_is_no_feature(tmp_path):
    frame = pd.concat([FRAME] * 2).assign(seq=np.arange(100, 220, 10))
    for name in ("s.csv", "t.csv"):
        frame.to_csv(tmp_path / name, index=False)
    with pytest.warns(AdaptationWarning, match=r"seq \(ids\)"):
        assert read(tmp_path / "s.csv", tmp_path / "t.csv")[0].columns == tuple("abcdef")


def test_a_formulas_error_among_the_labels(tmp_path):
    FRAME.assign(label=[*Y[:5], "#REF!"]).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="spreadsheet's errors among its labels, #REF!"):
        read(path)


def test_the_data_folder_of_an_iceberg_table(tmp_path):
    for folder in ("data", "metadata"):
        (tmp_path / folder).mkdir()
    FRAME.to_parquet(tmp_path / "data/a.parquet")
    (tmp_path / "metadata/v1.metadata.json").write_text("{}")
    with pytest.raises(InputError, match="Iceberg"):
        read(tmp_path / "data")


def test_a_column_that_only_later_parts_have(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    FRAME.assign(late=1.5).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(InputError, match=r"1\.parquet lacks the column 'late'.*--ignore"):
        read(tmp_path)
    assert read(tmp_path, ignore=["late"])[0].y == Y * 2


def test_hdf5_enumerations_give_their_names(tmp_path):
    for name, codes in {"s": {"cat": 0, "dog": 1}, "t": {"dog": 0, "cat": 1}}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["X"] = X
            file.create_dataset("y", data=[0, 1, 1, 0, 0, 1 + (name == "t")], dtype=h5py.enum_dtype(codes))
    source, target = read(tmp_path / "s.h5", tmp_path / "t.h5")
    assert source.y == ["cat", "dog", "dog", "cat", "cat", "dog"]
    assert target.y == ["dog", "cat", "cat", "dog", "dog", None]
