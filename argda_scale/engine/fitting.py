"""Run one fit from validated input: plan it, open its scratch and workers, and hand over the result."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from argda_scale import __version__
from argda_scale.basics.settings import Method, Resources
from argda_scale.blocks import machine
from argda_scale.blocks.executors import Cluster, Executor, Threads, task_settings
from argda_scale.blocks.footprint import Reading
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.plan import Host, Plan, make_plan
from argda_scale.blocks.reach import reachable
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.scratch import Scratch
from argda_scale.blocks.workspace import Progress, Workspace
from argda_scale.engine.doubts import warn_of_gaps, warn_of_result
from argda_scale.engine.loop import Record, alternate
from argda_scale.engine.results import Fit, collect
from argda_scale.neighbors.scan_kernels import scan_cells
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.scaling import warn_of_mixed_units
from argda_scale.preparation.survey import survey
from argda_scale.preparation.working import WorkingSpace, prepare

logger = logging.getLogger(__name__)
_SHARE_OF_FREE = 0.8


@dataclass(frozen=True)
class Job:
    source: Reader
    source_labels: np.ndarray  # class numbers, int32
    target: Reader
    classes: np.ndarray
    method: Method
    resources: Resources
    settings: dict[str, Any]  # as a saved model records them
    output_bytes: int = 0  # memory that the caller needs while it has the result
    output_disk: int = 0

    @property
    def layout(self) -> Layout:
        domains = (self.source, self.target)
        row_values = max(domain.row_values for domain in domains if len(domain))
        sparse = any(domain.nnz is not None for domain in domains)
        shape = (len(self.source), len(self.target), self.source.shape[1], len(self.classes))
        return Layout(*shape, row_values, sparse, self.method)


def memory_budget(memory: int | None) -> int:
    """The budget given, or else what the process holds and most of what is free."""
    return memory or machine.resident_bytes() + int(_SHARE_OF_FREE * machine.free_bytes())


def plan_job(job: Job, worker_threads: int = 1) -> Plan:
    """Measure the host and plan the job on it. Raises `BudgetError` if it cannot fit."""
    layout, resources, domains = job.layout, job.resources, (job.source, job.target)
    folder, cluster = Path(resources.work_dir or tempfile.gettempdir()), resources.scheduler is not None
    row_bytes = [each.row_values * (each.dtype.itemsize + 8 * (each.nnz is not None)) for each in domains]
    reads = [
        each.decode_bytes + size * min(len(each), 2 * layout.step + each.chunk_rows)
        for each, size in zip(domains, row_bytes, strict=True)
    ]
    copies = sum(size * len(each) for each, size in zip(domains, row_bytes, strict=True) if not each.portable)
    machine.release_freed_memory()
    host = Host(
        budget=memory_budget(resources.memory),
        resident=machine.resident_bytes(),
        threads=worker_threads if cluster else resources.n_jobs,
        free_disk=shutil.disk_usage(machine.existing_parent(folder)).free + _reusable_bytes(resources),
        compiler_loaded=bool(getattr(scan_cells, "signatures", ())) and not cluster,
        resumable=resources.work_dir is not None,
        scratch_in_ram=machine.is_in_ram(folder),
        cluster=cluster,
        other_disk=job.output_disk + copies * cluster,
    )
    return make_plan(layout, Reading(max(reads), job.output_bytes + len(job.target) * job.classes.itemsize), host)


def _reusable_bytes(resources: Resources) -> int:
    """The disk that a killed run's scratch holds, which this one reuses or frees."""
    files = Scratch(resources.work_dir).root.rglob("c.*") if resources.work_dir else ()
    return sum(path.stat().st_size for path in files if path.exists())


@contextmanager
def run_job(job: Job, progress: Progress | None = None) -> Iterator[Fit]:
    """Fit. The checkpoints stay until the caller is done with the result, and after any failure."""
    with open_workspace(job, progress) as work:
        space = _working_space(work, job)
        outcome = alternate(work, space, job.source_labels, partial(_announce, job))
        if outcome.history:
            warn_of_result(outcome.history, job.method, job.classes)
        described = (
            job.classes,
            job.source.shape[1],
            job.source.columns or job.target.columns,
            job.settings,
            job.source.encoding,
        )
        fit = collect(work, space, job.source_labels, outcome, described)
        del outcome
        machine.release_freed_memory()
        yield fit


def _announce(job: Job, record: Record, labels: np.ndarray) -> None:
    changed = "" if record["changed"] is None else f", {record['changed']:.2%} of labels changed"
    level = logging.WARNING if job.resources.verbose else logging.INFO
    logger.log(level, "Round %d: %.1f s%s.", record["round"], sum(record["seconds"].values()), changed)
    if job.resources.callback:
        job.resources.callback(record, job.classes[labels])


@contextmanager
def open_workspace(job: Job, progress: Progress | None = None) -> Iterator[Workspace]:
    plan = plan_job(job)  # a job that cannot fit is refused before anything is created
    with Scratch(job.resources.work_dir) as scratch, task_settings():
        address = job.resources.scheduler
        executor: Executor = Cluster(address, scratch) if address else Threads(plan.threads)
        with closing(executor):
            if isinstance(executor, Cluster):
                plan = plan_job(job, executor.threads_per_worker)
            spilled = ", ".join(plan.spilled) or "nothing"
            logger.info("Predicted peak %s; on disk: %s.", machine.format_size(plan.peak), spilled)
            yield Workspace(job.layout, plan, executor, scratch, progress)


def _working_space(work: Workspace, job: Job) -> WorkingSpace:
    with work.stage("survey"):
        for source in (job.source, job.target):
            warn_of_gaps(source)
        domains = Inputs((reachable(work, job.source), reachable(work, job.target)), work.layout.step)
        seen = survey(work, domains)
        warn_of_mixed_units(work, domains, seen)
    if work.scratch.resumable:
        work.scratch.adopt(joblib.hash((__version__, work.layout, job.source_labels, seen.digest), "sha1"))
    return prepare(work, domains, seen, job.source_labels)
