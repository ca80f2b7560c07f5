"""One fit from start to end. `STAGES` lists its steps, and gives both the memory plan and the run.

1. The *survey* passes over all rows, and gathers a bounded sample of both domains: the *core*.
2. The *core fit* finds the PCA space, the plain members, ARG-DA's rounds and the panel on that sample.
3. The *shard pass* passes over the target again, and labels it a span of rows at a time.

A cluster's workers make the two passes. Nothing else depends on the number of rows.
"""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize

from argda_scale import __version__
from argda_scale.class_scores import DENSE_CLASSES, Readout
from argda_scale.domains import SOURCE, TARGET
from argda_scale.evaluation.verdict import assess
from argda_scale.execution import machine
from argda_scale.execution.cluster import Cluster, connected, worker_threads
from argda_scale.execution.executors import Progress, Runner, Threads
from argda_scale.execution.plan import PCA_SPACE, RESULTS, Cost, Host, Plan, Sizing, make_plan
from argda_scale.execution.samples import Draws
from argda_scale.execution.scratch import Scratch
from argda_scale.execution.shards import Results, ShardPass, Side, shard_cost
from argda_scale.io.labels import check_not_measurement
from argda_scale.io.readers import Reader, RowRange
from argda_scale.job import Job
from argda_scale.method.landmarks import Landmarks, landmark_bytes
from argda_scale.method.rounds import Outcome, Record, Rounds, rounds_cost, unsettled, warn_of_rounds
from argda_scale.model.fitted import SAME_SHARE, Model
from argda_scale.model.retention import keep_rows, kept_bandwidth, kept_bytes, remember, remembering_bytes
from argda_scale.model.storage import Saved
from argda_scale.neighbors.scan import scan_inverted_lists
from argda_scale.neighbors.search import DESCENT_BYTES, Searcher, for_many_tasks
from argda_scale.panel.combiner import combine
from argda_scale.panel.core_fit import Unadapted, prepare_members, votes_of
from argda_scale.panel.members import members_cost
from argda_scale.panel.outlier_fit import detector_bytes, fit_detector, fitting_bytes
from argda_scale.panel.outlier_score import warn_of_novelty
from argda_scale.panel.pilot import choose_priors, pilot_cost, rejected_rows, starts_warm, warm_start
from argda_scale.preprocessing.duplicates import duplicates_cost, thin
from argda_scale.preprocessing.offsets import offsets_cost, with_offsets
from argda_scale.preprocessing.pca_space import pca_cost, prepare
from argda_scale.preprocessing.scaling import KERNEL_LIBRARIES
from argda_scale.preprocessing.survey import Inputs, core_read_bytes, small_sample, survey, survey_cost
from argda_scale.results import CoreRows, Fit, as_vector

logger = logging.getLogger(__name__)


