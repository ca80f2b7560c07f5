"""run.json: the record of a finished run, from which it can be repeated."""

import json
import math
from pathlib import Path
from typing import Any

from argda_scale.errors import InputError

RUN = "run.json"
FORMAT, VERSION = "argda-run", 1


def plain(value: Any) -> Any:
    """A value as strict JSON has it: NumPy's types become Python's, NaN null, and a classifier its repr."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def as_json(record: dict[str, Any]) -> str:
    return json.dumps(plain(record), indent=2) + "\n"


def read_run(path: Path) -> dict[str, Any]:
    try:
        run = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}); name the run.json of a finished run.") from error
    if not isinstance(run, dict) or run.get("format") != FORMAT:
        raise InputError(f"{path} was not written by argda; name the run.json of a finished run.")
    if run["format_version"] > VERSION:
        raise InputError(
            f"{path} has format version {run['format_version']}, and this argda reads up to {VERSION}; "
            "upgrade argda-scale."
        )
    return run


def finished_run(path: Path) -> dict[str, Any] | None:
    try:
        return read_run(path)
    except InputError:
        return None
