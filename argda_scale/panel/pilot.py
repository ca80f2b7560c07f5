"""Pilot fits: the rounds on a bounded sample, in RAM. They choose the class priors, and warm-start a large job."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from argda_scale.class_scores import best_class, slots_for
from argda_scale.domains import Domains
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner, Threads
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Cost, Sizing
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.execution.scratch import Scratch
from argda_scale.io.readers import MemoryReader, Reader, RowRange, Span, cut
from argda_scale.job import Job
from argda_scale.method.decisions import Decisions, choose_alpha, decide, estimating
from argda_scale.method.first_guess import choose_guess, guessing_bytes
from argda_scale.method.rounds import Rounds, WarmStart, rounds_cost
from argda_scale.panel import combiner, diagnostics
from argda_scale.panel.diagnostics import AXES, Pilot, purity_of
from argda_scale.panel.outlier_fit import novel_rows
from argda_scale.preprocessing.pca_space import PcaSpace, outer_sum
from argda_scale.settings import Method

PILOT, WARM_START = "pilot", "warm start"
_ROWS, _ROWS_A_CLASS, _FEWEST_ROWS = 3_000, 20, 1_024  # of each domain
_FEWEST_A_CLASS = 5  # a sample that is thinner has no clusters to judge by
_TESTED_ROWS = 256  # known rows that the pilot labels without seeing their labels
_WARM_A_CLASS, _FEWEST_WARM_A_CLASS, _WARM_VALUES, _WARM_TOL = 25, 10, 2**23, 0.01
_MOST_REJECTED = 0.9  # past this share, too few rows would be left to align


def pilot_size(layout: Layout) -> int:
    """Rows of each domain."""
    wanted = sample_size(max(layout.rank, layout.n_classes), max(_ROWS, _ROWS_A_CLASS * layout.n_classes))
    return max(wanted, sample_size(layout.rank, _FEWEST_ROWS))


def _warm_size(layout: Layout) -> int:
    return min(max(samples.WARM_START_ROWS, _WARM_A_CLASS * layout.n_classes), _WARM_VALUES // layout.rank)


def starts_warm(layout: Layout, method: Method) -> bool:
    """Whether a sample is under half of the rows, and yet has enough of each class."""
    size = _warm_size(layout)
    sampled = min(layout.n_source, size) + min(layout.n_target, size)
    wanted = layout.n_target and method.max_iter and not method.paper
    return bool(wanted and 2 * sampled < layout.n and size >= _FEWEST_WARM_A_CLASS * layout.n_classes)


def _round_0(method: Method) -> Method:
    return replace(method, neighbors="exact", feel=False, max_iter=0)


def _warming(method: Method) -> Method:
    """With so many rows the classes' scatter holds all that the graph term would, so "auto" leaves it out."""
    feel = False if method.feel == "auto" else method.feel
    return replace(method, feel=feel, tol=_WARM_TOL if method.tol is None else method.tol)


