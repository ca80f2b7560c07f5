"""Run one fit from validated input: plan it, open its scratch and workers, and hand over the result."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from dask.base import tokenize

from argda_scale import __version__
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import Method, Resources
from argda_scale.blocks import machine
from argda_scale.blocks.executors import Cluster, Executor, Threads, task_settings
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Need, Placement, Room
from argda_scale.blocks.plan import Host, Plan, make_plan
from argda_scale.blocks.reach import reachable
from argda_scale.blocks.runner import Progress, Runner
from argda_scale.blocks.scratch import Scratch
from argda_scale.blocks.store import Store
from argda_scale.engine.answering import Unadapted, answer, answering_need, seat, seating_need
from argda_scale.engine.doubts import warn_of_result
from argda_scale.engine.job import Job
from argda_scale.engine.loop import Outcome, Record, Rounds, round_needs
from argda_scale.engine.pilot import choose_priors, pilot_needs, starts_warm, warm_start
from argda_scale.engine.repeats import Thinned, repeats_need, thin
from argda_scale.engine.results import Fit, collect, output_need
from argda_scale.engine.stopping import likely_rounds
from argda_scale.labelling.decisions import Decisions
from argda_scale.neighbors.scan_kernels import scan_cells
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.offsets import offsets_need, with_offsets
from argda_scale.preparation.survey import survey
from argda_scale.preparation.values import warn_of_gaps
from argda_scale.preparation.working import preparation_needs, prepare

logger = logging.getLogger(__name__)


def stage_needs(layout: Layout, method: Method, read_bytes: int, output_bytes: int, place: Placement) -> list[Need]:
    """Every stage's own declaration, in the order in which they run."""
    warm = starts_warm(layout, method)
    room = Room(layout, place, likely_rounds(layout, method, warm), read_bytes)
    return [
        *preparation_needs(room),
        offsets_need(room),
        repeats_need(room),
        seating_need(room),
        *pilot_needs(room, method),
        *round_needs(room, method, warm),
        answering_need(room),
        output_need(room, output_bytes),
    ]


def plan_job(job: Job, worker_threads: int = 1) -> Plan:
    """Measure the host and plan the job on it. Raises `BudgetError` if it cannot fit."""
    layout, resources, readers = job.layout, job.resources, (job.source, job.target)
    folder, cluster = Path(resources.work_dir or tempfile.gettempdir()), resources.scheduler is not None
    row_bytes = [each.row_values * (each.dtype.itemsize + 8 * (each.nnz is not None)) for each in readers]
    reads = [
        each.decode_bytes + size * min(len(each), 2 * layout.step + each.chunk_rows)
        for each, size in zip(readers, row_bytes, strict=True)
    ] + [job.baseline.proba.decode_bytes if job.baseline else 0]
    copies = sum(size * len(each) for each, size in zip(readers, row_bytes, strict=True) if not each.portable)
    machine.release_freed_memory()
    host = Host(
        budget=machine.memory_budget(resources.memory),
        resident=machine.resident_bytes(),
        threads=worker_threads if cluster else resources.n_jobs,
        free_disk=shutil.disk_usage(machine.existing_parent(folder)).free + _reusable_bytes(resources),
        compiler_loaded=bool(getattr(scan_cells, "signatures", ())) and not cluster,
        resumable=resources.work_dir is not None,
        scratch_in_ram=machine.is_in_ram(folder),
        cluster=cluster,
        other_disk=job.output_disk + copies * cluster,
    )
    output_bytes = job.output_bytes + 2 * len(job.target) * job.classes.itemsize  # labels in the user's values
    return make_plan(layout, partial(stage_needs, layout, job.method, max(reads), output_bytes), host)


def _reusable_bytes(resources: Resources) -> int:
    """The disk that a killed run's scratch holds, which this one reuses or frees."""
    files = Scratch(resources.work_dir).root.rglob("c.*") if resources.work_dir else ()
    return sum(path.stat().st_size for path in files if path.exists())


@contextmanager
def run_job(job: Job, progress: Progress | None = None) -> Iterator[Fit]:
    """Fit. The checkpoints stay until the caller is done with the result, and after any failure."""
    with opened(job, progress) as (runner, store):
        unadapted = working_space(runner, store, job)
        space = with_offsets(runner, job.domains, unadapted.space)
        thinned = thin(runner, job, space)
        seated = seat(runner, store, job, unadapted, thinned) if job.domains.n_target else None

        def begin() -> Decisions:
            assert seated is not None  # with no target rows there are no rounds to begin
            return choose_priors(runner, thinned.job, thinned.space, seated.sample, seated.informed)

        outcome = adapt_rows(runner, store, thinned, begin)
        if outcome.history:
            warn_of_result(outcome.history, job.method)
        answers = answer(runner, store, job, unadapted, space, seated, outcome.labelling)
        thinned, seated = None, None  # type: ignore[assignment]
        fit = collect(runner, store, job, space, outcome, answers)
        del outcome
        machine.release_freed_memory()
        yield fit


def adapt_rows(runner: Runner, store: Store, thinned: Thinned, begin: Callable[[], Decisions]) -> Outcome:
    """ARG-DA's rounds on all rows, from the decisions that `begin` gives."""
    job, space = thinned.job, thinned.space
    start = warm_start(runner, store, job, space, begin) if starts_warm(job.layout, job.method) else begin
    outcome = Rounds(runner, store, job.layout, job.method, job.domains, space).run(start, partial(_announce, thinned))
    return replace(outcome, labelling=thinned.all_rows(outcome.labelling)) if outcome.labelling else outcome


def _announce(thinned: Thinned, record: Record, labels: np.ndarray) -> None:
    job = thinned.job
    changed = "" if record["changed"] is None else f", {record['changed']:.2%} of labels changed"
    level = logging.WARNING if job.resources.verbose else logging.INFO
    logger.log(level, "Round %d: %.1f s%s.", record["round"], sum(record["seconds"].values()), changed)
    if job.resources.callback:
        job.resources.callback(record, job.classes[thinned.all_labels(labels)])


@contextmanager
def opened(job: Job, progress: Progress | None = None) -> Iterator[tuple[Runner, Store]]:
    """The job's workers and scratch."""
    plan = plan_job(job)  # a job that cannot fit is refused before anything is created
    with Scratch(job.resources.work_dir) as scratch, task_settings():
        address = job.resources.scheduler
        executor: Executor = Cluster(address, scratch) if address else Threads(plan.threads)
        with closing(executor):
            if isinstance(executor, Cluster):
                plan = plan_job(job, executor.threads_per_worker)
            spilled = ", ".join(plan.spilled) or "nothing"
            logger.info("Predicted peak %s; on disk: %s.", machine.format_size(plan.peak), spilled)
            yield Runner(executor, plan, progress), Store(plan, scratch)


def working_space(runner: Runner, store: Store, job: Job) -> Unadapted:
    layout, settings, draws = job.layout, job.method.preparation, Draws(job.method.random_state)
    with runner.stage("survey"):
        for reader in (job.source, job.target):
            warn_of_gaps(reader)
        readers = reachable(store, job.source, layout.step), reachable(store, job.target, layout.step)
        inputs = Inputs(readers, job.domains, layout)
        seen = survey(runner, draws, inputs, fingerprint=store.scratch.resumable)
    if store.scratch.resumable:
        method = tokenize(job.method)  # unlike a pickle, this can take a classifier that holds a lambda
        store.scratch.adopt(joblib.hash((__version__, layout, method, job.domains, seen.digest), "sha1"))
    return Unadapted.of(prepare(runner, store, draws, settings, inputs, seen), inputs, seen)
