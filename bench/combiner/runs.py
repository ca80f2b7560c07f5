"""Fit every run under both kinds of class priors, and keep all that the combiner could see of it."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from argda_scale import ARGDA
from argda_scale.class_scores import as_matrix, is_top_k
from argda_scale.execution.samples import Draws
from argda_scale.panel.combiner import Votes
from argda_scale.panel.core_fit import votes_of
from argda_scale.panel.diagnostics import Pilot
from argda_scale.panel.pilot import starts_warm, try_priors, warm_start
from argda_scale.pipeline import opened, stages_of
from argda_scale.preprocessing.inputs import make_job
from bench.scoreboard import FEWEST_ROWS, Case, cases, rival, suggested_rows

_SCORED_ROWS = 20_000  # of a large target, beside the pilot's


class Run(NamedTuple):
    """Pairs have the fit with estimated priors first, and that with the source's second."""

    kind: str  # as `cases` takes it, and then the number of known rows if there are any
    family: str
    mix: str
    pilot: Pilot
    first: list[np.ndarray]  # the pilot's labels in round 0
    places: np.ndarray  # of the pilot's target rows among the rows below
    votes: list[Votes]
    truth: np.ndarray
    rival: np.ndarray  # its probabilities
    scored: np.ndarray  # marks the rows whose labels were not known

    def pilot_votes(self, way: int) -> Votes:
        votes = self.votes[way]
        return votes._replace(**{name: getattr(votes, name)[self.places] for name in ("adapted", "alone", "informed")})


def _recorded(kind: str, case: Case, known: np.ndarray) -> Run:
    (X, y, target, truth), first, votes = case.task, [], []
    job = make_job(ARGDA(n_jobs=1).get_params(deep=False), X, y, target, known={int(row): truth[row] for row in known})

    def dense(scores: np.ndarray) -> np.ndarray:
        return as_matrix(scores, len(job.classes)).toarray() if is_top_k(scores) else scores

    with opened(job) as fitting:
        for stage in stages_of(job):
            if stage.name == "pilot":
                break
            stage.run(fitting)
        runner, thinned, members = fitting.runner, fitting.thinned, fitting.members
        core, pilot = thinned.job, members.sample.pilot
        targets = np.union1d(Draws(0).sample("scored", len(core.target), _SCORED_ROWS), members.sample.targets)
        places = thinned.places(targets)
        alone, informed = (fitting.unadapted.classified(runner, each, places) for each in members.trained[:2])
        for decisions, labels in try_priors(runner, core, thinned.space, members.sample, members.informed):
            begun = replace(decisions, unaided=labels[pilot.known].tolist())
            fitting.start = lambda begun=begun: begun
            if starts_warm(core.layout, job.method):
                fitting.start = warm_start(runner, fitting.scratch, core, thinned.space, fitting.start)
            fitting.run_rounds()
            last = fitting.outcome.labelling
            found = dense(last.proba(core.domains, targets)), dense(alone), dense(informed)
            votes.append(votes_of(core, members, last)._replace(adapted=found[0], alone=found[1], informed=found[2]))
            first.append(labels)
        rows, at = fitting.core.rows[1][places], np.searchsorted(targets, members.sample.targets)
    answers = np.searchsorted(job.classes, truth[rows]), rival(case, known)[rows].astype(np.float32)
    return Run(kind, case.family, case.mix, replace(pilot), first, at, votes, *answers, ~np.isin(rows, known))


def _with_one_class(case: Case) -> list[Case]:
    """A natural target of a further family is also cut down to one class."""
    _, _, target, truth = case.task
    rows = np.flatnonzero(truth == truth[0])
    lone = case._replace(mix="one class", task=case.task._replace(X_target=target[rows], y_target=truth[rows]))
    return [case, lone] if case.mix == "natural" and FEWEST_ROWS <= len(rows) < len(truth) else [case]


def collect(data: Path, cache: Path, kind: str, n_known: int, names: list[str]) -> None:
    """It skips the runs that `cache` has."""
    name = f"{kind} {n_known}" if n_known else kind
    (folder := cache / name).mkdir(parents=True, exist_ok=True)
    for number, whole in enumerate(cases(data, kind, names)):
        for case in _with_one_class(whole) if kind == "further" else [whole]:
            if not (path := folder / f"{case.family}-{number}-{case.mix}.pickle").exists():
                path.write_bytes(pickle.dumps(_recorded(name, case, suggested_rows(ARGDA(), case.task, n_known))))
