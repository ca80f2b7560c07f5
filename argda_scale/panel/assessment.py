"""`assessment_`: the verdict, and what the panel did. It claims no accuracy on the target."""

from typing import Any

import numpy as np

from argda_scale.basics.wording import doubt
from argda_scale.errors import noted_doubts
from argda_scale.panel.pooling import Panel
from argda_scale.panel.verdict import verdict

_PLAIN = "the plain classifiers"


def assess(
    panel: Panel | None,
    baseline: str | None,
    source_accuracy: float | None,
    priors_from: str,
    *,
    n_differing: int,
    changed: float,
    labels: np.ndarray,
    classes: np.ndarray,
    diagnostics: dict[str, float],
    n_known: int,
) -> dict[str, Any]:
    """`baseline` names the user's own model, if there is one. It takes in the doubts so far, and so comes last."""
    if (collapse := diagnostics.get("collapse", 0.0)) > 0.5:
        doubt(
            "Adapting gave nearly every row one class, yet the target lies apart from that class's source rows; "
            "check that both domains have the same features, prepared in the same way."
        )
    elif len(labels) > 1 and labels.min() == labels.max():
        doubt(
            f"Every target row got one class (counts: {classes.tolist()[labels[0]]!r} {len(labels)}, "
            "all others 0). Unless that is expected, the domains may be too far apart: try standardize='domain'."
        )
    weights = {"ARG-DA": 1.0}
    if panel:
        rest, user = 1 - panel.weight, panel.user_weight
        weights = {"ARG-DA": panel.weight} | ({baseline: rest * user} if baseline else {})
        weights |= {member.name: rest * (1 - user) * member.weight for member in panel.plain.members}
    return {
        **verdict(n_differing, len(labels), doubts := noted_doubts(), n_known),
        "doubts": doubts,
        "weights": weights,
        "baseline": baseline or _PLAIN,
        "baseline_source_accuracy": None if baseline else source_accuracy,
        "agreement": 1 - n_differing / len(labels),
        "action": {1.0: "kept", 0.0: "retreated"}.get(weights["ARG-DA"], "blended") if panel else "off",
        "weight": weights["ARG-DA"],
        "changed": changed,
        "shares": "source" if priors_from == "assumed" else priors_from,
        "collapse": collapse,
        "diagnostics": diagnostics,
    }
