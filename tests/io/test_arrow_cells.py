"""Cells as Arrow arrays."""

import pyarrow as pa

from argda_scale.io.formats.arrow_cells import without_blanks


def test_a_slice_of_text_keeps_its_values_when_blanks_become_null():
    assert without_blanks(pa.array(["1", "22", "", "4444", "5"])[1:]).to_pylist() == ["22", None, "4444", "5"]
