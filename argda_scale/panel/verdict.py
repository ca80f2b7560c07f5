"""What a user can conclude about a fit's labels: a word, its reason, and the next command.

Without target labels, a large gain over the baseline and a large loss look alike. So the only good news that a fit
gives is a bound: it cannot have lost more rows than it changed. Anything better takes an audit.
"""

import shlex
from collections.abc import Sequence

from argda_scale.basics.wording import counted

AGREES_UNDER = 0.05  # the share of rows that may differ from the baseline

# Each step in Python, and in the shell.
_STEPS = {
    "label": (
        "model.fit(X, y, X_target, known={row: true_label(row) for row in model.suggest(20)})",
        "argda suggest {out} -n 20 -o rows.csv",
    ),
    "audit": (
        "model.calibrate({row: true_label(row) for row in model.audit(100)})",
        "argda suggest {out} --audit -o audit.csv",
    ),
}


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
    step = "label" if word == "unchecked" and not n_known else "audit"
    return {"verdict": word, "reason": reason, "next": _STEPS[step][0]}


def in_shell(command: str, out: str) -> str:
    """The shell's form of a verdict's `next`, for the result in the folder `out`."""
    return dict(_STEPS.values())[command].format(out=shlex.quote(out))
