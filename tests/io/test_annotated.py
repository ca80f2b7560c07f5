"""AnnData is read as anndata reads it."""

import pickle
import shutil
from contextlib import closing

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io import staging
from argda_scale.io.formats import containers
from argda_scale.io.formats.base import as_text
from argda_scale.io.hints import Hints
from argda_scale.io.selection import open_file
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.domain_files import read_domains
from tests.io.cells import GENES, KINDS, NAMES, VALUES, cells, plain_text, save
from tests.io.reading import read

STORES = {
    "h5ad": lambda adata, path: save(adata, f"{path}.h5ad"),
    "gzip, renamed": lambda adata, path: shutil.move(save(adata, f"{path}.h5ad", compression="gzip"), f"{path}.h5"),
    "Zarr 2": lambda adata, path: save(adata, f"{path}.zarr"),
    "Zarr 3, zipped": lambda adata, path: shutil.make_archive(path, "zip", save(adata, f"{path}.zarr", zarr_format=3)),
}
LAYOUTS = [np.asarray, sparse.csr_matrix, sparse.csc_matrix]


@pytest.fixture
def pair(tmp_path):
    def read_pair(source, target=None, suffix="h5ad", **flags):
        paths = save(source, tmp_path / f"s.{suffix}"), save(source if target is None else target, tmp_path / "t.h5ad")
        return read(*paths, **flags)

    return read_pair


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("store", STORES)
def test_every_store_and_layout(tmp_path, monkeypatch, store, layout):
    monkeypatch.setattr(staging, "STEP_VALUES", 16)  # so that CSC is reordered in several bands
    categories = pd.Index(["δ", "beta", "unused", "alpha"], object)
    backwards = cells(layout(VALUES[:, ::-1]), GENES[::-1], obs={"cell_type": pd.Categorical(KINDS, categories)})
    source, target = read(
        STORES[store](cells(layout(VALUES)), tmp_path / "s"), STORES[store](backwards, tmp_path / "t")
    )
    for domain in (source, target):
        np.testing.assert_array_equal(domain.X, VALUES)
        assert (domain.y, domain.columns, domain.is_sparse) == (KINDS, tuple(GENES), layout is not np.asarray)
    assert target.ids == NAMES


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_layers_raw_and_obsm(pair, suffix):
    adata = cells(layers={"counts": sparse.csr_matrix(4 * VALUES)}, obsm={"X_pca": VALUES[:, :3] - 1})
    with plain_text():
        adata.obsm["frame"] = pd.DataFrame(VALUES[:, :2], adata.obs_names, ["a", "b"])
        adata.raw = adata
        adata = adata[:, :4].copy()
    for name, values, genes in [
        ("counts", 4 * VALUES[:, :4], GENES[:4]),
        ("layers/counts", 4 * VALUES[:, :4], GENES[:4]),
        ("raw", VALUES, GENES),
        ("x_pca", VALUES[:, :3] - 1, None),
        ("obsm/frame", VALUES[:, :2], "ab"),
    ]:
        for domain in pair(adata, suffix=suffix, features=name):
            np.testing.assert_array_equal(domain.X, values)
            assert domain.columns == (genes and tuple(genes))


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_every_kind_of_obs_column(tmp_path, suffix):
    gap = np.arange(40) % 5 == 4
    columns = {
        "category": pd.Series(KINDS, dtype=object),
        "numbered": pd.Series([7, 3] * 20, dtype="category"),
        "text": pd.Series([f"kind {row}" for row in range(40)], dtype="string[python]"),
        "integers": pd.Series([0, 1] * 20, dtype="Int64"),
        "flags": pd.Series([True, False] * 20, dtype="boolean"),
        "floats": pd.Series([1.0, 2.0] * 20),
    }
    obs = {name: values.mask(gap) for name, values in columns.items()}
    obs |= {"batch": ["only"] * 40, "barcode": np.arange(40) + 10**12}
    path = save(cells(sparse.csr_matrix(VALUES), obs=obs), tmp_path / f"a.{suffix}")
    for name, values in columns.items():
        source, target = read(path, alone=True, labels=name, domain="batch", id="barcode")
        assert source.y == values[~gap].tolist()
        assert (target.ids, target.domains) == (list(map(str, obs["barcode"][gap])), ["only"] * 8)
        assert source.columns == tuple(GENES)
        np.testing.assert_array_equal(target.X, VALUES[gap])


@pytest.mark.parametrize("dtype", ["category", "Int64"])
def test_a_long_obs_column_is_never_loaded_whole(tmp_path, monkeypatch, dtype):
    values, rows = pd.Series([7, None, 3, 3] * 10, dtype="Int64").astype(dtype), []
    path = save(cells(obs={"kind": values}), tmp_path / "a.h5ad")
    monkeypatch.setattr(containers, "VECTOR_STEP", 8)
    slice_of = h5py.Dataset.__getitem__
    with closing(open_file(str(path), Hints(), Staging(tmp_path))) as file:
        monkeypatch.setattr(
            h5py.Dataset, "__getitem__", lambda *given: rows.append(len(got := slice_of(*given))) or got
        )
        found = np.concatenate(list(file.vector("kind")))
    assert ([as_text(each) for each in found], max(rows)) == (["7", None, "3", "3"] * 10, 8)


