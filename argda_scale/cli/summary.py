"""The summary that a command prints at its end, as (title, text) lines made from its record."""

import math
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from argda_scale.evaluation.verdict import purpose_of
from argda_scale.execution.machine import format_size
from argda_scale.io.run_folder import Record
from argda_scale.messages import counted, format_duration, listing
from argda_scale.preprocessing.encoding import column_lines, leak_caveat

Lines = Iterator[tuple[str, str]]
_MOST_VALUES = 100  # of a flag that is shown in full
_SHOWN_CLASSES = 6  # those whose recall is lowest
_GENES = "{shared:,} matched by name, of {source:,} in the source and {target:,} in the target"


def _data(record: Record) -> Lines:
    rows, classes = counted(record["n_source"], "row"), counted(len(record["classes"]), "class", "classes")
    if "n_anchors" in record:  # of an update
        yield "memory", f"{rows} of {classes}, {record['n_anchors']:,} with a true label"
    else:
        yield "source", f"{rows} of {counted(record['n_features'], 'feature')}, {classes} in {record['labels_from']!r}"
    known = f", {record['n_known']:,} of them with a known label" * bool(record["n_known"])
    yield "target", counted(record["n_target"], "row") + known
    for side, sizes in (record["domains"] or {}).items():
        if sizes:
            yield f"{side} domains", listing(f"{name} ({counted(size, 'row')})" for name, size in sizes.items())
    if (parts := len(record["parts"])) > 1:
        yield "parts", f"{parts:,}; libraries read them in different orders, so join by id, or by part and part_row"
    if record["genes"]:
        yield "genes", _GENES.format(**record["genes"])
    if record["columns"]:
        yield from column_lines(record["columns"])


def describe_accuracy(record: Record) -> Lines:
    """The figures against the true labels of a target file, if it has any."""
    if "accuracy" not in record:
        return

    def baseline(figure: str) -> str:
        return f"; the baseline has {record[f'baseline_{figure}']:.1%}" if f"baseline_{figure}" in record else ""

    rows = f"{counted(record['scored_rows'], 'row')} with a true label"
    rows += " that was not known" * bool(record.get("n_known"))
    caveat = leak_caveat(record.get("columns"))
    yield "accuracy", f"{record['accuracy']:.1%} of the {rows}{baseline('accuracy')}{caveat and '.' + caveat}"
    yield "macro-F1", f"{record['macro_f1']:.1%}{baseline('macro_f1')}"
    recall, theirs = record["recall"], record.get("baseline_recall")
    shown = sorted(recall, key=recall.get)[:_SHOWN_CLASSES]
    classes = [f"{name} {recall[name]:.1%}" + (f" (baseline {theirs[name]:.1%})" if theirs else "") for name in shown]
    yield "lowest recall" if len(shown) < len(recall) else "recall", listing(classes)
    if "auc" in record:
        yield "AUC", f"{record['auc']:.3f}"


def _verdict(run: Record) -> Lines:
    if "verdict" in run:  # the first release's results have no baseline, and so no verdict
        yield "verdict", f"{run['verdict']}: {run['reason']}"
        yield from (("doubt", doubt) for doubt in run["assessment"].get("doubts", ()) if doubt != run["reason"])
        yield "next", f"{purpose_of(run['assessment']['next'])}: {run['next']}"


def describe_novelty(novel: int | None, rows: int, unknown: Any) -> str:
    if novel is None:
        return "not given, as the model is from an earlier release"
    verb, past = ("is", "was") if novel == 1 else ("are", "were")
    fate = f", yet {past} given one; see --unknown" if unknown is None else f", labelled {unknown!r}"
    return f"{counted(novel, 'row')} ({novel / rows:.1%}) {verb} unlike every source class{fate * bool(novel)}"


def _cost(run: Record) -> Lines:
    plan, last = run["plan"], run["history"][-1]
    rounds = f"0 to {last['round']}"
    if last["changed"] is not None:
        rounds += f"; {last['changed']:.2%} of the labels changed in the last"
    if run["resumed_from"]:
        rounds += f"; resumed from {run['resumed_from']}"
    yield "rounds", rounds
    yield "time", format_duration(run["seconds"])
    limits = f"predicted {format_size(plan['peak'])}, budget {format_size(plan['budget'])}"
    yield "peak memory", f"{format_size(run['peak_bytes'])} ({limits})"


def _peak(record: Record) -> tuple[str, str]:
    return "peak memory", f"{format_size(record['peak_bytes'])} (budget {format_size(record['budget'])})"


def _written(record: Record) -> tuple[str, str]:
    return "written", f"{record['out']}: {', '.join(record['written'])}"


def _as_flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool) and name != "normalize":
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, dict | list) and len(value) > _MOST_VALUES:
        return f"--{flag} ({len(value):,} values, in run.json)"
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    return f"--{flag} {','.join(map(str, value)) if isinstance(value, list) else str(value).lower()}"


def _fit(run: Record) -> Lines:
    yield from _verdict(run)
    yield from _data(run)
    if tuning := run.get("tuning"):
        yield "chose", " ".join(_as_flag(*each) for each in tuning["settings"].items()) or "the settings as they were"
        yield "because", tuning["reason"]
    differing = f"{counted(run['n_disagreeing'], 'row')} ({run['n_disagreeing'] / run['n_target']:.1%})"
    yield "baseline", f"{run['assessment']['baseline']}; the labels differ on {differing}; labels.csv has both answers"
    yield "novelty", describe_novelty(run["n_novel"], run["n_target"], run["settings"]["unknown"])
    yield from describe_accuracy(run)
    yield from _cost(run)
    yield _written(run)


