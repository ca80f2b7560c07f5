import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from argda_scale.synthetic import Generator


def test_any_range_gives_the_same_rows():
    whole, part = Generator().rows("target", 0, 9_000), Generator().rows("target", 4_000, 8_200)
    for expected, found in zip(whole, part, strict=True):
        np.testing.assert_array_equal(found, expected[4_000:8_200])


def test_the_shift_costs_nearest_neighbours_a_fifth_to_a_half():
    generator = Generator()
    classifier = KNeighborsClassifier(1).fit(*generator.rows("source", 0, 10_000))
    assert classifier.score(*generator.rows("source", 10_000, 11_000)) > 0.9
    assert 0.5 < classifier.score(*generator.rows("target", 0, 2_000)) < 0.8
