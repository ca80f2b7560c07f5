"""Other forms of the attention table and the bandwidth. The product has no setting for them, so they are patched in."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from argda_scale.graph import affinity, attention

_USERS = {
    "attention_table": ("embedding.embedder", "labelling.labeller"),
    "bandwidth": ("embedding.graph_term", "labelling.labeller"),
}


def _table(across: float = 0.3, attraction: float = 1, power: float = 1, within_target: bool = False) -> dict:
    def table(means: np.ndarray, sizes: np.ndarray, negligible: float, attend: bool) -> np.ndarray:
        with patch.object(attention, "_ACROSS", 1):
            factors = attention.attention_table(means, sizes, negligible)
            swapped = attention.attention_table(*(np.roll(x, len(sizes) // 2, 0) for x in (means, sizes)), negligible)
        classes = len(sizes) // 2
        if within_target:
            factors[classes:, classes:] = swapped[:classes, :classes]
        domain, label = np.divmod(np.arange(2 * classes), classes)
        crossing, same = domain[:, None] != domain, label[:, None] == label
        factors = np.where(same, factors * np.where(crossing, attraction, 1), factors**power)
        return np.maximum(factors * np.where(crossing, across, 1), 1e-3).astype(np.float32)

    return {"attention_table": table}


def _bandwidth(times: float) -> dict:
    return {"bandwidth": lambda *arguments: times * affinity.bandwidth(*arguments)}


FORMS: dict[str, dict[str, Callable]] = {
    "links across the domains at full weight": _table(across=1),
    "attraction 3 times as strong": _table(attraction=3),
    "repulsion sharpened to e³": _table(power=3),
    "repulsion within the target too": _table(within_target=True),
    "half the bandwidth": _bandwidth(0.5),
    "twice the bandwidth": _bandwidth(2),
}


@contextmanager
def using(form: str) -> Iterator[None]:
    with ExitStack() as stack:
        for name, replacement in FORMS[form].items():
            for module in _USERS[name]:
                stack.enter_context(patch(f"argda_scale.{module}.{name}", replacement))
        yield
