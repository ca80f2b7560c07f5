"""Whole tables, beside gradient boosting with no adaptation: `python -m bench.large_tables DATA [FAMILY ...]`.

We fit twice: alone, and with the boosted trees as `baseline`. It fails if either fit is over a point under the trees.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from argda_scale import ARGDA
from bench.families import Task, chosen, pair_tasks
from bench.folder import nothing_to_score

TABLES = {
    "hipc": "stanford>yale yale>stanford",
    "myo": "pretraining>evaluation evaluation>pretraining",
    "rain": "south>east east>south",
    "readmit": "referral>emergency emergency>referral",
}


def accuracies(task: Task) -> list[float]:
    """In percent: of the trees, of our fit, and of our fit with the trees as its baseline."""
    trees = HistGradientBoostingClassifier(random_state=0).fit(task.X_source, task.y_source)
    fits = ARGDA().fit(*task[:3]), ARGDA().fit(*task[:3], baseline=trees)
    answers = trees.predict(task.X_target), *(fit.target_labels_ for fit in fits)
    return [100 * float(np.mean(labels == task.y_target)) for labels in answers]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(TABLES)}; all if none is named")
    parser.add_argument("--rows", type=int, help="only a sample of so many from each domain")
    options, gains = parser.parse_args(), []
    warnings.simplefilter("ignore")
    print("| | source rows | target rows | gradient boosting | ours | ours, given it |\n" + "|---" * 6 + "|")
    for family in chosen(TABLES, options.families):
        for pair, task in pair_tasks(options.data, family, TABLES[family], rows=options.rows, whole=True).items():
            trees, *ours = accuracies(task)
            gains.append(np.subtract(ours, trees))
            sizes = f"{len(task.y_source):,} | {len(task.y_target):,}"
            cells = " | ".join(f"{each:.1f} ({each - trees:+.1f})" for each in ours)
            print(f"| {family}, {pair.replace('>', ' → ')} | {sizes} | {trees:.1f} | {cells} |", flush=True)
    if not gains:
        raise nothing_to_score(options.data)
    print("| worst gain | | | | {:+.1f} | {:+.1f} |".format(*np.min(gains, axis=0)))
    return int(np.min(gains) < -1)


if __name__ == "__main__":
    sys.exit(main())
