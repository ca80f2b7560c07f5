"""Which arrays and columns become features, labels and ids, and what is said when that is unclear."""

import numpy as np
import pandas as pd
import pytest

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io.hints import Hints
from argda_scale.io.labels import code_labels
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.domain_files import read_new
from tests.io import cells
from tests.io.reading import X, Y, read

FRAME = pd.DataFrame(X, columns=list("abcdef"))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["csv", "parquet"])
def save(request):
    def save(name, frame):
        path = f"{name}.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return save


def test_columns_are_matched_by_name(save):
    source = save("s", FRAME.assign(quality=Y))
    shuffled = FRAME.assign(quality=Y[::-1]).iloc[:, ::-1].rename(columns=lambda name: name.upper() + " ")
    _, target = read(source, save("t", shuffled), labels="quality")
    np.testing.assert_array_equal(target.X, X)
    assert (target.columns, target.y) == (tuple("abcdef"), Y[::-1])


@pytest.mark.parametrize("truth", [None, [None] * 6, [3, None, 42, None, None, 7]])
def test_target_labels_may_be_absent_or_partly_empty(save, truth):
    _, target = read(save("s", FRAME.assign(label=Y)), save("t", FRAME.assign(label=truth) if truth else FRAME))
    np.testing.assert_array_equal(target.X, X)
    assert target.y == truth


def test_target_labels_never_become_a_feature(save):
    np.savez("s.npz", X=X, y=Y)
    _, target = read("s.npz", save("t", FRAME.assign(label=Y)))
    assert (target.X.shape, target.y) == ((6, 6), Y)
    both = FRAME.assign(label=Y, truth=Y)
    source, target = read(save("s", both), save("t", both), target_labels="truth")
    assert source.columns == target.columns == tuple("abcdef")
    with pytest.raises(InputError, match="both the labels and a feature"):
        read(save("s", both), save("t", both), features="a,truth", target_labels="truth")


def test_y_beside_a_label_column_is_a_coordinate(save):
    points = FRAME.rename(columns={"a": "x", "b": "y"})
    source, target = read(save("s", points.assign(label=Y)), save("t", points))
    assert (source.columns, source.y, target.y) == (tuple("xycdef"), Y, None)


def test_ids_are_kept_as_text_and_ignored_columns_are_left_out(save):
    ids = ["007", "1e3", "NA", "a,b", "é", str(2**63 + 1)]
    frame = FRAME.assign(label=Y, key=ids, age=1, size=2)
    source, target = read(save("s", frame), save("t", frame), id="key", ignore=["age,size", "f"])
    assert (target.ids, source.columns) == (ids, tuple("abcde"))


def test_a_column_called_id_is_the_id(save):
    frame = FRAME.assign(label=Y, ID=range(6))
    source, target = read(save("s", frame), save("t", frame))
    assert (target.ids, source.columns) == (list("012345"), tuple("abcdef"))


def test_columns_that_are_left_out_unasked_are_named(save):
    with pytest.warns(AdaptationWarning) as caught:
        read(save("s", FRAME.assign(label=Y, note="hi")), save("t", FRAME.assign(extra=1)))
    assert ["note" in str(caught[0].message), "extra" in str(caught[1].message)] == [True, True]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, {"labels": "lable"}, "no column 'lable'.*a, b, c, d, e, f, label.*--labels"),
        ({}, {"ignore": ["g"]}, "no column 'g'.*--ignore"),
        ({}, {"id": "key"}, r"t\.\w+ has no column 'key'.*--id"),
        ({}, {"target_labels": "truth"}, "no column 'truth'.*--target-labels"),
        ({"g": 1}, {}, "lacks the feature columns g, .*--ignore"),
        ({"class": Y}, {}, "clearly the labels.*--labels"),
        ({"label": [3, 7, None, 3, 7, 3]}, {}, "row 2 .* has no label"),
        ({"label": ["a", "b", "a", " ", "", "b"]}, {}, "row 3 .* has no label.* 1 more"),
        ({"c": [1, 2, 3, np.inf, 5, 6]}, {}, "(line 5|row 3), column 'c'"),
    ],
)
def test_refusals_name_the_place_and_the_flag(save, change, flags, message):
    with pytest.raises(InputError, match=message):
        read(save("s", FRAME.assign(label=Y).assign(**change)), save("t", FRAME), **flags)


