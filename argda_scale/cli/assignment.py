"""A request made ready to plan or run: its parameters, its rows, and what its files add to the plan."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.class_scores import DENSE_CLASSES, SLOTS
from argda_scale.cli.baseline import read_baseline
from argda_scale.cli.label_files import Marking, read_marked
from argda_scale.cli.options import SETTINGS
from argda_scale.cli.request import Request, check_settings
from argda_scale.domains import Coded
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.layout import Layout
from argda_scale.execution.machine import existing_parent, format_size, is_in_ram
from argda_scale.execution.plan import Plan
from argda_scale.io.label_tables import WRITING_BYTES
from argda_scale.io.labels import class_key, positions_in
from argda_scale.io.readers import Reader
from argda_scale.io.record import plain
from argda_scale.io.row_names import RowNames
from argda_scale.io.staging import Staging
from argda_scale.jobs import make_job
from argda_scale.messages import listing, warn
from argda_scale.parameters import method_of
from argda_scale.pipeline import Job
from argda_scale.preprocessing.loading import Loaded, read_domains
from argda_scale.report.digest import ANSWER_BYTES, with_memory_for_digest
from argda_scale.report.document import CLASS_BYTES, REPORT_BYTES
from argda_scale.report.progress import Watch
from argda_scale.report.tallies import sum_by
from argda_scale.settings import Parameters


@dataclass(frozen=True)
class Assignment:
    request: Request
    parameters: Parameters
    source: Loaded
    target: Loaded
    staging: Staging
    out: Path
    labels: Coded  # the source's
    known: dict[int, Any]
    baseline: Reader | None = None  # the user's own model's probabilities for the target

    @property
    def classes(self) -> np.ndarray:
        """The source's, and any that only known rows have."""
        return np.array(sorted({*self.labels.names.tolist(), *self.known.values()}))

    def data(self) -> tuple[Any, np.ndarray, Any]:
        """What a fit is given. The target's labels are not part of it."""
        return self.source.features, self.labels.values(), self.target.features

    def bare_job(self) -> Job:
        params, named = vars(self.parameters), (self.source.domains, self.target.domains)
        return make_job(params, *self.data(), known=self.known or None, named_domains=named, baseline=self.baseline)

    def job(self) -> Job:
        """With what the outputs add to its plan."""
        import_module("pandas")  # which Arrow loads at its first conversion
        if "parquet" in self.request.outputs:
            import_module("pyarrow.parquet")  # the writer would load it late, and the plan must count it
        job = replace(self.bare_job(), **self.extra_needs())  # type: ignore[arg-type]
        return with_memory_for_digest(job) if "report" in self.request.outputs else job

    def output_costs(self) -> dict[str, int]:
        """The memory and the disk that writing the result takes. Files on tmpfs are memory too."""
        outputs, classes = self.request.outputs, self.classes
        (n_source, width), n_target, n_classes = self.source.features.shape, len(self.target.features), len(classes)
        name_bytes = max(len(str(name).encode()) for name in (*classes, self.parameters.unknown))
        table = n_target * (2 * name_bytes + 40 + (self.target.ids.longest if self.target.ids else 0))
        disk = table * (2 + ("parquet" in outputs))  # result.zarr holds the same as labels.csv
        if "proba" in outputs:
            disk += 4 * n_target * (n_classes if n_classes <= DENSE_CLASSES else 2 * SLOTS)
        if "embeddings" in outputs:
            method = method_of(vars(self.parameters), classes)
            layout = Layout(n_source, n_target, width, n_classes, width, False, method.sizes)
            disk += 4 * layout.n * layout.components
        memory = WRITING_BYTES
        if "report" in outputs:
            memory = max(memory, REPORT_BYTES + CLASS_BYTES * n_classes + (8 * n_target if self.target.labels else 0))
        memory += ANSWER_BYTES * n_target * (self.parameters.unknown is not None)
        memory += self.staging.size * self.staging.in_ram + disk * is_in_ram(self.out)
        return {"output_bytes": memory, "output_disk": disk}

    def extra_needs(self) -> dict[str, int]:
        """`output_costs` for the plan, which knows only the work folder's disk. OUT's is checked here."""
        costs, out = self.output_costs(), existing_parent(self.out)
        if out.stat().st_dev == existing_parent(Path(self.parameters.work_dir or out)).stat().st_dev:
            return costs
        if costs["output_disk"] > (free := shutil.disk_usage(out).free):
            raise BudgetError(
                f"The result needs {format_size(costs['output_disk'])} of disk in {self.out}, and {format_size(free)} "
                "is free; free some, or write less with --outputs."
            )
        return costs | {"output_disk": 0}

    def describe(self) -> dict[str, Any]:
        """The data's sizes, for a record."""
        return {
            "n_source": len(self.source.features),
            "n_target": len(self.target.features),
            "n_features": self.source.features.shape[1],
            "classes": self.classes.tolist(),
            "labels_from": self.source.labels_from,
            "columns": self.source.describe_columns(),
            "genes": self.target.genes,
            "n_known": len(self.known),
            "domains": self.request.hints.domain and {"source": _sizes(self.source), "target": _sizes(self.target)},
        }

    def describe_settings(self) -> dict[str, Any]:
        """Those that a flag can set, with the work folder as the user gave it."""
        settings = {name: value for name, value in vars(self.parameters).items() if name in SETTINGS}
        return plain(settings | {"work_dir": self.request.settings.get("work_dir")})

    def describe_plan(self, plan: Plan) -> dict[str, Any]:
        """The fit's plan, with what reading the files took."""
        loading = self.staging.peak
        return asdict(plan) | {
            "peak": max(plan.peak, loading),
            "smallest": max(plan.smallest, loading),
            "input_copies": self.staging.size,
            "output_disk": self.output_costs()["output_disk"],
        }