def _demo(run: Record) -> Lines:
    yield from _data(run)
    sample = counted(run["sampled_rows"], "row")
    yield "accuracy before", f"{run['accuracy_before']:.1%} (1-NN, no adaptation, on a sample of {sample})"
    yield "accuracy after", f"{run['accuracy']:.1%}"
    yield from _cost(run)
    yield _written(run) if run["out"] else ("next", "argda demo -o out keeps the result and its report")


def _plan(record: Record) -> Lines:
    yield from _data(record)
    plan = record["plan"]
    yield "budget", format_size(plan["budget"])
    yield "predicted peak", format_size(plan["peak"])
    yield "smallest budget", format_size(math.ceil(plan["smallest"] / 1e7) * 1e7)
    yield "in memory", ", ".join(plan["resident"]) or "none of the large arrays"
    yield "on disk", ", ".join(plan["spilled"]) or "none of the large arrays"
    disk = (format_size(plan[part]) for part in ("scratch", "input_copies", "output_disk"))
    in_ram = " (in RAM, and counted)" * plan["files_in_ram"]
    yield "disk", "{} of scratch, {} of input copies, {} of output".format(*disk) + in_ram
    core, threads = counted(plan["core_rows"], "row"), counted(plan["threads"], "thread")
    workers = f", and {plan['worker_threads']:,} on workers" * bool(plan["worker_threads"])
    yield "blocks", f"a core of {core}, shards of {plan['shard_rows']:,}, {threads}{workers}"
    yield "time", f"roughly {format_duration(plan['seconds'])}"


def _scale(study: Record) -> Lines:
    runs, last = study["runs"], study["runs"][-1]
    whole, fewest, most = (each["n_source"] + each["n_target"] for each in (study, runs[0], last))
    job = f"{counted(whole, 'row')} on {counted(study['threads'], 'thread')}"
    yield "forecast", f"about {format_duration(study['forecast_seconds'])} for all {job}"
    yield "samples", f"{fewest:,} to {most:,} rows; the fit's time has the exponent {study['exponent']:.2f}"
    if (one := next(run for run in runs if run["share"] == last["share"])) is not last:
        yield "threads", f"{one['seconds'] / last['seconds']:.2f} times as fast on {last['threads']}"
    yield _peak(study)
    yield "agreement", f"{min(run['agreement'] for run in runs):.1%} or more, with the largest sample's labels"
    yield _written(study)


def _predict(record: Record) -> Lines:
    yield "labelled", counted(record["n_rows"], "row")
    yield "drift", (record.get("drift") or {}).get("reason", "not judged, as the model is from an earlier release")
    yield "novelty", describe_novelty(record["n_novel"], record["n_rows"], record["unknown"])
    yield from describe_accuracy(record)
    yield "time", format_duration(record["seconds"])
    yield _peak(record)
    yield "written", record["written"]


def _suggest(record: Record) -> Lines:
    out, file = (shlex.quote(record[key]) for key in ("out", "written"))
    rows = "a random sample" if record["audit"] else "the most useful first"
    yield "written", f"{record['written']}: {counted(record['n_rows'], 'row')}, {rows}"
    command = f"score {out} {file}" if record["audit"] else f"adapt --from {out} --known {file} -o NEW"
    yield "next", f"fill in its label column from the top, then: argda {command}"


def describe_audited_classes(audit: Record) -> Lines:
    classes = {name: figures for name, figures in audit["classes"].items() if figures["share"][0]}
    titles = {"precision": "precision", "recall": "recall", "baseline_recall": "the baseline's recall"}
    for name in sorted(classes, key=lambda name: classes[name]["recall"][0])[:_SHOWN_CLASSES]:
        figures = [figure for figure in titles if figure in classes[name]]
        said = (titles[figure] + " {:.0%} ({:.0%} to {:.0%})".format(*classes[name][figure]) for figure in figures)
        yield "class", f"{name}: {', '.join(said)}"


def _score(record: Record) -> Lines:
    audit, interval = record["assessment"]["audit"], "{:.1%} (95% interval {:.1%} to {:.1%})"
    yield from _verdict(record)
    yield "audited", counted(record["scored_rows"], "row")
    yield "accuracy", interval.format(*audit["accuracy"])
    lacking = "not in this result, which an earlier release wrote"
    yield "baseline", f"{interval.format(*audit['baseline'])} on the same rows" if "baseline" in audit else lacking
    yield from describe_audited_classes(audit)
    thresholds = (
        f"{float(accuracy):.0%} right: "
        + ("not shown for any rows" if least is None else f"confidence above {least:.4f}" if least else "all rows")
        for accuracy, least in record["thresholds"].items()
    )
    yield "thresholds", "; ".join(thresholds)
    if record["written"]:
        yield _written(record)


SUMMARIES: dict[str, Callable[[Record], Lines]] = {
    **dict.fromkeys(("adapt", "tune", "update"), _fit),
    **{"demo": _demo, "plan": _plan, "scale": _scale, "predict": _predict, "suggest": _suggest, "score": _score},
}
