"""What a finished fit leaves in OUT, written a block at a time."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.blocks.machine import release_freed_memory
from argda_scale.blocks.readers import Reader
from argda_scale.engine.fitting import Job
from argda_scale.engine.results import Fit
from argda_scale.files.staging import Progress
from argda_scale.model.storage import write_model
from argda_scale.report.digest import compare, digest_of
from argda_scale.report.document import Report
from argda_scale.report.watch import Watch
from argda_scale.run.assignment import Assignment
from argda_scale.run.label_tables import LabelWriter, ids_at
from argda_scale.run.scoring import Scorer

RESULT_FORMAT, RESULT_VERSION = "argda-result", 1
_CHUNK_VALUES, _CHUNK_LABELS = 2**19, 2**17


def write_result(path: Path, fit: Fit, classes: np.ndarray, outputs: tuple[str, ...], progress: Progress) -> None:
    """Uncompressed, in chunks of whole rows. Column j of `proba` is for `classes[j]`."""
    attributes = {"format": RESULT_FORMAT, "format_version": RESULT_VERSION, "classes": classes.tolist()}
    group = zarr.create_group(path, attributes=attributes)
    options: dict[str, Any] = {"compressors": None, "config": {"write_empty_chunks": True}}
    rows, step = len(fit.labels), min(len(fit.labels), _CHUNK_LABELS)
    dtype = str if classes.dtype.kind in "OU" else classes.dtype
    labels = group.create_array("labels", shape=(rows,), chunks=(step,), dtype=dtype, **options)
    values = classes.astype(labels.dtype)
    for start in range(0, rows, step):
        labels[start : start + step] = values[fit.labels[start : start + step]]
    matrices: dict[str, Reader] = {"proba": fit.proba} if "proba" in outputs else {}
    if "embeddings" in outputs:
        matrices |= {"source_embedding": fit.source_embedding, "target_embedding": fit.target_embedding}
    for name, matrix in matrices.items():
        chunks = (min(len(matrix), max(1, _CHUNK_VALUES // matrix.shape[1])), matrix.shape[1])
        array = group.create_array(name, shape=matrix.shape, chunks=chunks, dtype="f4", fill_value=np.nan, **options)
        for start, block in matrix.blocks(step=chunks[0]):
            array[start : start + len(block)] = block
            progress(f"writing {name}", None, start + len(block), len(matrix))


def _write_labels(watch: Watch, assignment: Assignment, fit: Fit, path: Path) -> None:
    watch.progress(f"writing {path.name}", None, 0, 1)
    with closing(LabelWriter(path, assignment.labels.classes, assignment.target.ids)) as writer:
        writer.write(fit.labels, fit.confidence)


def write_outputs(
    watch: Watch, assignment: Assignment, job: Job, fit: Fit, folder: Path, run: dict[str, Any]
) -> dict[str, Any]:
    """Write all but run.json, and return its content so far."""
    outputs, classes, target = assignment.request.outputs, assignment.labels.classes, assignment.target
    run = run | {"settings": assignment.describe_settings()}
    write_result(folder / "result.zarr", fit, classes, outputs, watch.progress)
    for name in ("labels.csv", "labels.parquet"):
        if name in run["written"]:
            _write_labels(watch, assignment, fit, folder / name)
    scorer = Scorer(target.labels, classes) if target.labels else None
    if scorer:
        scorer.add(0, fit.labels)
        run |= scorer.describe()
    if "model" in outputs:
        write_model(folder / "model.zarr", fit.saved)
    if "report" in outputs:
        watch.progress("writing report.html", None, 0, 1)
        release_freed_memory()
        digest = digest_of(job, fit, watch)
        assert digest is not None
        truth = compare(digest, fit.labels, scorer.true_values()) if scorer else None
        ids = ids_at(target.ids, digest.review.rows) if target.ids else None
        Report(digest, run, truth, ids).save(folder / "report.html")
    return run | {
        "variance_kept": fit.saved.variance_kept,
        "history": fit.history,
        "stages": fit.stages,
        "resumed_from": fit.resumed_from,
        "plan": assignment.describe_plan(fit.plan),
    }
