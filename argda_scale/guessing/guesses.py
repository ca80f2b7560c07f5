"""The first guesses by name, and the one that a setting asks for."""

from collections.abc import Callable
from typing import Any

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.slates import slots_for
from argda_scale.blocks.needs import MB, Room
from argda_scale.blocks.readers import Reader
from argda_scale.guessing.classifier import by_classifier, by_logistic_regression
from argda_scale.guessing.comparison import compare_on_source
from argda_scale.guessing.question import Guess, Question
from argda_scale.guessing.votes import by_votes

GUESSES: dict[str, Callable[[Question], Guess]] = {
    "neighbors": by_votes,
    "linear": by_logistic_regression,
}


def guessing_bytes(room: Room) -> int:
    """Tiles of scores, a sample of the embedding, and scikit-learn's linear models."""
    return (
        room.tiles(room.layout.score_values, 8 if slots_for(room.layout.n_classes) else 4)
        + room.sampled(room.layout.components, 44)
        + 10 * MB
    )


def choose_guess(base_estimator: Any, draws: Draws, domains: Domains, rows: Reader, unit: bool) -> str:
    """The name of the first guess. "auto" is decided on the source's `rows` in the working space."""
    if base_estimator == "auto" and not slots_for(domains.n_classes):  # a sample has too few rows of so many classes
        return "linear" if compare_on_source(draws, domains, rows, unit).favours_linear else "neighbors"
    if base_estimator in (None, "paper", "auto"):
        return "neighbors"
    return base_estimator if isinstance(base_estimator, str) else type(base_estimator).__name__


def first_guess(name: str, question: Question) -> Guess:
    """A name that is not listed is that of the user's classifier."""
    return GUESSES.get(name, by_classifier)(question)
