"""The embedded rows and class scores that a model keeps, to label new rows by their nearest."""

import numpy as np

from argda_scale.class_scores import DENSE_CLASSES, one_hot, score_form, slots_for
from argda_scale.domains import Domains
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Reader, cut
from argda_scale.method.graph import bandwidth
from argda_scale.method.labelling.readout import proportions
from argda_scale.model.storage import most_kept
from argda_scale.neighbors.ivf import partition
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.scan import bucket, scan_all

_BANDWIDTH_ROWS = 1_024
_KEPT_VALUES = 2**23  # and twice that with top-k scores, whose classes need more rows


def _most_rows(layout: Layout) -> tuple[int, int]:
    """Of the source, and of the target."""
    values = _KEPT_VALUES * (2 if slots_for(layout.n_classes) else 1) // max(layout.score_values, layout.components)
    source, target = most_kept(layout.n_classes)
    return max(min(source, values), layout.n_classes), min(target, values)


def kept_bytes(layout: Layout) -> int:
    return min(layout.n, sum(_most_rows(layout))) * 4 * (layout.score_values + layout.components)


def keep_rows(
    draws: Draws, layout: Layout, domains: Domains, embedded: Reader, scores: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A one-hot sample of each source class and a larger one of the target: rows, scores and inverted lists."""
    most_sources, most = _most_rows(layout)
    most_sources = most if scores is None else most_sources
    members, offsets = bucket(domains.labels[:, None], domains.n_classes)
    by_class = [
        rows[draws.sample(f"kept class {label}", len(rows), max(1, most_sources // domains.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = draws.sample("kept target", domains.n_target, most)
    rows = [
        embedded.take(wanted[start:stop])
        for wanted in (from_source, domains.target_rows(from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    width, dtype = score_form(domains.n_classes)
    kept = [one_hot(domains.labels[from_source], np.empty((0, width), dtype))]
    kept += [] if scores is None else [proportions(scores[from_target])]
    joined = np.concatenate(rows)
    # Thousands of classes leave no few dimensions for lists to follow.
    return joined, np.concatenate(kept), None if domains.n_classes > DENSE_CLASSES else partition(joined)


def kept_bandwidth(draws: Draws, rows: np.ndarray, k: int) -> float:
    """The graph's bandwidth as the kept rows give it, for a fit that built no graph."""
    own = draws.sample("bandwidth", len(rows), _BANDWIDTH_ROWS).astype(np.int32)
    return bandwidth(scan_all(rows[own], rows, k, own), NEGLIGIBLE * float(np.square(rows[own]).sum(axis=1).mean()))
