"""Zarr and HDF5 as their libraries leave them: consolidated, with odd members, or under other compressors."""

import json
import subprocess
import sys

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec

from argda_scale.errors import BudgetError, InputError
from argda_scale.io import urls
from argda_scale.io.formats.base import as_text
from argda_scale.io.formats.containers import Stored
from argda_scale.io.staging import Staging
from tests.io.cells import KINDS, VALUES, cells, save
from tests.io.reading import X, Y, read
from tests.io.test_cell_ranger import COUNTS, write_folder
from tests.io.test_formats import SAVERS


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("zarr_format", "inner"), [(2, ""), (3, ""), (3, "set")])
def test_rows_appended_after_consolidation_are_read(tmp_path, zarr_format, inner):
    root = zarr.create_group(path := tmp_path / "a.zarr", zarr_format=zarr_format)
    group = root.create_group(inner) if inner else root
    arrays = group.create_array("X", data=X[:4]), group.create_array("y", data=np.array(Y[:4]))
    zarr.consolidate_metadata(path, path=inner)
    for array, rest in zip(arrays, (X[4:], np.array(Y[4:])), strict=True):
        array.append(rest)
    source, _ = read(path)
    np.testing.assert_array_equal(source.X, X)
    assert source.y == Y


def add_unopenable(folder):
    zarr.create_array(folder, data=np.arange(6), overwrite=True)
    metadata = json.loads((folder / "zarr.json").read_text())
    (folder / "zarr.json").write_text(json.dumps(metadata | {"data_type": {"name": "of the future"}}))


def test_a_member_that_zarr_cannot_open_matters_only_if_it_is_used(tmp_path):
    zarr.save_group(path := tmp_path / "a.zarr", X=X, y=np.array(Y))
    add_unopenable(path / "notes")
    (path / "README.txt").write_text("no array")
    assert read(path)[0].y == Y
    with pytest.raises(InputError, match=r"'notes' is not.*of a type that Zarr cannot open"):
        read(path, labels="notes")


@pytest.mark.parametrize("member", ["uns/odd", "obsm/odd", "layers/odd", "obs/depth", "var/kind"])
def test_so_in_anndata(tmp_path, member):
    adata = cells(obs={"cell_type": KINDS, "depth": np.arange(40)}, var={"kind": np.arange(6)})
    add_unopenable((path := save(adata, tmp_path / "a.zarr", zarr_format=3)) / member)
    assert read(path, save(cells(), tmp_path / "b.h5ad"))[0].y == KINDS


@pytest.mark.filterwarnings("ignore:The target is the source")
def test_scanpys_own_store(data_dir):
    source, _ = read(*[data_dir / "formats/pbmc68k.zarr.zip"] * 2, labels="bulk_labels")
    assert (source.X.shape, len(set(source.y)), source.columns[0]) == ((700, 765), 10, "HES4")


@pytest.mark.parametrize("has_plugin", [True, False])
def test_zstd_in_hdf5(tmp_path, has_plugin):
    """In a new process, since importing hdf5plugin registers its filters for good."""
    options = pytest.importorskip("hdf5plugin").Zstd()
    path = save(cells(sparse.csr_matrix(VALUES)), tmp_path / "a.h5ad", **options)
    script = f"""import sys, warnings
warnings.simplefilter("ignore")
{"" if has_plugin else "sys.modules['hdf5plugin'] = None"}
from tests.io.reading import read
print(read(sys.argv[1], sys.argv[1])[0].X.sum())"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == (str(VALUES.sum()) if has_plugin else "")
    assert ("pip install hdf5plugin" in done.stderr) != has_plugin


def at_url(path):
    urls.copy(path, url := f"memory://{path.parent.name}/{path.name}")
    return url


@pytest.mark.parametrize("name", ["sharded.zarr", "store.zarr.zip", "plain.h5", "compressed.npz", "v7.mat", "v73.mat"])
def test_a_container_at_a_url(tmp_path, name):
    SAVERS[name](tmp_path / name)
    source, _ = read(at_url(tmp_path / name))
    assert (source.X.tolist(), source.y) == (X.tolist(), Y)


@pytest.mark.parametrize("name", ["a.zarr", "a.h5ad"])
def test_cells_at_urls(tmp_path, name):
    reference = save(cells(layers={"counts": sparse.csr_matrix(COUNTS)}), tmp_path / name)
    places = at_url(reference), at_url(write_folder(tmp_path / "query"))
    source, target = read(*places, features="counts", target_features="X")
    assert (source.X.tolist(), target.X.tolist(), source.y) == (COUNTS.tolist(), COUNTS.tolist(), KINDS)


def test_long_ids_come_in_small_blocks_or_are_refused_first(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.array([rng.bytes(10_000).hex() for _ in range(1_000)], object)
    in_zarr = zarr.create_array({}, shape=ids.shape, chunks=ids.shape, dtype=str)
    in_zarr[:] = ids
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for array in (in_zarr, file.create_dataset("id", data=ids, dtype=h5py.string_dtype())):
            blocks = list(Stored(array, "id", Staging(tmp_path)).vector())
            assert [as_text(each) for block in blocks for each in block] == ids.tolist()
            assert max(map(len, blocks)) < 250
    with pytest.raises(BudgetError, match="Reading a chunk of id needs"):
        next(Stored(in_zarr, "id", Staging(tmp_path, budget=1)).vector())


PACKINGS = {
    "default": {},
    "sharded": {"shards": (400,)},
    "uncompressed": {"compressors": None},
    "Blosc with a checksum": {"compressors": [BloscCodec(), Crc32cCodec()]},
    "gzip with a checksum": {"compressors": [GzipCodec(), Crc32cCodec()]},
    **{
        f"Zarr 2, {name}": {"zarr_format": 2, "compressors": getattr(numcodecs, name)()}
        for name in ("Blosc", "Zstd", "GZip", "Zlib", "BZ2", "LZ4", "LZMA")
    },
}


@pytest.mark.parametrize("options", PACKINGS.values(), ids=PACKINGS)
def test_a_late_chunk_of_repetitive_text_counts_as_it_unpacks_before_any_is_read(tmp_path, monkeypatch, options):
    array, staging, sizes = (
        zarr.create_array({}, shape=(400,), chunks=(200,), dtype=str, **options),
        Staging(tmp_path),
        [],
    )
    array[:] = np.array(["a"] * 200 + ["bc" * 2_500] * 200, object)
    monkeypatch.setattr(staging, "require", lambda size, *_: sizes.append(size))
    assert next(Stored(array, "id", staging).vector())[0] == "a"
    assert 10**6 < max(sizes) < 10**7


def test_text_under_a_compressor_that_hides_its_size_is_refused(tmp_path):
    array = zarr.create_array({}, shape=(4,), dtype=str, zarr_format=2, compressors=numcodecs.Base64())
    array[:] = np.full(4, "a")
    with pytest.raises(InputError, match="compressor base64"):
        next(Stored(array, "id", Staging(tmp_path)).vector())
