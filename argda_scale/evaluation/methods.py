"""The estimator's methods that take a person's labels, and what a fit keeps for them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import zarr
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from argda_scale.class_scores import DENSE_CLASSES, as_matrix, from_matrix, handed_form, values_in
from argda_scale.errors import InputError
from argda_scale.evaluation import guarantees
from argda_scale.evaluation.audit import Audit, examine, restored_assessment
from argda_scale.evaluation.intervals import Estimate
from argda_scale.evaluation.sampling import (
    Candidates,
    Pool,
    draw_pool,
    gather_candidates,
    gathering_bytes,
    plain_values,
    suggest_rows,
)
from argda_scale.execution.machine import memory_budget, parse_size, resident_bytes
from argda_scale.execution.scratch import DiskTable
from argda_scale.io.adapters import as_reader
from argda_scale.io.readers import Derived, Reader, RowSubset, Vector
from argda_scale.job import Job
from argda_scale.messages import listing, warn
from argda_scale.model.prediction import Rows, map_projected
from argda_scale.model.storage import Saved
from argda_scale.preprocessing.vectors import check_known

if TYPE_CHECKING:  # a loaded model does without the engine
    from argda_scale.results import Fit

_SMALL_BYTES = 2**21  # so many probabilities stay in memory whatever the budget


@dataclass(frozen=True)
class Reviewable:
    """What a fit keeps for a review. It stays uncalibrated, so that a second `calibrate` starts where the first did."""

    confidence: Vector
    known: np.ndarray
    seed: int
    unknown: Any
    candidates: Candidates
    proba: Any = None  # set once `target_proba_` has been recalibrated

    def __getstate__(self) -> dict[str, Any]:
        """A Zarr array's folder would not outlive this model."""
        return {name: each[:] if isinstance(each, zarr.Array) else each for name, each in vars(self).items()}


def with_memory_for_review(job: Job) -> Job:
    """The job, with the memory that `reviewable` needs in its plan."""
    return replace(job, output_bytes=job.output_bytes + gathering_bytes(job.layout))


def reviewable(job: Job, fit: "Fit") -> Reviewable | None:
    """None for a fit with no target."""
    if not len(fit.labels):
        return None
    known, seed = fit.domains.known, job.method.random_state
    rows = fit.core.target_rows  # the core's are the candidates
    proba = Derived(fit.proba, values_in, fit.proba.shape[1])
    sampled = RowSubset(proba, rows), fit.novelty[rows], np.searchsorted(rows, known)
    found = gather_candidates(fit.core.target_embedding, *sampled, seed)
    candidates = replace(found, rows=rows[found.rows], unlabelled=len(fit.labels) - len(known))
    return Reviewable(fit.kept(fit.confidence, job.resources.work_dir), known, seed, job.method.unknown, candidates)


