"""Which cells of a text file's labels are classes, gaps or measurements."""

import os
import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from argda_scale import ARGDA, adapt
from argda_scale.errors import AdaptationWarning, DoubtWarning, InputError
from argda_scale.io import labels as label_module
from argda_scale.io.hints import Hints
from argda_scale.io.labels import check_not_measurement, code_labels
from argda_scale.io.staging import Staging
from argda_scale.preprocessing import vectors
from argda_scale.preprocessing.domain_files import read_domains
from tests.io.reading import X, read

FRAME = pd.DataFrame(X, columns=list("abcdef"))
RNG = np.random.default_rng(0)


def classes_of(cells):
    return code_labels([np.array(cells, object)], "y", "--labels").names


@pytest.mark.parametrize("word", ["NA", "null", "nan", "?"])
def test_where_empty_cells_mark_the_gaps_a_word_for_one_is_a_class(tmp_path, word):
    FRAME.assign(label=["EU", word, "", "ASIA", word, ""]).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(AdaptationWarning, match="count as classes"):
        source, target = read(tmp_path / "a.csv", alone=True)
    assert (source.y, target.rows) == (["EU", word, "ASIA", word], [2, 5])


@pytest.mark.parametrize("cells", [["EU", "NA", "ASIA"], ["1", "NA", "", "2"]])
def test_otherwise_and_among_numbers_it_is_a_gap(cells):
    assert len(classes_of(cells)) == 2


@pytest.mark.filterwarnings("ignore:.*count as classes")
@pytest.mark.parametrize(("other", "read_as"), [("NA", "NA"), ("ASIA", None)])
def test_in_the_target_it_is_what_it_is_in_the_source(tmp_path, other, read_as):
    FRAME.assign(label=["EU", other] * 3).to_parquet(tmp_path / "s.parquet")
    FRAME.assign(label=["EU", "NA", ""] * 2).to_csv(tmp_path / "t.csv", index=False)
    assert read(tmp_path / "s.parquet", tmp_path / "t.csv")[1].y == ["EU", read_as, None] * 2


def test_in_a_partitions_name_only_hives_marker_and_nothing_are_gaps(tmp_path):
    FRAME.assign(label=["EU", "NA", None, "", "EU", "NA"]).to_parquet(tmp_path / "parts", partition_cols=["label"])
    with pytest.warns(AdaptationWarning, match="labels NA count as classes"):
        source, target = read(tmp_path / "parts", alone=True)
    assert (source.y, sorted(target.X.tolist())) == (["EU", "EU", "NA", "NA"], sorted(X[2:4].tolist()))


MEASUREMENTS = {
    "tenths": RNG.normal(10, 1, 1500).round(1),
    "hundredths below 1": RNG.beta(8, 14, 1500).round(2),
    "quarters": (4 * RNG.normal(10, 2, 1500)).round() / 4,
    "inches as centimetres": (2.54 * RNG.normal(67, 5, 1500).round()).round(2),
    "skewed": RNG.lognormal(1, 0.5, 1500).round(1),
    "unrounded": RNG.random(1500),
}
CODES = {
    "sections": [f"{part}.{section}" for part in range(1, 9) for section in range(1, 10)],
    "sections from 0": [f"{part}.{section}" for part in range(1, 9) for section in range(5)],
    "every tenth": [f"{code / 10:.1f}" for code in range(10, 40)],
    "every hundredth": [f"250.{code:02}" for code in range(30)],
    "1.1 beside 1.10": [f"1.{section}" for section in range(1, 40)],
    "diagnoses": [f"{code / 10:g}" for code in RNG.choice(9_000, 60, replace=False) + 1_000],
}


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurements_stay_numbers_for_the_fit_to_refuse(name, decimal):
    found = classes_of([str(value).replace(".", decimal) for value in MEASUREMENTS[name]])
    np.testing.assert_array_equal(found, np.unique(MEASUREMENTS[name]))


@pytest.mark.parametrize("name", CODES)
def test_dotted_codes_are_classes(name):
    assert classes_of(CODES[name] * 10).tolist() == sorted(CODES[name])


def rows_along(labels, smooth, seed=0):
    """Features whose class means lie on a line in the labels' order, or anywhere."""
    rng = np.random.default_rng(seed)
    classes, codes = np.unique(labels, return_inverse=True)
    line = np.outer(np.linspace(-2, 2, len(classes)), rng.standard_normal(12))
    centres = line if smooth else rng.standard_normal(line.shape)
    return centres[codes] + rng.standard_normal((len(codes), 12)), codes, classes, "X"


