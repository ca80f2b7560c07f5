"""Run one fit from validated input: plan it, open its scratch and workers, and hand over the result."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from dask.base import tokenize

from argda_scale import __version__
from argda_scale.execution import machine
from argda_scale.execution.estimates import MemoryEstimate, Placement, Sizing
from argda_scale.execution.executors import Cluster, Executor, Threads, task_settings
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Host, Plan, make_plan
from argda_scale.execution.runner import Progress, Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.scratch import Scratch
from argda_scale.execution.store import Store, reachable
from argda_scale.job import Job
from argda_scale.messages import doubt, shortfall, warn
from argda_scale.method.labelling.decisions import Decisions
from argda_scale.method.propagation import scores
from argda_scale.method.rounds import Outcome, Record, Rounds, likely_rounds, rounds_memory, unsettled
from argda_scale.neighbors.index import RECALL_GOAL
from argda_scale.neighbors.scan_kernels import scan_inverted_lists
from argda_scale.panel.last_pass import (
    Answers,
    Unadapted,
    answer,
    answering_memory,
    no_answers,
    prepare_members,
    prepared_members_memory,
)
from argda_scale.panel.pilot import choose_priors, pilot_memory, starts_warm, warm_start
from argda_scale.preprocessing.duplicates import Thinned, duplicates_memory, thin
from argda_scale.preprocessing.inputs import Inputs, survey
from argda_scale.preprocessing.nystroem import KERNEL_LIBRARIES
from argda_scale.preprocessing.offsets import offsets_memory, with_offsets
from argda_scale.preprocessing.pca_space import PcaSpace, preparation_memory, prepare
from argda_scale.preprocessing.values import warn_of_gaps
from argda_scale.results import Fit, collect, output_memory
from argda_scale.settings import Method, Resources

logger = logging.getLogger(__name__)
_MANY_MOVED = 0.25
_ROWS_A_CLASS = 10  # with fewer, uneven priors are no news


def stages_memory(
    layout: Layout, method: Method, read_bytes: int, output_bytes: int, place: Placement
) -> list[MemoryEstimate]:
    """Every stage's own declaration, in the order in which they run."""
    warm = starts_warm(layout, method)
    sizing = Sizing(layout, place, likely_rounds(layout, method, warm), read_bytes)
    return [
        *preparation_memory(sizing),
        offsets_memory(sizing),
        duplicates_memory(sizing),
        prepared_members_memory(sizing),
        *pilot_memory(sizing, method),
        *rounds_memory(sizing, method, warm),
        answering_memory(sizing),
        output_memory(sizing, output_bytes),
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
    # Stages load these late, and the plan must count them.
    for library in ["scipy.optimize", *(KERNEL_LIBRARIES if job.method.preparation.kernel else ())]:
        import_module(library)
    machine.release_freed_memory()
    host = Host(
        budget=machine.memory_budget(resources.memory),
        resident=machine.resident_bytes(),
        threads=worker_threads if cluster else resources.n_jobs,
        free_disk=shutil.disk_usage(machine.existing_parent(folder)).free + _reusable_bytes(resources),
        compiler_loaded=bool(getattr(scan_inverted_lists, "signatures", ())) and not cluster,
        resumable=resources.work_dir is not None,
        scratch_in_ram=machine.is_in_ram(folder),
        cluster=cluster,
        other_disk=job.output_disk + copies * cluster,
        slowness=machine.slowness(),
    )
    output_bytes = job.output_bytes + 2 * len(job.target) * job.classes.itemsize  # labels in the user's values
    return make_plan(layout, partial(stages_memory, layout, job.method, max(reads), output_bytes), host)


def _reusable_bytes(resources: Resources) -> int:
    """The disk that a killed run's scratch holds, which this one reuses or frees."""
    files = Scratch(resources.work_dir).root.rglob("c.*") if resources.work_dir else ()
    return sum(path.stat().st_size for path in files if path.exists())


@contextmanager
def run_job(job: Job, progress: Progress | None = None) -> Iterator[Fit]:
    """Fit. The checkpoints stay until the caller is done with the result, and after any failure."""
    with opened(job, progress) as (runner, store):
        unadapted = to_pca_space(runner, store, job)
        space = with_offsets(runner, job.domains, unadapted.space)
        if job.domains.n_target:
            outcome, answers = _label_target(runner, store, job, unadapted, space)
        else:
            embedder = Rounds(runner, store, job.layout, job.method, job.domains, space).embedder
            outcome, answers = Outcome(embedder.solve(None), None, [], 0), no_answers(runner, job, unadapted, space)
        fit = collect(runner, store, job, space, outcome, answers)
        del outcome
        machine.release_freed_memory()
        yield fit


def _label_target(
    runner: Runner, store: Store, job: Job, unadapted: Unadapted, space: PcaSpace
) -> tuple[Outcome, Answers]:
    thinned = thin(runner, job, space)
    prepared = prepare_members(runner, store, job, unadapted, thinned)
    begin = partial(choose_priors, runner, thinned.job, thinned.space, prepared.sample, prepared.informed)
    outcome = adapt_rows(runner, store, thinned, begin)
    assert outcome.labelling is not None
    warn_of_result(outcome.history, job.method)
    return outcome, answer(runner, store, job, unadapted, space, prepared, outcome.labelling)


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


def to_pca_space(runner: Runner, store: Store, job: Job) -> Unadapted:
    layout, settings, draws = job.layout, job.method.preparation, Draws(job.method.random_state)
    with runner.stage("survey"):
        for reader in (job.source, job.target):
            warn_of_gaps(reader)
        readers = reachable(store, job.source, layout.step), reachable(store, job.target, layout.step)
        inputs = Inputs(readers, job.domains, layout)
        seen = survey(runner, draws, inputs, fingerprint=store.scratch.resumable)
    if store.scratch.resumable:
        store.scratch.adopt(tokenize(__version__, layout, job.method, job.domains, seen.digest))
    return Unadapted.of(prepare(runner, store, draws, settings, inputs, seen), inputs, seen)


def warn_of_result(history: list[Record], method: Method) -> None:
    """Judged from the history, so that a resumed run warns as an unbroken one does."""
    last = history[-1]
    recalls = [record[key] for record in history for key in ("recall", "vote_recall")]
    recall = min((recall for recall in recalls if recall is not None), default=1)
    if recall < RECALL_GOAL and method.search.n_probes is None:
        # The default search has weighed recall against time already, so there is nothing to advise.
        chosen = method.search.neighbors != "auto"
        advice = "; neighbors='exact' finds them all" if chosen else ", as finding more takes far longer in this data"
        shortfall(f"The neighbour search found only {recall:.0%} of the true neighbours{advice}.")
    if unsettled(history, method):
        doubt(
            f"The rounds ended at max_iter={method.max_iter} with {last['changed']:.0%} of the labels still changing; "
            "check a sample of them before you rely on them."
        )
    residual = max(record["cg_residual"] or 0 for record in history)
    if residual > scores.residual_goal(sum(last["class_counts"])):
        shortfall(f"Label propagation stopped short, at a residual of {residual:.1e}; lower alpha.")
    counts = np.array(last["class_counts"])
    prior, balance = method.labelling.class_prior, method.labelling.balance
    if isinstance(prior, tuple) and not balance:
        warn(
            "class_prior is given but balance is 0, so the labels are not drawn to those priors. They only weigh the "
            "classes in the alignment, and rule out a class whose share is 0; raise balance to use them in full."
        )
    if prior is None and balance and not last["balance"] and counts.sum() >= _ROWS_A_CLASS * len(counts):
        warn(
            "The target's class priors seem far from the source's, so class balancing was switched off. "
            "If you know them, even roughly, give class_prior; or let 'auto' estimate them."
        )
    if last["balance_moved"] > _MANY_MOVED and prior is None:
        warn(
            f"Class balancing moved {last['balance_moved']:.0%} of the target labels. If the target's class "
            "priors differ from the source's, give class_prior, or set balance to 0."
        )
