"""The summary that a command prints at its end, as (title, text) lines made from its record."""

import math
import shlex
from typing import Any

from argda_scale.evaluation.verdict import purpose_of
from argda_scale.execution.machine import format_size
from argda_scale.messages import counted, format_duration, listing

Lines = list[tuple[str, str]]
_MOST_VALUES = 100  # of a flag that is shown in full
_GENES = "{shared:,} matched by name, of {source:,} in the source and {target:,} in the target"


def describe_data(record: dict[str, Any]) -> Lines:
    from argda_scale.preprocessing.encoding import column_lines  # late: --help needs no NumPy

    rows, classes = counted(record["n_source"], "row"), counted(len(record["classes"]), "class", "classes")
    first = ("source", f"{rows} of {counted(record['n_features'], 'feature')}, {classes} in {record['labels_from']!r}")
    if "n_anchors" in record:  # of an update
        first = ("memory", f"{rows} of {classes}, {record['n_anchors']:,} with a true label")
    domains = record["domains"] or {"source": {}, "target": {}}
    known = f", {record['n_known']:,} of them with a known label" * bool(record["n_known"])
    return [
        first,
        ("target", f"{counted(record['n_target'], 'row')}{known}"),
        *((f"{side} domains", _with_sizes(sizes)) for side, sizes in domains.items() if sizes),
        *(
            [
                (
                    "parts",
                    f"{len(parts):,}; libraries read them in different orders, so join by id, or by part and part_row",
                )
            ]
            if len(parts := record.get("parts", ())) > 1
            else []
        ),
        *([("genes", _GENES.format(**record["genes"]))] if record["genes"] else []),
        *(column_lines(record["columns"]) if record["columns"] else []),
    ]


def _with_sizes(sizes: dict[str, int]) -> str:
    return listing(f"{name} ({counted(rows, 'row')})" for name, rows in sizes.items())


def describe_accuracy(record: dict[str, Any]) -> Lines:
    if "accuracy" not in record:
        return []
    from argda_scale.evaluation.metrics import metric_lines  # late: --help needs no NumPy
    from argda_scale.preprocessing.encoding import leak_caveat

    rows = f"{counted(record['scored_rows'], 'row')} with a true label"
    rows += " that was not known" * bool(record.get("n_known"))
    baseline = f"; the baseline has {record['baseline_accuracy']:.1%}" if "baseline_accuracy" in record else ""
    caveat = leak_caveat(record.get("columns"))
    return [
        ("accuracy", f"{record['accuracy']:.1%} of the {rows}{baseline}{caveat and '.' + caveat}"),
        *metric_lines(record),
    ]


def describe_verdict(run: dict[str, Any]) -> Lines:
    """The verdict of a fit or an audit. The first release's results have no baseline, and so none."""
    if "verdict" not in run:
        return []
    assessment = run["assessment"]
    return [
        ("verdict", f"{run['verdict']}: {run['reason']}"),
        *(("doubt", doubt) for doubt in assessment.get("doubts", ()) if doubt != run["reason"]),
        ("next", f"{purpose_of(assessment['next'])}: {run['next']}"),
    ]


def describe_baseline(run: dict[str, Any]) -> Lines:
    differing = run["n_disagreeing"]
    where = f"{counted(differing, 'row')} ({differing / run['n_target']:.1%}); labels.csv has both answers"
    return [("baseline", f"{run['assessment']['baseline']}; the labels differ on {where}")]


def describe_novelty(novel: int | None, rows: int, unknown: Any) -> Lines:
    if novel is None:
        return [("novelty", "not given, as the model is from an earlier release")]
    verb, past = ("is", "was") if novel == 1 else ("are", "were")
    fate = f", yet {past} given one; see --unknown" if unknown is None else f", labelled {unknown!r}"
    return [
        (
            "novelty",
            f"{counted(novel, 'row')} ({novel / rows:.1%}) {verb} unlike every source class{fate * bool(novel)}",
        )
    ]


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


def describe_written(run: dict[str, Any], out: str) -> Lines:
    return [("written", f"{out}: {', '.join(run['written'])}")]


def describe_run(run: dict[str, Any], out: str) -> Lines:
    lines = describe_verdict(run) + describe_data(run)
    if tuning := run.get("tuning"):
        flags = " ".join(_as_flag(name, value) for name, value in tuning["settings"].items())
        lines += [("chose", flags or "the settings as they were"), ("because", tuning["reason"])]
    lines += describe_baseline(run) + describe_novelty(run["n_novel"], run["n_target"], run["settings"]["unknown"])
    return lines + describe_accuracy(run) + describe_cost(run) + describe_written(run, out)