def _sampled(sizing: Sizing, size: int, threads: int) -> Sizing:
    layout = sizing.layout
    rows = min(layout.n_source, size + size // 4 + layout.n_classes), min(layout.n_target, size)
    return Sizing(replace(layout, n_source=rows[0], n_target=rows[1]), threads)


def _sample_cost(sizing: Sizing, method: Method) -> Cost:
    """A sample's rows, and its rounds."""
    rounds, layout = rounds_cost(sizing, method), sizing.layout
    return Cost(4 * layout.n * layout.rank + rounds.working + rounds.kept, seconds=rounds.seconds)


def pilot_cost(sizing: Sizing, method: Method) -> Cost:
    layout, threads = sizing.layout, sizing.threads
    small = _sampled(sizing, pilot_size(layout) + _TESTED_ROWS, max(1, threads // 2))
    rows = 4 * small.layout.n * min(layout.rank, AXES)
    steps = sorted([guessing_bytes(sizing), sizing.sampled(layout.rank, 16), 4 * rows])[-threads:]
    working = max(sum(steps), sizing.input_tasks(0) // threads)
    if layout.n_target and (method.class_prior == "auto" or method.safeguard):
        working = max(working, min(threads, 2) * _sample_cost(small, _round_0(method)).working)
    kept = Cost(working, 2 * rows + 8 * small.layout.n_target * (layout.score_values + 8), seconds=0.5)
    if not starts_warm(layout, method):
        return kept
    warm = _sample_cost(_sampled(sizing, _warm_size(layout) + samples.KNOWN_ROWS, threads), _warming(method))
    return replace(kept, working=max(working, warm.working), seconds=kept.seconds + warm.seconds)


def rejected_rows(runner: Runner, method: Method, domains: Domains, rows: Reader) -> np.ndarray | None:
    """With `unknown`, the target rows that the rounds leave out, if there are any."""
    if method.unknown is None:
        return None
    novel = novel_rows(runner, Draws(method.random_state), domains, rows)
    return novel if 0 < novel.mean() < _MOST_REJECTED else None


def _sampled_space(runner: Runner, space: PcaSpace, rows: np.ndarray, domains: Domains) -> PcaSpace:
    """These `rows` of the `space` in RAM, whose own `domains` are given."""
    sample, sizes = MemoryReader(space.rows.take(rows)), np.array([domains.n_source, domains.n_target])

    def total(side: Span) -> np.ndarray:
        return sum((outer_sum(block) for _, block in sample.blocks(*side)), np.zeros_like(space.variance))

    sums = np.array(runner.together(*(partial(total, side) for side in domains.sides)))
    moments, variance = sums / sizes[:, None, None], sums.sum(axis=0) / sizes.sum()
    return replace(space, rows=sample, moments=moments, variance=variance, offsets=None)


@contextmanager
def _in_ram(job: Job, method: Method, domains: Domains, space: PcaSpace, threads: int) -> Iterator[Rounds]:
    """The rounds of a sample, on this machine's threads."""
    sizes = {"n_source": domains.n_source, "n_target": domains.n_target, "n_domains": len(domains.domain_names.sides)}
    layout = replace(job.layout, **sizes)  # type: ignore[arg-type]
    with closing(Threads(threads)) as executor:
        yield Rounds(Runner(executor, layout.tile), Scratch(None), layout, method, domains, space)


@dataclass(frozen=True)
class PilotSample:
    """Ascending rows of each side, among which the known rows are unlabelled like any other."""

    sources: np.ndarray
    targets: np.ndarray
    pilot: Pilot


def draw_pilot(job: Job, space: PcaSpace) -> PilotSample:
    domains, draws, size = job.domains, Draws(job.method.random_state), pilot_size(job.layout)
    sources = domains.own_sample(draws, size)
    new = domains.copies[~np.isin(domains.labels[domains.copies], domains.labels[sources])]
    sources = np.union1d(sources, new[np.unique(domains.labels[new], return_index=True)[1]])
    tested = draws.sample("tested", len(domains.known), _TESTED_ROWS)
    targets = np.union1d(draws.sample(PILOT, domains.n_target, size), domains.known[tested])
    source, target = (
        np.concatenate([space.rows.take(rows[a:b])[:, :AXES].copy() for a, b in cut(0, len(rows), job.layout.tile)])
        for rows in (sources, domains.target_rows(targets))
    )
    known = np.searchsorted(targets, domains.known[tested]), domains.known_labels[tested]
    return PilotSample(
        sources, targets, Pilot(source, domains.labels[sources], target, space.unit, domains.source_priors, *known)
    )


def try_priors(
    runner: Runner, job: Job, space: PcaSpace, sample: PilotSample, plain: np.ndarray
) -> list[tuple[Decisions, np.ndarray | None]]:
    """Each way to begin that the settings allow, with estimated priors first, and the sample's labels in its round 0.

    `plain` are the plain members' probabilities for the sample. There are no labels where nothing would read them.
    """
    domains, settings, draws = job.domains, job.method, Draws(job.method.random_state)
    source_purity, guess, _ = runner.together(
        lambda: purity_of(*_with_classmates(draws, domains, space.rows), space.unit),
        lambda: choose_guess(settings.base_estimator, draws, domains, space.rows, space.unit),
        sample.pilot.measure if settings.class_prior == "auto" or job.method.safeguard else lambda: None,
    )
    ways = [decide(settings, domains, space.unit, guess, source_purity)]
    if settings.class_prior == "auto":
        free = estimating(settings, domains, ways[0], sample.pilot.priors(best_class(plain)))
        if not settings.balance:
            ways = [free]
        elif pilot_size(job.layout) >= min(domains.n_target, _FEWEST_A_CLASS * domains.n_classes):
            ways = [free, replace(ways[0], shares_from="source")]
    if len(ways) == 1 and not (job.method.safeguard and len(domains.known)):
        return [(ways[0], None)]
    small = Domains(sample.pilot.labels, len(sample.targets), domains.n_classes)
    rows = np.concatenate([sample.sources, domains.target_rows(sample.targets)])
    space = _sampled_space(runner, space, rows, small)

    def labelled(way: Decisions) -> tuple[Decisions, np.ndarray]:
        with _in_ram(job, _round_0(job.method), small, space, max(1, runner.threads // len(ways))) as rounds:
            # α is the same for both, since it too changes what they cut.
            rejected = rejected_rows(rounds.runner, job.method, small, space.rows)
            found = rounds.run(
                lambda: replace(way, alpha=choose_alpha(settings, way, small)), rejected=rejected
            ).labelling
        assert found is not None
        return way, found.labels

    return runner.together(*(partial(labelled, way) for way in ways))


def _with_classmates(draws: Draws, domains: Domains, rows: Reader) -> tuple[Reader, np.ndarray]:
    """Source rows and their labels: a sample or, if that would part the rows of so many classes, all."""
    if slots_for(domains.n_classes):
        own = domains.n_source - len(domains.copies)
        return RowRange(rows, 0, own), domains.labels[:own]
    sample = domains.own_sample(draws, sample_size(rows.shape[1]))
    return MemoryReader(rows.take(sample)), domains.labels[sample]


def choose_priors(runner: Runner, job: Job, space: PcaSpace, sample: PilotSample, plain: np.ndarray) -> Decisions:
    """The decisions that round 0 starts from."""
    with runner.stage(PILOT):
        (decisions, labels), *others = try_priors(runner, job, space, sample, plain)
        for rival, theirs in others:
            assert labels is not None and theirs is not None
            found = diagnostics.of_priors(sample.pilot, plain, decisions.purity, labels, theirs)
            if combiner.score("priors", found) > 0:
                decisions, labels = rival, theirs
        return decisions if labels is None else replace(decisions, unaided=labels[sample.pilot.known].tolist())


def warm_start(
    runner: Runner, scratch: Scratch, job: Job, space: PcaSpace, begin: Callable[[], Decisions]
) -> WarmStart:
    """The embedding has few parameters, so a sample finds nearly all of it. Or take it from the checkpoint."""
    if (saved := scratch.load(WARM_START)) is not None:
        return WarmStart(saved["mapping"], saved.get("graph"), Decisions(**json.loads(str(saved["decisions"]))))
    decisions, method = begin(), _warming(job.method)

    def for_size(decisions: Decisions, domains: Domains) -> Decisions:
        estimated = decisions.shares_from == "estimated"
        return replace(decisions, alpha=choose_alpha(method, decisions, domains, estimated))

    with runner.stage(WARM_START):
        rows, domains = _warm_sample(Draws(method.random_state), job.domains, _warm_size(job.layout))
        with _in_ram(job, method, domains, _sampled_space(runner, space, rows, domains), runner.threads) as rounds:
            outcome = rounds.run(
                partial(for_size, decisions, domains),
                rejected=rejected_rows(rounds.runner, method, domains, rounds.space.rows),
            )
            assert outcome.labelling is not None
            decisions = replace(for_size(outcome.labelling.decisions, job.domains), rehearsed=len(outcome.history))
            start = WarmStart(outcome.mapping, rounds.embedder.graph_matrix, decisions)
        state = {"mapping": start.mapping, "graph": start.graph, "decisions": json.dumps(asdict(decisions))}
        scratch.save(WARM_START, {name: value for name, value in state.items() if value is not None})
    return start


def _warm_sample(draws: Draws, domains: Domains, size: int) -> tuple[np.ndarray, Domains]:
    """Ascending rows of both sides, with a sample of the known rows and their copies, and their domains."""
    copies = domains.known_sample(draws)
    sources = np.union1d(domains.own_sample(draws, size), copies)
    targets = draws.sample(WARM_START, domains.n_target, size)
    targets = np.union1d(targets, domains.known[np.searchsorted(domains.copies, copies)])
    return np.concatenate([sources, domains.target_rows(targets)]), domains.subset(sources, targets)
