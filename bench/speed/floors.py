"""How far each stage is from this machine's limits: its time against that of its main arithmetic or traffic alone."""

from collections import defaultdict
from contextlib import contextmanager
from threading import Lock
from unittest.mock import patch

import numpy as np

from argda_scale import ARGDA
from argda_scale.method.propagation import batches
from argda_scale.neighbors import centres, scan

_EDGES = 6  # in the lower triangle, for each row of a graph of 8 neighbours
_SWEEP_PASSES = 5  # over a vector in a sweep: the seeds, and both halves of a pair, read and written


@contextmanager
def counting():
    """Give a `progress` function for a fit, and the multiply-adds of its distances by stage, counted as it runs."""
    stage, counts, lock = [""], defaultdict(int), Lock()
    scan_inverted_lists, choose = scan.scan_inverted_lists, centres.choose

    def count(pairs, queries):
        with lock:
            counts[stage[0]] += int(pairs) * queries.shape[1]

    def probed(queries, lengths, own, members, first, last, rows, bounds, *rest):
        count((last - first) @ np.diff(bounds), queries)
        scan_inverted_lists(queries, lengths, own, members, first, last, rows, bounds, *rest)

    def chosen(queries, families, starts, *rest):
        count(np.append(np.diff(starts), 0)[families].sum() * centres.PANEL, queries)
        choose(queries, families, starts, *rest)

    def progress(name, *_):
        stage[0] = name

    with (
        patch.object(scan, "scan_inverted_lists", probed),
        patch.object(centres, "choose", chosen),
    ):
        yield progress, counts


def work_of(trial):
    """Each stage's multiply-adds (a float64 one counts twice), or the bytes that it moves. `n` is the core's."""
    shape, steps = trial["shape"], trial["steps_by_round"]
    n, targets, width, rank, classes = (shape[key] for key in ("n", "targets", "features", "rank", "classes"))
    rounds, k, compared = len(steps), ARGDA().n_neighbors, defaultdict(int, trial["compared"])
    products = {
        **compared,
        "axes": shape["covariance_rows"] * width**2,
        "project": n * rank * (width + rank),
        "index": compared["index"] + rounds * n * rank * shape["dims"],
        "shards": compared["shards"] + shape["sharded_rows"] * rank * (width + shape["dims"]),
    }
    traffic = {
        "survey": shape["input_bytes"],
        "solve": rounds * n * rank * 4,
        "graph": rounds * n * 8 * (2 * k + 2 * _EDGES),
        "propagate": sum(steps) * n * (len(batches(classes)) * 8 * _EDGES + 4 * classes * _SWEEP_PASSES),
        "balance": rounds * targets * classes * 8,
    }
    return products, traffic


def stage_lines(trial, machine):
    """For a fit on 2 threads."""
    total = sum(trial["stages"].values())
    limits = (("matrix products", machine["multiply_adds_per_second"][1]), ("memory", machine["bytes_per_second"][1]))
    for (limit, rate), work in zip(limits, work_of(trial), strict=True):
        for stage, amount in work.items():
            if stage not in trial["stages"]:
                continue
            seconds = trial["stages"][stage]
            reached = amount / rate / seconds
            yield f"{stage}: {seconds:.2f} s, {seconds / total:.0%} of the fit, {reached:.0%} of the rate of {limit}"
