"""How often the audit's interval covers the true accuracy, and its width beside Wilson's from a simple random sample.

python -m bench.audit DATA [FAMILY ...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from argda_scale import ARGDA
from bench.families import Task, families

DRAWS, ROWS = 200, 100


def measure(task: Task) -> list[float]:
    """The accuracy, then the coverage and the mean width of each interval."""
    model, truth = ARGDA().fit(*task[:3]), task.y_target
    right, ours, simple = model.target_labels_ == truth, [], []
    for seed in range(DRAWS):
        rows = model.set_params(random_state=seed).audit(ROWS)
        ours.append(model.estimate_accuracy(dict(zip(rows, truth[rows], strict=True)))[1:])
        hits = int(np.random.default_rng(seed).choice(right, ROWS, replace=False).sum())
        simple.append(binomtest(hits, ROWS).proportion_ci(method="wilson"))
    figures = [right.mean()]
    for low, high in (np.transpose(ours), np.transpose(simple)):
        figures += [np.mean((low <= right.mean()) & (right.mean() <= high)), np.mean(high - low)]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| family | accuracy | covers | width | Wilson covers | Wilson's width |\n" + "|---" * 6 + "|")
    rows = []
    for family, tasks in families(arguments.data, arguments.families):
        rows.append(100 * np.array(measure(tasks[0])))
        print(f"| {family} |", *(f"{value:.1f} |" for value in rows[-1]), flush=True)
    print("| mean |", *(f"{value:.1f} |" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