class Fitting:
    """A fit in progress. Each stage is a method, which leaves its results as attributes for the later stages."""

    def __init__(self, job: Job, plan: Plan, runner: Runner, scratch: Scratch) -> None:
        self.job, self.plan, self.runner, self.scratch = job, plan, runner, scratch
        self.method, self.draws = job.method, Draws(job.method.random_state)

    def survey(self) -> None:
        job = self.job
        if self.plan.cluster:  # the workers cannot read this process's memory
            with self.runner.stage("survey"):
                self.job = job = job.with_rows(*map(self.scratch.portable, (job.own_source, job.target)))
        self.core = survey(self.runner, self.scratch, self.plan, job)
        known = job.domains.known, job.domains.known_labels
        if self.scratch.resumable:
            self.scratch.adopt(tokenize(__version__, job.layout, job.method, known, job.model_before, self.core.digest))

    def project(self) -> None:
        core, runner = self.core.job, self.runner
        inputs = Inputs((core.source, core.target), core.domains, core.layout)
        seen = small_sample(runner, self.draws, inputs, self.core.largest)
        if core.source.nnz is None and type(core) is Job:  # an update's classes were checked at the first fit
            sample = seen.samples[SOURCE], core.domains.labels[seen.rows[SOURCE]]
            check_not_measurement(*sample, core.classes, core.source.name)
        space = prepare(runner, self.scratch, self.method, inputs, seen, PCA_SPACE in self.plan.resident)
        self.unadapted = Unadapted.of(space, inputs, seen)

    def offset_domains(self) -> None:
        self.space = with_offsets(self.runner, self.core.job.domains, self.unadapted.space)

    def thin_duplicates(self) -> None:
        self.thinned = thin(self.runner, self.core.job, self.space)

    def train_members(self) -> None:
        self.members = prepare_members(self.runner, self.core, self.unadapted, self.thinned)

    def run_pilot(self) -> None:
        """Choose the class priors, and warm-start a large core. A resumed fit has its decisions already."""
        job, space = self.thinned.job, self.thinned.space
        begin = partial(choose_priors, self.runner, job, space, self.members.sample, self.members.informed)
        warm = starts_warm(job.layout, self.method)
        self.start = warm_start(self.runner, self.scratch, job, space, begin) if warm else begin

    def run_rounds(self) -> None:
        job, space = self.thinned.job, self.thinned.space
        rounds = Rounds(self.runner, self.scratch, job.layout, self.method, job.domains, space)
        if len(job.target):
            rejected = rejected_rows(self.runner, self.method, job.domains, space.rows)
            self.outcome = rounds.run(self.start, self._announce, rejected)
        else:
            self.outcome = Outcome(rounds.embedder.solve(None), None, [])

    def _announce(self, record: Record, labels: np.ndarray) -> None:
        resources = self.job.resources
        changed = "" if record["changed"] is None else f", {record['changed']:.2%} of labels changed"
        level = logging.WARNING if resources.verbose else logging.INFO
        logger.log(level, "Round %d: %.1f s%s.", record["round"], sum(record["seconds"].values()), changed)
        if resources.callback:
            resources.callback(record, self.job.classes[self.thinned.all_rows(labels)])

    def build_model(self) -> None:
        """Weigh the panel, fit the outlier score, and keep the rows by which new ones are labelled."""
        core, space, draws, last = self.core.job, self.space, self.draws, self.outcome.labelling
        scores = self.thinned.all_rows(last.scores) if last else None
        self.scores = None if self.job.layout.sharded else scores
        self.landmarks: Landmarks | None = None

        def weigh() -> tuple:
            if not (last and self.method.safeguard):
                return None, {}
            votes = votes_of(self.thinned.job, self.members, last)
            return combine(self.members.sample.pilot, votes, self.members.trained.informed)

        with self.runner.stage("panel"):
            (panel, self.diagnostics), detector, (rows, kept_scores, lists) = self.runner.together(
                weigh,
                partial(fit_detector, draws, core.domains, space.rows, self.unadapted.usual_lengths),
                partial(keep_rows, draws, core.layout, core.domains, space.embedded(self.outcome.mapping), scores),
            )
        bandwidth = (last and last.bandwidth) or kept_bandwidth(draws, rows, core.layout.n_neighbors)
        self.model = Model(
            space.projection,
            self.outcome.mapping,
            rows,
            kept_scores,
            last.readout if last else Readout(np.ones(len(core.classes), np.float32)),
            bandwidth,
            self.method.n_neighbors,
            space.offsets,
            last.domain_factors if last else None,
            same_within=SAME_SHARE * bandwidth,
            panel=panel,
            detector=detector,
            class_weights=self.job.class_weights,
            kept_lists=lists,
        )

    def index_landmarks(self) -> None:
        """If the core has only a sample of the target, its rows become the landmarks of the shards' graphs."""
        job, outcome, search = self.thinned.job, self.outcome, for_many_tasks(self.method)
        if outcome.labelling and self.job.layout.sharded:
            with self.runner.stage("landmarks"):
                searcher = Searcher(self.runner, job.domains.sides, search, arrangement=outcome.arrangement)
                index = searcher.index(self.draws, self.thinned.space.embedded(outcome.mapping), keep=True)
                graph = job.layout.n_neighbors, self.model.bandwidth, search.n_probes
                self.landmarks = Landmarks.of(index, job.domains, outcome.labelling, *graph)

    def label_shards(self) -> None:
        job, runner = self.job, self.runner
        with runner.stage("shards"):
            self.results = Results.unfilled(self.scratch, self.plan, job, self.model.mapping.shape[1])
            plain = self.members.trained.alone if len(job.target) else None
            sides, known = (self._side(SOURCE), self._side(TARGET)), (job.domains.known, job.domains.known_labels)
            scores = self.landmarks or self.scores
            labelling = scores, plain, self.core.user, job.model_before, known, job.classes, self.method.unknown
            self.sums = ShardPass(self.model, sides, *labelling, self.results).run(runner, job.layout.shard_rows)
        del self.scores, self.landmarks, scores, labelling

    def _side(self, side: int) -> Side:
        """A side that is in the core whole is read from there."""
        job, core, space = self.job, self.core.job, self.unadapted.space
        step, rows = min(job.layout.step, job.layout.shard_rows), (job.own_source, job.target)[side]
        ids = job.domains.side_ids(side) if job.domains.several else side
        ids = self.scratch.portable(ids) if self.plan.cluster and isinstance(ids, Reader) else ids
        if len(rows) > job.layout.core_rows[side]:
            return Side(rows, ids, space.project, step)
        return Side((core.own_source, core.target)[side], ids, RowRange(space.rows, *core.domains.sides[-side]), step)

    def collect(self) -> None:
        job, core, outcome, last, sums = self.job, self.core.job, self.outcome, self.outcome.labelling, self.sums
        with self.runner.stage("collect"):
            answers = self.results.answers.take(self.core.rows[TARGET])
            self.saved = Saved(
                model=self.model,
                classes=job.classes,
                n_features=job.source.shape[1],
                feature_names=job.source.columns or job.target.columns,
                settings=job.settings,
                history=outcome.history,
                variance_kept=min(1.0, float(np.trace(self.space.variance))),
                domain_names=job.domains.domain_names,
                encoding=job.source.encoding,
                decisions=asdict(last.decisions) if last else None,
                class_shares=sums.class_shares if last else None,
                assessment=None,
                counts=job.source.counts,
            )
            self.saved = remember(core, self.space, answers, self.saved)
        if not last:
            return
        n_differing, n_changed, n_novel = sums.counts.tolist()
        warn_of_novelty(n_novel, len(job.target), self.method.unknown)
        if not self.model.panel or self.model.panel.weight:
            warn_of_rounds(outcome.history, self.method, last.alpha)
        assessment = assess(
            self.model.panel,
            "your model" if job.baseline is not None else "the model before" if job.model_before else None,
            self.members.trained.source_accuracy,
            last.decisions.shares_from,
            n_differing=n_differing,
            changed=n_changed / len(job.target),
            labels=self.results.labels,
            classes=job.classes,
            diagnostics=self.diagnostics,
            n_known=len(job.domains.known),
            unsettled=unsettled(outcome.history, self.method),
        )
        self.saved = replace(self.saved, assessment=assessment)

    def result(self) -> Fit:
        job, core, results, outcome = self.job, self.core, self.results, self.outcome
        spans, own = ((0, len(core.rows[SOURCE])), core.job.domains.target), len(job.own_source)
        spaces = (
            RowRange(rows, *span) for rows in (self.space.rows, self.space.embedded(outcome.mapping)) for span in spans
        )
        resumed = (
            f"round {outcome.first_round}" if outcome.first_round else "preparation" if self.space.resumed else None
        )
        labels = job.domains.labels
        return Fit(
            labels=as_vector(results.labels),
            answers=as_vector(results.answers),
            baseline_labels=as_vector(results.baseline),
            source_labels=RowRange(labels, 0, own) if isinstance(labels, Reader) else labels[:own],
            domains=job.domains,
            confidence=as_vector(results.confidence),
            novelty=as_vector(results.novelty),
            proba=results.proba,
            source_embedding=results.source_embedding,
            target_embedding=results.target_embedding,
            core=CoreRows(core.job, *core.rows, *spaces),
            attention=outcome.labelling.attention if outcome.labelling else None,
            saved=self.saved,
            stages=list(self.runner.stages.values()),
            plan=self.plan,
            resumed_from=resumed,
            map=lambda function, items: list(self.runner.on_workers(function, items)),
        )


