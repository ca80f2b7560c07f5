"""A first guess from a classifier, trained in each round on a bounded sample of the embedded source."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from argda_scale.basics.samples import sample_size
from argda_scale.basics.slates import cut_to_slates, score_form, slots_for
from argda_scale.basics.spellings import logistic_regression, old_solver_options
from argda_scale.blocks.readers import Derived, RowRange
from argda_scale.errors import InputError
from argda_scale.guessing.question import Guess, Question


def by_classifier(question: Question) -> Guess:
    """From a copy of `base_estimator`."""
    return _trained(question, lambda _: clone(question.settings.base_estimator))


def by_logistic_regression(question: Question) -> Guess:
    return _trained(question, _logistic_regression)


def _logistic_regression(embedded: np.ndarray) -> Any:
    # The penalty is for rows of unit length.
    return logistic_regression(3 / (np.square(embedded).sum(axis=1).mean() or 1), tol=1e-5, max_iter=2_000)


def _trained(question: Question, make: Callable[[np.ndarray], Any]) -> Guess:
    rows, domains, draws = question.index.rows, question.domains, question.draws
    sample = domains.source_sample(draws, "classifier", sample_size(max(rows.shape[1], domains.n_classes)))
    embedded = rows.take(sample).astype(np.float64)
    classifier = make(embedded)
    unseeded = [name for name, value in classifier.get_params().items() if "random_state" in name and value is None]
    classifier.set_params(**dict.fromkeys(unseeded, int(draws.rng("classifier").integers(2**31))))
    try:
        with old_solver_options():
            classifier.fit(embedded, domains.labels[sample])
    except ValueError as error:
        raise InputError(f"base_estimator cannot be fitted on the embedding ({error}); choose another.") from error
    score = partial(_probabilities, classifier)
    if slots := slots_for(domains.n_classes):
        score = partial(cut_to_slates, score, domains.n_classes, slots)
    return Guess(Derived(RowRange(rows, *domains.target), score, *score_form(domains.n_classes)))


def _probabilities(classifier: Any, rows: np.ndarray) -> np.ndarray:
    """Its probabilities or, if it has none, its answers as one-hot rows."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows).astype(np.float32)
    return (classifier.predict(rows)[:, None] == classifier.classes_).astype(np.float32)
