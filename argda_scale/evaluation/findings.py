"""What the labels of an audit show of a fit, whether that is in memory or in a folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.evaluation.audit import Audit, Estimate, match_audit
from argda_scale.evaluation.guarantees import conformity
from argda_scale.evaluation.verdict import audited_verdict
from argda_scale.panel.calibration import Calibration

_EXPECTED_ERRORS, _TOO_FEW = 20, 0.1  # a fit that expects that many errors does not make only this share of them
_NAMED = 5


@dataclass(frozen=True)
class Audited:
    """A fit's answers for its target, from before any recalibration."""

    confidence: np.ndarray
    known: np.ndarray
    seed: int
    classes: Sequence[Any]
    unknown: Any
    labels_at: Callable[[np.ndarray], list[Any]]
    baseline_at: Callable[[np.ndarray], list[Any]] | None  # the first release had none


@dataclass(frozen=True)
class Findings:
    """`given`, `right` and `baseline_right` are of the rows that a person labelled, in the order of `audit.answers`."""

    fit: Audited
    audit: Audit
    given: Sequence[Any]
    right: np.ndarray
    baseline_right: np.ndarray | None
    notes: list[str]

    def estimates(self, n_differing: int) -> dict[str, Estimate]:
        """`n_differing` of the rows that the fit did not know have another label than the baseline's."""
        audit, found = self.audit, {"accuracy": self.audit.accuracy(self.right)}
        if self.baseline_right is None or self.fit.baseline_at is None:
            return found
        pairs = zip(self.fit.labels_at(audit.rows), self.fit.baseline_at(audit.rows), strict=True)
        differing = np.array([ours != theirs for ours, theirs in pairs])
        gain = audit.gain(self.right, self.baseline_right, differing, n_differing)
        return found | {"baseline": audit.accuracy(self.baseline_right), "gain": gain}

    def assessment(self, n_differing: int, calibrated: bool) -> dict[str, Any]:
        """The keys that the audit adds to the fit's assessment, or changes in it."""
        found = self.estimates(n_differing)
        said = audited_verdict(found["accuracy"], found["gain"], self.audit.size, calibrated) if "gain" in found else {}
        return {**said, "audit": found, "n_audited": self.audit.size}

    @property
    def surely_right(self) -> np.ndarray:
        """Of each row of the audit."""
        return self.audit.marks(self.right)

    def calibration(
        self, proba_at: Callable[[np.ndarray], np.ndarray] | None, excluded: Sequence[int]
    ) -> dict[str, Any]:
        """What a model keeps, as plain values. `proba_at` gives the probabilities of ascending rows."""
        confidence = self.fit.confidence[self.audit.rows]
        fitted = Calibration(len(self.fit.classes), excluded).fitted(confidence, self.surely_right)
        return {
            "map": asdict(fitted),
            "confidence": confidence.tolist(),
            "right": self.surely_right.tolist(),
            "conformity": proba_at and self._conformity(proba_at),
        }

    def _conformity(self, proba_at: Callable[[np.ndarray], np.ndarray]) -> list[float]:
        """No set can hold a label that is no class, so such rows are left out. A skipped row counts as missed."""
        numbers = {label: number for number, label in enumerate(self.fit.classes)}
        answered = zip(self.audit.rows.tolist(), self.audit.answers.tolist(), strict=True)
        pairs = sorted((row, numbers[self.given[at]]) for row, at in answered if at >= 0 and self.given[at] in numbers)
        step = max(1, 2**19 // len(numbers))
        blocks = (np.transpose(pairs[start : start + step]) for start in range(0, len(pairs), step))
        scores = [score for rows, classes in blocks for score in conformity(proba_at(rows), classes).tolist()]
        return scores + [0.0] * int(np.sum(self.audit.answers < 0))


def examine(fit: Audited, rows: np.ndarray, given: Sequence[Any]) -> Findings:
    """From the labels that a person has `given` to these distinct `rows`."""
    audit = match_audit(fit.confidence, fit.known, fit.seed, rows)
    right, notes = mark(given, fit.labels_at(rows), fit.classes, fit.unknown)
    expected, errors = float(np.sum(1 - fit.confidence[rows], dtype=np.float64)), int(np.sum(~right))
    if 2 * len(rows) > len(fit.confidence) and expected >= _EXPECTED_ERRORS and errors < _TOO_FEW * expected:
        raise InputError(
            f"These look like the fit's own answers: they cover most of the target and differ from it on {errors:,} "
            f"rows, where it expects {expected:,.0f} errors; give only the rows of an audit, as a person labelled them."
        )
    baseline = fit.baseline_at and mark(given, fit.baseline_at(rows), fit.classes, fit.unknown)[0]
    return Findings(fit, audit, given, right, baseline, audit.notes + notes)


def excluded_classes(assessment: dict[str, Any] | None, class_priors: Sequence[float] | None) -> list[int]:
    """Those that the user's own priors rule out."""
    given = (assessment or {}).get("shares") == "given"
    return [number for number, prior in enumerate(class_priors or ()) if given and not prior]


def agreements(given: Iterable[Any], said: Iterable[Any], classes: Iterable[Any], unknown: Any) -> np.ndarray:
    """Whether each label that was `said` is right. A given label that is no class is right where `unknown` was said."""
    names = set(classes)
    pairs = zip(given, said, strict=True)
    return np.array([ours == (label if label in names else unknown) for label, ours in pairs], bool)


def mark(
    given: Sequence[Any], said: Sequence[Any], classes: Sequence[Any], unknown: Any
) -> tuple[np.ndarray, list[str]]:
    """The `agreements` of an audit's labels, and notes for the user."""
    names = set(classes)
    strange = [label for label in given if label not in names and label != unknown]
    examples = ", ".join(map(repr, list(dict.fromkeys(strange))[:_NAMED]))
    if strange and len(strange) == len(given):
        raise InputError(
            f"None of the labels ({examples}) is a class, and the classes are such as {classes[0]!r}; "
            "give labels of that type and spelling."
        )
    note = f"Labels that are no class of the fit count as rows of a new class: {len(strange):,}, such as {examples}."
    return agreements(given, said, classes, unknown), [note] * bool(strange)
