"""Settle the target's class shares before round 0, by two short fits of a bounded sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws, sample_size
from argda_scale.basics.settings import Method
from argda_scale.basics.slates import best_class, score_values, slots_for
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Need, Room
from argda_scale.blocks.readers import MemoryReader, Reader, RowRange
from argda_scale.blocks.runner import Runner
from argda_scale.embedding.rows import embed_rows
from argda_scale.engine.job import Job
from argda_scale.engine.loop import Rounds
from argda_scale.engine.miniature import miniature, miniature_bytes
from argda_scale.guessing.guesses import guessing_bytes
from argda_scale.labelling.decisions import Decisions, decide, estimating, reach
from argda_scale.preparation.working import WorkingSpace
from argda_scale.safeguard.baseline import Baseline, own_sample, training_sample
from argda_scale.safeguard.collapse import collapse
from argda_scale.safeguard.retreat import purity
from argda_scale.safeguard.share_evidence import ShareEvidence, cutting

_ROWS, _ROWS_A_CLASS = 3_000, 20  # of each domain
_FEWEST_A_CLASS = 5  # a sample that is thinner has no clusters to judge by
_TESTED_ROWS = 256
_NO_LIMIT = 2**62


def tested_rows(draws: Draws, domains: Domains) -> np.ndarray:
    """Which of the known rows a trial labels unaided, as places among them."""
    return draws.sample("tested", len(domains.known), _TESTED_ROWS)


def _size(layout: Layout) -> int:
    return sample_size(max(layout.rank, layout.n_classes), max(_ROWS, _ROWS_A_CLASS * layout.n_classes))


def _shortened(method: Method) -> Method:
    search, embedding = replace(method.search, neighbors="exact"), replace(method.embedding, feel=False)
    return replace(method, search=search, embedding=embedding, max_iter=min(method.max_iter, 1))


def trial_need(room: Room, method: Method) -> Need:
    """The rounds of the largest sample, with nothing spilled."""
    layout, size = room.layout, _size(room.layout)
    deciding = 12 * min(layout.n_source, sample_size(layout.rank) + 5 * layout.n_classes) * layout.rank
    deciding = max(deciding, guessing_bytes(room), room.sampled(layout.rank, 32))
    if not layout.n_target or not (method.labelling.class_prior == "auto" or method.safeguard):
        return Need("trial", deciding)
    rows = min(layout.n_source, size + 5 * layout.n_classes), min(layout.n_target, size + _TESTED_ROWS)
    layout = replace(layout, n_source=rows[0], n_target=rows[1], n_domains=2)
    return Need("trial", max(deciding, miniature_bytes(layout, _shortened(method), room.place.threads)))


@dataclass(frozen=True)
class _Sample:
    """A small job of its own, in which the known rows are unlabelled like any other."""

    rounds: Rounds
    target: np.ndarray
    tested: np.ndarray  # the places of the tested rows in `target`

    def labels(self, decisions: Decisions) -> np.ndarray:
        labelling = self.rounds.run(lambda: decisions, lambda *_: None).labelling
        assert labelling is not None
        return labelling.labels

    def unshaped(self, free: Decisions) -> np.ndarray:
        """The target in round 0's embedding, which has seen no pseudo-label."""
        mapping = self.rounds.embedder.solve(None, matched=free.matched_shares)
        return embed_rows(mapping, self.rounds.space.unit, self.target)


@contextmanager
def _sampled(job: Job, draws: Draws, space: WorkingSpace, threads: int) -> Iterator[_Sample]:
    domains, size = job.domains, _size(job.layout)
    sources = own_sample(draws, "trial source", domains, size)
    new = domains.copies[~np.isin(domains.labels[domains.copies], domains.labels[sources])]
    sources = np.union1d(sources, new[np.unique(domains.labels[new], return_index=True)[1]])
    tested = domains.known[tested_rows(draws, domains)]
    targets = np.union1d(draws.sample("trial target", domains.n_target, size), tested)
    rows = np.concatenate([sources, domains.target_rows(targets)])
    domains = Domains(domains.labels[sources], len(targets), domains.n_classes)
    with miniature(job.layout, _shortened(job.method), domains, space, rows, threads) as rounds:
        yield _Sample(rounds, rounds.space.rows.read(*domains.target), np.searchsorted(targets, tested))