def _sizes(rows: Loaded) -> dict[str, int]:
    """The rows of each domain. Empty for a file that lacks the column."""
    if rows.domains is None:
        return {}
    sizes = sum_by(rows.domains.codes, len(rows.domains.names))
    return dict(zip(rows.domains.texts, sizes.tolist(), strict=True))


def parameters_with(settings: dict[str, Any]) -> Parameters:
    """They are checked before any file is read."""
    if unknown := settings.keys() - vars(Parameters()).keys():  # only a run.json can name one
        raise InputError(f"This argda has no setting {listing(sorted(unknown))}; upgrade argda-scale.")
    check_settings(settings)
    return Parameters(**settings)


def _priors_by_class(priors: dict[str, float], classes: np.ndarray) -> dict[Any, float]:
    """--class-prior's names are text, and the classes may be numbers."""
    positions = positions_in(np.array(list(priors)), classes)
    if unknown := [name for name, position in zip(priors, positions, strict=True) if position < 0]:
        raise InputError(
            f"--class-prior names {listing(unknown)}, but the source's classes are "
            f"{listing(map(str, classes))}; use those."
        )
    return dict(zip(classes[positions].tolist(), priors.values(), strict=True))


@contextmanager
def open_assignment(watch: Watch, request: Request, out: Path, staging: Staging, work: Path) -> Iterator[Assignment]:
    """Read the files. The fit will keep its scratch and checkpoints under `work`."""
    parameters = parameters_with(request.settings | {"work_dir": str(work)})
    files = read_domains(request.source, request.target, request.hints, staging, parameters.standardize)
    with files as (source, target):
        assignment = Assignment(
            request, parameters, source, target, staging, out, *read_known(request, source, target, staging)
        )
        if path := request.baseline:
            classes, names = assignment.classes, RowNames.of(target)
            baseline = read_baseline(path, classes, assignment.labels.names, names, request.hints, staging)
            assignment = replace(assignment, baseline=baseline)
        yield settled(watch, assignment)


def settled(watch: Watch, assignment: Assignment) -> Assignment:
    """Read the settings that name classes, now that those are known."""
    given = assignment.parameters
    if isinstance(given.class_prior, dict):
        given.class_prior = _priors_by_class(given.class_prior, assignment.classes)
    if isinstance(given.unknown, str) and assignment.labels.names.dtype.kind in "iuf":
        number = class_key(given.unknown)  # as --unknown -1 is meant, among classes that are numbers
        given.unknown = number if type(number) is int else given.unknown
    watch.expect_rounds(given.max_iter)
    pa.default_memory_pool().release_unused()
    return assignment


def read_known(request: Request, source: Loaded, target: Loaded, staging: Staging) -> tuple[Coded, dict[int, Any]]:
    """The source's labels, as text if a new class is a word among numbers, and the known labels by target row."""
    labels, paths = source.labels, request.hints.known or []
    assert labels is not None
    # These flags describe the data, unless only the known file is of a kind that could need them.
    alone = not {Path(path).suffix for path in paths} & {Path(path).suffix for path in request.data_files()}
    hints = replace(request.hints, separator=None, decimal=None, sheet=request.hints.sheet if alone else None)
    classes = labels.names.tolist()
    known = read_marked(paths, Marking(RowNames.of(target), classes, source.labels_from), hints, staging)
    if not (new := sorted(set(known.values()).difference(classes))):
        return labels, known
    if strange := [label for label in new if label != str(request.settings.get("unknown"))]:
        warn(
            f"--known has labels that the source lacks, and each becomes a class: {listing(strange)}. "
            f"If one is a slip of the keys, correct it; the source's are {listing(map(str, classes))}."
        )
    numbers = {label: class_key(label) for label in new}
    if labels.names.dtype.kind in "iu" and all(type(number) is int for number in numbers.values()):
        return labels, {row: numbers.get(label, label) for row, label in known.items()}
    return Coded(np.array(labels.texts), labels.codes), {row: str(label) for row, label in known.items()}