def _rounds_cost(job: Job, sizing: Sizing) -> Cost:
    cost = rounds_cost(sizing, job.method, starts_warm(sizing.layout, job.method))
    library = DESCENT_BYTES * (job.method.neighbors == "nndescent")
    return replace(cost, working=max(cost.working, fitting_bytes(sizing)), kept=cost.kept + library)


def _model_cost(job: Job, sizing: Sizing) -> Cost:
    layout = sizing.layout
    working = max(fitting_bytes(sizing), sizing.sampled(layout.rank, 12)) + 2 * kept_bytes(layout)
    return Cost(working, detector_bytes(layout) + kept_bytes(layout), seconds=0.2)


def _landmarks_cost(job: Job, sizing: Sizing) -> Cost:
    layout = sizing.layout
    arranging = 24 * layout.n + sizing.tiles(layout.rank + layout.components, 1)
    return Cost(arranging, landmark_bytes(layout), seconds=1e-6 * layout.n) if job.layout.sharded else Cost(0)


def _output_cost(job: Job, sizing: Sizing) -> Cost:
    """With what the caller needs while it has the result."""
    layout, (remembered, gathering) = sizing.layout, remembering_bytes(job, sizing)
    sparse_proba = 10 * len(job.target) * layout.score_values * (layout.n_classes > DENSE_CLASSES) * job.keeps_results
    streaming = sizing.tiles(max(layout.proba_values, layout.rank), 1)
    freed = landmark_bytes(layout) * job.layout.sharded
    return Cost(remembered + max(gathering + streaming, job.output_bytes + sparse_proba) + sizing.group_tables - freed)


