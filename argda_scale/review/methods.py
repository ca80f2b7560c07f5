"""The estimator's `suggest`, `audit` and `estimate_accuracy`, and what a fit keeps for them."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from argda_scale.checks.known import check_known
from argda_scale.engine.job import Job
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.review.audit import Estimate, audit_rows, match_audit
from argda_scale.review.marking import mark
from argda_scale.review.suggestion import Candidates, gather_candidates, gathering_bytes, suggest_rows

if TYPE_CHECKING:  # a loaded model does without the engine
    from argda_scale.engine.results import Fit


@dataclass(frozen=True)
class Reviewable:
    confidence: np.ndarray
    known: np.ndarray
    seed: int
    unknown: Any
    candidates: Candidates


def with_room_for_review(job: Job) -> Job:
    """The job, with the memory that `reviewable` needs in its plan."""
    return replace(job, output_bytes=job.output_bytes + gathering_bytes(job.layout))


def reviewable(job: Job, fit: "Fit") -> Reviewable | None:
    """None for a fit with no target."""
    if not len(fit.labels):
        return None
    known, seed = fit.domains.known, job.method.random_state
    candidates = gather_candidates(fit.target_embedding, fit.proba, fit.novelty, known, seed)
    return Reviewable(fit.confidence, known, seed, job.method.unknown, candidates)


class Reviewing:
    """The part of `ARGDA` that brings a person into the loop. Rows are numbered within the target, from 0."""

    classes_: np.ndarray
    target_labels_: np.ndarray
    random_state: int | None
    _reviewable: Reviewable | None = None

    def suggest(self, n: int = 50) -> np.ndarray:
        """The `n` target rows whose labels would teach the most, best first. Give those labels to `fit` as `known`."""
        return suggest_rows(self._fitted_target().candidates, n)

    def audit(self, n: int = 100) -> np.ndarray:
        """A random sample of `n` target rows, stratified by confidence. Label them in order, for `estimate_accuracy`.

        The sample follows from the fit and `random_state`, and a larger one extends a smaller one.
        """
        return audit_rows(*self._audited(), n)

    def estimate_accuracy(self, labels: Any) -> Estimate:
        """(estimate, low, high): the accuracy on the rows that the fit did not know, with a 95% interval.

        `labels` maps the rows of `audit` to their true labels. Other rows are left out, or refused if they are most.
        """
        audited = self._audited()
        rows, given = check_known(labels, len(self.target_labels_), "labels")
        audit = match_audit(*audited, rows)
        right, notes = mark(
            given, _values(self.target_labels_[rows]), _values(self.classes_), self._fitted_target().unknown
        )
        for note in audit.notes + notes:
            warnings.warn(note, AdaptationWarning, stacklevel=2)
        return audit.accuracy(right)

    def _audited(self) -> tuple[np.ndarray, np.ndarray, int]:
        kept, seed = self._fitted_target(), self.random_state
        return kept.confidence, kept.known, int(seed) if isinstance(seed, Integral) else kept.seed

    def _fitted_target(self) -> Reviewable:
        check_is_fitted(self)
        if self._reviewable is None:
            raise InputError(
                "This model holds no target rows: it was loaded, or fitted without any. "
                "Fit it on a target, or use `argda suggest` and `argda score` on a run's output folder."
            )
        return self._reviewable


def _values(labels: np.ndarray) -> list[Any]:
    """As `check_known` gives them, which leaves dates as they are."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()