def settle(runner: Runner, job: Job, space: WorkingSpace, baseline: Baseline | None) -> Decisions:
    """The decisions that round 0 starts from."""
    domains, settings, draws = job.domains, job.method.labelling, Draws(job.method.random_state)
    assert baseline is not None
    with runner.stage("trial"):
        found = purity(*_with_classmates(draws, domains, space.rows), space.unit)
        decisions = decide(draws, settings, domains, space, found)
        if settings.class_prior == "auto":
            free = estimating(settings, domains, decisions, plain_shares(job, space, baseline))
            if not settings.balance:
                decisions = free
            elif _size(job.layout) >= min(domains.n_target, _FEWEST_A_CLASS * domains.n_classes):
                with _sampled(job, draws, space, runner.threads) as sample:
                    truth = domains.known_labels[tested_rows(draws, domains)]
                    return _contest(job, sample, free, replace(decisions, shares_from="source"), truth)
        if job.method.safeguard and len(domains.known):
            with _sampled(job, draws, space, runner.threads) as sample:
                return replace(
                    decisions, unaided=sample.labels(_scaled(job, sample, decisions))[sample.tested].tolist()
                )
        return decisions


def _with_classmates(draws: Draws, domains: Domains, rows: Reader) -> tuple[Reader, np.ndarray]:
    """Source rows and their labels: a sample or, if that would part the rows of so many classes, all."""
    if slots_for(domains.n_classes):
        own = domains.n_source - len(domains.copies)
        return RowRange(rows, 0, own), domains.labels[:own]
    sample = training_sample(draws, domains, rows.shape[1])
    return MemoryReader(rows.take(sample)), domains.labels[sample]


def plain_shares(job: Job, space: WorkingSpace, baseline: Baseline) -> np.ndarray:
    """The estimate to start from: the baseline's, on a sample of the target."""
    domains, draws = job.domains, Draws(job.method.random_state)
    places = draws.sample(
        "plain shares", domains.n_target, sample_size(max(space.rows.shape[1], score_values(domains.n_classes)))
    )
    labels = best_class(baseline.informed(space.rows.take(domains.target_rows(places))))
    return np.bincount(labels, minlength=domains.n_classes) / len(labels)


def _scaled(job: Job, sample: _Sample, decisions: Decisions) -> Decisions:
    """With the reach that suits the sample's size. It is the same for both fits, since it too changes what they cut."""
    return replace(decisions, alpha=reach(job.method.labelling, decisions, sample.rounds.domains))


def _contest(job: Job, sample: _Sample, free: Decisions, assumed: Decisions, truth: np.ndarray) -> Decisions:
    labels = [sample.labels(_scaled(job, sample, each)) for each in (free, assumed)]
    right = [int(np.sum(each[sample.tested] == truth)) for each in labels]
    found = cutting(sample.unshaped(free), *labels)
    shares = np.bincount(labels[0], minlength=job.domains.n_classes) / len(labels[0])
    excess = float(np.max(shares - assumed.class_shares))
    source, source_labels = sample.rounds.space.rows, sample.rounds.domains.labels
    doubt, mixture, _ = collapse(source.read(0, len(source_labels)), source_labels, sample.target, labels[0])
    evidence = ShareEvidence(found, excess, right[1] - right[0], job.domains.n_classes, free.purity, doubt * mixture)
    winner = int(evidence.suits())
    return replace((free, assumed)[winner], evidence=asdict(evidence), unaided=labels[winner][sample.tested].tolist())
