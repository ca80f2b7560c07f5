"""Zarr arrays and groups, of format 2 or 3, in a folder or a zip file, on disk or at a URL."""

from collections.abc import Iterator
from posixpath import join
from typing import Any

import zarr
from zarr.core.sync import collect_aiterator

from argda_scale.io import urls
from argda_scale.io.formats.anndata_store import is_annotated, open_annotated
from argda_scale.io.formats.base import LABEL_NAMES
from argda_scale.io.formats.containers import Array, Container, Stored
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.io.zarr_stores import open_store

_USUAL_NAMES = ("X", "y", "Xs", "ys", "Xt", "yt", "id", *LABEL_NAMES)


def open_zarr(path: str, hints: Hints, staging: Staging) -> Container:
    def node(name: str, consolidated: bool | None = False) -> Any:
        # Consolidated metadata is a snapshot, which an append leaves behind. Zarr 3.2 reads uneven chunks if asked.
        with zarr.config.set({"array.rectilinear_chunks": True}):
            return zarr.open(store, path=join(top, name.lstrip("/")), mode="r", use_consolidated=consolidated)

    def get(name: str) -> Any:
        try:
            return node(name)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            return Array((), "of a type that Zarr cannot open")

    def listed(group: str) -> set[str]:
        return {*collect_aiterator(store.list_dir(join(top, group)))}

    def names(group: str) -> list[str]:
        """A web server may list nothing. Then the names that a flag or the consolidated metadata gives are tried."""
        return sorted((listed(group) if can_list else _members(known, group)).difference(urls.ZARR_METADATA))

    def arrays(group: str) -> Iterator[tuple[str, Array]]:
        for name in (join(group, name) for name in names(group)):
            if isinstance(member := get(name), zarr.Group):
                yield from arrays(name)
            elif member is not None:
                yield name, member if isinstance(member, Array) else Stored(member, f"{name} in {path}", staging)

    store, top = open_store(path if urls.is_dir(path) else staging.seekable(path), in_place=True)
    if isinstance(root := node(""), zarr.Array):
        return Container(path, {"X": Stored(root, path, staging)}, store.close)
    if not (can_list := bool(listed(""))):
        flags = hints.features, hints.target_features, hints.labels, hints.target_labels, hints.id, hints.domain
        given = [name.strip("/") for name in flags if name and not urls.is_url(name)]
        snapshot = node("", consolidated=None).metadata.consolidated_metadata
        known = [*_USUAL_NAMES, *given, *(f"{group}/{name}" for group in ("layers", "obsm") for name in given)]
        known += snapshot.flattened_metadata if snapshot else []
    if is_annotated(get):
        return open_annotated(path, get, names, hints, staging, store.close)
    return Container(path, dict(arrays("")), store.close)


def _members(paths: list[str], group: str) -> set[str]:
    """The names directly in a group, among these paths."""
    inside = f"{group}/".lstrip("/")
    return {path.removeprefix(inside).partition("/")[0] for path in paths if path.startswith(inside)} - {"", ".", ".."}
