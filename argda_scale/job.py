"""A checked job: its data, its settings and what its caller needs besides."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.layout import Layout
from argda_scale.io.readers import Reader
from argda_scale.settings import Method, Resources


class Baseline(NamedTuple):
    """A model that the user already has, which takes the plain members' place in every comparison."""

    proba: Reader  # target rows × classes
    name: str = "your model"
    votes: bool = True  # whether it is a member of the panel too


@dataclass(frozen=True)
class Job:
    source: Reader  # with a copy of each known target row at its end
    target: Reader
    domains: Domains
    classes: np.ndarray
    method: Method
    resources: Resources
    settings: dict[str, Any]  # as a saved model records them
    output_bytes: int = 0  # memory that the caller needs while it has the result
    output_disk: int = 0
    baseline: Baseline | None = None

    @property
    def source_labels(self) -> np.ndarray:
        return self.domains.labels

    @property
    def layout(self) -> Layout:
        readers = (self.source, self.target)
        row_values = max(reader.row_values for reader in readers if len(reader))
        sparse = any(reader.nnz is not None for reader in readers)
        shape = (self.domains.n_source, self.domains.n_target, self.source.shape[1], len(self.classes))
        given = len(self.domains.domain_names.sides), bool(len(self.domains.known)), self.baseline is not None
        return Layout(*shape, row_values, sparse, self.method.sizes, *given)
