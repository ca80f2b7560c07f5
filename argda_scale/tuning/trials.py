"""Fit candidates on one bounded sample of both domains."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from argda_scale.basics.samples import SAMPLE_VALUES
from argda_scale.blocks.readers import Block, Reader
from argda_scale.checks.jobs import make_job
from argda_scale.engine.fitting import run_job
from argda_scale.engine.job import Job
from argda_scale.engine.loop import Record
from argda_scale.errors import NotedWarning, noting_warnings
from argda_scale.estimator import ARGDA
from argda_scale.preparation.values import check_values

_ROWS, _FEWEST_ROWS = 3_500, 500  # of each domain
_VALUES = 2 * SAMPLE_VALUES
_ROUNDS = 5


@dataclass(frozen=True)
class Trial:
    labels: np.ndarray  # class numbers of the sample's target rows
    last_round: Record
    working: tuple[np.ndarray, np.ndarray]  # the sample in the working space


class Sample:
    """Seeded rows of both domains, in RAM, with every source class among them."""

    def __init__(self, model: ARGDA, job: Job) -> None:
        rng = np.random.default_rng(job.method.random_state)
        source_rows, self.target_rows = (_draw(rng, domain, job) for domain in (job.source, job.target))
        source_rows = np.union1d(source_rows, np.unique(job.source_labels, return_index=True)[1])
        self.source, self.target = _read(job.source, source_rows), _read(job.target, self.target_rows)
        self.source_labels = job.source_labels[source_rows]
        self.model = clone(model).set_params(
            class_prior=job.method.labelling.class_prior,
            random_state=job.method.random_state,
            max_iter=min(job.method.max_iter, _ROUNDS),
            # A trial is small and local, and must not displace the checkpoints of the whole fit.
            work_dir=None,
            scheduler=None,
            callback=None,
            verbose=False,
        )

    def fit(self, settings: dict[str, Any]) -> Trial:
        params = self.model.get_params(deep=False) | settings
        # What concerns the chosen settings comes again from the whole fit.
        with warnings.catch_warnings(), noting_warnings():
            warnings.simplefilter("ignore", NotedWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)
            with run_job(make_job(params, self.source, self.source_labels, self.target)) as fit:
                source, target = (
                    np.array(rows.read(0, len(rows))) for rows in (fit.source_working, fit.target_working)
                )
                return Trial(fit.labels, fit.history[-1], (source, target))


def _draw(rng: np.random.Generator, domain: Reader, job: Job) -> np.ndarray:
    row_values = max(domain.row_values, job.layout.rank, job.layout.n_classes)
    size = min(len(domain), _ROWS, max(_FEWEST_ROWS, _VALUES // row_values))
    return np.sort(rng.choice(len(domain), size, replace=False, shuffle=False))


def _read(domain: Reader, rows: np.ndarray) -> Block:
    block = domain.take(rows)
    if not np.isfinite(block if isinstance(block, np.ndarray) else block.data).all():
        for first, whole in domain.blocks():  # so that the error names the row of the input, not of the sample
            check_values(domain, first, whole)
    return block
