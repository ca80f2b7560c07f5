"""Cell Ranger's file and folder, in the layouts of its versions."""

import gzip
from io import BytesIO

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from argda_scale.errors import InputError
from argda_scale.io import staging
from tests.io.cells import GENES, NAMES, VALUES, cells, save
from tests.io.reading import read

COUNTS = (4 * VALUES).astype(np.int32)
# In another order than the reference's, with an antibody that bears a gene's name.
STORED = np.vstack([COUNTS.T[::-1], np.full(40, 900, np.int32)])
FEATURES = [[f"ENSG{at}" for at in range(7)], [*GENES[::-1], "INS"], ["Gene Expression"] * 6 + ["Antibody Capture"]]


def write_h5(path, old=False):
    matrix = sparse.csc_array(STORED[: 7 - old])
    names = ("genes", "gene_names") if old else ("features/id", "features/name", "features/feature_type")
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        group = file.create_group("GRCh38" if old else "matrix")
        group.update({part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")})
        group.update({name: np.array(each[: 7 - old], "S") for name, each in zip(names, FEATURES, strict=False)})
        group["barcodes"] = np.array(NAMES, "S")
    return path


def write_folder(path, old=False, prefix="", layout=sparse.csc_array, cut=0):
    io.mmwrite(matrix := BytesIO(), layout(STORED[: 7 - old]), comment="metadata_json: {}")
    features = list(zip(*FEATURES[: 3 - old], strict=True))[: 7 - old]
    path.mkdir()
    for name, lines in {
        "matrix.mtx": matrix.getvalue().decode().splitlines()[: -cut or None],
        "barcodes.tsv": NAMES,
        "genes.tsv" if old else "features.tsv": map("\t".join, features),
    }.items():
        with (open if old else gzip.open)(path / f"{prefix}{name}{'.gz' * (not old)}", "wt") as file:
            file.write("\n".join(lines) + "\n")
    return path


WRITERS = {
    "file": write_h5,
    "file of version 2": lambda path: write_h5(path, old=True),
    "folder": write_folder,
    "folder of version 2": lambda path: write_folder(path, old=True),
    "folder from GEO, sorted by gene": lambda path: write_folder(path, prefix="GSM1_", layout=sparse.csr_array),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_counts_are_a_target(tmp_path, monkeypatch, name):
    monkeypatch.setattr(staging, "_STRIPS", 8)  # as with millions of cells
    monkeypatch.setattr(staging, "STEP_VALUES", 16)
    _, target = read(save(cells(COUNTS), tmp_path / "s.h5ad"), WRITERS[name](tmp_path / "t"))
    np.testing.assert_array_equal(target.X, COUNTS)
    assert (target.ids, target.columns, target.is_sparse) == (NAMES, tuple(GENES), True)


def test_a_folder_that_is_not_whole(tmp_path):
    source, folder = save(cells(COUNTS), tmp_path / "s.h5ad"), write_folder(tmp_path / "t", cut=3)
    with pytest.raises(InputError, match=r"states \d+ values, and holds"):
        read(source, folder)
    with pytest.raises(InputError, match="give Cell Ranger's whole folder"):
        read(source, folder / "matrix.mtx.gz")
    (folder / "barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"0 files named barcodes\.tsv"):
        read(source, folder)


def test_cell_rangers_own_file_and_folder_agree(data_dir, tmp_path):
    np.save(labels := tmp_path / "y.npy", np.arange(1107) % 2)
    folder = data_dir / "formats/filtered_feature_bc_matrix"
    source, target = read(folder.with_suffix(".h5"), folder, labels=str(labels))
    np.testing.assert_array_equal(source.X, target.X)
    assert (target.X.shape, np.count_nonzero(target.X), target.ids[0]) == ((1107, 507), 23866, "AAACCCAAGGAGAGTA-1")
