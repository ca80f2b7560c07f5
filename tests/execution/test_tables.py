import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from argda_scale.errors import ScratchError
from argda_scale.execution.scratch import DiskTable
from argda_scale.io.adapters import as_reader
from argda_scale.io.readers import MappedReader, MemoryReader

VALUES = np.arange(230 * 3, dtype=np.float32).reshape(230, 3)


@pytest.fixture
def table(tmp_path):
    table = DiskTable(tmp_path / "table", VALUES.shape, np.float32, 64).create()
    table.write(128, VALUES[128:])
    table.write(0, VALUES[:128])
    return table


def test_a_disk_table_is_a_zarr_array_and_reads_across_chunks(table):
    np.testing.assert_array_equal(zarr.open_array(table.folder, mode="r")[:], VALUES)
    np.testing.assert_array_equal(table.read(60, 230), VALUES[60:])
    np.testing.assert_array_equal(table.take(np.array([0, 63, 64, 64, 229])), VALUES[[0, 63, 64, 64, 229]])
    assert table.intact(0, 230)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x" * 100)])
def test_a_lost_or_short_chunk_is_an_error_and_not_zeros(table, damage):
    damage(table.folder / "c.1.0")
    assert table.intact(0, 64) and not table.intact(60, 70)
    with pytest.raises(ScratchError, match=r"c\.1\.0"):
        table.read(0, 230)


class Counting(MemoryReader):
    def read(self, start, stop):
        self.reads.append((start, stop))
        return super().read(start, stop)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 230), st.integers(0, 230), st.integers(1, 100), st.integers(1, 300))
def test_blocks_do_not_depend_on_the_chunks_and_decode_each_once(start, stop, step, chunk_rows):
    source = Counting(VALUES)
    source.chunk_rows, source.reads = chunk_rows, []
    blocks = list(source.blocks(start, stop, step))
    assert [first for first, _ in blocks] == list(range(start, stop, step))
    for first, block in blocks:
        np.testing.assert_array_equal(block, VALUES[first : min(first + step, stop)])
    decoded = [chunk for low, high in source.reads for chunk in range(low // chunk_rows, -(-high // chunk_rows))]
    assert len(decoded) == len(set(decoded))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[7::3, 1:], lambda a: a[::-1]])
def test_views_of_a_memmap_are_read_by_path(tmp_path, view):
    values = np.arange(40 * 50.0).reshape(40, 50)
    np.save(tmp_path / "x.npy", values)
    source = as_reader(view(np.load(tmp_path / "x.npy", mmap_mode="r")))
    assert isinstance(source, MappedReader)
    np.testing.assert_array_equal(source.read(2, 9), view(values)[2:9])