def test_only_shared_genes_are_used(pair):
    other = cells(sparse.csr_matrix(VALUES[:, [3, 0, 1, 2, 2, 5]]), ["PPY", "Ins", "GCG", "SST", "SST", "XIST"])
    with pytest.warns(AdaptationWarning, match="the 3 genes that both files name, of 6 .* twice matches nothing: SST"):
        domains = pair(cells(), other)
    for domain in domains:
        np.testing.assert_array_equal(domain.X, VALUES[:, [0, 1, 3]])
        assert domain.columns == ("INS", "GCG", "PPY")


def test_a_table_of_genes_is_matched_by_name(tmp_path):
    pd.DataFrame(VALUES, columns=GENES).assign(label=KINDS).iloc[:, ::-1].to_csv(tmp_path / "a.csv", index=False)
    paths = save(cells(), tmp_path / "a.h5ad"), tmp_path / "a.csv"
    for source, target in (read(*paths), read(*paths[::-1])):
        np.testing.assert_array_equal(source.X, target.X)


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        (cells(genes=None), {}, "matched by position"),
        (cells(4 * VALUES), {}, r"t\.h5ad holds whole numbers, as raw counts are"),
        (cells(), {"features": "scaled"}, "has no 'scaled', so its X is used"),
        (cells(names=NAMES[:20] * 2), {}, "20 cells repeat the name of another"),
    ],
)
def test_doubts_are_voiced(pair, target, flags, message):
    with pytest.warns(AdaptationWarning, match=message):
        pair(cells(layers={"scaled": VALUES / 3}), target, **flags)


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (cells(genes=[f"ENSG{at}" for at in range(6)]), {}, "only 0 of the 6 genes .* INS, GCG, SST, .* as ENSG0"),
        (cells(obs={"leiden": KINDS}), {}, "no single .* clearly the labels.* in obs leiden"),
        (cells(None, obsm={"X_pca": VALUES}), {}, r"has no X. It holds obsm/X_pca \(40 x 6\).*--features"),
        (cells(), {"features": "cell_type"}, "must be a matrix of numbers"),
        (cells(), {"samples_in_columns": True}, "says itself which are the cells"),
    ],
)
def test_refusals(pair, source, flags, message):
    with pytest.raises(InputError, match=message):
        pair(source, cells(), **flags)


@pytest.mark.parametrize(("part", "value"), [("indptr", 10**6), ("indices", 99), ("indices", -1)])
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_a_damaged_sparse_matrix(tmp_path, layout, part, value):
    with h5py.File(path := save(cells(layout(VALUES), genes=None), tmp_path / "a.h5ad"), "r+") as file:
        file["X"][part][3] = value
    with pytest.raises(InputError, match=r"a\.h5ad cannot be read"):
        read(path)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_a_lost_chunk_of_a_sparse_matrix_is_refused(tmp_path, layout, part):
    paths = [str(save(cells(layout(VALUES)), tmp_path / name)) for name in ("s.h5ad", "t.zarr")]
    next((tmp_path / "t.zarr/X" / part).rglob("0")).unlink()
    with (
        pytest.raises(InputError, match=r"t\.zarr (has no stored chunk|cannot be read)"),
        read_domains(*paths, Hints(), Staging(tmp_path)) as (_, target),
    ):
        target.features.gaps()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_process_can_read(tmp_path, layout):
    paths = [str(save(cells(layout(VALUES)), tmp_path / name)) for name in ("s.h5ad", "t.zarr")]
    with read_domains(*paths, Hints(), Staging(tmp_path)) as domains:
        for rows in (domain.features for domain in domains):
            assert (rows.portable, rows.gaps()) == (True, [])
            block = pickle.loads(pickle.dumps(rows)).read(3, 9)
            np.testing.assert_array_equal(sparse.csr_array(block).toarray(), VALUES[3:9])


def test_a_file_of_anndata_0_7(tmp_path):
    """It had no mark, and kept a column's categories behind a reference. No anndata of today writes one."""
    with h5py.File(path := save(cells(), tmp_path / "old.h5"), "r+") as file:
        file.attrs.clear()
        file["raw"] = h5py.Empty("f")  # as later versions mark one that is absent
        file.move("obs/cell_type", "column")
        file.move("column/codes", "obs/cell_type")
        file.move("column/categories", "obs/__categories/cell_type")
        file["obs/cell_type"].attrs["categories"] = file["obs/__categories/cell_type"].ref
    assert read(path, save(cells(), tmp_path / "new.h5ad"))[0].y == KINDS
