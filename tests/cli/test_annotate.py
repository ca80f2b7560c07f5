"""`annotate` gives AnnData objects what `adapt` gives their files."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from argda_scale import ARGDA, adapt, annotate, load
from argda_scale.errors import AdaptationWarning, InputError
from tests.io.cells import GENES, cells, plain_text, save
from tests.small_task import small_task

X, Y, TARGET, TRUTH = small_task()
TYPES = np.array(["alpha", "beta", "δ"])
BATCHES = ["a"] * 30 + ["b"] * 30  # the same names on both sides


def studies(layout=np.asarray):
    names = [f"c{row}" for row in range(60)]
    reference = cells(layout(X), GENES, names, {"kind": TYPES[Y].tolist(), "batch": BATCHES})
    return reference, cells(layout(TARGET[:, ::-1]), GENES[::-1], names, {"batch": BATCHES})


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapt")
    paths = [save(adata, folder / f"{at}.h5ad") for at, adata in enumerate(studies())]
    adapt(*paths, folder / "out", labels="kind", domain="batch", outputs="labels,embeddings")
    return pd.read_csv(folder / "out/labels.csv"), zarr.open_group(folder / "out/result.zarr", mode="r")


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_the_result_is_that_of_adapt(result, tmp_path, layout, backed):
    reference, query = objects = studies(layout)
    if backed:
        reference, query = (
            anndata.read_h5ad(save(each, tmp_path / f"{at}.h5ad"), "r") for at, each in enumerate(objects)
        )
    model = annotate(reference, query, labels="kind", domain="batch")
    table, store = result
    assert query.obs["argda_label"].tolist() == table["label"].tolist() == model.target_labels_.tolist()
    for name in ("confidence", "novelty"):
        np.testing.assert_allclose(query.obs[f"argda_{name}"], table[name], atol=1e-3)
    np.testing.assert_allclose(reference.obsm["X_argda"], store["source_embedding"][:], atol=1e-6)
    np.testing.assert_allclose(query.obsm["X_argda"], store["target_embedding"][:], atol=1e-6)
    assert (list(reference.obs), query.var_names.tolist()) == (["kind", "batch"], GENES[::-1])


def test_the_query_can_be_saved_and_the_model_knows_its_genes_and_their_scale(tmp_path):
    reference, query = studies()
    with plain_text():
        query.obs["kind"] = "alpha"  # its own labels, however wrong, never reach the fit
    annotate(reference, query, "kind", known={"c7": "new", 8: "beta"}, work_dir=tmp_path / "work").save(
        tmp_path / "m.zip"
    )
    labels = anndata.read_h5ad(save(query, tmp_path / "query.h5ad")).obs["argda_label"]
    assert labels[["c7", "c8"]].tolist() == ["new", "beta"]
    assert np.mean(labels.to_numpy(object) == TYPES[TRUTH]) > 0.85
    model = load(tmp_path / "m.zip")
    assert model.feature_names_in_.tolist() == GENES
    with pytest.warns(AdaptationWarning, match="holds whole numbers, as raw counts are"):
        model.predict(pd.DataFrame(TARGET.round(), columns=GENES))


@plain_text()  # which also hides what anndata says of views
def test_parts_of_one_object(tmp_path):
    both = cells(np.r_[X, TARGET], GENES, list(map(str, range(120))), {"cell_type": TYPES[np.r_[Y, TRUTH]].tolist()})
    annotate(both[:60], query := both[60:])
    assert np.mean(query.obs["argda_label"].to_numpy(object) == TYPES[TRUTH]) > 0.85
    backed = anndata.read_h5ad(save(both, tmp_path / "both.h5ad"), "r")
    with pytest.raises(InputError, match="view of a backed file"):
        annotate(both, backed[60:])


def test_layers_and_obsm():
    reference, query = studies()
    expected = annotate(reference.copy(), query.copy(), "kind").target_labels_
    for adata, rows in ((reference, X), (query, TARGET)):
        adata.layers["log"], adata.obsm["X_scVI"], adata.X = adata.X, rows, None
    for features in ("log", "X_scVI"):
        np.testing.assert_array_equal(annotate(reference, query, "kind", features=features).target_labels_, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, "clearly the labels.* with labels="),
        ({"domain": "donor"}, "has no matrix or obs column 'donor'"),
        ({"known": {"absent": "beta"}}, "no single row of the target"),
        ({"query": "query.h5ad"}, r"of type str.*argda_scale\.adapt"),
    ],
)
def test_a_refusal_leaves_the_objects_as_they_were(change, message):
    reference, query = studies()
    with pytest.raises(InputError, match=message):
        annotate(**{"reference": reference, "query": query, "labels": "kind"} | change)
    assert (list(query.obs), list(query.obsm), list(reference.obsm)) == (["batch"], [], [])


def test_the_other_entry_points_name_it(tmp_path):
    reference, query = studies()
    for call in (lambda: ARGDA().fit(reference, Y, query), lambda: adapt(reference, query, tmp_path)):
        with pytest.raises(InputError, match=r"argda_scale\.annotate"):
            call()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_matrix])
def test_new_cells_are_matched_by_name_and_a_bare_array_is_ambiguous(tmp_path, layout):
    reference, query = studies(layout)
    for adata in (reference, query):
        adata.layers["log"], adata.X = adata.X, 0 * adata.X
    annotate(reference, query, "kind", features="log").save(tmp_path / "m.zip")
    model, backed = load(tmp_path / "m.zip"), anndata.read_h5ad(save(query, tmp_path / "query.h5ad"), "r")
    expected = model.predict(pd.DataFrame(TARGET, columns=GENES))
    assert np.mean(expected == TYPES[TRUTH]) > 0.85
    for rows in (query, backed, query.to_df("log"), query.to_df("log").assign(other=1.0)):
        np.testing.assert_array_equal(model.predict(rows), expected)
    with pytest.raises(InputError, match=r"different orders.*give the AnnData"):
        model.predict(query.layers["log"])


def test_a_bare_array_is_taken_if_the_orders_were_the_same(tmp_path):
    reference, query = studies()
    model = annotate(reference, query := query[:, GENES].copy(), "kind")
    np.testing.assert_array_equal(model.predict(query.X), model.predict(query))


def test_the_command_refuses_a_bare_array_too(argda):
    for at, adata in enumerate(studies()):
        save(adata, Path(f"{at}.h5ad"))
    assert argda("adapt 0.h5ad 1.h5ad --labels kind -o out --outputs model").code == 0
    for command in ("predict", "update"):
        argda(f"{command} out/model.zarr t.npz -o new.csv").refused(2, "t.npz", "different orders")


@pytest.mark.parametrize("columns", [None, GENES, GENES[3:] + GENES[:2]])
def test_a_classifier_as_the_baseline_gets_the_genes_that_it_was_fitted_on(columns):
    reference, query = studies()
    ours, theirs = (X, TARGET) if columns is None else (adata.to_df()[columns] for adata in (reference, query))
    mine = LogisticRegression().fit(ours, TYPES[Y])
    model = annotate(reference, query, "kind", baseline=mine)
    np.testing.assert_array_equal(model.baseline_labels_, mine.predict(theirs))
    proba = pd.DataFrame(mine.predict_proba(theirs), query.obs_names, mine.classes_).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(
        annotate(reference, query, "kind", baseline=proba).target_labels_, model.target_labels_
    )


def test_a_baseline_reads_genes_that_the_query_lacks_as_zero():
    reference, query = studies()
    mine = LogisticRegression().fit(X, TYPES[Y])
    with pytest.warns(AdaptationWarning) as caught:
        model = annotate(reference, query[:, GENES[:5]].copy(), "kind", baseline=mine)
    assert any("5 of the baseline's 6 genes" in str(each.message) for each in caught)
    np.testing.assert_array_equal(model.baseline_labels_, mine.predict(TARGET * [1, 1, 1, 1, 1, 0]))


def test_key_added_keeps_an_earlier_annotation():
    reference, query = studies()
    reference.obs["coarse"] = Y == 0
    annotate(reference, query, "kind")
    first = query.obs.copy()
    annotate(reference, query, "coarse", key_added="coarse")
    pd.testing.assert_frame_equal(query.obs[first.columns], first)
    assert np.mean(query.obs["coarse_label"].to_numpy(bool) == (TRUTH == 0)) > 0.85
    assert sorted(query.obsm) == sorted(reference.obsm) == ["X_argda", "X_coarse"]
    assert list(query.obs)[-2:] == ["coarse_confidence", "coarse_novelty"]
