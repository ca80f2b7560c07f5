"""Records as the lines of a closing summary."""

from pathlib import Path
from typing import Any

from argda_scale.blocks.machine import format_size
from argda_scale.cli.terminal import format_duration

Lines = list[tuple[str, str]]


def describe_data(record: dict[str, Any]) -> Lines:
    classes = f"{len(record['classes']):,} classes in {record['labels_from']!r}"
    return [
        ("source", f"{record['n_source']:,} rows of {record['n_features']:,} features, {classes}"),
        ("target", f"{record['n_target']:,} rows"),
    ]


def describe_accuracy(record: dict[str, Any]) -> Lines:
    if "accuracy" not in record:
        return []
    return [("accuracy", f"{record['accuracy']:.1%} of the {record['scored_rows']:,} rows with a true label")]


def describe_cost(run: dict[str, Any]) -> Lines:
    plan, last = run["plan"], run["history"][-1]
    rounds = f"0 to {last['round']}"
    if last["changed"] is not None:
        rounds += f"; {last['changed']:.2%} of the labels changed in the last"
    if run["resumed_from"]:
        rounds += f"; resumed from {run['resumed_from']}"
    limits = f"predicted {format_size(plan['peak'])}, budget {format_size(plan['budget'])}"
    return [
        ("rounds", rounds),
        ("time", format_duration(run["seconds"])),
        ("peak memory", f"{format_size(run['peak_bytes'])} ({limits})"),
    ]


def describe_written(run: dict[str, Any], out: Path) -> Lines:
    return [("written", f"{out}: {', '.join(run['written'])}")]


def describe_run(run: dict[str, Any], out: Path) -> Lines:
    lines = describe_data(run)
    if tuning := run.get("tuning"):
        flags = " ".join(_as_flag(name, value) for name, value in tuning["settings"].items())
        lines += [("chose", flags or "the settings as they were"), ("because", tuning["reason"])]
    return lines + describe_accuracy(run) + describe_cost(run) + describe_written(run, out)


def _as_flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool) and name != "normalize":
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    return f"--{flag} {','.join(map(str, value)) if isinstance(value, list) else str(value).lower()}"
