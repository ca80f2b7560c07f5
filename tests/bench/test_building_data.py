"""`bench.data`, on small stand-ins for the public downloads. Nothing here reaches a host."""

import zipfile
from urllib.error import URLError
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from scipy import io

from bench.data import recipes
from bench.data.__main__ import main
from bench.data.catalogue import CATALOGUE
from bench.families import FAMILIES, LARGE, file_stem, pair_task
from bench.further import OTHER_PAIRS

PATIENTS = [
    "63.0,1.0,1.0,145.0,233.0,1.0,2.0,150.0,0.0,2.3,3.0,0.0,6.0,0",
    "67,0,2,160,?,0,0,108,1,1.5,2,?,3,2",
    "41,1,3,130,204,0,1,172,0,1.4,1,0,7,1",
    "56,0,4,120,236,?,0,178,0,.8,?,?,?,0",
]
HOSPITALS = {"cleveland": 303, "hungarian": 294, "switzerland": 123, "va": 200}


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A folder that stands for every host: a download is the file of that name in it."""
    (folder := tmp_path / "host").mkdir()

    def download(url="openml", **_):
        if not (path := folder / unquote(url.rsplit("/", 1)[-1])).exists():
            raise URLError("no route to host")
        return path

    for name in ("fetch_file", "fetch_openml", "fetch_covtype"):
        monkeypatch.setattr(recipes, name, download)
    return folder


def serve_heart(host, **rows):
    for name, count in (HOSPITALS | rows).items():
        (host / f"processed.{name}.data").write_text("\n".join(np.resize(PATIENTS, count)))


def serve_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def built(name):
    files = dict(CATALOGUE[name].recipe())
    assert files.keys() == CATALOGUE[name].shapes.keys()
    return files


def test_a_built_family_can_be_scored(host, tmp_path, capsys):
    serve_heart(host)
    assert main([str(tmp_path), "heart"]) == 0
    assert "heart: ready" in capsys.readouterr().out
    task = pair_task(tmp_path, "heart", "cleveland>va")
    assert np.isfinite(task.X_target).all() and task.y_target.mean() == 0.5
    second = pd.read_csv(tmp_path / "heart_va.csv").iloc[1]
    assert list(second[["sex", "cp", "label"]]) == ["female", "atypical angina", "disease"] and np.isnan(second["chol"])


def test_a_download_of_the_wrong_shape_is_not_kept(host, tmp_path, capsys):
    serve_heart(host, cleveland=300)
    assert main([str(tmp_path / "data"), "heart"]) == 1
    assert "heart_cleveland.npz has the shape (300, 25), not (303, 25)" in capsys.readouterr().out
    assert not list((tmp_path / "data").iterdir())


def test_a_file_that_is_there_is_checked_and_left_alone(host, tmp_path, capsys):
    serve_heart(host)
    (tmp_path / "heart_va.npz").write_text("mine")
    assert main([str(tmp_path), "heart"]) == 1
    assert "heart_va.npz cannot be used" in capsys.readouterr().out
    assert (tmp_path / "heart_va.npz").read_text() == "mine"


def test_failed_downloads_stop_no_other_and_every_missing_file_is_named(host, tmp_path, capsys):
    serve_heart(host)
    assert main([str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "heart: ready" in printed and "no route to host" in printed
    for data in (each for name, each in CATALOGUE.items() if name != "heart"):
        assert data.origin in printed and all(f"{file} is missing" in printed for file in data.shapes)


def test_a_check_downloads_nothing(host, tmp_path):
    serve_heart(host)
    assert main([str(tmp_path / "data"), "--check"]) == 0
    assert not (tmp_path / "data").exists()


def test_the_catalogue_has_every_domain_of_a_task():
    listed = {file.removesuffix(".npz").removesuffix("_X") for data in CATALOGUE.values() for file in data.shapes}
    for tasks in (FAMILIES, OTHER_PAIRS, LARGE):
        for family, pairs in tasks.items():
            assert {file_stem(family, name, tasks is LARGE) for name in pairs.replace(">", " ").split()} <= listed


def test_the_real_folder_matches_the_catalogue(data_dir):
    assert main([str(data_dir), "--check"]) == 0


def test_both_sets_of_digits_become_bytes_with_the_same_labels(monkeypatch):
    digits, half = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 9]), np.repeat([0, 1], 392)
    served = {
        41082: (np.tile(np.repeat([-1.0, 1.0], 128), (10, 1)), (digits + 1).astype(str).astype(object)),
        554: (np.tile(255 * half, (10, 1)), digits.astype(str).astype(object)),
    }
    monkeypatch.setattr(recipes, "fetch_openml", lambda data_id, **_: served[data_id])
    for file in (built("usps") | built("mnist")).values():
        assert file["X"].dtype == np.uint8 and file["X"].shape == (10, 256)
        assert list(file["X"][0, [0, 100, 160, 255]]) == [0, 0, 255, 255] and list(file["y"]) == list(digits)
    served[41082] = served[41082][0], (10 - digits).astype(str)
    with pytest.raises(ValueError, match="commonest digits"):
        built("usps")


def test_surf_and_wine(host):
    for site in ("amazon", "Caltech10", "dslr", "webcam"):
        io.savemat(host / f"{site}_SURF_L10.mat", {"fts": np.eye(2, 800), "labels": [[1], [10]]})
    for colour in ("red", "white"):
        (host / f"winequality-{colour}.csv").write_text('"alcohol";"quality"\n9.4;5\n')
    assert list(built("surf")["surf_caltech.npz"]["y"]) == [0, 9]
    assert built("wine")["formats/winequality-red.csv"].to_dict("list") == {"alcohol": [9.4], "quality": [5]}


def test_body_sensors_are_split_by_person_and_scaled_together(host):
    segments = {f"data/a0{a}/p{p}/s01.txt": f"{p},{a}\n{p},{a}\n" for a in (2, 1) for p in (5, 4)}
    serve_zip(host / "daily+and+sports+activities.zip", {"data/": "", **segments})
    first, second = built("dsads").values()
    assert first["X"].tolist() == [[-16, -16]] * 2 + [[-16, 16]] * 2 and set(second["X"][:, 0]) == {16}
    assert list(first["y"]) == list(second["y"]) == [0, 0, 1, 1]


def test_gas_batches(host):
    batches = {f"Dataset/batch{n}.dat": f"6 1:{n} 2:-0.5\n" for n in range(1, 11)}
    serve_zip(host / "gas+sensor+array+drift+dataset.zip", batches)
    batch = built("gas")["gas_8.npz"]
    assert batch["X"].tolist() == [[8, -0.5]] and list(batch["y"]) == [5]


def test_forests_are_split_by_an_area_that_is_no_feature(monkeypatch):
    X = np.c_[np.zeros((4, 10)), np.eye(4), np.zeros((4, 40))]
    monkeypatch.setattr(recipes, "fetch_covtype", lambda **_: (X, np.arange(1, 5)))
    files = built("covtype").values()
    assert [list(file["y"]) for file in files] == [[0], [1], [2]]
    assert all(file["X"].shape == (1, 50) and not file["X"].any() for file in files)


def test_the_census_is_split_by_a_birthplace_that_is_no_feature(host):
    line = "39, {}, 77516, Bachelors, 13, Divorced, Sales, Wife, White, Female, 0, 0, 40, {}, {}\n"
    people = ("Private", "United-States", ">50K"), ("?", "Peru", "<=50K"), ("State-gov", "Laos", ">50K")
    (host / "adult.data").write_text("".join(line.format(*each) for each in people) + "\n")
    files = built("adult")
    assert [list(files[f"adult_{region}.npz"]["y"]) for region in ("us", "latam", "asia")] == [[1], [0], [1]]
    assert list(files["adult_latam.csv"].isna().sum().loc[["workclass", "age"]]) == [1, 0]
    assert files["adult_us.csv"].shape[1] == CATALOGUE["adult"].shapes["adult_us.csv"][1]


def test_attacks_are_grouped_and_their_difficulty_is_no_feature(host):
    for name, attack in {"Train": "neptune", "Test": "xterm"}.items():
        (host / f"KDD{name}+.txt").write_text(f"0,tcp,http,SF,{'0,' * 37}{attack},21\n")
    files = built("nslkdd")
    assert [files[f"nslkdd_{name}.csv"]["label"].item() for name in ("train", "test")] == ["dos", "u2r"]
    assert files["nslkdd_test.npz"]["X"].sum() == 3


def test_stays_are_split_by_admission_without_those_who_died(host):
    stays = pd.DataFrame(dict.fromkeys(recipes._STAY_COLUMNS.split(), 1), range(4)).assign(
        age="[50-60)",
        A1Cresult="None",
        medical_specialty="?",
        diag_1="250.83",
        admission_source_id=[7, 7, 1, 4],
        discharge_disposition_id=[1, 11, 1, 3],
        readmitted=["<30", "NO", "NO", ">30"],
    )
    archive = host / "diabetes+130-us+hospitals+for+years+1999-2008.zip"
    serve_zip(archive, {"diabetic_data.csv": stays.to_csv(index=False)})
    files = built("readmit")
    assert [list(file["y"]) for file in files.values()] == [[1], [0], [1], [1], [0]]
    row = dict(zip(files["readmit_referral.npz"]["columns"], files["readmit_referral.npz"]["X"][0], strict=True))
    assert (row["age"], row["A1Cresult=None"]) == (55, 1)
