"""How far to retreat from the adapted labels towards the baseline."""

from dataclasses import dataclass

import numpy as np

from argda_scale.basics.samples import spaced_rows
from argda_scale.blocks.readers import Derived, Reader
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows

_QUERIES, _NEAREST = 2_048, 5
NO_TRUST, _FULL_TRUST = 0.3, 0.75  # purities, on the scale of logarithms
_MILD = 0.8, 0.95  # agreements
_ASTRAY = 0.1, 0.2  # losses of likeness
_RIGHTED, _RIGHTED_WEIGHT = 0.1, 0.75  # a gain of likeness, and the weight that it earns however low the purity
FAINT, _FAINT_RANGE = 0.25, 0.2  # of survival
_DOUBTED_ROWS = 10  # known rows must settle this many disputes to count for half


def purity(rows: Reader, labels: np.ndarray, unit: bool) -> float:
    """How often a source row's nearest rows have its label: 0 by chance, and 1 always.

    A row of a tiny class is asked about no more neighbours than it has classmates.
    """
    rows = Derived(rows, lambda block: unit_rows(block.copy()), rows.shape[1]) if unit else rows
    own = spaced_rows(len(rows), 1, _QUERIES).astype(np.int32)
    k, classmates = min(_NEAREST, len(rows) - 1), np.bincount(labels)[labels[own]] - 1
    near = link_rows(scan_all(rows.take(own), rows, (0, len(rows)), k, own))
    asked, chance = np.arange(k) < classmates[:, None], classmates.mean() / (len(rows) - 1)
    if not asked.any() or chance == 1:
        return 1.0
    return float(((labels[near] == labels[own, None])[asked].mean() - chance) / (1 - chance))


@dataclass(frozen=True)
class Evidence:
    """What speaks for and against the adapted labels."""

    purity: float
    chance: float  # that two source rows share a class
    adapted_agreement: float  # with the baseline
    likeness_lost: float  # 0 unless the shares were estimated
    survival: float  # of the source's class differences; 1 unless the shares were estimated
    known_wins: int = 0  # known rows that adapting got right unaided, and the baseline did not
    known_losses: int = 0
    collapse: float = 0.0  # the doubt that the target is of the one class that it got

    def limits(self, no_trust: float = NO_TRUST, faint: float = FAINT) -> dict[str, float]:
        """The most weight that each sign leaves the adapted labels."""
        righted = np.interp(-self.likeness_lost, (0, _RIGHTED), (0, _RIGHTED_WEIGHT))
        return {
            # Adapting rests on neighbours sharing a label, unless its classes visibly lie better than the baseline's.
            "purity": float(max(np.interp(self._log_purity(), (no_trust, _FULL_TRUST), (0, 1)), righted)),
            # After a mild shift, the baseline is as likely to be right about the few rows in dispute.
            "agreement": float(np.interp(self.adapted_agreement, _MILD, (1, 0.5))),
            # With no shares to hold them, clusters can drift to the wrong classes.
            "likeness": float(np.interp(self.likeness_lost, _ASTRAY, (1, 0))),
            # Where the features hardly tell the target's classes apart, its clusters are of something else.
            "survival": float(np.interp(self.survival, (faint, faint + _FAINT_RANGE), (0, 1))),
            "collapse": 1 - self.collapse,
        }

    def _log_purity(self) -> float:
        """Also 0 by chance and 1 always. Among 1,000 classes, one neighbour in six of a row's own says a lot."""
        odds = 1 + max(self.purity, 0) * (1 - self.chance) / self.chance
        return float(np.log(odds) / -np.log(self.chance)) if self.chance < 1 else 1.0

    @property
    def lead(self) -> float:
        """From -1 to 1: that of adapting over the baseline, on the known rows."""
        return (self.known_wins - self.known_losses) / (self.known_wins + self.known_losses + _DOUBTED_ROWS)

    def weight(self, no_trust: float = NO_TRUST, faint: float = FAINT) -> float:
        return float(np.clip(min(self.limits(no_trust, faint).values()) + self.lead, 0, 1))
