"""How far to retreat from the adapted labels towards the baseline."""

import numpy as np

from argda_scale.basics.samples import spaced_rows
from argda_scale.blocks.readers import MemoryReader
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows

_QUERIES, _NEAREST = 2_048, 5
NO_TRUST, FULL_TRUST = 0.2, 0.75  # purities
_MILD = 0.8, 0.95  # agreements
_DOUBTED_ROWS = 10  # known rows must settle this many disputes to count for half


def purity(rows: np.ndarray, labels: np.ndarray, unit: bool) -> float:
    """How often a source row's nearest rows have its label: 0 by chance, and 1 always.

    A row of a tiny class is asked about no more neighbours than it has classmates.
    """
    rows, own = unit_rows(rows.copy()) if unit else rows, spaced_rows(len(rows), 1, _QUERIES).astype(np.int32)
    k, classmates = min(_NEAREST, len(rows) - 1), np.bincount(labels)[labels[own]] - 1
    near = link_rows(scan_all(rows[own], MemoryReader(rows), (0, len(rows)), k, own))
    asked, chance = np.arange(k) < classmates[:, None], classmates.mean() / (len(rows) - 1)
    if not asked.any() or chance == 1:
        return 1.0
    return float(((labels[near] == labels[own, None])[asked].mean() - chance) / (1 - chance))


def adapted_weight(source_purity: float, agreement: float, wins: int, losses: int, no_trust: float = NO_TRUST) -> float:
    """Adapting rests on neighbours sharing a label, so it is trusted as far as they do in the source.

    Where it is in close `agreement` with the baseline, the shift is mild, and the baseline has as much right to the
    few rows in dispute. `wins` and `losses` are the known rows that only it, or only the baseline, got right unaided.
    """
    weight = min(np.interp(source_purity, (no_trust, FULL_TRUST), (0, 1)), np.interp(agreement, _MILD, (1, 0.5)))
    return float(np.clip(weight + (wins - losses) / (wins + losses + _DOUBTED_ROWS), 0, 1))