def test_a_domain_column_is_no_feature(save):
    sites = ["north", "south", "east"] * 2
    frame = FRAME.assign(label=Y, site=sites)
    source, target = read(save("s", frame), save("t", frame.assign(site=Y)), domain="Site")
    assert (source.domains, target.domains, source.columns) == (sites, Y, tuple("abcdef"))
    assert read(save("s", frame), save("t", FRAME), domain="site")[1].domains is None
    with pytest.raises(InputError, match=r"t\.\w+: row 2 .* no domain in 'site'"):
        read(save("s", frame), save("t", frame.assign(site=[1, 2, None, 1, 2, 1])), domain="site")
    with pytest.raises(InputError, match=r"no column 'place'.*--domain"):
        read(save("s", frame), save("t", frame), domain="place", ignore=["site"])
    with pytest.raises(InputError, match="both the domain and the labels"):
        read(save("s", frame), save("t", frame), domain="label", labels="label", ignore=["site"])


def test_in_one_table_the_rows_without_a_label_are_the_target(save):
    frame = FRAME.assign(label=["a", None, "b", "a", None, "b"], id=list("uvwxyz"), site=[1, 3, 2, 1, 3, 1])
    source, target = read(save("both", frame), alone=True, domain="site")
    assert (source.y, source.rows, source.domains) == (list("abab"), [0, 2, 3, 5], [1, 2, 1, 1])
    assert (target.y, target.rows, target.domains, target.ids) == (None, [1, 4], [3, 3], ["v", "y"])
    np.testing.assert_array_equal(np.r_[source.X, target.X], X[[0, 2, 3, 5, 1, 4]])
    for labels, words in [(Y, "Every row"), (np.nan, "No row")]:
        with pytest.raises(InputError, match=f"{words} .* has a label"):
            read(save("both", FRAME.assign(label=labels)), alone=True)


@pytest.mark.parametrize(
    "labels",
    ["None Mild Severe", "2 2.1 2.21", "1.1 1.10 1.2", "+1 -1 0", "TRUE FALSE TRUE", "1.0 2.0 3.0", "1e3 2 3", "1 2 3"],
)
def test_labels_come_back_as_they_were_spelled(save, labels):
    source, _ = read(save("s", FRAME.assign(label=labels.split() * 2)))
    assert list(map(str, source.y)) == labels.split() * 2


def test_typed_text_that_looks_like_a_gap_is_a_class_and_a_word():
    FRAME.assign(label=["NA", "EU", "1"] * 2).to_parquet("s.parquet")
    with pytest.warns(AdaptationWarning, match="labels NA count as classes"):
        assert read("s.parquet")[0].y == ["NA", "EU", "1"] * 2


def test_a_very_long_label_is_refused(save):
    with pytest.raises(InputError, match="5,000 characters, and the limit is 1,000"):
        read(save("s", FRAME.assign(label=["a", "b" * 5000] * 3)))


def test_one_file_of_both_domains():
    np.savez("both.npz", Xs=X, Ys=Y, Xt=X + 1, Yt=Y[::-1])
    for flags in ({}, {"labels": "Ys"}, {"features": "Xs", "target_features": "Xt"}):
        source, target = read("both.npz", "both.npz", **flags)
        assert (source.y, target.y) == (Y, Y[::-1])
        np.testing.assert_array_equal(target.X - source.X, 1)
    with pytest.raises(InputError, match=r"Xt.*--target-features"):
        read("both.npz", "both.npz", features="Xs")
    with pytest.warns(AdaptationWarning, match="the source itself"):
        read("both.npz", "both.npz", target_features="Xs")


def test_new_rows_are_read_from_the_array_that_the_model_was_fitted_on(tmp_path):
    def first_value(path, usual, **flags):
        with read_new(path, Hints(usual_features=usual, **flags), Staging(tmp_path), 6, None) as new:
            return new.features.read(0, 1)[0, 0]

    ones = np.ones((40, 6))
    np.savez("new.npz", X=ones, Z=2 * ones)
    pd.DataFrame({"X": list(ones), "Z": list(2 * ones)}).to_parquet("new.parquet")
    cells.save(cells.cells(ones, genes=None, layers={"Z": 2 * ones}), "new.h5ad")
    for path in ("new.npz", "new.parquet", "new.h5ad"):
        assert (first_value(path, "Z"), first_value(path, "Z", features="X")) == (2, 1)
    assert first_value("new.npz", "absent") == 1
    with pytest.warns(AdaptationWarning, match="has no 'absent', so its X is used"):
        assert first_value("new.h5ad", "absent") == 1


