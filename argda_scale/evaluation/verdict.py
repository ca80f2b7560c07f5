"""What a user can conclude about a fit's labels: a word, its reason, and the next command.

Without target labels, a large gain over the baseline and a large loss look alike. So the only good news that a fit
gives is a bound: it cannot have lost more rows than it changed. Anything better takes an audit.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from argda_scale.errors import noted_doubts
from argda_scale.io import urls
from argda_scale.messages import counted, doubt

if TYPE_CHECKING:  # `argda --help` imports this module
    import numpy as np

    from argda_scale.panel.pooling import Panel

AGREES_UNDER = 0.05  # the share of rows that may differ from the baseline
_PLAIN = "the plain classifiers"


class _Step(NamedTuple):
    python: str
    shell: str
    purpose: str


_LABEL = _Step(
    "model.fit(X, y, X_target, known={row: true_label(row) for row in model.suggest(20)})",
    "argda suggest {out} -n 20 -o rows.csv",
    "label 20 rows and fit again with them, which undoes most losses",
)
_AUDIT = _Step(
    "model.calibrate({row: true_label(row) for row in model.audit(100)})",
    "argda suggest {out} --audit -o audit.csv",
    "label a random sample to measure the accuracy",
)
_TEACH = _Step(
    "model.fit(X, y, X_target, known=labels)",
    "argda adapt --from {out} --known {audit} -o NEW",
    "use the baseline's labels, or fit again with the audit's as known labels",
)
_APPLY = _Step("model.calibrate(labels)", "argda score {out} {audit} --apply", "recalibrate the confidence")
_SERVE = _Step("model.predict(X_new)", "argda predict {model} NEW -o new-labels.csv", "label new rows")
_UPDATE = _LABEL._replace(python="before.update(X, known={row: true_label(row) for row in model.suggest(20)})")
_STEPS = {step.python: step for step in (_LABEL, _UPDATE, _AUDIT, _TEACH, _APPLY, _SERVE)}


def verdict(n_differing: int, n_rows: int, doubts: Sequence[str], n_known: int = 0) -> dict[str, str]:
    """Before any audit. `n_differing` of the target's `n_rows` labels are not the baseline's."""
    share = n_differing / n_rows
    differing = (
        f"{counted(n_differing, 'label')} of {n_rows:,} ({share:.1%}) {'differs' if n_differing == 1 else 'differ'}"
    )
    if doubts:
        word, reason = "doubtful", doubts[0]
    elif share < AGREES_UNDER:
        word, reason = "agrees", f"{differing} from the baseline's, so adapting cannot have cost more than that."
    else:
        word, reason = "unchecked", f"{differing} from the baseline's, and only true labels can tell which are right."
    # A few known labels undo most losses. Once a fit has some, what it lacks is a measurement.
    step = _LABEL if word == "unchecked" and not n_known else _AUDIT
    return {"verdict": word, "reason": reason, "next": step.python}


def of_update(assessment: dict[str, Any]) -> dict[str, Any]:
    """For a model that `update` made, which is fitted again by another update."""
    return assessment | {"next": _UPDATE.python} if assessment["next"] == _LABEL.python else assessment


def audited_verdict(accuracy: Sequence[float], gain: Sequence[float], n_rows: int, calibrated: bool) -> dict[str, str]:
    """After an audit of `n_rows`. The figures are (estimate, low, high)."""
    word = "better" if gain[1] > 0 else "worse" if gain[2] < 0 else "level"
    reason = "On {}, the accuracy is {:.1%} ({:.1%} to {:.1%})".format(counted(n_rows, "audited row"), *accuracy)
    reason += ", and the gain over the baseline {:+.1f} points ({:+.1f} to {:+.1f}).".format(*(100 * x for x in gain))
    step = _TEACH if word == "worse" else _SERVE if calibrated else _APPLY
    return {"verdict": word, "reason": reason, "next": step.python}


def in_shell(assessment: dict[str, Any], out: urls.Place, audit: str = "audit.csv") -> dict[str, str]:
    """The verdict, its reason and the shell's form of its `next`, for the result in `out` and the file of its audit."""
    places = {"out": out, "audit": audit, "model": urls.join(out, "model.zarr")}
    command = _STEPS[assessment["next"]].shell
    command = command.format(**{name: shlex.quote(str(place)) for name, place in places.items()})
    return {"verdict": assessment["verdict"], "reason": assessment["reason"], "next": command}


def purpose_of(command: str) -> str:
    """In words, what a verdict's `next` is for."""
    return _STEPS[command].purpose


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
