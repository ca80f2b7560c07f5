"""From a fitted model and a batch to an ordinary job, whose source is the model's exemplars."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.basics.samples import Draws
from argda_scale.blocks.readers import MemoryReader, Reader, RowSubset
from argda_scale.blocks.task_settings import task_settings
from argda_scale.checks.jobs import make_job
from argda_scale.checks.vectors import check_vector, target_mask
from argda_scale.engine.job import Job
from argda_scale.engine.remembering import UpdateJob
from argda_scale.errors import InputError
from argda_scale.model.registration import registered
from argda_scale.model.storage import Saved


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
