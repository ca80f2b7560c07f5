"""A model's bounded memory of each class: the input rows that an update takes as its source."""

from dataclasses import dataclass

import numpy as np

from argda_scale.io import sparse
from argda_scale.io.readers import Block

PREFIX = "exemplar_"  # of their arrays in a saved model
_CSR_PARTS = ("data", "indices", "indptr")
_MOST_ANCHORS, _MOST_RECENT, _ROWS_A_CLASS = 8_192, 2_048, 16
_ANCHOR_BYTES, _RECENT_BYTES = 2**25, 2**24


@dataclass(frozen=True)
class Exemplars:
    """Anchors have true labels. The others are recent target rows, with the model's. Each kind is newest first."""

    rows: Block  # encoded but not scaled, so that a later batch need not lie in this fit's PCA space
    labels: np.ndarray  # class numbers
    anchor: np.ndarray
    latest: np.ndarray  # whether the row is of the fitted target
    cosines: np.ndarray  # 2: how alike the anchors' class means and the first target's were; NaN until that is needed

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {name: getattr(self.rows, name) for name in _CSR_PARTS} if sparse.issparse(self.rows) else {}
        parts = parts or {"rows": self.rows}
        parts |= {"labels": self.labels, "anchor": self.anchor, "latest": self.latest, "cosines": self.cosines}
        return {PREFIX + name: values for name, values in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], n_features: int) -> "Exemplars | None":
        own = {name.removeprefix(PREFIX): values for name, values in arrays.items() if name.startswith(PREFIX)}
        if not own:
            return None
        rows: Block = own.get("rows")
        if rows is None:
            rows = sparse.csr_array(tuple(own[name] for name in _CSR_PARTS), (len(own["labels"]), n_features))
            rows.check_format()  # SciPy's kernels trust the indices
        return cls(rows, own["labels"], own["anchor"], own["latest"], own["cosines"])


def most_exemplars(n_classes: int, row_bytes: int = 1) -> tuple[int, int]:
    """The anchors and the recent rows that a model may hold. Every class has an anchor, however wide the rows."""
    anchors = min(max(_MOST_ANCHORS, _ROWS_A_CLASS * n_classes), _ANCHOR_BYTES // row_bytes)
    return max(anchors, n_classes), min(max(_MOST_RECENT, _ROWS_A_CLASS * n_classes), _RECENT_BYTES // row_bytes)
