"""The columns of two AnnData files line up, or the pair is refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA, TruncatedSVD

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.domain_files import read_new
from tests.io.cells import GENES, NAMES, VALUES, cells, plain_text, save
from tests.io.reading import read

ORDER = [3, 0, 5, 1, 2, 4]
MIXED = [GENES[at] for at in ORDER]
IDS = [f"ENSG{254647 + 7 * at:011}" for at in range(6)]
NUMBERINGS = {
    "from 0": list("012345"),
    "from 1": list("123456"),
    "filtered": ["0", "2", "3", "7", "8", "11"],
    "prefixed": [f"gene_{at}" for at in range(6)],
}


@pytest.fixture(params=["h5ad", "zarr"])
def pair(tmp_path, request):
    def read_pair(source, target, **flags):
        return read(save(source, tmp_path / f"s.{request.param}"), save(target, tmp_path / "t.h5ad"), **flags)

    return read_pair


def new_rows(adata, folder, columns, **flags):
    with read_new(
        str(save(adata, folder / "new.h5ad")), Hints(**flags), Staging(folder), len(columns), columns
    ) as rows:
        return rows.features.read(0, len(rows.features))


@pytest.mark.parametrize("numbers", NUMBERINGS.values(), ids=NUMBERINGS)
def test_numbered_genes_are_matched_through_a_column_of_var(pair, numbers):
    target = cells(VALUES[:, ORDER], numbers, var={"genome": ["hg38"] * 6, "gene_name": MIXED})
    for domain in pair(cells(genes=numbers, var={"symbol": GENES}), target):
        np.testing.assert_array_equal(domain.X, VALUES)
        assert domain.columns == tuple(GENES)


def test_numbered_genes_whose_columns_do_not_match_are_refused(pair):
    with pytest.raises(InputError, match="only 0 of the 6 genes"):
        pair(*(cells(genes=list("012345"), var={"name": names}) for names in (GENES, IDS)))


@pytest.mark.parametrize(
    ("reference", "var"),
    [
        (cells(), {"feature_name": pd.Categorical(MIXED, pd.Index(GENES, object))}),
        (cells(var={"gene_ids": IDS}), None),
        (cells(genes=[f"{name}.4" for name in IDS]), None),
        (cells(genes=[IDS[0], *GENES[1:]]), {"feature_name": [IDS[0] if name == "INS" else name for name in MIXED]}),
    ],
)
def test_ensembl_ids_find_their_genes(pair, tmp_path, reference, var):
    query = cells(VALUES[:, ORDER], [IDS[at] for at in ORDER], var=var)
    source, target = pair(reference, query)
    np.testing.assert_array_equal(target.X, VALUES)
    np.testing.assert_array_equal(new_rows(query, tmp_path, source.columns), VALUES)


def with_frame(values, columns):
    with plain_text():
        return cells(obsm={"protein": pd.DataFrame(values, NAMES, columns)})


def test_frames_in_obsm_are_matched_by_name(pair, tmp_path):
    markers = ["CD3", "CD4", "CD8"]
    target = with_frame(VALUES[:, [2, 0, 1]], ["CD8", "CD3", "CD4"])
    np.testing.assert_array_equal(
        pair(with_frame(VALUES[:, :3], markers), target, features="protein")[1].X, VALUES[:, :3]
    )
    np.testing.assert_array_equal(new_rows(target, tmp_path, markers, features="protein"), VALUES[:, :3])
    with pytest.raises(InputError, match="only 3 of the 4 columns of the model"):
        new_rows(target, tmp_path, [*markers, "CD19"], features="protein")


_rng = np.random.default_rng(0)
CELLS = (_rng.normal(0, 2, (4, 30))[np.arange(400) % 4] + _rng.normal(size=(400, 30))).astype(np.float32)
HALVES = CELLS[:200], CELLS[200:]


def embedded(rows, scores, loadings=None):
    varm = {} if loadings is None else {"PCs": loadings.components_.T}
    names, obs = [f"c{row}" for row in range(len(rows))], {"cell_type": np.arange(len(rows)) % 4}
    return cells(rows, None, names, obs, obsm={"X_pca": scores}, varm=varm)


@pytest.mark.parametrize("method", [PCA(10), PCA(2), PCA(10, whiten=True), TruncatedSVD(10, random_state=0)], ids=str)
def test_separate_pcas_are_refused(pair, method):
    with pytest.raises(InputError, match="the axes are not shared"):
        pair(*(embedded(rows, method.fit_transform(rows)) for rows in HALVES), features="X_pca")


def test_and_so_after_cells_were_filtered(pair):
    files = [embedded(rows[:150], (pca := PCA(10).fit(rows)).transform(rows[:150]), pca) for rows in HALVES]
    with pytest.raises(InputError, match="the axes are not shared"):
        pair(*files, features="X_pca")


@pytest.mark.parametrize(
    ("fitted_on", "loadings"),
    [(CELLS, None), (CELLS, "shared"), (CELLS, "stale"), (HALVES[0], None), (HALVES[0], "shared")],
)
def test_one_pca_for_both_passes(pair, fitted_on, loadings):
    pca = PCA(10).fit(fitted_on)
    files = [
        embedded(rows, pca.transform(rows), {"shared": pca, "stale": PCA(10).fit(rows)}.get(loadings))
        for rows in HALVES
    ]
    np.testing.assert_array_equal(pair(*files, features="X_pca")[1].X, pca.transform(HALVES[1]))


def test_new_cells_with_a_pca_of_their_own_are_doubted(tmp_path):
    path = save(embedded(CELLS, PCA(10).fit_transform(CELLS)), tmp_path / "new.h5ad")
    with (
        pytest.warns(AdaptationWarning, match="a PCA of its own"),
        read_new(str(path), Hints(features="X_pca"), Staging(tmp_path), 10, None),
    ):
        pass
