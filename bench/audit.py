"""What an audit of 100 rows guarantees, and how often that holds, on the first task of each family.

python -m bench.audit DATA [FAMILY ...] [--draws N]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from argda_scale import ARGDA
from bench.families import Task, families
from bench.scoreboard import calibration_error

ROWS, COVERAGE, WANTED = 100, 0.9, 0.9
HELD_OUT = 5  # one target row in so many is kept from the fit, as a new row
NEW_ROWS_EVERY = 10  # draws, as predicting takes longer than calibrating


def covered(model: ARGDA, sets: np.ndarray, truth: np.ndarray) -> float:
    return float(sets[np.arange(len(truth)), np.searchsorted(model.classes_, truth)].mean())


def measure(task: Task, draws: int) -> pd.Series:
    """Means over the audits. A threshold that keeps no row holds."""
    new = np.arange(len(task.y_target)) % HELD_OUT == 0
    model, truth = ARGDA().fit(task.X_source, task.y_source, task.X_target[~new]), task.y_target[~new]
    right = model.target_labels_ == truth
    true = {"accuracy": right.mean(), "gain": right.mean() - np.mean(model.baseline_labels_ == truth)}
    before, found = calibration_error(model.target_proba_.max(axis=1), right), []
    classes, sizes = np.unique(truth, return_counts=True)
    rarest = classes[sizes.argmin()].item()
    for seed in range(draws):
        rows = model.set_params(random_state=seed).audit(ROWS)
        audit = model.calibrate(dict(zip(rows, truth[rows], strict=True))).assessment_["audit"]
        confidence, sets = model.target_proba_.max(axis=1), model.predict_set(None, COVERAGE)
        kept, figures = confidence > model.threshold(WANTED), {}
        for name, value in true.items():
            _, low, high = audit[name]
            figures |= {name: value, f"{name} held": low - 1e-9 <= value <= high + 1e-9, f"{name} width": high - low}
        figures |= {"error before": before, "error after": calibration_error(confidence, right)}
        figures |= {"threshold held": not kept.any() or right[kept].mean() >= WANTED, "rows kept": kept.mean()}
        figures["sets cover"] = covered(model, sets, truth)
        rare = truth == rarest
        figures["rarest class, by class"] = covered(
            model, model.predict_set(None, COVERAGE, per_class=True)[rare], truth[rare]
        )
        _, low, high = audit["classes"].get(rarest, {"recall": (0, 0, 1)})["recall"]
        figures["its recall held"] = low - 1e-9 <= right[rare].mean() <= high + 1e-9
        if seed % NEW_ROWS_EVERY == 0:
            sets = model.predict_set(task.X_target[new], COVERAGE)
            figures["on new rows"] = covered(model, sets, task.y_target[new])
        found.append(figures)
    return pd.DataFrame(found, dtype=float).mean()


def line(name: str, cells: list[str]) -> str:
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--draws", type=int, default=200, help="audits of each task")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = families(arguments.data, arguments.families)
    table = 100 * pd.DataFrame({family: measure(own[0], arguments.draws) for family, own in tasks}).T
    print(line("family, in percent", list(table)), line("---", ["---"] * table.shape[1]), sep="\n")
    for name, row in pd.concat([table, table.agg(["mean", "min", "max"])]).iterrows():
        print(line(str(name), [f"{value:.1f}" for value in row]))


if __name__ == "__main__":
    main()
