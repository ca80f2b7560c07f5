"""run.json: the record of a finished run, from which it can be repeated."""

import json
import math
from typing import Any

from argda_scale.errors import InputError
from argda_scale.io import urls

RUN, RESULT, MODEL = "run.json", "result.zarr", "model.zarr"
FORMAT, VERSION = "argda-run", 1
_ALWAYS = {"format_version", "argda_version", "source", "target", "files", "outputs", "written", "settings"}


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


def read_run(path: urls.Place) -> dict[str, Any]:
    """Read run.json, and fill in the keys that an earlier release did not write."""
    try:
        run = json.loads(urls.read_bytes(path))
    except ConnectionError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}); name the run.json of a finished run.") from error
    if not isinstance(run, dict) or run.get("format") != FORMAT or not run.keys() >= _ALWAYS:
        raise InputError(f"{path} was not written by argda; name the run.json of a finished run.")
    if run["format_version"] > VERSION:
        raise InputError(
            f"{path} has format version {run['format_version']}, and this argda reads up to {VERSION}; "
            "upgrade argda-scale."
        )
    return _from_release_0_1(run) if run["argda_version"] == "0.1.0" and "checksums" not in run else run


def _from_release_0_1(run: dict[str, Any]) -> dict[str, Any]:
    """Complete a record of 0.1.0, which has no checksums. One that has no seed either came before `safeguard`."""
    arrays = ["zarr.json", "labels", "proba", "proba_values", "proba_classes", "source_embedding", "target_embedding"]
    if "seed" in run:
        arrays += ["confidence", "novelty", "baseline", "known", "rows", "ids"]
    else:
        settings = {"safeguard": False, "unknown": None} | run["settings"]
        lacking = dict.fromkeys(("columns", "genes", "domains", "by_domain", "assessment"))
        run = lacking | {"n_known": 0, "seed": settings.get("random_state") or 0} | run | {"settings": settings}
    parts = [*(f"{RESULT}/{name}" for name in arrays), *(name for name in run["written"] if name not in (RUN, RESULT))]
    return run | {"checksums": dict.fromkeys(parts)}


def finished_run(path: urls.Place) -> dict[str, Any] | None:
    try:
        return read_run(path)
    except InputError:
        return None
