"""The table of waiting times, from given timings."""

from pathlib import Path

from bench.waiting import table


def test_ratios_are_of_medians_and_each_checkout_priors_the_graph():
    old, new = Path("old"), Path("new")
    found = {
        "two": {old: [(4, 0.9), (5, 0.9), (30, 0.9)], new: [(2, 0.8)] * 3},
        "one": {old: [(7, 0.9)], new: [(3.8, 0.8)]},
        "graph": {old: [(50, None)]},
    }
    lines = table([old, new], found).splitlines()
    assert lines[2].endswith("| 5.00 s (4.00 to 30.00), 90.0% right | 2.00 s (2.00 to 2.00), 80.0% right, 0.40 × |")
    assert lines[-2].endswith("| 0.1 | 0.04 |") and lines[-1].endswith("| 1.4 | 1.9 |")
