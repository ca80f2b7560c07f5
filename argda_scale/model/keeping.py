"""The bounded sample of fitted rows from which a model labels unseen ones."""

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.spans import cut
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.readers import Reader
from argda_scale.labelling.labeller import Labelling
from argda_scale.labelling.readout import shares
from argda_scale.neighbors.scan import bucket

KEPT_TARGET_ROWS, KEPT_SOURCE_ROWS, KEPT_VALUES = 50_000, 5_000, 2**23


def _most_rows(layout: Layout) -> int:
    return min(KEPT_TARGET_ROWS, KEPT_VALUES // max(layout.n_classes, layout.components))


def kept_bytes(layout: Layout) -> int:
    return min(layout.n, _most_rows(layout) + KEPT_SOURCE_ROWS) * 8 * (layout.n_classes + layout.components)


def keep_rows(
    draws: Draws, layout: Layout, domains: Domains, embedded: Reader, last: Labelling | None
) -> tuple[np.ndarray, np.ndarray]:
    """Embedded rows and their class scores: a one-hot sample of every source class, and a larger one of the target."""
    most = _most_rows(layout)
    room = min(KEPT_SOURCE_ROWS, most) if last else most
    members, offsets = bucket(domains.labels[:, None], domains.n_classes)
    by_class = [
        rows[draws.sample(f"kept class {label}", len(rows), max(1, room // domains.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = draws.sample("kept target", domains.n_target, most)
    rows = [
        embedded.take(wanted[start:stop])
        for wanted in (from_source, domains.target_rows(from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    scores = [np.eye(domains.n_classes, dtype=np.float32)[domains.labels[from_source]]]
    if last:
        places = np.flatnonzero(np.isin(last.order, from_target, kind="table"))
        scores.append(shares(last.scores.take(places))[np.argsort(last.order[places])])
    return np.concatenate(rows), np.concatenate(scores)
