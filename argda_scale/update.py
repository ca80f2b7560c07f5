"""From a fitted model and a batch to an ordinary job, whose source is the model's exemplars."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from argda_scale.class_scores import best_class
from argda_scale.domains import TARGET, Coded
from argda_scale.errors import InputError
from argda_scale.execution.executors import task_settings
from argda_scale.execution.samples import Draws
from argda_scale.io import sparse
from argda_scale.io.readers import Block, MemoryReader, Reader, RowSubset
from argda_scale.job import Job
from argda_scale.messages import doubt, listing
from argda_scale.model.drift import FEWEST_ROWS, Monitor
from argda_scale.model.fitted import Model
from argda_scale.model.prediction import Rows, classify, map_projected, warn_of_lacking_baseline
from argda_scale.model.registration import column_order, nearest_state, registered
from argda_scale.model.retention import Preview, UpdateJob
from argda_scale.model.storage import Saved
from argda_scale.preprocessing.baseline import check_baseline
from argda_scale.preprocessing.features import as_float, checked_rows
from argda_scale.preprocessing.inputs import make_job
from argda_scale.preprocessing.vectors import coded_domains

_SAMPLE_ROWS, _SAMPLE_VALUES = 2_048, 2**21


@dataclass(frozen=True)
class _ModelBefore:
    """A `Job.model_before`. The two tables translate between the model's numbers and the job's."""

    model: Model
    domains: np.ndarray  # the model's number for each of the job's domains
    classes: np.ndarray  # the job's number for each of the model's classes

    def __call__(self, block: Block, domain: np.ndarray | int) -> np.ndarray:
        return self.classes[classify(self.model, block, self.domains[domain])]


class Update:
    """The source that the model `before` offers to a batch, which is encoded as the model's rows are."""

    def __init__(self, before: Saved, batch: Reader, domains: Coded | None) -> None:
        assert before.exemplars is not None  # `inherited_settings` refuses a model without any
        self.before, self._batch, self._domains = before, batch, domains
        self._names = domains.names if domains else np.array([""])
        projection, draws = before.model.projection, Draws(0)
        rows = draws.sample("batch", len(batch), min(_SAMPLE_ROWS, max(64, _SAMPLE_VALUES // batch.row_values)))
        sample, codes = checked_rows(batch, rows), domains.codes[rows] if domains else np.zeros(len(rows), int)
        numbers = self._numbers_before(self._names[codes].tolist())
        with task_settings():
            self._preview = _preview(before, batch, sample, numbers)
            apart = self._preview.shifted and before.settings.get("standardize") == "domain"
            exemplars = nearest_state(before.exemplars, projection, sample, numbers, apart, draws.rng("state"))
            self._exemplars, self._used = registered(exemplars, projection, draws.rng("update"))
        self.n_anchors = int(self._exemplars.anchor[self._used].sum())
        self.source = RowSubset(MemoryReader(self._exemplars.rows), np.flatnonzero(self._used))
        self.source.name = "the model's memory"
        self.source.encoding = before.encoding and before.encoding | {"gaps": [], "domain_gaps": []}  # the first fit's
        self.source.counts = before.counts
        self.source.columns = tuple(before.feature_names) if before.feature_names else None

    def _numbers_before(self, names: Iterable[Any]) -> np.ndarray:
        """The model's number for each of these target domains. One that it has not seen is its target's pool."""
        numbers = self.before.domain_names.numbers(TARGET)
        numbers |= {str(name): number for name, number in numbers.items()}  # a file may spell an id as text
        return np.array([numbers.get(name, numbers.get(str(name), TARGET)) for name in names], np.int16)

    @property
    def labels(self) -> Coded:
        return Coded(self.before.classes, self._exemplars.labels[self._used])

    def job(self, params: Mapping[str, Any], labels: Coded, known: Any, baseline: Any = None, given: Any = None) -> Job:
        """The fit. `labels` are `self.labels`, perhaps as text. A `baseline` classifier gets the rows as `given`."""
        params, names, codes = by_label(params, labels.names), labels.names, labels.codes[:]
        own = self._own_settings(params, labels)
        data = self.source, names[codes], self._batch
        job = make_job(params | own, *data, known=known, named_domains=(None, self._domains))
        numbers = np.empty(len(names), np.int32)  # the job's for the model's classes, which all have rows in the source
        numbers[codes] = job.domains.labels[: len(labels)]
        if baseline is None:
            job = replace(job, model_before=self._as_baseline(job, numbers))
        else:
            job = replace(job, baseline=check_baseline(baseline, job.classes, names, job.target, given))
        _repeat_doubts(self.before, self._preview, len(job.domains.known))
        settings = job.settings | {name: params[name] for name in own}
        job = replace(job, method=replace(job.method, unknown=params["unknown"]), settings=settings)
        counts = np.array([np.bincount(numbers, each, len(job.classes)) for each in self._preview.counts])
        exemplars = replace(self._exemplars, labels=numbers[self._exemplars.labels])
        preview = self._preview._replace(counts=counts)
        return UpdateJob(**vars(job), before=self.before, exemplars=exemplars, preview=preview)

    def _own_settings(self, params: Mapping[str, Any], labels: Coded) -> dict[str, Any]:
        """The settings that hold for this batch alone. The new model records the user's."""
        own: dict[str, Any] = {}
        if str(params["unknown"]) in labels.texts and params["unknown"] == self.before.unknown:
            own["unknown"] = None  # known rows have made it a class, which `make_job` would refuse
        # A batch that has not moved needs no scaling of its own, and one that lacks a class would get a wrong one.
        if params["standardize"] == "domain" and not self._preview.shifted and len(self._names) == 1:
            own["standardize"] = "joint"
        return own

    def _as_baseline(self, job: Job, classes: np.ndarray) -> _ModelBefore:
        """The model before gets no vote in the panel: it is stale, and would hold the labels back."""
        warn_of_lacking_baseline(self.before, None)
        pools = ["", self._names.item(0) if len(self._names) == 1 else ""]  # a lone domain is the target's pool
        domains = self._numbers_before([*pools, *job.domains.domain_names.target])
        return _ModelBefore(self.before.model, domains, classes)


def _preview(before: Saved, batch: Reader, sample: Block, domains: np.ndarray) -> Preview:
    """What the model `before` makes of a `sample` of the batch, whose rows have these domain numbers."""
    model, reference, exemplars, n_classes = before.model, before.reference, before.exemplars, len(before.classes)
    assert reference is not None and exemplars is not None

    def scores(rows: Block) -> list[float]:
        """The drift scores of the features and the class priors: infinite if the fitted target is too small."""
        monitor = Monitor(before, MemoryReader(rows))
        monitor.add(0, rows, domains)
        changes = monitor.changes()
        return [change.score for change in changes] if changes else [0 if len(batch) < FEWEST_ROWS else np.inf] * 2

    (features, priors), scrambled = scores(sample), False
    if 1 < features < np.inf and not sparse.issparse(exemplars.rows):
        rows = as_float(sample, keep_sparse=False)
        order = column_order(exemplars.rows[exemplars.latest if exemplars.latest.any() else exemplars.anchor], rows)
        if scrambled := scores(rows[:, order])[0] < features / 2:
            moved = listing(map(batch.column_name, np.flatnonzero(order != np.arange(len(order)))))
            doubt(
                f"The batch is far more like the fitted target once its columns {moved} change places, so the model "
                "learns nothing from it; give the columns in the order of the fit."
            )
    said = map_projected(model, Rows(MemoryReader(sample), domains, 1), lambda rows: best_class(model.proba(rows)))
    counts = np.array([reference.class_counts(n_classes), np.bincount(said, minlength=n_classes)])
    small = len(batch) < np.clip(reference.counts.sum(), FEWEST_ROWS, _SAMPLE_ROWS // 2)
    return Preview(counts, features > 1, max(features, priors) > 1, scrambled, small)


def _repeat_doubts(before: Saved, preview: Preview, n_known: int) -> None:
    """Agreement with the model before is no good news while the doubts about that model stand."""
    doubtful = (before.assessment or {}).get("verdict") == "doubtful" and not before.inherited
    # A target of one class is doubted for that alone, which says nothing of the next batch.
    if doubtful and np.count_nonzero(preview.counts[0]) > 1 and not (preview.shifted or n_known):
        doubt("The batch is like the last, whose labels were doubtful; audit them, or give known labels.")
    if before.encoding and (suspects := [before.encoding["columns"][at] for at in before.encoding.get("suspects", ())]):
        doubt(f"The model's first fit found that these columns may leak the label: {listing(map(repr, suspects))}.")


def by_label(settings: Mapping[str, Any], classes: np.ndarray) -> dict[str, Any]:
    """The settings, with each list in class order as a dict, which stays right when known rows bring a class."""
    lists: dict[str, Any] = {name: settings.get(name) for name in ("class_prior", "class_weight")}
    return dict(settings) | {
        name: dict(zip(classes.tolist(), np.asarray(values).tolist(), strict=True))
        for name, values in lists.items()
        if not hasattr(values, "keys") and np.shape(values) == classes.shape
    }


def inherited_settings(saved: Saved, name: str = "This model") -> dict[str, Any]:
    """A model's settings for its next update. Class priors that were given held for its own target alone."""
    if saved.exemplars is None:
        raise InputError(
            f"{name} is from a release before 0.4.0, and has no memory of its classes to update from; "
            "fit it again from the source's rows."
        )
    return saved.settings | {"class_prior": None if saved.settings.get("class_prior") is None else "auto"}


def batch_domains(sample_domain: Any, batch: Reader) -> Coded | None:
    """The domain of each row of a batch, from names or from negative ids. One id of 0 or more names no domain."""
    if sample_domain is None or (isinstance(sample_domain, Real) and float(sample_domain) >= 0):
        return None
    if not (domains := coded_domains(sample_domain, batch)).is_text and domains.names.max() >= 0:
        raise InputError("sample_domain marks source rows, and an update takes none; give the batch negative ids.")
    return domains
