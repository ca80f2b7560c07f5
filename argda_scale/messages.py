"""Names as people type them, and messages as people read them."""

import sys
import unicodedata
import warnings
from collections.abc import Iterable
from functools import cache

from argda_scale.errors import AdaptationWarning, DoubtWarning, NotedWarning


def fold(name: str) -> str:
    """A name without what people vary in typing it: letter case, spaces, underscores, accent encoding."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).replace("_", "")


def listing(items: Iterable[str], most: int = 12) -> str:
    """Items joined for a message. A long list keeps its two ends, where labels and ids usually are."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 3], f"({len(items) - most:,} more)", *items[-3:]]
    return ", ".join(items) or "nothing"


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count and the words that agree with it: "1 row", "1,200 rows". `many` is for more than an added s."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def warn(message: str) -> None:
    """A note on something that was dealt with. It leaves the verdict alone."""
    warnings.warn(message, AdaptationWarning, stacklevel=2)


def doubt(message: str) -> None:
    """A warning that the labels may well be wrong, with the cause and what to do. It becomes the verdict's reason."""
    warnings.warn(message, DoubtWarning, stacklevel=2)


def shortfall(message: str) -> None:
    """A search or solver has stopped short. Until scikit-learn is loaded, nothing can filter for its warning."""
    warnings.warn(message, _convergence_warning() if "sklearn" in sys.modules else NotedWarning, stacklevel=2)


@cache
def _convergence_warning() -> type[Warning]:
    """scikit-learn's `ConvergenceWarning`, for the record and the report as well."""
    from sklearn.exceptions import ConvergenceWarning

    return type("ShortfallWarning", (NotedWarning, ConvergenceWarning), {})


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def one_line(text: str) -> str:
    """Text from users' files, with nothing that could break the line or steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in " ".join(text.split()))
