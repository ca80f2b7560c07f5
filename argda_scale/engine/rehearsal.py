"""A large job's rounds run on a sample first. The embedding has few parameters, so all rows only have to finish it."""

import json
from dataclasses import asdict, replace

import numpy as np

from argda_scale.basics import samples
from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import Method
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Need, Room
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.engine.job import Job
from argda_scale.engine.loop import HeadStart
from argda_scale.engine.miniature import miniature, miniature_bytes
from argda_scale.engine.trial import settle
from argda_scale.labelling.decisions import Decisions, reach
from argda_scale.preparation.working import WorkingSpace
from argda_scale.safeguard.baseline import KNOWN_ROWS, Baseline, known_sample, own_sample

_ROWS_A_CLASS, _FEWEST_A_CLASS = 25, 10
_VALUES = 2**23  # in the sample of one domain
_TOL = 0.01
_NAME = "rehearsal"


def _size(layout: Layout) -> int:
    """Rows of each domain."""
    return min(max(samples.REHEARSAL_ROWS, _ROWS_A_CLASS * layout.n_classes), _VALUES // layout.rank)


def rehearses(layout: Layout, method: Method) -> bool:
    """Whether the sample is under half of the rows, and yet has enough of each class."""
    size = _size(layout)
    sampled = min(layout.n_source, size) + min(layout.n_target, size)
    wanted = layout.n_target and method.max_iter and not method.embedding.paper
    return bool(wanted and 2 * sampled < layout.n and size >= _FEWEST_A_CLASS * layout.n_classes)


def _of_sample(method: Method) -> Method:
    """With so many rows the classes' scatter holds all that the graph term would, so "auto" leaves it out."""
    embedding = replace(method.embedding, feel=False) if method.embedding.feel == "auto" else method.embedding
    return replace(method, embedding=embedding, tol=_TOL if method.tol is None else method.tol)


def rehearsal_need(room: Room, method: Method) -> Need:
    layout, size = room.layout, _size(room.layout) + KNOWN_ROWS
    if not rehearses(layout, method):
        return Need(_NAME, 0)
    rows = min(layout.n_source, size + 6 * layout.n_classes), min(layout.n_target, size)
    layout = replace(layout, n_source=rows[0], n_target=rows[1])
    return Need(_NAME, miniature_bytes(layout, _of_sample(method), room.place.threads), seconds=2)


def rehearse(runner: Runner, store: Store, job: Job, space: WorkingSpace, baseline: Baseline | None) -> HeadStart:
    """Or take it from the checkpoint."""
    if (saved := store.scratch.load(_NAME)) is not None:
        return HeadStart(saved["mapping"], saved.get("graph"), Decisions(**json.loads(str(saved["decisions"]))))
    decisions, settings = settle(runner, job, space, baseline), job.method.labelling
    method = _of_sample(job.method)

    def for_size(decisions: Decisions, domains: Domains) -> Decisions:
        estimated = decisions.shares_from == "estimated"
        return replace(decisions, alpha=reach(settings, decisions, domains, estimated))

    with runner.stage(_NAME):
        rows, domains = _sample(Draws(method.random_state), job.domains, _size(job.layout))
        with miniature(job.layout, method, domains, space, rows, runner.threads) as rounds:
            outcome = rounds.run(lambda: for_size(decisions, domains), lambda *_: None)
            assert outcome.labelling is not None
            decisions = replace(for_size(outcome.labelling.decisions, job.domains), rehearsed=len(outcome.history))
            start = HeadStart(outcome.mapping, rounds.embedder.graph_matrix, decisions)
        state = {"mapping": start.mapping, "graph": start.graph, "decisions": json.dumps(asdict(decisions))}
        store.scratch.save(_NAME, {name: value for name, value in state.items() if value is not None})
    return start


def _sample(draws: Draws, domains: Domains, size: int) -> tuple[np.ndarray, Domains]:
    """Ascending rows of both sides, with a sample of the known rows and their copies, and their domains."""
    copies = known_sample(draws, domains)
    sources = np.union1d(own_sample(draws, "rehearsal source", domains, size), copies)
    targets = draws.sample("rehearsal target", domains.n_target, size)
    targets = np.union1d(targets, domains.known[np.searchsorted(domains.copies, copies)])
    rows, known = np.concatenate([sources, domains.target_rows(targets)]), np.isin(domains.known, targets)
    return rows, replace(
        domains,
        labels=domains.labels[sources],
        n_target=len(targets),
        ids=None if domains.ids is None else domains.ids[rows],
        copies=np.searchsorted(sources, copies),
        known=np.searchsorted(targets, domains.known[known]),
        known_labels=domains.known_labels[known],
    )