def test_numbers_whose_neighbours_overlap_are_doubted_and_such_fractions_refused():
    with pytest.warns(DoubtWarning, match="look like a continuous measurement: they are 98 numbers"):
        check_not_measurement(*rows_along(np.arange(1000) % 98, smooth=True))
    with pytest.raises(InputError, match="continuous"):
        check_not_measurement(*rows_along((np.arange(1000) % 40 / 4).astype(str), smooth=True))


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_a_fit_doubts_a_whole_number_measurement_as_its_labels():
    rows, codes, *_ = rows_along(np.arange(1200) % 98, smooth=True)
    assert "continuous measurement" in ARGDA(max_iter=1).fit(rows, codes, rows[:200] + 0.1).assessment_["reason"]


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
@pytest.mark.parametrize("smooth", [False, True])
def test_evenly_filled_fractions_are_classes_unless_their_neighbours_overlap(tmp_path, smooth):
    rows, codes, classes, _ = rows_along(np.array(CODES["every hundredth"] * 30), smooth)
    frame = pd.DataFrame(rows).add_prefix("x").assign(label=classes[codes])
    frame.assign(label=frame.label.where(frame.index < 750)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="continuous") if smooth else nullcontext():
        assert adapt(tmp_path / "a.csv", out=tmp_path / "out", outputs="labels")["classes"] == classes.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [25, 98, 500])
def test_many_numbered_classes_are_no_measurement(classes):
    for seed in range(10):
        sample, *rest = rows_along(np.arange(1000) % classes / 10, smooth=False, seed=seed)
        assert check_not_measurement(sample, *rest) is None
        assert check_not_measurement(np.random.default_rng(seed).permutation(sample), *rest) is None


@pytest.mark.parametrize("column", ["alcohol", "pH", "residualsugar", "density", "sulphates"])
def test_a_wines_measurement_is_refused_as_labels(data_dir, tmp_path, column):
    wines = [data_dir / f"formats/winequality-{colour}.csv" for colour in ("red", "white")]
    with pytest.raises(InputError, match="continuous"):
        adapt(*wines, tmp_path, labels=column)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_a_copy_is_not_reused_for_another_file_of_the_same_size_and_time(tmp_path, writer):
    path, sizes = tmp_path / f"a.{writer[3:]}", set()
    (work := tmp_path / "work").mkdir()
    for labels in (["a", "b", None] * 2, ["b", "a", None] * 2):
        getattr(FRAME.assign(label=labels), writer)(path, index=False)
        os.utime(path, (1e9, 1e9))
        sizes.add(path.stat().st_size)
        with read_domains(str(path), None, Hints(), Staging(work)) as (source, _):
            assert source.labels.names[source.labels.codes].tolist() == labels[:2] * 2
    assert len(sizes) == 1


@pytest.mark.filterwarnings("ignore:.*has gaps")
def test_the_labels_domains_and_row_numbers_of_many_rows_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(label_module, "_HELD_ROWS", 100)
    monkeypatch.setattr(vectors, "HELD_ROWS", 100)
    rows = np.arange(30_000)
    frame = pd.DataFrame(RNG.random((len(rows), 2)), columns=["a", "b"]).assign(
        kind=RNG.choice(["p", "q", None], len(rows))
    )
    frame["label"], frame["site"] = RNG.choice(["x", "y", None], len(rows)), RNG.choice(["n", "s"], len(rows))
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    (work := tmp_path / "work").mkdir()
    with read_domains(str(path), None, Hints(domain="site"), Staging(work)) as (source, target):
        held = (
            source.labels.codes,
            source.domains.codes,
            target.domains.codes,
            source.rows,
            target.rows,
            target.features.cells,
        )
        assert all(each.portable and len(pickle.dumps(each)) < 5_000 for each in held)
        labelled = frame.label.notna()
        assert source.labels.names[source.labels.codes[:]].tolist() == frame.label[labelled].tolist()
        assert target.domains.names[target.domains.codes[:]].tolist() == frame.site[~labelled].tolist()
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(target.rows))[:], rows[~labelled])


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
@pytest.mark.parametrize("files", [["both.csv"], ["source.csv", "target.csv"]])
def test_stored_labels_give_the_result_of_held_ones(tmp_path, monkeypatch, shard, files):
    shard(300, 200)
    rows, codes, *_ = rows_along(np.arange(1200) % 3, smooth=False)
    frame = pd.DataFrame(rows).add_prefix("x").assign(label=codes, site=RNG.choice(["n", "s"], 1200))
    frame.assign(label=frame.label.where(frame.index % 2 == 0)).to_csv(tmp_path / "both.csv", index=False)
    frame[::2].to_csv(tmp_path / "source.csv", index=False)
    frame[1::2].to_csv(tmp_path / "target.csv", index=False)
    results = []
    for held in (2**20, 100):
        monkeypatch.setattr(label_module, "_HELD_ROWS", held)
        monkeypatch.setattr(vectors, "HELD_ROWS", held)
        record = adapt(*(tmp_path / name for name in files), out=(out := tmp_path / str(held)), domain="site")
        results.append((record.get("accuracy"), record["domains"], (out / "labels.csv").read_text()))
    assert results[0] == results[1]
