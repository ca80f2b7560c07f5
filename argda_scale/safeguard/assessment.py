"""The account of what the safeguard did and why. It claims no accuracy on the target."""

from typing import Any

import numpy as np

from argda_scale.errors import noted_doubts
from argda_scale.labelling.decisions import Decisions
from argda_scale.panel.verdict import verdict
from argda_scale.safeguard.baseline import Baseline
from argda_scale.safeguard.retreat import Evidence

COLLAPSE = (
    "Adapting gave nearly every row one class, yet the target lies apart from that class's source rows, so confidence "
    "is lowered. Check that both domains have the same features, prepared in the same way."
)


def assess(
    baseline: Baseline,
    evidence: Evidence,
    decisions: Decisions,
    weight: float | None,
    differing: np.ndarray,
    changed: float,
    n_known: int,
) -> dict[str, Any]:
    """`weight` is None with the safeguard off. `differing` marks the rows whose label is not the baseline's."""
    action = "off" if weight is None else {1.0: "kept", 0.0: "retreated"}.get(weight, "blended")
    weight = 1.0 if weight is None else weight
    doubts, n_differing = noted_doubts() + [COLLAPSE] * (evidence.collapse > 0.5), int(differing.sum())
    return {
        **verdict(n_differing, len(differing), doubts, n_known),
        **vars(evidence),
        "doubts": doubts,
        "weights": {"ARG-DA": weight, baseline.name: 1 - weight},
        "baseline": baseline.name,
        "baseline_source_accuracy": baseline.accuracy,
        "weight": weight,
        "agreement": 1 - n_differing / len(differing),
        "action": action,
        "changed": changed,
        "shares": "source" if decisions.shares_from == "assumed" else decisions.shares_from,
    }
