"""What differs between the domains."""

import numpy as np
import pytest
from scipy import sparse

from argda_scale.io.readers import MemoryReader
from argda_scale.report.digest import moments, shift_of
from tests.report.sample_fit import Clusters


def shift(source, target, names=None):
    sides = (moments(MemoryReader(rows), rows.shape[0]) for rows in (source, target))
    return shift_of("target", *sides, names)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_moved_mean_and_another_unit_are_named_first(form):
    source, target = np.random.default_rng(0).normal(size=(2, 1000, 30))
    target[:, 7] += 2
    target[:, 3] *= 100
    source[:, 5] = target[:, 5] = 0
    target[0, 5] = 1  # one row is no shift
    found = shift(form(source), form(target), tuple(f"f{column}" for column in range(30)))
    assert ([feature.name for feature in found.features[:2]], found.moved, found.rows) == (["f7", "f3"], 2, 1000)
    assert found.features[0].here == pytest.approx((target[:, 7].mean(), target[:, 7].std()))
    assert found.features[0].distance == pytest.approx(2, abs=0.15)


def test_constant_columns_and_large_offsets():
    source = np.c_[np.ones(50), np.ones(50), 1e12 + np.arange(50)]
    found = shift(source, source + np.array([0, 1, 0]))
    assert [(each.name, each.distance) for each in found.features] == [
        ("column 1", np.inf),
        ("column 0", 0),
        ("column 2", 0),
    ]
    assert found.features[2].source[1] == pytest.approx(np.arange(50).std())


def test_a_large_input_is_sampled_from_end_to_end():
    rows = Clusters(np.repeat([0, 1], 1_500_000), 4)
    found = moments(rows, len(rows))
    assert rows.rows_read == found.rows == 4096
    assert found.mean == pytest.approx([1.5, 1.5, 0.5, 0.5], abs=0.03)


@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("usual", [0, 1, 1e-9])
def test_a_level_of_five_rows_is_not_ranked(rows, usual):
    source, target = np.random.default_rng(0).normal(size=(2, rows, 3))
    target[:, 0] += 0.8
    source[:, 1:] = target[:, 1:] = usual
    source[:5, 1] = target[: rows // 2, 2] = 1 - usual
    found = shift(source, target, ("age", "rare", "common"))
    assert ([feature.name for feature in found.features], found.moved) == (["common", "age"], 2)
