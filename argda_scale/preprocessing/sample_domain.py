"""The domain of each row, from ids or names: at the fit, and for unseen rows."""

from operator import methodcaller
from typing import Any

import numpy as np

from argda_scale.domains import SOURCE, TARGET, Coded, DomainNames
from argda_scale.execution.samples import count_codes
from argda_scale.io.readers import Reader, Vector
from argda_scale.messages import warn
from argda_scale.preprocessing.vectors import Mapped, check_sample_domain, check_vector, coded, joined, looked_up
from argda_scale.settings import MAX_DOMAINS


def number_domains(
    named: tuple[Coded | None, Coded | None], sizes: tuple[int, int]
) -> tuple[DomainNames, Vector | None]:
    """The domains' names, and each row's domain number unless each side is one domain."""
    present = [
        np.empty(0, int) if each is None else np.flatnonzero(count_codes(each.codes, len(each.names))) for each in named
    ]
    if (count := sum(map(len, present))) > MAX_DOMAINS:
        message = f"There are {count:,} domains, and over {MAX_DOMAINS:,} are pooled; check that they are not row ids."
        warn(message)
        return DomainNames(), None
    domain_names = DomainNames(
        *(
            each.names[used].tolist() if each and len(used) > 1 else []
            for each, used in zip(named, present, strict=True)
        )
    )
    if len(domain_names.sides) == 2:
        return domain_names, None
    numbers = [
        looked_up(_look_up(domain_names, side, each.names), each.codes)
        if each
        else np.broadcast_to(np.int16(side), size)
        for side, (each, size) in enumerate(zip(named, sizes, strict=True))
    ]
    return domain_names, joined(*numbers)


def _look_up(domain_names: DomainNames, side: int, names: np.ndarray) -> np.ndarray:
    numbers = domain_names.numbers(side)
    return np.array([numbers.get(name, side) for name in names.tolist()], np.int16)


def numbers_by_name(domain_names: DomainNames, names: np.ndarray) -> np.ndarray:
    """The domain number for each name: that of the target's domain, or else the source's, or else the target's pool."""
    numbers = {str(name): number for side in (SOURCE, TARGET) for name, number in domain_names.numbers(side).items()}
    _warn_of_new([name for name in names.tolist() if str(name) not in numbers and domain_names.target], "target")
    return np.array([numbers.get(str(name), TARGET) for name in names.tolist()], np.int16)


def domain_numbers(domain_names: DomainNames, sample_domain: Any, rows: Reader) -> Vector:
    """The domain number of each unseen row. With no `sample_domain`, they are of the target's pool."""
    if sample_domain is None:
        if domain_names.target:
            warn(
                f"The model has {len(domain_names.target):,} target domains, and these rows name none, so they are "
                "taken as rows of all of them pooled. Give each row's domain to use its own scaling and class priors."
            )
        return np.broadcast_to(np.int16(TARGET), len(rows))
    if np.isscalar(sample_domain) or getattr(sample_domain, "shape", None) == ():
        sample_domain = np.broadcast_to(sample_domain, len(rows))
    values = check_vector(sample_domain, "sample_domain", len(rows), rows.name)
    has_names = any(isinstance(name, str) for name in (*domain_names.source, *domain_names.target))
    if values.dtype.kind in "OUT" and has_names:
        named = coded(Mapped(values, methodcaller("astype", str)))
        return looked_up(numbers_by_name(domain_names, named.names), named.codes)
    named = coded(check_sample_domain(values, len(rows), rows.name))
    numbers = (named.names < 0).astype(np.int16)
    for side, word in ((SOURCE, "source"), (TARGET, "target")):
        if domain_names.numbers(side):
            names = named.names[here := (named.names < 0) == side]
            numbers[here] = _look_up(domain_names, side, names)
            _warn_of_new(names[numbers[here] == side].tolist(), word)
    return looked_up(numbers, named.codes)


def _warn_of_new(names: list[Any], side: str) -> None:
    if names:
        warn(
            f"The fit saw no domain {', '.join(map(repr, names[:5]))}{', ...' * (len(names) > 5)}, so those rows are "
            f"taken as rows of the {side}'s domains pooled. To align a new domain, fit again with its rows."
        )
