"""Many duplicates of one target row, such as blank records, take part in the rounds as one row.

Left in, they would pass for a large class, draw the means to them and fill the neighbour lists. Data that repeats
throughout, such as a few yes-or-no columns, is left as it is: there the counts are the class priors.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.io.readers import Derived, MemoryReader, Reader, RowRange, RowSubset, Span, Stacked
from argda_scale.job import Job
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.preprocessing.pca_space import PcaSpace

_SAMPLE_ROWS, _MANY = 1_024, 20  # a row counts if such a sample has it so many times
_EQUAL = 1e-10  # a squared distance in the PCA space that rounding alone can make


def duplicates_memory(sizing: Sizing) -> MemoryEstimate:
    layout = sizing.layout
    working = 16 * min(layout.n_target, _SAMPLE_ROWS) * layout.rank + sizing.tiles(layout.rank, 2) + 32 * layout.rank**2
    return MemoryEstimate(
        "repeats", working, (Allocation("repeats", 4 * layout.n + layout.n_target, "repeats", "panel"),)
    )


@dataclass(frozen=True)
class Thinned:
    """What the rounds work on, and the way back to all rows."""

    job: Job
    space: PcaSpace
    duplicate_of: np.ndarray | None = None  # for each target row that is left out, the number of its delegate; else -1
    delegates: np.ndarray | None = None  # the row of the thinned target that stands for each set of duplicates

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The places in the whole target of these rows of the thinned one."""
        return rows if self.duplicate_of is None else np.flatnonzero(self.duplicate_of < 0)[rows]

    def all_labels(self, labels: np.ndarray) -> np.ndarray:
        if self.duplicate_of is None or self.delegates is None:
            return labels
        found = labels[self.delegates][self.duplicate_of]
        found[self.duplicate_of < 0] = labels
        return found

    def all_rows(self, last: Labelling) -> Labelling:
        """The rows that were left out follow the others, each with its delegate's scores."""
        if self.duplicate_of is None or self.delegates is None:
            return last
        kept, left = (np.flatnonzero(mask).astype(np.int32) for mask in (self.duplicate_of < 0, self.duplicate_of >= 0))
        places = [int(np.argmax(last.order == row)) for row in self.delegates]

        def extended(scores: Reader) -> Reader:
            theirs = np.concatenate([scores.read(place, place + 1) for place in places])
            assert self.duplicate_of is not None
            return Stacked(
                scores,
                Derived(
                    MemoryReader(self.duplicate_of[left, None]),
                    partial(_scores_of, theirs),
                    theirs.shape[1],
                    theirs.dtype,
                ),
            )

        labels, order = self.all_labels(last.labels), np.concatenate([kept[last.order], left])
        return replace(last, labels=labels, order=order, scores=extended(last.scores), proba=extended(last.proba))


def _scores_of(scores: np.ndarray, duplicate_of: np.ndarray) -> np.ndarray:
    return scores[duplicate_of[:, 0]]


def thin(runner: Runner, job: Job, space: PcaSpace) -> Thinned:
    """Priors that the user gives count every row, so with them none is left out."""
    domains, target = job.domains, RowRange(space.rows, *job.domains.target)
    if domains.n_target < 2 * _MANY or isinstance(job.method.labelling.class_prior, tuple):
        return Thinned(job, space)
    with runner.stage("repeats"):
        draws, size = Draws(job.method.random_state), sample_size(target.shape[1], _SAMPLE_ROWS)
        if not len(duplicated := _duplicated_rows(target.take(draws.sample("repeats", len(target), size)), draws)):
            return Thinned(job, space)
        duplicate_of = np.concatenate(
            runner.map(partial(_match_duplicates, target, duplicated, runner.tile), runner.spans(len(target), 4))
        )
        delegates = np.array([np.argmax(duplicate_of == number) for number in range(len(duplicated))])
        duplicate_of[delegates] = duplicate_of[domains.known] = -1
        kept = np.flatnonzero(duplicate_of < 0).astype(np.int32)
        rows = np.concatenate([np.arange(domains.n_source, dtype=np.int32), domains.target_rows(kept)])
        fewer = replace(
            domains,
            n_target=len(kept),
            ids=None if domains.ids is None else domains.ids[rows],
            known=np.searchsorted(kept, domains.known),
        )
        counts = np.bincount(duplicate_of[duplicate_of >= 0], minlength=len(duplicated))
        space = _without(replace(space, rows=RowSubset(space.rows, rows)), fewer, duplicated.astype(np.float64), counts)
        return Thinned(replace(job, domains=fewer), space, duplicate_of, np.searchsorted(kept, delegates))


def _duplicated_rows(sample: np.ndarray, draws: Draws) -> np.ndarray:
    """The rows with many duplicates in a sample whose other rows are mostly distinct."""
    sample = sample[np.argsort(sample @ draws.rng("repeats").standard_normal(sample.shape[1]))]
    starts = np.flatnonzero(np.r_[True, np.square(np.diff(sample, axis=0)).sum(axis=1) > _EQUAL])
    sizes = np.diff(starts, append=len(sample))
    distinct = np.count_nonzero(sizes == 1) >= max(_MANY, sizes[sizes < _MANY].sum() / 2)
    return sample[starts[(sizes >= _MANY) & distinct]]


def _match_duplicates(target: Reader, duplicated: np.ndarray, tile: int, span: Span) -> np.ndarray:
    links = (
        scan_all(block, MemoryReader(duplicated), (0, len(duplicated)), 1) for _, block in target.blocks(*span, tile)
    )
    return np.concatenate(
        [np.where(link_values(each) <= _EQUAL, link_rows(each), -1)[:, 0] for each in links], dtype=np.int8
    )


def _without(space: PcaSpace, fewer: Domains, rows: np.ndarray, counts: np.ndarray) -> PcaSpace:
    """The moments, less so many of each of these target rows."""
    moments = space.moments_without((rows.T * counts) @ rows, fewer.n_target + counts.sum(), fewer.n_target)
    return replace(
        space, moments=moments, variance=np.average(moments, axis=0, weights=[fewer.n_source, fewer.n_target])
    )
