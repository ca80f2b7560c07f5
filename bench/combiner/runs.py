"""Fit every run under both kinds of class priors, and keep all that the combiner could see of it."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from argda_scale import ARGDA
from argda_scale.class_scores import as_matrix, is_top_k
from argda_scale.execution.store import reorder
from argda_scale.jobs import make_job
from argda_scale.panel.combiner import Votes
from argda_scale.panel.diagnostics import Pilot
from argda_scale.panel.last_pass import prepare_members, votes_of
from argda_scale.panel.pilot import try_priors
from argda_scale.pipeline import adapt_rows, opened, to_pca_space
from argda_scale.preprocessing.duplicates import thin
from bench.families import Task, families, plain
from bench.further import further
from bench.scoreboard import SMALLEST_TARGET, mixed_rows, suggested_labels


class Run(NamedTuple):
    """Lists have the fit with estimated priors first, and that with the source's second."""

    kind: str  # "scoreboard", "further" or "known"
    family: str
    mix: str
    pilot: Pilot
    first: list[np.ndarray]  # the labels of round 0
    votes: list[Votes]
    truth: np.ndarray
    voters: np.ndarray  # the probabilities of the rival's four classifiers


def _dense(scores: np.ndarray, n_classes: int) -> np.ndarray:
    return as_matrix(scores, n_classes).toarray() if is_top_k(scores) else scores


def _fitted_both_ways(task: Task, known: dict | None, voters: np.ndarray) -> tuple:
    job = make_job(ARGDA(n_jobs=1).get_params(deep=False), *task[:3], known=known)
    with opened(job) as (runner, store):
        unadapted = to_pca_space(runner, store, job)
        thinned = thin(runner, job, unadapted.space)
        prepared = prepare_members(runner, store, job, unadapted, thinned)
        pilot, first, votes = prepared.sample.pilot, [], []
        for decisions, labels in try_priors(runner, thinned.job, thinned.space, prepared.sample, prepared.informed):
            begun = replace(decisions, unaided=labels[pilot.known].tolist())
            last = adapt_rows(runner, store, thinned, lambda begun=begun: begun).labelling
            found = votes_of(job, prepared, last, reorder(runner, store, "adapted", last.proba, last.order))
            scores = {name: getattr(found, name) for name in ("adapted", "alone", "informed")}
            votes.append(found._replace(**{name: _dense(each, len(job.classes)) for name, each in scores.items()}))
            first.append(labels)
    truth = np.searchsorted(job.classes, task.y_target)[prepared.places]
    return replace(pilot), first, votes, truth, voters[:, prepared.places]


def collect(data: Path, cache: Path, kind: str, n_known: int = 20) -> None:
    """It skips the families that `cache` has, so several processes can share the work."""
    for family, tasks in further(data) if kind == "further" else families(data):
        try:
            (folder := cache / f"{kind}-{family}").mkdir(parents=True)
        except FileExistsError:
            continue
        for seed, task in enumerate(tasks):
            voters = np.array([each.predict_proba(task.X_target) for each in plain(*task[:2]).estimators_], "f4")
            mixes, lone = mixed_rows(task.y_target, seed), np.flatnonzero(task.y_target == task.y_target[0])
            if not seed and len(lone) >= SMALLEST_TARGET and kind != "known":
                mixes["one class"] = lone
            for mix, rows in mixes.items():
                part = task._replace(X_target=task.X_target[rows], y_target=task.y_target[rows])
                known = suggested_labels(part, n_known) if kind == "known" else None
                run = Run(kind, family, mix, *_fitted_both_ways(part, known, voters[:, rows]))
                (folder / f"{seed}-{mix}.pickle").write_bytes(pickle.dumps(run))
        print(family, flush=True)
