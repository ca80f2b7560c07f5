"""What a user can conclude about a fit's labels: a word, its reason, and the next command.

Without target labels, a large gain over the baseline and a large loss look alike. So the only good news that a fit
gives is a bound: it cannot have lost more rows than it changed. Anything better takes an audit.
"""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from argda_scale.errors import noted_doubts
from argda_scale.io import urls
from argda_scale.io.readers import Vector
from argda_scale.messages import counted, doubt
from argda_scale.panel.pooling import Panel

AGREES_UNDER = 0.05  # the share of rows that may differ from the baseline
_LITTLE_WEIGHT = 0.05  # with less weight in the panel, ARG-DA decides little but ties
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
_SERVE_BOTH = _Step(
    "model.predict(X_new, baseline=your_model)",
    "argda predict {model} NEW --baseline NEW-BASELINE.csv -o new-labels.csv",
    "label new rows, with your own model's probabilities for them",
)
_MEND = _Step("model.fit(X, y, X_target)", "argda adapt --from {out} -o NEW", "mend the cause and fit again")
_WEIGH = _Step(
    'model.set_params(class_weight="balanced").fit(X, y, X_target)',
    "argda adapt --from {out} --class-weight balanced -o NEW",
    "if that class matters, fit again with class weights",
)
_UPDATE = _LABEL._replace(python="before.update(X, known={row: true_label(row) for row in model.suggest(20)})")
_STEPS = {step.python: step for step in (_LABEL, _UPDATE, _AUDIT, _TEACH, _APPLY, _SERVE, _SERVE_BOTH, _MEND, _WEIGH)}


def verdict(
    n_differing: int, n_rows: int, doubts: Sequence[str], n_known: int = 0, adapted: bool = True
) -> dict[str, str]:
    """The verdict before any audit. `n_differing` of the target's `n_rows` labels are not the baseline's."""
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
    if not adapted and not doubts:
        reason += " The labels are not adapted: ARG-DA has next to no weight, and the other classifiers gave them."
    # A few known labels undo most losses. Once a fit has some, what it lacks is a measurement.
    step = _LABEL if word == "unchecked" and not n_known else _AUDIT
    return {"verdict": word, "reason": reason, "next": step.python}


def of_update(assessment: dict[str, Any]) -> dict[str, Any]:
    """The assessment of a model that `update` made: known labels go to another update, and not to `fit`."""
    return assessment | {"next": _UPDATE.python} if assessment["next"] == _LABEL.python else assessment


def audited_verdict(
    before: dict[str, Any], audit: dict[str, Any], n_rows: int, chance: float, lost: str | None, calibrated: bool
) -> dict[str, str]:
    """The verdict after an audit of `n_rows`, from the fit's assessment `before` it.

    `chance` is the accuracy that the labels would have if shuffled. `lost` names a class whose recall has fallen.
    """
    accuracy, gain, doubts = audit["accuracy"], audit["gain"], before.get("doubts")
    word = "better" if gain.low > 0 else "worse" if gain.high < 0 else "level"
    reason = "On {}, the accuracy is {:.1%} ({:.1%} to {:.1%})".format(counted(n_rows, "audited row"), *accuracy)
    reason += ", and the gain over the baseline {:+.1f} points ({:+.1f} to {:+.1f}).".format(*(100 * x for x in gain))
    serve = _SERVE_BOTH if before.get("weights", {}).get(before.get("baseline")) else _SERVE
    step = _TEACH if word == "worse" else serve if calibrated else _APPLY
    # Cohen's kappa. A doubt stands until the labels clearly beat chance, and one arises if they clearly do little more.
    low, high = ((end - chance) / max(1 - chance, 1e-9) for end in accuracy[1:])
    if (doubts and low < 0.1 and chance < 1) or (word != "worse" and low <= 0 and high < 1 / 3 and chance < 0.9):
        word, step = "doubtful", _MEND
        reason += f" The same labels in a random order would score {chance:.1%}."
    elif lost is not None and word == "better":
        ours, theirs = (audit["classes"][lost][name].estimate for name in ("recall", "baseline_recall"))
        reason += (
            f" But the fit finds {ours:.0%} of the class {lost!r}, and the baseline {theirs:.0%}."
            if ours < theirs
            else f" But the fit gives the class {lost!r} to fewer rows, at a cost that the audit cannot show."
        )
        word, step = "level", _WEIGH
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
    labels: Vector,
    classes: np.ndarray,
    diagnostics: dict[str, float],
    n_known: int,
    unsettled: float = 0.0,
) -> dict[str, Any]:
    """A fit's assessment. It takes in the doubts so far, so call it last.

    `baseline` names the user's own model, if there is one. `unsettled` is the share of ARG-DA's labels that were still
    changing when `max_iter` ended the rounds.
    """
    weights = {"ARG-DA": 1.0}
    if panel:
        rest, user = 1 - panel.weight, panel.user_weight
        weights = {"ARG-DA": panel.weight} | ({baseline: rest * user} if baseline else {})
        weights |= {member.name: rest * (1 - user) * member.weight for member in panel.plain.members}
    adapted, first = weights["ARG-DA"] >= _LITTLE_WEIGHT, labels[:1]
    if unsettled * weights["ARG-DA"] >= AGREES_UNDER / 2:
        doubt(
            f"The rounds ended at max_iter with {unsettled:.0%} of the labels still changing; "
            "check a sample of them before you rely on them."
        )
    if (collapse := diagnostics.get("collapse", 0.0)) > 0.5 and adapted:
        doubt(
            "Adapting gave nearly every row one class, yet the target lies apart from that class's source rows; "
            "check that both domains have the same features, prepared in the same way."
        )
    elif len(labels) > 1 and all((labels[at : at + 2**16] == first).all() for at in range(0, len(labels), 2**16)):
        doubt(
            f"Every target row got one class (counts: {classes.tolist()[first[0]]!r} {len(labels)}, "
            "all others 0). Unless that is expected, the domains may be too far apart: try standardize='domain'."
        )
    return {
        **verdict(n_differing, len(labels), doubts := noted_doubts(), n_known, adapted),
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
