"""Run one contender on one task, and keep each result, so that no fit is repeated and a run can resume."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from argda_scale import ARGDA, tune
from bench.accuracy.tasks import Domain, Task

BASELINES = {
    "1-NN": KNeighborsClassifier(1, algorithm="brute"),
    "logistic regression": LogisticRegression(max_iter=1_000),
}
UNGUARDED = {"safeguard": False, "class_prior": None}  # the rounds alone, on the source's class priors
_BASELINE_ROWS = 20_000  # of the target, evenly spaced: exact search of more would take hours


def _percent(labels: np.ndarray, truth: np.ndarray) -> float:
    return 100 * float(np.mean(labels == truth))


class Runner:
    """Target labels are used only to score a finished fit."""

    def __init__(self, data: Path, log: Path, n_jobs: int | None) -> None:
        self.data, self.log, self.n_jobs = data, log, n_jobs
        lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
        self.results = {key: result for key, result in map(json.loads, lines)}

    def domains(self, task: Task) -> tuple[Domain, Domain]:
        return task.source(self.data), task.target(self.data)

    def _once(self, task: Task, contender: Any, run: Callable[[Domain, Domain], Any]) -> Any:
        key = f"{task.name}: {json.dumps(contender, sort_keys=True)}"
        if key not in self.results:
            print(key, file=sys.stderr)
            self.results[key] = run(*self.domains(task))
            with self.log.open("a", encoding="utf-8") as file:
                print(json.dumps([key, self.results[key]]), file=file)
        return self.results[key]

    def baseline(self, task: Task, name: str) -> float:
        """A classifier without adaptation, on rows of unit length."""

        def run(source: Domain, target: Domain) -> float:
            step = -(-len(target.y) // _BASELINE_ROWS)
            train, test = (normalize(rows.astype(np.float32)) for rows in (source.X, target.X[::step]))
            if sparse.issparse(train):
                train, test = sparse.csr_matrix(train), sparse.csr_matrix(test)
            return _percent(BASELINES[name].fit(train, source.y).predict(test), target.y[::step])

        return self._once(task, name, run)

    def rounds(self, task: Task, settings: dict[str, Any]) -> dict[str, Any]:
        """The `accuracy` after each round of a fit, the `final` one, its `baseline`'s, and its kind of `shares`."""

        def run(source: Domain, target: Domain) -> dict[str, Any]:
            guesses: list[np.ndarray] = []
            model = ARGDA(**settings, n_jobs=self.n_jobs, callback=lambda _, labels: guesses.append(labels))
            model.fit(source.X, source.y, target.X)
            labellings = *guesses, model.target_labels_, model.baseline_labels_
            *accuracy, final, plain = (_percent(labels, target.y) for labels in labellings)
            return {"accuracy": accuracy, "final": final, "baseline": plain, "shares": model.assessment_["shares"]}

        return self._once(task, settings, run)

    def accuracy(self, task: Task, settings: dict[str, Any]) -> float:
        return self.rounds(task, settings)["final"]

    def tuned(self, task: Task) -> float:
        def run(source: Domain, target: Domain) -> float:
            return _percent(tune(source.X, source.y, target.X, n_jobs=self.n_jobs).target_labels_, target.y)

        return self._once(task, "tune", run)
