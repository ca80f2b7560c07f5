"""The figures of each target domain, as plain values for the record and the report."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argda_scale.basics.domains import TARGET
from argda_scale.engine.results import Fit
from argda_scale.novelty.detector import LIMIT
from argda_scale.report.tallies import pair_counts, row_blocks

# From a first row and the labels from there on: which rows have a true label, and which are right.
Marks = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


def figures_by_domain(fit: Fit, marks: Marks | None = None) -> list[dict[str, Any]]:
    """Empty unless the target has several domains."""
    numbers, classes = fit.domains.roster.numbers(TARGET), fit.saved.answers
    if not numbers:
        return []
    first, answers = min(numbers.values()), fit.answers

    def pairs(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.domains.domain_of(TARGET, rows)) - first, answers[rows]

    sizes, commonest, most = np.zeros((3, len(numbers)), np.int64)
    for counts in pair_counts(pairs, len(answers), (len(numbers), len(classes))):  # a domain is in one band
        sizes += counts.sum(axis=1)
        commonest += np.ravel(counts.argmax(axis=1))
        most += np.ravel(counts.max(axis=1).toarray())
    sums: dict[str, np.ndarray] = {}
    for rows in row_blocks(len(fit.labels)):
        places, labels = pairs(rows)
        values = {"confidence": fit.confidence[rows], "agreement": fit.labels[rows] == fit.baseline_labels[rows]}
        values["novel_share"] = fit.novelty[rows] > LIMIT
        if marks:
            values["scored"], values["right"] = marks(rows.start, labels)
        for name, each in values.items():
            sums[name] = sums.get(name, 0) + np.bincount(places, each, len(numbers))
    scored, right = (sums.pop(name, np.zeros(len(numbers))) for name in ("scored", "right"))
    return [
        {
            "domain": str(name),
            "rows": int(sizes[at]),
            "commonest": str(classes[commonest[at]]),
            "commonest_share": float(most[at] / sizes[at]),
            **{figure: float(total[at] / sizes[at]) for figure, total in sums.items()},
            **({"accuracy": float(right[at] / scored[at])} if scored[at] else {}),
        }
        for at, name in enumerate(numbers)
    ]
