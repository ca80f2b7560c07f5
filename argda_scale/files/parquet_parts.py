"""Which files of a folder hold its rows."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from argda_scale.basics.wording import listing, warn
from argda_scale.errors import InputError

_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)(\.\w+)?$", re.I)


def find_parts(path: Path) -> list[Path]:
    """With part 2 before part 10."""
    if not path.is_dir():
        return [path]
    if (root := _table_root(path)) is not None:
        parts = _table_parts(path, root)
    else:
        is_part = {file: _is_parquet(file) for file in _files(path, {path.resolve()})}
        parts = [file for file in is_part if is_part[file]]
        if parts and (others := [str(file.relative_to(path)) for file in is_part if not is_part[file]]):
            warn(f"{path}: not read, as they are not Parquet files: {listing(others)}.")
    return sorted(parts, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _table_root(folder: Path) -> Path | None:
    """The Delta Lake, Hudi or Iceberg table that a folder is, or is a partition or the data of."""
    for root in (folder := folder.resolve(), *folder.parents):
        if (root / "_delta_log").is_dir() or (root / ".hoodie").is_dir() or any(root.glob("metadata/*.metadata.json")):
            return root
        if "=" not in root.name and root.name != "data":
            break
    return None


def _table_parts(folder: Path, root: Path) -> list[Path]:
    """The live parts of the table at `root` that lie in `folder`."""
    if not (root / "_delta_log").is_dir():
        raise _unreadable(folder, "holds a Hudi or Iceberg table's files, deleted rows among them")
    here = folder.resolve()
    return [folder / part.relative_to(here) for part in _live_parts(root) if part.is_relative_to(here)]


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Through links, and each file once. Names that start with _ or . are not data, unless they name a partition."""
    for entry in sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry)):
        if (entry.name.startswith(("_", ".")) and "=" not in entry.name) or entry.name.endswith("_$folder$"):
            if entry.name.startswith("_") and entry.suffix.lower() == ".parquet":
                warn(f"{entry} is not read, as its name starts with _. If it holds rows, rename it.")
            continue
        if not entry.exists():
            raise InputError(f"{entry} links to {os.readlink(entry)}, which does not exist; mend or remove the link.")
        if entry.resolve() not in seen:
            seen.add(entry.resolve())
            if not entry.is_dir():
                yield from [entry] * entry.is_file()
            else:
                yield from _table_parts(entry, root) if (root := _table_root(entry)) else _files(entry, seen)


def _is_parquet(path: Path) -> bool:
    """A damaged part still counts, so that reading it fails."""
    with open(path, "rb") as file:
        return bool(_PARQUET_NAME.search(path.name)) or file.read(4) == b"PAR1"


def _live_parts(path: Path) -> list[Path]:
    """The files that a Delta Lake log has added and not removed."""
    commits = sorted(each for each in (path / "_delta_log").glob("*.json") if each.stem.isdigit())
    if not commits or [int(each.stem) for each in commits] != list(range(len(commits))):
        raise _unreadable(path, "is a Delta Lake table whose log has been shortened")
    live: dict[str, bool] = {}
    for commit in commits:
        with open(commit, encoding="utf-8") as lines:
            for action in map(json.loads, filter(str.strip, lines)):
                options = action.get("metaData", {}).get("configuration") or {}
                if (
                    action.get("add", {}).get("deletionVector")
                    or options.get("delta.columnMapping.mode", "none") != "none"
                ):
                    raise _unreadable(path, "is a Delta Lake table with deletion vectors or renamed columns")
                live |= {action[kind]["path"]: kind == "add" for kind in ("remove", "add") if kind in action}
    parts = [path / unquote(name) for name, is_live in live.items() if is_live]
    if not all(
        part.is_file() and part.is_relative_to(path) and ".." not in part.relative_to(path).parts for part in parts
    ):
        raise _unreadable(path, "is a Delta Lake table with parts that are not in its folder")
    return parts


def _unreadable(path: Path, why: str) -> InputError:
    return InputError(f"{path} {why}; export its current rows as plain Parquet.")
