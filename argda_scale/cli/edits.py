"""What a user has changed in a finished result, or added to it. None of that is ever replaced.

run.json has a checksum for each part of a result: a file, the model, or a member of result.zarr.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from argda_scale.io import urls
from argda_scale.io.record import MODEL, RESULT, RUN

_ARRAY_FILE = re.compile(r"zarr\.json|[^/]+/(zarr\.json|c(/\d+)+)")
_READ_BYTES, _READ_ROWS = 2**22, 2**14


def _parts(folder: urls.Place, name: str) -> dict[str, list[str]]:
    """The files of each part of the output `name`, by their paths in the folder."""
    parts: dict[str, list[str]] = {}
    for inner in urls.files_under(urls.join(folder, name)):
        if not urls.is_clutter(inner):
            part = f"{name}/{inner.partition('/')[0]}" if name == RESULT else name
            parts.setdefault(part, []).append(f"{name}/{inner}".rstrip("/"))
    return parts


def _checksum(folder: urls.Place, files: list[str]) -> str:
    crc = 0
    for name in sorted(files):
        crc = zlib.crc32(name.encode(errors="replace"), crc)
        with urls.open_binary(urls.join(folder, name)) as file:
            while content := file.read(_READ_BYTES):
                crc = zlib.crc32(content, crc)
    return f"{crc:08x}"


def checksums(folder: urls.Place, names: Iterable[str]) -> dict[str, str]:
    """The CRC-32 of each part of these outputs."""
    return {part: _checksum(folder, files) for name in names for part, files in _parts(folder, name).items()}


def users_work(out: str, run: dict[str, Any], names: Iterable[str]) -> Iterator[str]:
    """A phrase for each file or array, among these outputs of the result in `out`, that is not as argda wrote it."""
    from argda_scale.model.bundle import foreign_files

    recorded = run["checksums"]
    for name in sorted(set(names).intersection(run["written"]) - {RUN}):
        for part, files in _parts(out, name).items():
            if name == MODEL:
                added = list(foreign_files(urls.join(out, name))) if f"{name}/zarr.json" in files else []
            elif part not in recorded:
                added = [urls.join(out, part)]
            else:
                inner = {file: file.partition("/")[2] for file in files}
                added = [
                    urls.join(out, file) for file in files if inner[file] and not _ARRAY_FILE.fullmatch(inner[file])
                ]
            yield from (f"{path} was not written by argda" for path in added)
            if recorded.get(part) is None:
                changed = part.startswith("labels.") and not _agrees_with_store(out, part)
            else:
                changed = recorded[part] != _checksum(out, files)
            if changed:
                yield f"{urls.join(out, part)} was changed after the run"


def _agrees_with_store(out: str, name: str) -> bool:
    """For a result without checksums: whether its table of labels still says what result.zarr does."""
    import numpy as np

    from argda_scale.cli.finished import Finished

    try:
        result, first = Finished(out), 0
        columns = ["label", "confidence", *(each for each in ("novelty", "baseline") if result.has(each))]
        for batch in _batches(urls.join(out, name)):
            rows, first = np.arange(first, first + len(batch)), first + len(batch)
            if batch.schema.names[1:] != columns or first > result.run["n_target"]:
                return False
            if not np.allclose(batch["confidence"].cast("float32"), result.confidence[rows], atol=1e-4):
                return False
            for column, array in {"label": "labels", "baseline": "baseline"}.items():
                pairs = (
                    zip(batch[column].to_pylist(), result.labels_at(array, rows), strict=True)
                    if column in columns
                    else ()
                )
                if not all(_same_label(str(shown), stored) for shown, stored in set(pairs)):
                    return False
    except ValueError:  # one of the two cannot be read
        return False
    return bool(first == result.run["n_target"])


def _batches(path: str) -> Iterator[Any]:
    import pyarrow.parquet as pq
    from pyarrow import csv

    with urls.open_binary(path) as file:
        if path.endswith(".parquet"):
            yield from pq.ParquetFile(file).iter_batches(_READ_ROWS)
        else:
            # Every column as text. The heading of the first is that of the user's ids.
            parsing = csv.ParseOptions(newlines_in_values=True)
            with urls.open_binary(path) as head, csv.open_csv(head, parse_options=parsing) as reader:
                types = csv.ConvertOptions(column_types=dict.fromkeys(reader.schema.names, "string"))
            yield from csv.open_csv(file, parse_options=parsing, convert_options=types)


def _same_label(shown: str, stored: str) -> bool:
    """A CSV file has an apostrophe before a formula, and no point in a whole number."""
    return shown in (stored, f"'{stored}", stored.removesuffix(".0"))
