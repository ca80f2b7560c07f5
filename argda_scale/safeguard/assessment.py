"""The account of what the safeguard did and why. It claims no accuracy on the target."""

from dataclasses import dataclass
from typing import Any

from argda_scale.labelling.decisions import Decisions
from argda_scale.safeguard.retreat import FULL_TRUST

_SHARES = {
    "given": "The target's class shares were given.",
    "assumed": "The target's class shares were taken to be the source's.",
    "source": "A trial found the target's class shares to be near the source's, so the labels were drawn to those.",
    "estimated": "The target's class shares were not taken to be the source's, but estimated along with the labels.",
}


@dataclass(frozen=True)
class Grounds:
    """All that the safeguard knew before it acted."""

    baseline: str
    baseline_source_accuracy: float
    purity: float
    adapted_agreement: float  # with the baseline, before the safeguard
    known_wins: int
    known_losses: int
    weight: float


def assess(grounds: Grounds, decisions: Decisions, active: bool, agreement: float, changed: float) -> dict[str, Any]:
    action = {1.0: "kept", 0.0: "retreated"}.get(grounds.weight, "blended") if active else "off"
    shares = _SHARES[decisions.shares_from]
    if decisions.shares_from == "assumed" and not decisions.balance:
        shares = "The labels were not drawn to any class shares."
    sentences = [
        _deed(action, grounds, changed),
        f"The labels agree with the baseline, {grounds.baseline} trained on the source alone, "
        f"on {agreement:.0%} of the target.",
        shares,
    ]
    return vars(grounds) | {
        "agreement": agreement,
        "action": action,
        "changed": changed,
        "shares": "source" if decisions.shares_from == "assumed" else decisions.shares_from,
        "reason": " ".join(sentences),
    }


def _deed(action: str, grounds: Grounds, changed: float) -> str:
    if action == "off":
        return "The safeguard is off, so the adapted labels stand whatever the evidence."
    deed = {
        "kept": "kept the adapted labels",
        "blended": f"gave the baseline {1 - grounds.weight:.0%} of the say, which changed {changed:.0%} of the labels",
        "retreated": f"retreated to the baseline, which changed {changed:.0%} of the labels",
    }[action]
    text = (
        f"The safeguard {deed}. Adapting relies on neighbouring rows sharing a class, and in the source they score "
        f"{max(grounds.purity, 0):.2f} for that, where 0 is chance and 1 is always."
    )
    if action == "blended" and grounds.purity >= FULL_TRUST and not grounds.known_losses:
        text = (
            f"The safeguard {deed}. Adapting left {grounds.adapted_agreement:.0%} of the baseline's labels as they "
            "were, so the shift seems mild."
        )
    if grounds.known_wins or grounds.known_losses:
        text += (
            f" With the known labels hidden, adapting alone got {grounds.known_wins} of them right, "
            f"and the baseline alone {grounds.known_losses}."
        )
    return text
