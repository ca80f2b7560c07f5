"""`argda update`: a saved model and a batch, made ready to run in the place of a source and a target."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from argda_scale.cli.assignment import Assignment, parameters_with, read_known, settled
from argda_scale.cli.request import Request
from argda_scale.errors import InputError
from argda_scale.io.staging import Staging
from argda_scale.job import Job
from argda_scale.model.storage import read_model
from argda_scale.model.update import Update
from argda_scale.preprocessing.loading import Loaded, read_new
from argda_scale.preprocessing.values import warn_of_counts
from argda_scale.report.progress import Watch
from argda_scale.settings import Parameters


@dataclass(frozen=True, kw_only=True)
class UpdateAssignment(Assignment):
    update: Update

    def bare_job(self) -> Job:
        params, batch = vars(self.parameters), self.target
        return self.update.job(params, self.labels, batch.features, batch.domains, self.known or None)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"n_anchors": self.update.n_anchors}


@contextmanager
def open_update(watch: Watch, request: Request, out: Path, staging: Staging, work: Path) -> Iterator[Assignment]:
    """As `open_assignment`, for a request whose source is a model. The batch is read as `argda predict` reads it."""
    path, hints = request.source, request.hints
    if not request.target:
        raise InputError("Name the model and the file to label: argda update MODEL BATCH ...")
    update = Update(
        read_model(path, lambda size: staging.require(3 * size, f"Updating {path}", "fit with a smaller --max-rank")),
        path,
    )
    before = update.before
    inherited = {name: value for name, value in before.settings.items() if name in vars(Parameters())}
    parameters = parameters_with(inherited | request.settings | {"work_dir": str(work)})
    found = replace(hints, domain=hints.domain or (before.domain_column or {}).get("name"))
    with read_new(request.target, found, staging, before.n_features, before.feature_names, before.encoding) as batch:
        if hints.domain and batch.domains is None:
            raise InputError(f"{request.target} has no column or array {hints.domain!r}; correct --domain.")
        warn_of_counts(batch.features, before.counts)
        request = replace(request, hints=found if batch.domains else hints, settings=inherited | request.settings)
        memory = Loaded(update.source, update.labels, None, batch.labels_from)
        labels, known = read_known(request, memory, batch, staging)
        assignment = UpdateAssignment(request, parameters, memory, batch, staging, out, labels, known, update=update)
        settled(watch, assignment)
        vars(parameters).update(update.prior_by_label(parameters.class_prior, labels.names))
        yield assignment
