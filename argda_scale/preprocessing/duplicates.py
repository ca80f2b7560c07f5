"""Many duplicates of one target row, such as blank records, take part in the rounds as one row.

Left in, they would pass for a large class, draw the means to them and fill the neighbour lists. Data that repeats
throughout, such as a few yes-or-no columns, is left as it is: there the counts are the class priors.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import Cost, Sizing
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.io.readers import Reader, RowRange, RowSubset, Span, cut
from argda_scale.job import Job
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.preprocessing.pca_space import PcaSpace

_SAMPLE_ROWS, _MANY = 1_024, 20  # a row counts if such a sample has it so many times
_EQUAL = 1e-10  # a squared distance in the PCA space that rounding alone can make


def duplicates_cost(sizing: Sizing) -> Cost:
    layout = sizing.layout
    working = 16 * min(layout.n_target, _SAMPLE_ROWS) * layout.rank + sizing.tiles(layout.rank, 2) + 32 * layout.rank**2
    return Cost(working, 24 * layout.n)


@dataclass(frozen=True)
class Thinned:
    """The core without the duplicates, for the rounds, and the map back to all its target rows."""

    job: Job
    space: PcaSpace
    kept: np.ndarray | None = None  # the target rows that take part, unless all do
    delegates: np.ndarray | None = None  # for every target row, the place among those of itself or of its duplicate

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The places in the core's target of these rows of the thinned one."""
        return rows if self.kept is None else self.kept[rows]

    def all_rows(self, values: np.ndarray) -> np.ndarray:
        """A value for each of the core's target rows, from one for each row of the thinned target."""
        return values if self.delegates is None else values[self.delegates]


def thin(runner: Runner, job: Job, space: PcaSpace) -> Thinned:
    """Keep one of each target row's many duplicates. Class priors that the user gives count every row, so all stay."""
    domains, target = job.domains, RowRange(space.rows, *job.domains.target)
    if domains.n_target < 2 * _MANY or isinstance(job.method.class_prior, tuple):
        return Thinned(job, space)
    with runner.stage("repeats"):
        draws, size = Draws(job.method.random_state), sample_size(target.shape[1], _SAMPLE_ROWS)
        if not len(duplicated := _duplicated_rows(target.take(draws.sample("repeats", len(target), size)), draws)):
            return Thinned(job, space)
        matching = partial(_match_duplicates, target, duplicated)
        duplicate_of = np.concatenate(runner.map(matching, cut(0, len(target), runner.tile)))
        firsts = np.array([np.argmax(duplicate_of == number) for number in range(len(duplicated))])
        duplicate_of[firsts] = duplicate_of[domains.known] = -1
        kept, sources = np.flatnonzero(duplicate_of < 0), np.arange(domains.n_source)
        rows, fewer = np.concatenate([sources, domains.target_rows(kept)]), domains.subset(sources, kept)
        counts = np.bincount(duplicate_of[duplicate_of >= 0], minlength=len(duplicated))
        space = _without(replace(space, rows=RowSubset(space.rows, rows)), fewer, duplicated.astype(np.float64), counts)
        delegates = np.where(duplicate_of < 0, np.arange(len(target)), firsts[duplicate_of])
        return Thinned(replace(job, domains=fewer), space, kept, np.searchsorted(kept, delegates))


def _duplicated_rows(sample: np.ndarray, draws: Draws) -> np.ndarray:
    """The rows with many duplicates in a sample whose other rows are mostly distinct."""
    sample = sample[np.argsort(sample @ draws.rng("repeats").standard_normal(sample.shape[1]))]
    starts = np.flatnonzero(np.r_[True, np.square(np.diff(sample, axis=0)).sum(axis=1) > _EQUAL])
    sizes = np.diff(starts, append=len(sample))
    distinct = np.count_nonzero(sizes == 1) >= max(_MANY, sizes[sizes < _MANY].sum() / 2)
    return sample[starts[(sizes >= _MANY) & distinct]]


def _match_duplicates(target: Reader, duplicated: np.ndarray, span: Span) -> np.ndarray:
    links = scan_all(target.read(*span), duplicated, 1)
    return np.where(link_values(links) <= _EQUAL, link_rows(links), -1)[:, 0]


def _without(space: PcaSpace, fewer: Domains, rows: np.ndarray, counts: np.ndarray) -> PcaSpace:
    """The PCA space, with `counts` copies of each of these target `rows` taken out of its moments."""
    moments = space.moments_without((rows.T * counts) @ rows, fewer.n_target + counts.sum(), fewer.n_target)
    variance = np.average(moments, axis=0, weights=[fewer.n_source, fewer.n_target])
    return replace(space, moments=moments, variance=variance)