def describe_demo(run: dict[str, Any], out: str | None) -> Lines:
    before = f"{run['accuracy_before']:.1%} (1-NN, no adaptation, on a sample of {counted(run['sampled_rows'], 'row')})"
    return [
        *describe_data(run),
        ("accuracy before", before),
        ("accuracy after", f"{run['accuracy']:.1%}"),
        *describe_cost(run),
        *(describe_written(run, out) if out else [("next", "argda demo -o out keeps the result and its report")]),
    ]


def describe_plan(record: dict[str, Any]) -> Lines:
    plan = record["plan"]
    disk = f"{format_size(plan['scratch'])} of scratch, {format_size(plan['input_copies'])} of input copies, "
    disk += f"{format_size(plan['output_disk'])} of output" + " (in RAM, and counted)" * plan["files_in_ram"]
    blocks = f"a core of {counted(plan['core_rows'], 'row')}, shards of {plan['shard_rows']:,}, "
    blocks += counted(plan["threads"], "thread")
    blocks += f", and {plan['worker_threads']:,} on workers" * bool(plan["worker_threads"])
    return [
        *describe_data(record),
        ("budget", format_size(plan["budget"])),
        ("predicted peak", format_size(plan["peak"])),
        ("smallest budget", format_size(math.ceil(plan["smallest"] / 1e7) * 1e7)),
        ("in memory", ", ".join(plan["resident"]) or "none of the large arrays"),
        ("on disk", ", ".join(plan["spilled"]) or "none of the large arrays"),
        ("disk", disk),
        ("blocks", blocks),
        ("time", f"roughly {format_duration(plan['seconds'])}"),
    ]


def describe_prediction(record: dict[str, Any]) -> Lines:
    return [
        ("labelled", f"{counted(record['n_rows'], 'row')}"),
        ("drift", (record.get("drift") or {}).get("reason", "not judged, as the model is from an earlier release")),
        *describe_novelty(record["n_novel"], record["n_rows"], record["unknown"]),
        *describe_accuracy(record),
        ("time", format_duration(record["seconds"])),
        ("peak memory", f"{format_size(record['peak_bytes'])} (budget {format_size(record['budget'])})"),
        ("written", record["written"]),
    ]


def describe_suggestion(record: dict[str, Any]) -> Lines:
    out, file = (shlex.quote(record[key]) for key in ("out", "written"))
    rows = "a random sample" if record["audit"] else "the most useful first"
    command = f"score {out} {file}" if record["audit"] else f"adapt --from {out} --known {file} -o NEW"
    return [
        ("written", f"{record['written']}: {counted(record['n_rows'], 'row')}, {rows}"),
        ("next", f"fill in its label column from the top, then: argda {command}"),
    ]


def describe_score(record: dict[str, Any]) -> Lines:
    from argda_scale.evaluation.metrics import audit_class_lines

    def figure(prefix: str) -> str:
        accuracy, low, high = (record[prefix + key] for key in ("accuracy", "low", "high"))
        return f"{accuracy:.1%} (95% interval {low:.1%} to {high:.1%})"

    lacking = "not in this result, which an earlier release wrote"
    thresholds = (
        f"{float(accuracy):.0%} right: "
        + ("not shown for any rows" if least is None else f"confidence above {least:.4f}" if least else "all rows")
        for accuracy, least in record["thresholds"].items()
    )
    return [
        *describe_verdict(record),
        ("audited", f"{counted(record['scored_rows'], 'row')}"),
        ("accuracy", figure("")),
        ("baseline", f"{figure('baseline_')} on the same rows" if "baseline_accuracy" in record else lacking),
        *audit_class_lines(record["assessment"]["audit"]),
        ("thresholds", "; ".join(thresholds)),
        *([("written", f"{record['out']}: {', '.join(record['written'])}")] if record["written"] else []),
    ]


def _as_flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool) and name != "normalize":
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, dict | list) and len(value) > _MOST_VALUES:
        return f"--{flag} ({len(value):,} values, in run.json)"
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    return f"--{flag} {','.join(map(str, value)) if isinstance(value, list) else str(value).lower()}"