def test_the_sources_labels_are_not_taken_for_the_targets():
    np.savez("both.npz", old=X, new=X + 1, y=Y)
    assert read("both.npz", "both.npz", features="old", target_features="new")[1].y is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": X, "y": Y}, r"a \(6 x 6 numbers\), b \(6 x 6 numbers\), y \(6 numbers\).*--features"),
        ({"X": X, "gnd": Y}, "gnd.*--labels"),
        ({"X": X, "y": Y[:5]}, "6 rows, but there are 5 labels"),
        ({"X": X[:4], "y": Y}, "--samples-in-columns"),
        ({"X": X[:, :4], "y": Y}, "has 6 features and s.npz has 4"),
        ({"X": X.reshape(6, 2, 3), "y": Y}, "must be a matrix"),
        ({"X": X + 1j, "y": Y}, "complex"),
        ({"X": X[:0], "y": []}, "no rows"),
        ({"X": X, "y": np.eye(6)}, "one number or text for each row"),
        ({"X": X, "y": np.array(Y, object)}, "pickled.*astype"),
        ({"X": np.zeros((100_001, 6)), "y": np.arange(100_001)}, "limit is 50,000 classes"),
    ],
)
def test_unusable_arrays(arrays, message):
    np.savez("s.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("s.npz")


def test_the_codes_widen_for_many_classes_and_long_names_are_bounded():
    labels = np.arange(100_000) // 2
    coded = code_labels(np.split(labels, 4), "y", "--labels")
    assert coded.names[coded.codes].tolist() == labels.tolist()
    with pytest.raises(InputError, match="up to 400 characters, and the limit is 40,000 of"):
        code_labels([labels, np.array(["x" * 400])], "y", "--labels")


def test_unusable_target_labels_that_nobody_asked_for_only_cost_the_accuracy():
    np.savez("s.npz", X=X, y=Y)
    for labels in (Y[:2], np.eye(6), np.array(Y, object)):
        np.savez("t.npz", X=X, y=labels)
        with pytest.warns(AdaptationWarning, match="No accuracy"):
            assert read("s.npz", "t.npz")[1].y is None


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("3\n7\n42\n3\n7\n42\n", Y),
        ("digit\n3\n7\n\n42\n3\n7\n42\n\n", Y),
        (",0\n0,3\n1,7\n2,42\n3,3\n4,7\n5,42\n", Y),
        ("id,label\na,3\nb,7.0\nc, 42\nd,3\ne,7\nf,42\n", Y),
        ("animal,\n" + "cat,\ndog,\n" * 3, ["cat", "dog"] * 3),
        ("big cat\nsmall dog\n" * 3, ["big cat", "small dog"] * 3),
        ("animal\n" + "cat\ndog\n" * 3, ["cat", "dog"] * 3),
        ("cat\n1\n2\n" * 2, ["cat", "1", "2"] * 2),
        ("01\n1\n" * 3, ["01", "1"] * 3),
        ("True\nFalse\n" * 3, [True, False] * 3),
        ("é\ne\u0301\nb\n" * 2, ["é", "é", "b"] * 2),
    ],
)
def test_a_text_file_of_labels(tmp_path, text, labels):
    np.save("X.npy", X)
    (tmp_path / "y.txt").write_text(text, encoding="utf-8")
    assert read("X.npy", labels="y.txt")[0].y == labels


def test_blank_lines_among_the_targets_labels_are_missing_ones(tmp_path):
    np.savez("s.npz", X=X, y=Y)
    (tmp_path / "y.csv").write_text('label\n3\n\n42\n""\n7\n\n')
    assert read("s.npz", target_labels="y.csv")[1].y == [3, None, 42, None, 7, None]


def test_paths_that_are_no_data(tmp_path):
    (tmp_path / "a.sav").touch()
    (tmp_path / "folder").mkdir()
    for path, message in [("a.zarr", "does not exist"), ("a.sav", r"save it as.*\.csv"), ("folder", "no Zarr")]:
        with pytest.raises(InputError, match=message):
            read(path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.sav", "folder"]


def test_a_column_that_counts_the_rows_is_a_feature_only_if_named(save):
    frame = pd.concat([FRAME.assign(label=Y)] * 3).assign(patient_id=range(1, 19))
    files = save("s", frame), save("t", frame)
    with pytest.warns(AdaptationWarning, match=r"Not used as features: patient_id \(ids\)"):
        assert read(*files)[0].columns == tuple("abcdef")
    assert read(*files, features="a,patient_id")[0].columns == ("a", "patient_id")


def test_the_names_of_the_labels_are_doubted_as_a_feature(save):
    frame = pd.concat([FRAME.assign(label=Y, label_name=["cat", "dog", "hen"] * 2)] * 3)
    with pytest.warns(AdaptationWarning, match="gives the label or a class: 'label_name'"):
        assert "label_name=cat" in read(save("s", frame), save("t", frame))[1].columns
