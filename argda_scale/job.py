"""A checked job: its data, its settings and what its caller needs besides."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.layout import Layout
from argda_scale.io.readers import Block, Reader, RowSubset, Stacked
from argda_scale.settings import Method, Resources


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
    baseline: Reader | None = None  # the probabilities of the user's own model, target rows × classes
    # The baseline of an update that is given none: class numbers, from input rows and their domain numbers.
    model_before: Callable[[Block, Any], np.ndarray] | None = None
    embeds: bool = False  # whether the result holds the embedding of every row
    keeps_proba: bool = True  # or else only each row's two likeliest classes, as top-k scores
    keeps_results: bool = True  # whether the caller wants the result in RAM, if there is room, and not as files

    @property
    def own_source(self) -> Reader:
        """The source without the copies of known rows."""
        return self.source.upper if isinstance(self.source, Stacked) and len(self.domains.copies) else self.source

    def with_rows(self, source: Reader, target: Reader) -> Self:
        """The job on these rows, with the copies of the known rows added to the source."""
        known = self.domains.known
        return replace(self, source=Stacked(source, RowSubset(target, known)) if len(known) else source, target=target)

    @property
    def class_weights(self) -> np.ndarray | None:
        if (weights := self.method.class_weight) is None:
            return None
        return np.array(1 / self.domains.source_priors if weights == "balanced" else weights, np.float32)

    @property
    def layout(self) -> Layout:
        readers = (self.source, self.target)
        row_values = max(reader.row_values for reader in readers if len(reader))
        sparse = any(reader.nnz is not None for reader in readers)
        shape = (self.domains.n_source, self.domains.n_target, self.source.shape[1], len(self.classes))
        given = len(self.domains.domain_names.sides), len(self.domains.known), self.baseline is not None
        return Layout(*shape, row_values, sparse, self.method, *given)
