"""Zarr arrays and groups, of format 2 or 3, in a folder or a zip file, on disk or at a URL."""

from collections.abc import Iterator
from posixpath import join
from typing import Any

import zarr
from zarr.core.sync import collect_aiterator

from argda_scale.io.formats.anndata_store import is_annotated, open_annotated
from argda_scale.io.formats.containers import Array, Container, Stored
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.io.zarr_stores import METADATA, open_store


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    def node(name: str) -> Any:
        # Consolidated metadata is a snapshot, which an append leaves behind. Zarr 3.2 reads uneven chunks if asked.
        with zarr.config.set({"array.rectilinear_chunks": True}):
            return zarr.open(store, path=join(top, name.lstrip("/")), mode="r", use_consolidated=False)

    def get(name: str) -> Any:
        try:
            return node(name)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            return Array((), "of a type that Zarr cannot open")

    def names(group: str) -> list[str]:
        return sorted(name for name in collect_aiterator(store.list_dir(join(top, group))) if name not in METADATA)

    def arrays(group: str) -> Iterator[tuple[str, Array]]:
        for name in (join(group, name) for name in names(group)):
            if isinstance(member := get(name), zarr.Group):
                yield from arrays(name)
            elif member is not None:
                yield name, member if isinstance(member, Array) else Stored(member, f"{name} in {path}", staging)

    store, top = open_store(path)
    if isinstance(root := node(""), zarr.Array):
        return Container(path, {"X": Stored(root, path, staging)}, store.close)
    if is_annotated(get):
        return open_annotated(path, get, names, hints, staging, store.close)
    return Container(path, dict(arrays("")), store.close)
