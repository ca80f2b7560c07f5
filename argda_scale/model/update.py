"""From a fitted model and a batch to an ordinary job, whose source is the model's exemplars."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import as_matrix
from argda_scale.domains import TARGET, Coded
from argda_scale.errors import InputError
from argda_scale.execution.samples import Draws
from argda_scale.execution.task_settings import task_settings
from argda_scale.io import sparse
from argda_scale.io.readers import MemoryReader, Reader, RowSubset
from argda_scale.job import Baseline, Job
from argda_scale.jobs import make_job
from argda_scale.model.exemplar_choice import UpdateJob
from argda_scale.model.prediction import Rows, map_projected
from argda_scale.model.registration import registered
from argda_scale.model.storage import Saved
from argda_scale.preprocessing.values import check_values
from argda_scale.preprocessing.vectors import check_vector, target_mask


class _Predictions(Reader):
    """A model's probabilities of a batch, computed when read, with its classes at these `places` among `n_classes`."""

    def __init__(self, saved: Saved, batch: Reader, domains: Coded | None, places: np.ndarray, n_classes: int) -> None:
        self._model, self._batch, self._places = saved.model, batch, places
        self.shape, self.dtype, self.chunk_rows = (len(batch), n_classes), np.dtype(np.float32), batch.chunk_rows
        # A domain that the model has not seen is taken for its target's pool.
        numbers = {str(name): number for name, number in saved.domain_names.numbers(TARGET).items()}
        self._domains = np.broadcast_to(np.int16(TARGET), len(batch))
        if domains and numbers:
            self._domains = np.array([numbers.get(name, TARGET) for name in domains.texts], np.int16)[domains.codes]

    def read(self, start: int, stop: int) -> np.ndarray:
        spread = np.zeros((stop - start, self.shape[1]), np.float32)
        for first, block in self._batch.blocks(start, stop):
            check_values(self._batch, first, block)  # here the row's number in the batch is known
            last = first + block.shape[0]
            proba = map_projected(
                self._model, Rows(MemoryReader(block), self._domains[first:last], 1), self._model.proba
            )
            proba = as_matrix(proba, len(self._places))
            spread[first - start : last - start, self._places] = proba.toarray() if sparse.issparse(proba) else proba
        return spread / spread.sum(axis=1, keepdims=True)


class Update:
    """The source that the model `before` offers to its next batch."""

    def __init__(self, before: Saved, name: str = "This model") -> None:
        if before.exemplars is None:
            raise InputError(
                f"{name} is from a release before 0.4.0, and has no memory of its classes to update from; "
                "fit it again from the source's rows."
            )
        with task_settings():
            self._exemplars, self._used = registered(before.exemplars, before.model.projection, Draws(0).rng("update"))
        self.before, self.n_anchors = replace(before, exemplars=None), int(self._exemplars.anchor[self._used].sum())
        self.source = RowSubset(MemoryReader(self._exemplars.rows), np.flatnonzero(self._used))
        self.source.name = "the model's memory"
        self.source.encoding = before.encoding and before.encoding | {"gaps": [], "domain_gaps": []}  # the first fit's
        self.source.counts = before.counts
        self.source.columns = tuple(before.feature_names) if before.feature_names else None

    @property
    def labels(self) -> Coded:
        return Coded(self.before.classes, self._exemplars.labels[self._used])

    @staticmethod
    def prior_by_label(prior: Any, classes: np.ndarray) -> dict[str, Any]:
        """The setting that keeps a list of priors right when known rows bring a class."""
        if np.ndim(prior) != 1 or len(prior) != len(classes):
            return {}
        return {"class_prior": dict(zip(classes.tolist(), np.asarray(prior).tolist(), strict=True))}

    def job(self, params: Mapping[str, Any], labels: Coded, batch: Reader, domains: Coded | None, known: Any) -> Job:
        """`labels` are `self.labels`, perhaps spelt as text. `batch` is encoded as the model's rows are."""
        unknown = params["unknown"]
        adopted = str(unknown) in labels.texts and unknown == self.before.unknown  # known rows made it a class
        job = make_job(
            {**params, "unknown": None if adopted else unknown},
            self.source,
            labels.names[labels.codes],
            batch,
            known=known,
            named_domains=(None, domains),
        )
        job = replace(job, method=replace(job.method, unknown=unknown), settings=job.settings | {"unknown": unknown})
        numbers = np.empty(len(labels.names), np.int32)  # every class has rows in the source
        numbers[labels.codes] = job.domains.labels[: len(labels)]
        exemplars = replace(self._exemplars, labels=numbers[self._exemplars.labels])
        baseline = _Predictions(self.before, batch, domains, numbers, len(job.classes))
        job = replace(
            job, baseline=Baseline(baseline, "the model before", votes=False)
        )  # stale, it would hold labels back
        return UpdateJob(**{part.name: getattr(job, part.name) for part in fields(job)}, exemplars=exemplars)


def batch_domains(sample_domain: Any, batch: Reader) -> Coded | None:
    """The domain of each row of a batch, from names or from ids."""
    if np.ndim(sample_domain) == 0:
        return None
    values = check_vector(sample_domain, "sample_domain", len(batch), batch.name)
    if values.dtype.kind in "OUT":
        return Coded.of(values.astype(str))
    if not target_mask(values, batch).all():
        raise InputError("sample_domain marks source rows, and an update takes none; give the batch negative ids.")
    return Coded.of(values)
