"""MATLAB and svmlight files with what their own tools put in them."""

import struct
import zlib

import dask.array as da
import numpy as np
import pytest
from scipy import io, sparse

from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.machine import resident_bytes
from argda_scale.io.adapters import as_reader
from argda_scale.io.formats import base
from tests.io.reading import X, Y, read


def element(kind, content):
    if 0 < len(content) <= 4:
        return struct.pack("<HH", kind, len(content)) + content.ljust(4, b"\0")
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def opaque(name, matlab_class, compressed):
    """As MATLAB saves a string or a table: three names, and a handle into the file's hidden workspace."""
    handle = [(6, struct.pack("<II", 13, 0)), (5, struct.pack("<ii", 6, 1)), (1, b""), (6, bytes(24))]
    parts = [(6, struct.pack("<II", 17, 0)), (1, name), (1, b"MCOS"), (1, matlab_class)]
    parts.append((14, b"".join(element(*part) for part in handle)))
    whole = element(14, b"".join(element(*part) for part in parts))
    return struct.pack("<II", 15, len(packed := zlib.compress(whole))) + packed if compressed else whole


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_objects_beside_the_data(tmp_path, compressed):
    path = tmp_path / "a.mat"
    io.savemat(path, {"fts": X, "y": np.array(Y)}, do_compression=compressed)
    plain = path.read_bytes()
    before, after = opaque(b"note", b"string", compressed), opaque(b"recorded", b"datetime", compressed)
    path.write_bytes(plain[:128] + before + after + plain[128:] + opaque(b"T", b"table", compressed))
    source, _ = read(path)
    np.testing.assert_array_equal(source.X, X)
    assert source.y == Y
    with pytest.raises(InputError, match=r"no array 'note'.*string, categorical or table, which only MATLAB reads"):
        read(path, labels="note")


@pytest.mark.parametrize(
    "text",
    [
        "1 0:1E-3 1:2\n2 1:1E+1\n",
        "1 0:1.E-3 1:2.\r\n2 1:10\r\n",
        "\ufeff1 0:.001 1:2\n2 1:10 # the last",
        "1.0E0\t0:1e-3\t1:2\n2.0E0\t1:10\n",
        "  +1 0:0.001 1:2 \n  +2 1:10 \n",
    ],
)
@pytest.mark.parametrize("block", [3, 2**22])
def test_svmlight_in_a_txt(tmp_path, monkeypatch, text, block):
    monkeypatch.setattr(base, "_LINE_BYTES", block)
    (tmp_path / "a.txt").write_bytes(text.encode())
    np.save(tmp_path / "t.npy", X[:, :2])
    source, _ = read(tmp_path / "a.txt", tmp_path / "t.npy")
    assert (source.X.tolist(), source.y) == ([[0.001, 2], [0, 10]], [1, 2])


def test_an_endless_svmlight_line_is_refused(tmp_path):
    (tmp_path / "a.svm").write_bytes(b"1 0:1\n" + b"1 0:1 1:1\r" * 10**6)
    with pytest.raises(BudgetError, match=r"line 2 of .*a\.svm"):
        read(tmp_path / "a.svm", budget=resident_bytes() + 10**7)


def test_sparse_dask_chunks_stay_sparse():
    matrix = sparse.random_array((50, 9), density=0.2, rng=0, format="csr")
    dense = da.from_array(matrix.toarray(), chunks=(7, 4))
    reader = as_reader(dense.map_blocks(sparse.coo_array, meta=sparse.csr_matrix((1, 1))))
    assert reader.nnz == matrix.nnz
    for start, stop in ((0, 0), (3, 5), (6, 29), (0, 50)):
        np.testing.assert_array_equal(reader.read(start, stop).toarray(), matrix[start:stop].toarray())