class Stage(NamedTuple):
    name: str
    run: Callable[[Fitting], None]
    cost: Callable[[Job, Sizing], Cost]
    needs_target: bool = False


STAGES = (
    Stage("survey", Fitting.survey, lambda job, sizing: survey_cost(job, sizing.threads)),
    Stage("project", Fitting.project, lambda _, sizing: pca_cost(sizing)),
    Stage("offsets", Fitting.offset_domains, lambda _, sizing: offsets_cost(sizing)),
    Stage("repeats", Fitting.thin_duplicates, lambda _, sizing: duplicates_cost(sizing)),
    Stage("members", Fitting.train_members, lambda _, sizing: members_cost(sizing), needs_target=True),
    Stage("pilot", Fitting.run_pilot, lambda job, sizing: pilot_cost(sizing, job.method), needs_target=True),
    Stage("rounds", Fitting.run_rounds, _rounds_cost),
    Stage("panel", Fitting.build_model, _model_cost),
    Stage("landmarks", Fitting.index_landmarks, _landmarks_cost),
    Stage("shards", Fitting.label_shards, shard_cost),
    Stage("collect", Fitting.collect, _output_cost),
)


def stages_of(job: Job) -> list[Stage]:
    return [stage for stage in STAGES if len(job.target) or not stage.needs_target]


def plan_job(job: Job) -> Plan:
    """Measure the host and any cluster, and plan the job on them. Raises `BudgetError` if it cannot fit."""
    with _client_of(job) as client:
        return _plan(job, client)


@contextmanager
def run_job(job: Job, progress: Progress | None = None) -> Iterator[Fit]:
    """Fit. The checkpoints stay until the caller is done with the result, and after any failure."""
    with opened(job, progress) as fitting:
        for stage in stages_of(job):
            stage.run(fitting)
        fit = fitting.result()
        del fitting
        machine.release_freed_memory()
        yield fit


@contextmanager
def opened(job: Job, progress: Progress | None = None) -> Iterator[Fitting]:
    """A fit before its first stage. A job that cannot fit is refused before anything is created."""
    with _client_of(job) as client:
        plan = _plan(job, client)
        spilled = ", ".join(plan.spilled) or "nothing"
        logger.info("Predicted peak %s; on disk: %s.", machine.format_size(plan.peak), spilled)
        with Scratch(job.resources.work_dir) as scratch, closing(Threads(plan.threads)) as threads:
            cluster = None if client is None else Cluster(client, scratch, plan.threads)
            yield Fitting(job, plan, Runner(threads, job.layout.core.tile, progress, cluster), scratch)


def _client_of(job: Job) -> AbstractContextManager[Any]:
    return nullcontext() if job.resources.scheduler is None else connected(job.resources.scheduler)


def _plan(job: Job, client: Any) -> Plan:
    resources = job.resources
    folder = Path(resources.work_dir or tempfile.gettempdir())
    copies = sum(rows.row_bytes * len(rows) for rows in (job.own_source, job.target) if not rows.portable)
    # A killed run's tables are reused or freed.
    reusable = Scratch(resources.work_dir).root.rglob("c.*") if resources.work_dir else ()
    # Stages load these late, and the plan must count them.
    for library in ["scipy.optimize", *(KERNEL_LIBRARIES if job.method.kernel else ())]:
        import_module(library)
    machine.release_freed_memory()
    host = Host(
        budget=machine.memory_budget(resources.memory),
        resident=machine.resident_bytes(),
        threads=resources.n_jobs,
        free_disk=shutil.disk_usage(machine.existing_parent(folder)).free
        + sum(path.stat().st_size for path in reusable if path.exists()),
        compiler_loaded=bool(getattr(scan_inverted_lists, "signatures", ())) and client is None,
        scratch_in_ram=machine.is_in_ram(folder),
        worker_threads=0 if client is None else worker_threads(client),
        other_disk=job.output_disk + copies * (client is not None),
        slowness=machine.slowness(),
    )
    return plan_on(job, host)


def plan_on(job: Job, host: Host) -> Plan:
    def costs(threads: int) -> dict[str, Cost]:
        sizing = Sizing(job.layout, threads, core_read_bytes(job))
        return {stage.name: stage.cost(job, sizing) for stage in stages_of(job)}

    return make_plan(job.layout, costs, host, on_disk=() if job.keeps_results else (RESULTS,))
