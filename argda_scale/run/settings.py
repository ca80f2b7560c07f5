"""The settings that a command was given."""

from typing import Any

from argda_scale.blocks.machine import parse_size
from argda_scale.checks.parameters import check_parameters
from argda_scale.errors import InputError


def check_settings(settings: dict[str, Any]) -> None:
    """A refusal names the flag."""
    try:
        check_parameters(settings)
    except InputError as error:
        name, _, rest = str(error).partition(" ")
        raise InputError(f"--{name.replace('_', '-')} {rest}") from None


def budget_of(settings: dict[str, Any]) -> int | None:
    return None if settings.get("memory") is None else parse_size(settings["memory"])
