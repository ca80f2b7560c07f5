"""Whether the target has the source's class shares, judged from one labelling that assumes so and one that does not.

Where a shift has only displaced the classes, assuming the shares puts whole clusters right. Where the shares
really differ, it fills the rare classes with pieces of the common ones, and so cuts the links between neighbours.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.guessing.comparison import nearest_rows

ALLOWANCE = 0.07  # of cutting, for each unit of log(classes): more classes have more borders for a right move to meet
LEAST_PURITY = 0.6  # below this, clusters are not classes, and cutting few of them proves nothing
_DOMINANT = 0.3, 0.5  # excesses that halve the allowance: a class so large has parts, between which few links run
_HIDDEN = 0.5  # nearer to a mix than to one class
_LINKS = 8
_FEW_CHANGED = 0.02
_KNOWN_ROW = 0.03  # what one more known row labelled right is worth, in cutting
_CHANCE_ROWS = 2  # a lead of so few known rows is worth nothing


@dataclass(frozen=True)
class ShareEvidence:
    """What assuming the source's shares does."""

    cutting: float  # the rise in the share of links between classes, over the share of labels that it changes
    excess: float  # how much more of the target than of the source one class holds without it
    known: int  # the rise in the number of known rows that are labelled right
    n_classes: int
    purity: float
    hidden: float = 0.0  # how far the one class that the target gets without it looks like a shifted mix of classes

    def suits(self, allowance: float = ALLOWANCE, least_purity: float = LEAST_PURITY) -> bool:
        """Whether the source's shares suit the target."""
        lead = self.known - np.clip(self.known, -_CHANCE_ROWS, _CHANCE_ROWS)
        allowed = allowance * np.log(self.n_classes) * np.interp(self.excess, _DOMINANT, (1, 0.5)) + _KNOWN_ROW * lead
        return bool(self.purity >= least_purity and (self.cutting < allowed or (self.hidden > _HIDDEN and lead >= 0)))


def cutting(embedded: np.ndarray, free: np.ndarray, assumed: np.ndarray) -> float:
    """`embedded` is the target in an embedding that neither labelling has shaped."""
    near = nearest_rows(embedded, embedded, _LINKS)
    before, after = (np.mean(labels[near] != labels[:, None]) for labels in (free, assumed))
    return float((after - before) / (np.mean(free != assumed) + _FEW_CHANGED))
