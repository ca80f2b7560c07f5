"""Fit and score every candidate, and name the winner."""

from dataclasses import dataclass

import numpy as np

from argda_scale.blocks.executors import task_settings
from argda_scale.blocks.runner import Progress
from argda_scale.estimator import ARGDA
from argda_scale.tuning.candidates import UNBALANCED, Candidate, candidates
from argda_scale.tuning.scores import Scores, judge
from argda_scale.tuning.trials import Sample

FAR_SHARES = 0.25  # the total variation between two domains' class shares past which balancing does harm
_UNADAPTED_HANDICAP = 0.05  # on noisy features, where the score is little more than reverse validation


@dataclass(frozen=True)
class Contest:
    """Every candidate's result on the sample, the given settings first."""

    candidates: list[Candidate]
    labellings: list[np.ndarray]
    scores: list[Scores]
    noisy: bool  # whether the source favours a linear classifier
    skewed: bool  # whether the target's class shares seem far from the source's

    @property
    def favourite(self) -> int:
        """The candidate to beat: the given settings, without balance if the target is skewed."""
        return self.candidates.index(UNBALANCED) if self.skewed and UNBALANCED in self.candidates else 0

    @property
    def totals(self) -> list[float]:
        handicaps = [_UNADAPTED_HANDICAP * (self.noisy and not each.adapts) for each in self.candidates]
        return [scores.overall(self.noisy) - less for scores, less in zip(self.scores, handicaps, strict=True)]

    def lead_needed(self, rival: Candidate) -> float:
        """The scores are rough, so a rival must beat the favourite by a margin."""
        if not rival.adapts and not self.noisy:
            return 0.02  # adapting that shows no gain in coherence has only its risks
        if self.skewed:
            return 0.1  # reverse validation rewards a labelling for using every class
        return 0.01 if self.noisy else 0.05

    @property
    def winner(self) -> int:
        totals, bar = self.totals, self.totals[self.favourite]
        ahead = [place for place, each in enumerate(self.candidates) if totals[place] > bar + self.lead_needed(each)]
        return max(ahead, key=totals.__getitem__, default=self.favourite)


def hold_contest(model: ARGDA, sample: Sample, progress: Progress | None = None) -> Contest:
    """Fit each candidate, and score it in the working space of every standardisation, so that none is at home."""
    report = progress or (lambda *_: None)
    report("tune", None, 0, 1)
    first = sample.fit({})
    noisy, balanced = first.last_round["base"] == "linear", first.last_round["balance"] > 0
    field = [Candidate("the given settings", {}), *candidates(model, noisy, balanced, sample.source_labels)]
    labellings, spaces = [first.labels], {model.standardize: first.working}
    for done, candidate in enumerate(field[1:], 1):
        report("tune", None, done, len(field))
        trial = sample.fit(candidate.settings)
        labellings.append(trial.labels)
        spaces.setdefault(candidate.settings.get("standardize", model.standardize), trial.working)
        del trial
    with task_settings():
        views = [judge(source, sample.source_labels, target, labellings) for source, target in spaces.values()]
    scores = [Scores(*row) for row in np.mean(views, axis=0).tolist()]
    skewed = model.balance > 0 and not balanced
    # A second look, after several rounds. On noisy features, uneven labels more often mean a displaced border.
    if UNBALANCED in field and model.class_prior is None and not noisy:
        skewed = _share_gap(labellings[field.index(UNBALANCED)], sample.source_labels) > FAR_SHARES
    return Contest(field, labellings, scores, noisy, skewed)


def _share_gap(labels: np.ndarray, source_labels: np.ndarray) -> float:
    expected = np.bincount(source_labels) / len(source_labels)
    return float(np.abs(np.bincount(labels, minlength=len(expected)) / len(labels) - expected).sum() / 2)
