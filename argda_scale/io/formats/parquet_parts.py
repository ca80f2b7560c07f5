"""Which files of a folder or a Delta Lake table hold its rows."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.messages import listing, warn

_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)(\.\w+)?$", re.I)
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "")
Columns = dict[str, pa.DataType]


def find_parts(path: str) -> tuple[dict[str, dict[str, str | None]], Columns]:
    """Each file, part 2 before part 10, with its folders' key=value pairs; and the columns that a table declares."""
    if not urls.is_dir(path):
        return {path: {}}, {}
    declared: Columns = {}
    is_part = {name: _is_parquet(urls.join(path, name)) for name in _files(path, {os.path.realpath(path)}, declared)}
    if any(is_part.values()) and (others := [name for name in is_part if not is_part[name]]):
        warn(f"{path}: not read, as they are not Parquet files: {listing(others)}.")
    names = sorted(filter(is_part.get, is_part), key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))
    return {urls.join(path, name): _keys(name) for name in names}, declared


def _keys(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value in _NULL_KEYS else unquote(value) for key, value in pairs}


def _is_parquet(path: str) -> bool:
    """A damaged part still counts, so that reading it fails."""
    if _PARQUET_NAME.search(path):
        return True
    with urls.open_binary(path) as file:
        return file.read(4) == b"PAR1"


def _files(folder: str, seen: set[str], declared: Columns) -> Iterator[str]:
    """Through links, and each file once. Names that start with _ or . are not data, unless they name a partition."""
    if root := _table_root(folder):
        yield from _live_files(folder, root, declared)
        return
    for name in sorted(urls.names_in(folder), key=lambda name: os.path.islink(urls.join(folder, name))):
        entry = urls.join(folder, name)
        if (name.startswith(("_", ".")) and "=" not in name) or name.endswith("_$folder$"):
            if name.startswith("_") and name.lower().endswith((".parquet", ".parq", ".pq")):
                raise InputError(
                    f"{entry} starts with _, which to Spark and Arrow means that it is no data. If it holds rows of "
                    "the table, rename it; if not, move it out of the folder."
                )
        elif os.path.islink(entry) and not os.path.exists(entry):
            raise InputError(f"{entry} links to {os.readlink(entry)}, which does not exist; mend or remove the link.")
        elif os.path.realpath(entry) not in seen:
            seen.add(os.path.realpath(entry))
            if urls.is_dir(entry):
                yield from (f"{name}/{inner}" for inner in _files(entry, seen, declared))
            elif urls.is_url(entry) or os.path.isfile(entry):
                yield name


def _table_root(folder: str) -> str | None:
    """The Delta Lake table that a folder is, or is a partition of. Those of Hudi and Iceberg are refused."""
    root = folder if urls.is_url(folder) else os.path.realpath(folder)
    while not urls.is_dir(urls.join(root, "_delta_log")):
        is_iceberg = any(name.endswith(".metadata.json") for name in urls.names_in(urls.join(root, "metadata")))
        if is_iceberg or urls.is_dir(urls.join(root, ".hoodie")):
            raise _unreadable(folder, "holds a Hudi or Iceberg table's files, deleted rows among them")
        if "=" not in (name := os.path.basename(root)) and (name != "data" or urls.is_url(root)):
            return None
        root = urls.locate("".join(getattr(root, "given", root).rsplit(os.sep + name, 1)))
    return root


def _live_files(folder: str, root: str, declared: Columns) -> list[str]:
    """The parts of the table at `root` that lie in `folder`. Its columns are added to `declared`."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{folder} is a Delta Lake table; install deltalake: pip install 'argda-scale[delta]'."
        ) from None
    table = DeltaTable(root)
    about, features = table.metadata(), table.protocol().reader_features or ()
    if about.configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable(folder, "is a Delta Lake table whose columns can be renamed")
    if "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
        raise _unreadable(folder, "is a Delta Lake table with deletion vectors")
    fields = pa.schema(table.schema().to_arrow())
    declared |= {field.name: field.type for field in fields if field.name not in about.partition_columns}
    names = [unquote(name) for name in pa.table(table.get_add_actions())["path"].to_pylist()]
    if any("://" in name or name.startswith("/") or ".." in name.split("/") for name in names):
        raise _unreadable(folder, "is a Delta Lake table with parts that are not in its folder")
    inside = os.path.relpath(os.path.realpath(folder), os.path.realpath(root)) + "/"
    return [name.removeprefix(inside) for name in names if inside == "./" or name.startswith(inside)]


def _unreadable(path: str, why: str) -> InputError:
    return InputError(f"{path} {why}; export its current rows as plain Parquet.")
