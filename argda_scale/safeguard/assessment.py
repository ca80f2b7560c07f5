"""The account of what the safeguard did and why. It claims no accuracy on the target."""

from typing import Any

from argda_scale.labelling.decisions import Decisions
from argda_scale.safeguard.baseline import Baseline
from argda_scale.safeguard.retreat import Evidence

_SHARES = {
    "given": "The target's class shares were given.",
    "assumed": "The target's class shares were taken to be the source's.",
    "source": "A trial found the target's class shares to be near the source's, so the labels were drawn to those.",
    "estimated": "The target's class shares were not taken to be the source's, but estimated along with the labels.",
}
COLLAPSE = (
    "Adapting gave nearly every row one class, yet the target lies apart from that class's source rows, so confidence "
    "is lowered. Check that both domains have the same features, prepared in the same way."
)


def assess(
    baseline: Baseline, evidence: Evidence, decisions: Decisions, weight: float | None, agreement: float, changed: float
) -> dict[str, Any]:
    """`weight` is None with the safeguard off."""
    action = "off" if weight is None else {1.0: "kept", 0.0: "retreated"}.get(weight, "blended")
    weight = 1.0 if weight is None else weight
    shares = _SHARES[decisions.shares_from]
    if decisions.shares_from == "assumed" and not decisions.balance:
        shares = "The labels were not drawn to any class shares."
    sentences = [
        _deed(action, evidence, weight, changed),
        f"The labels agree with the baseline, {baseline.name} trained on the source alone, "
        f"on {agreement:.0%} of the target.",
        shares,
    ]
    if baseline.known_a_class and action != "off":
        sentences.insert(1, "The baseline in the blend has learned from the known rows, so the two count more alike.")
    return vars(evidence) | {
        "baseline": baseline.name,
        "baseline_source_accuracy": baseline.accuracy,
        "weight": weight,
        "agreement": agreement,
        "action": action,
        "changed": changed,
        "shares": "source" if decisions.shares_from == "assumed" else decisions.shares_from,
        "reason": " ".join(sentences),
    }


def _deed(action: str, evidence: Evidence, weight: float, changed: float) -> str:
    if action == "off":
        return "The safeguard is off, so the adapted labels stand whatever the evidence."
    deed = {
        "kept": "kept the adapted labels",
        "blended": f"gave the baseline {1 - weight:.0%} of the say, which changed {changed:.0%} of the labels",
        "retreated": f"retreated to the baseline, which changed {changed:.0%} of the labels",
    }[action]
    limits = evidence.limits()
    cause = {
        "collapse": COLLAPSE,
        "purity": "Adapting relies on neighbouring rows sharing a class, and in the source they score "
        f"{max(evidence.purity, 0):.2f} for that, where 0 is chance and 1 is always.",
        "agreement": f"Adapting left {evidence.adapted_agreement:.0%} of the baseline's labels as they were, so the "
        "shift seems mild.",
        "likeness": "The adapted classes lie to each other less as the source's do than the baseline's classes, so "
        "some clusters may have gone to the wrong class.",
        "survival": f"Only {max(evidence.survival, 0):.0%} of the differences between the source's classes show "
        "between the adapted ones, so the target's clusters may not be its classes.",
    }[min(limits, key=limits.__getitem__)]
    text = f"The safeguard {deed}. {cause}"
    if evidence.collapse and cause != COLLAPSE:
        text += f" {COLLAPSE}"
    if evidence.known_wins or evidence.known_losses:
        text += (
            f" With the known labels hidden, adapting alone got {evidence.known_wins} of them right, "
            f"and the baseline alone {evidence.known_losses}."
        )
    return text