class Reviewing:
    """The part of `ARGDA` that brings a person into the loop. Rows are numbered within the target, from 0."""

    classes_: np.ndarray
    target_labels_: np.ndarray
    target_proba_: Any
    baseline_labels_: np.ndarray
    assessment_: dict[str, Any] | None
    random_state: int | None
    memory: Any
    work_dir: Any
    _saved: Saved
    _new_rows: Callable[[Any, Any, Any], Rows]
    _reviewable: Reviewable | None = None

    def suggest(self, n: int = 50) -> np.ndarray:
        """Choose the target rows whose labels would teach the most.

        Parameters
        ----------
        n : int, default=50
            The number of rows.

        Returns
        -------
        ndarray of shape (n,)
            Row numbers, the most useful first. Give their labels to `fit` as `known`.
        """
        return suggest_rows(self._fitted_target().candidates, n)

    def audit(self, n: int = 100) -> np.ndarray:
        """Draw a random sample of target rows, stratified by confidence, with extra rows for rare classes.

        Parameters
        ----------
        n : int, default=100
            The number of rows. The fit and `random_state` fix the sample, and a larger one extends a smaller one.

        Returns
        -------
        ndarray of shape (n,)
            Row numbers. Label them in this order, for `calibrate`.
        """
        return self._pool().draw(n)

    def estimate_accuracy(self, labels: Any) -> Estimate:
        """Estimate the accuracy on the target rows that the fit did not know.

        Parameters
        ----------
        labels : dict or Series
            The true labels of the rows of `audit`. Other rows are left out, or refused if they are most.

        Returns
        -------
        estimate, low, high : float
            The accuracy and its 95% interval.
        """
        audit = self._examine(labels)
        return audit.accuracy(audit.pool.labels)

    def calibrate(self, labels: Any) -> Self:
        """Measure the fit on an audit, and recalibrate its probabilities. Nothing is refitted, and no label changes.

        Parameters
        ----------
        labels : dict or Series
            The true labels of the rows of `audit`. A second call replaces the first.

        Returns
        -------
        self
            With the audit's figures in `assessment_["audit"]`.
        """
        audit, kept, saved, proba = self._examine(labels), self._fitted_target(), self._saved, self._uncalibrated()
        before, weighted = saved.assessment or {}, saved.settings.get("class_weight") is not None
        results = as_reader(kept.confidence), _as_scores(proba)
        found = guarantees.calibrate(audit, *results, before, saved.class_shares, weighted)
        assert found.proba is not None
        self.target_proba_, self._reviewable = self._in_form_of(proba, found.proba), replace(kept, proba=proba)
        self._saved = replace(saved, calibration=found.record, assessment=before | found.assessment)
        self.assessment_ = restored_assessment(self._saved.assessment, self.classes_)
        return self

    def predict_set(
        self,
        X: Any = None,
        coverage: float = 0.9,
        *,
        per_class: bool = False,
        sample_domain: Any = None,
        baseline: Any = None,
    ) -> Any:
        """Give each row a set of classes that holds its true class with probability `coverage`. Needs `calibrate`.

        Parameters
        ----------
        X : array-like, default=None
            New rows, as for `predict`. None means the fitted target.
        coverage : float, default=0.9
            The share of rows whose set holds their true class.
        per_class : bool, default=False
            Whether the coverage holds within each class, and not only on average.
        sample_domain, baseline
            As for `predict`. If the fit's labels rest on a `baseline`, new rows need it too.

        Returns
        -------
        ndarray of bool, of shape (n_rows, n_classes)
            With over 2,000 classes, a CSR array.
        """
        check_is_fitted(self)
        stored = self._calibration() if X is None else self._saved.set_calibration(baseline is not None)
        cutoff = (guarantees.class_cutoffs if per_class else guarantees.set_cutoff)(stored, coverage)
        if X is not None:
            model, rows = self._saved.model, self._new_rows(X, sample_domain, baseline)
            sets = map_projected(model, rows, lambda block: guarantees.sets_of(model.proba(block), cutoff))
        else:
            proba, known, parts = _as_scores(self._uncalibrated()), self._fitted_target().known, []
            for first, block in proba.blocks(step=guarantees.block_rows(proba)):
                own = guarantees.known_within(known, first, first + len(block))
                parts.append(guarantees.sets_of(block, cutoff, own))
            sets = np.concatenate(parts)
        if (everywhere := np.equal(cutoff, 0)).any():
            which = "any class" if everywhere.all() else listing(map(repr, self.classes_[everywhere].tolist()))
            warn(
                f"At a coverage of {coverage}, the audit has too few rows to rule out {which} for any row; "
                "ask for less, or audit more rows."
            )
        if (n_classes := len(self.classes_)) <= DENSE_CLASSES:
            return sets
        if everywhere.any():
            return np.broadcast_to(True, (len(sets), n_classes))  # a view, which takes no memory
        matrix = as_matrix(sets, n_classes).astype(bool)
        matrix.eliminate_zeros()
        return matrix

    def threshold(self, accuracy: float = 0.95) -> float:
        """Find the least confidence above which rows reach an accuracy, with 95% certainty. Needs `calibrate`.

        Parameters
        ----------
        accuracy : float, default=0.95
            The share of those rows that must be right.

        Returns
        -------
        float
            0 if all rows reach it, and inf if the audit shows it for none.
        """
        return guarantees.threshold(self._calibration(), accuracy)

    def _calibration(self) -> dict[str, Any]:
        check_is_fitted(self)
        if self._saved.calibration is None:
            raise InputError(
                "This model has not been calibrated; label the rows of `audit` and give them to `calibrate`, "
                "or run `argda score --apply` on its result."
            )
        return self._saved.calibration

    def _uncalibrated(self) -> Any:
        kept = self._fitted_target()
        return self.target_proba_ if kept.proba is None else kept.proba

    def _in_form_of(self, proba: Any, scores: Reader) -> Any:
        """`scores` as an array like `proba`, but on disk if the budget has no room for a second copy."""
        blocks = scores.blocks(step=(step := guarantees.block_rows(scores)))
        if sparse.issparse(proba):
            return sparse.vstack([as_matrix(block, proba.shape[1]) for _, block in blocks], format="csr")
        room = memory_budget(None if self.memory is None else parse_size(self.memory)) - resident_bytes()
        if isinstance(proba, np.ndarray) and proba.nbytes <= max(room, _SMALL_BYTES):
            result = np.empty_like(proba)
            for start, block in blocks:
                result[start : start + len(block)] = block
            return result
        from argda_scale.results import outliving_scratch

        with tempfile.TemporaryDirectory(prefix="argda-proba-", dir=self.work_dir) as folder:
            table = DiskTable(Path(folder, "proba"), proba.shape, proba.dtype, step).create()
            for start, block in blocks:
                table.write(start, block)
            return outliving_scratch(table, self.work_dir)

    def _examine(self, labels: Any) -> Audit:
        pool = self._pool()
        n_target, index = pool.population + len(pool.known), getattr(self, "_target_index", None)
        rows, given = check_known(labels, n_target, "labels", index)
        return examine(pool, rows, given, in_row_order=list(labels.keys()) == rows.tolist())

    def _pool(self) -> Pool:
        kept = self._fitted_target()
        seed = int(self.random_state) if isinstance(self.random_state, Integral) else kept.seed
        stored = self.target_labels_, self.baseline_labels_, kept.confidence
        labels, baseline, confidence = (as_reader(each) if isinstance(each, zarr.Array) else each for each in stored)
        return draw_pool(labels, baseline, confidence, plain_values(self.classes_), kept.unknown, kept.known, seed)

    def _fitted_target(self) -> Reviewable:
        check_is_fitted(self)
        if self._reviewable is None:
            raise InputError(
                "This model holds no target rows: it was loaded, or fitted without any. "
                "Fit it on a target, or use `argda suggest` and `argda score` on a run's output folder."
            )
        return self._reviewable


def _as_scores(proba: Any) -> Reader:
    """A reader of `target_proba_` in the engine's form, in which a CSR array is top-k scores."""
    if sparse.issparse(proba):
        return Derived(as_reader(proba), from_matrix, *handed_form(proba.shape[1]))
    return as_reader(proba)
