"""The estimator's methods that take a person's labels, and what a fit keeps for them."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import zarr
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from argda_scale.class_scores import DENSE_CLASSES, as_matrix, from_matrix
from argda_scale.errors import InputError
from argda_scale.evaluation import guarantees
from argda_scale.evaluation.audit import Estimate, audit_rows
from argda_scale.evaluation.findings import Audited, Findings, examine, excluded_classes
from argda_scale.evaluation.suggestion import Candidates, gather_candidates, gathering_bytes, suggest_rows
from argda_scale.execution.machine import memory_budget, parse_size, resident_bytes
from argda_scale.execution.tables import DiskTable
from argda_scale.io.readers import cut
from argda_scale.job import Job
from argda_scale.messages import counted, warn
from argda_scale.model.prediction import Rows, map_projected
from argda_scale.model.storage import Saved
from argda_scale.panel.calibration import Calibration
from argda_scale.preprocessing.known import check_known

if TYPE_CHECKING:  # a loaded model does without the engine
    from argda_scale.results import Fit

_BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class Reviewable:
    """As the fit left it, so that a second `calibrate` starts where the first did."""

    confidence: np.ndarray
    known: np.ndarray
    seed: int
    unknown: Any
    candidates: Candidates
    proba: Any = None  # set once `target_proba_` has been recalibrated

    def __getstate__(self) -> dict[str, Any]:
        """A Zarr array's folder would not outlive this model."""
        return vars(self) | {"proba": self.proba[:] if isinstance(self.proba, zarr.Array) else self.proba}


def with_memory_for_review(job: Job) -> Job:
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
        """The `n` target rows whose labels would teach the most, best first. Give those labels to `fit` as `known`."""
        return suggest_rows(self._fitted_target().candidates, n)

    def audit(self, n: int = 100) -> np.ndarray:
        """A random sample of `n` target rows, stratified by confidence. Label them in order, for `calibrate`.

        The sample follows from the fit and `random_state`, and a larger one extends a smaller one.
        """
        fit = self._audited()
        return audit_rows(fit.confidence, fit.known, fit.seed, n)

    def estimate_accuracy(self, labels: Any) -> Estimate:
        """(estimate, low, high): the accuracy on the rows that the fit did not know, with a 95% interval.

        `labels` maps the rows of `audit` to their true labels. Other rows are left out, or refused if they are most.
        """
        findings = self._examine(labels)
        return findings.audit.accuracy(findings.right)

    def calibrate(self, labels: Any) -> Self:
        """Measure the fit on an audit, and recalibrate its probabilities. Nothing is refitted, and no label changes.

        `labels` maps the rows of `audit` to their true labels. A second call replaces the first.
        """
        findings, kept, saved, proba = self._examine(labels), self._fitted_target(), self._saved, self._uncalibrated()
        excluded = excluded_classes(saved.assessment, saved.class_shares)
        stored = findings.calibration(lambda rows: _scores(proba[rows]), excluded)
        differing = self.target_labels_ != self.baseline_labels_
        n_differing = int(differing.sum() - differing[kept.known].sum())
        assessment = (saved.assessment or {}) | findings.assessment(n_differing, calibrated=True)
        self.target_proba_ = self._recalibrated(proba, Calibration(**stored["map"]), kept.known)
        self._reviewable, self.assessment_ = replace(kept, proba=proba), assessment
        self._saved = replace(saved, calibration=stored, assessment=assessment)
        return self

    def predict_set(
        self, X: Any = None, coverage: float = 0.9, *, sample_domain: Any = None, baseline: Any = None
    ) -> Any:
        """Rows × classes of booleans: for each row, a set that holds its true class with probability `coverage`.

        Needs `calibrate`. None for `X` means the fitted target. With over 2,000 classes, a CSR array.
        """
        stored, n_classes = self._calibration(), len(self.classes_)
        cutoff = guarantees.set_cutoff(stored, coverage)
        if X is not None:
            model, rows = self._saved.model, self._new_rows(X, sample_domain, baseline)
            sets = map_projected(model, rows, lambda block: guarantees.sets_of(model.proba(block), cutoff))
        else:
            blocks = _blocks(self._uncalibrated(), self._fitted_target().known)
            sets = np.concatenate([guarantees.sets_of(block, cutoff, known) for _, block, known in blocks])
        if not cutoff:
            warn(
                f"An audit of {counted(len(stored['right']), 'row')} cannot rule out any class at a coverage of "
                f"{coverage}, so the sets hold them all; ask for less, or audit more rows."
            )
        if n_classes <= DENSE_CLASSES:
            return sets
        if not cutoff:
            return np.broadcast_to(True, (len(sets), n_classes))  # a view, which takes no memory
        matrix = as_matrix(sets, n_classes).astype(bool)
        matrix.eliminate_zeros()
        return matrix

    def threshold(self, accuracy: float = 0.95) -> float:
        """The least confidence above which rows are this accurate, with 95% certainty, or inf. Needs `calibrate`."""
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

    def _recalibrated(self, proba: Any, calibration: Calibration, known: np.ndarray) -> Any:
        """In the form of `proba`, but on disk if the budget has no room for a second copy."""
        blocks = ((start, calibration.proba(block, own)) for start, block, own in _blocks(proba, known))
        if sparse.issparse(proba):
            return sparse.vstack([as_matrix(block, proba.shape[1]) for _, block in blocks], format="csr")
        room = memory_budget(None if self.memory is None else parse_size(self.memory)) - resident_bytes()
        if isinstance(proba, np.ndarray) and proba.nbytes <= max(room, 4 * _BLOCK_VALUES):
            result = np.empty_like(proba)
            for start, block in blocks:
                result[start : start + len(block)] = block
            return result
        from argda_scale.results import outliving_scratch

        with tempfile.TemporaryDirectory(prefix="argda-proba-", dir=self.work_dir) as folder:
            table = DiskTable(Path(folder, "proba"), proba.shape, proba.dtype, _block_rows(proba)).create()
            for start, block in blocks:
                table.write(start, block)
            return outliving_scratch(table, proba.shape[1], self.work_dir)

    def _examine(self, labels: Any) -> Findings:
        fit = self._audited()
        findings = examine(fit, *check_known(labels, len(fit.confidence), "labels"))
        for note in findings.notes:
            warn(note)
        return findings

    def _audited(self) -> Audited:
        kept = self._fitted_target()
        return Audited(
            kept.confidence,
            kept.known,
            int(self.random_state) if isinstance(self.random_state, Integral) else kept.seed,
            _values(self.classes_),
            kept.unknown,
            lambda rows: _values(self.target_labels_[rows]),
            lambda rows: _values(self.baseline_labels_[rows]),
        )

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


def _scores(proba: Any) -> np.ndarray:
    """Some rows of `target_proba_`, in the engine's form."""
    return from_matrix(proba) if sparse.issparse(proba) else proba


def _block_rows(proba: Any) -> int:
    return max(1, _BLOCK_VALUES // min(proba.shape[1], DENSE_CLASSES))


def _blocks(proba: Any, known: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Of `target_proba_`: each block's first row, the block, and the places in it of the `known` rows."""
    for start, stop in cut(0, proba.shape[0], _block_rows(proba)):
        yield start, _scores(proba[start:stop]), known[(start <= known) & (known < stop)] - start
