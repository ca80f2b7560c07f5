"""A bounded sample of a job, as a job of its own that runs in RAM on this machine's threads."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.settings import Method
from argda_scale.basics.spans import Span
from argda_scale.blocks.executors import Threads
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import MB, Need, Placement, Room
from argda_scale.blocks.plan import Host, make_plan, most_in_ram
from argda_scale.blocks.readers import MemoryReader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.scratch import Scratch
from argda_scale.blocks.store import Store
from argda_scale.engine.loop import Rounds, round_needs
from argda_scale.preparation.working import WorkingSpace

_NO_LIMIT, _TASK_BYTES = 2**62, 4 * MB


def _needs(layout: Layout, method: Method, place: Placement) -> list[Need]:
    return round_needs(Room(layout, place, method.max_iter + 1, 0), method)


def _placement(layout: Layout, method: Method, threads: int) -> Placement:
    names = (held.name for need in _needs(layout, method, Placement(frozenset(), 1, 1, 0)) for held in need.holds)
    return Placement(frozenset(names), threads, threads, _TASK_BYTES)


def miniature_bytes(layout: Layout, method: Method, threads: int) -> int:
    """Its rows, and the most that its rounds hold."""
    place = _placement(layout, method, threads)
    return 4 * layout.n * layout.rank + most_in_ram(_needs(layout, method, place), place, layout.n)


@contextmanager
def miniature(
    layout: Layout, method: Method, domains: Domains, space: WorkingSpace, rows: np.ndarray, threads: int
) -> Iterator[Rounds]:
    """The rounds of these `rows` of the `space`, whose own `domains` are given."""
    sample = MemoryReader(space.rows.take(rows))
    moments = np.array([_mean_outer(sample, side) for side in domains.sides])
    variance = np.average(moments, axis=0, weights=[domains.n_source, domains.n_target])
    space = replace(space, rows=sample, moments=moments, variance=variance, offsets=None)
    layout = replace(layout, n_source=domains.n_source, n_target=domains.n_target, n_domains=len(domains.roster.sides))
    plan = make_plan(layout, partial(_needs, layout, method), Host(_NO_LIMIT, 0, threads, _NO_LIMIT))
    plan = replace(plan, task_bytes=_TASK_BYTES)
    with Scratch(None) as scratch, closing(Threads(threads)) as executor:
        yield Rounds(Runner(executor, plan), Store(plan, scratch), layout, method, domains, space)


def _mean_outer(rows: MemoryReader, side: Span) -> np.ndarray:
    total = np.zeros((rows.shape[1],) * 2)
    for _, block in rows.blocks(*side):
        total += (precise := block.astype(np.float64)).T @ precise
    return total / (side[1] - side[0])
