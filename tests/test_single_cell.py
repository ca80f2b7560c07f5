"""AnnData from end to end: the command, the manual's join, a saved model and the estimator."""

import re
from contextlib import chdir
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from argda_scale import adapt
from argda_scale.cli import main
from argda_scale.errors import InputError
from bench.pancreas import write_study
from tests.io.cells import GENES, cells, plain_text, save
from tests.small_task import fit, small_task

X, Y, TARGET, _ = small_task()
TYPES = np.array(["CD4+ T, naive", "beta", "δ"])[Y]
NAMES = [f"{row:03}" for row in range(len(TARGET))]  # which pandas would take for numbers
PAGE = (Path(__file__).parents[1] / "docs" / "single-cell.md").read_text("utf-8")


def query(columns, genes):
    return cells(sparse.csr_matrix(TARGET[:, columns]), genes, NAMES, {"depth": np.arange(len(TARGET))})


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def run(capsys, *arguments):
    code, printed = main(list(map(str, arguments))), capsys.readouterr()
    return code, " ".join((printed.out + printed.err).split())


@pytest.fixture(scope="module")
def expected():
    return fit(X, TYPES, TARGET)


@pytest.fixture
def inputs(tmp_path):
    (folder := tmp_path / "inputs").mkdir()
    reference = cells(sparse.csr_matrix(X), names=list(map(str, range(len(X)))), obs={"Cell Type": TYPES.tolist()})
    shuffled = query([5, 0, 4, 3, 2, 1, 0], [GENES[5], "XIST", *GENES[4::-1]])
    return save(reference, folder / "reference.h5ad"), save(shuffled, folder / "query.zarr")


def test_the_labels_join_obs_and_the_inputs_stay_as_they_were(inputs, expected, tmp_path, capsys):
    before = contents(inputs[0].parent)
    code, printed = run(capsys, "adapt", *inputs, "-o", tmp_path / "out", "--outputs", "labels")
    assert code == 0
    assert "genes 6 matched by name, of 6 in the source and 7 in the target" in printed
    assert contents(inputs[0].parent) == before
    with chdir(tmp_path), plain_text():
        adata = anndata.read_zarr(inputs[1])[::-1].copy()
        exec(re.search(r"^adata\.obs = .*", PAGE, re.M)[0], {"adata": adata, "pd": pd})
    assert adata.obs["argda_label"].tolist() == expected.target_labels_[::-1].tolist()


def test_a_model_finds_its_genes(inputs, expected, tmp_path, capsys):
    assert run(capsys, "adapt", *inputs, "-o", tmp_path / "out", "--outputs", "model")[0] == 0
    predict = "predict", tmp_path / "out/model.zarr", "-o", tmp_path / "new.csv", "--overwrite"
    for columns, message in (([5, 4, 3, 2, 1, 0], "labelled"), ([4, 0, 1, 2, 3], "has 5 of the model's 6 genes")):
        new = save(query(columns, [GENES[at] for at in columns]), tmp_path / "new.h5ad")
        code, printed = run(capsys, *predict, new)
        assert (code, message in printed) == (0, True)
        labels = pd.read_csv(tmp_path / "new.csv")["label"]
        assert labels.tolist() == expected.predict(TARGET * np.isin(range(6), columns)).tolist()
    code, printed = run(capsys, *predict, save(query([0, 1], GENES[:2]), tmp_path / "new.h5ad"))
    assert (code != 0, "has only 2 of the 6 genes of the model" in printed) == (True, True)


@pytest.mark.parametrize("name", ["new.h5ad", "new.csv"])
def test_predict_warns_of_raw_counts_as_adapt_does(inputs, tmp_path, capsys, name):
    assert run(capsys, "adapt", *inputs, "-o", tmp_path / "out", "--outputs", "model")[0] == 0
    for rows in (TARGET, abs(TARGET).round()):
        save(cells(rows, GENES, NAMES, {"depth": np.arange(len(rows))}), tmp_path / "new.h5ad")
        pd.DataFrame(rows, columns=GENES).to_csv(tmp_path / "new.csv", index=False)
        words = "predict", tmp_path / "out/model.zarr", tmp_path / name, "-o", tmp_path / "labels.csv", "--overwrite"
        assert (f"{name} holds whole numbers, as raw counts are" in run(capsys, *words)[1]) == (rows is not TARGET)


def test_the_estimator_reads_a_backed_matrix(expected, tmp_path):
    adata = query(slice(None), GENES)
    backed = anndata.read_h5ad(save(adata, tmp_path / "a.h5ad"), backed="r")
    np.testing.assert_array_equal(fit(X, TYPES, backed.X).target_labels_, expected.target_labels_)
    backed.file.close()
    with pytest.raises(InputError, match=r"X_target is AnnData.*argda_scale\.annotate"):
        fit(X, TYPES, adata)


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_the_pancreas_figures(data_dir, tmp_path):
    paths = [write_study(data_dir, name, tmp_path) for name in ("wang", "xin")]
    figures = re.search(r"^\| argda.*? (\S+)% \| (\S+)%", PAGE, re.M).groups()
    for pair, figure in zip((paths, paths[::-1]), figures, strict=True):
        record = adapt(*pair, tmp_path / "out", outputs="labels", overwrite=True)
        assert record["accuracy"] == pytest.approx(float(figure) / 100, abs=0.015)
    record = adapt(*paths[::-1], tmp_path / "out", outputs="labels", overwrite=True, unknown="other")
    assert record["accuracy"] == pytest.approx(float(re.search(r"accuracy is\s(\S+)%", PAGE)[1]) / 100, abs=0.015)
