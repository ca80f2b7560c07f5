"""A Zarr store, which is a folder or a zip file of one, on disk or at a URL."""

import asyncio
import zipfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

from zarr.abc.store import Store
from zarr.storage import LocalStore, ZipStore

from argda_scale.io import urls

METADATA = urls.ZARR_METADATA


def open_store(place: urls.Place) -> tuple[Store, str]:
    """The store, read-only, and the path of its root: zipping a folder by hand puts that folder's name first."""
    if urls.is_dir(place):
        return _RemoteFolder(place) if urls.is_url(place) else LocalStore(Path(place).resolve(), read_only=True), ""
    with urls.open_binary(place) as file, zipfile.ZipFile(file) as archive:
        folders = [dirname(name) for name in archive.namelist() if basename(name) in METADATA]
    if not folders:
        raise ValueError("the zip file holds no Zarr store, and any other file must be unpacked first")
    return _RemoteZip(place) if urls.is_url(place) else ZipStore(Path(place).resolve(), mode="r"), min(folders, key=len)


class _RemoteFolder(Store):
    """Read through `urls`. Zarr's own fsspec store would quote credentials in errors, and read a failure as a gap."""

    supports_writes, supports_deletes, supports_listing = False, False, True

    def __init__(self, url: urls.Place) -> None:
        super().__init__(read_only=True)
        self._url = url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _RemoteFolder) and other._url == self._url

    def __repr__(self) -> str:
        return str(self._url)

    def _read(self, key: str, start: int | None, stop: int | None) -> bytes:
        return urls.read_bytes(urls.join(self._url, key), start, stop)

    def _size(self, key: str) -> int:
        return urls.size(urls.join(self._url, key))

    def _names(self, folder: str, deep: bool) -> Iterable[str]:
        return (urls.files_under if deep else urls.names_in)(urls.join(self._url, folder))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start = -byte_range.suffix if hasattr(byte_range, "suffix") else getattr(byte_range, "offset", None)
        span = getattr(byte_range, "start", start), getattr(byte_range, "end", None)
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, *span))
        except (FileNotFoundError, KeyError):
            return None

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> Any:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def getsize(self, key: str) -> int:
        return await asyncio.to_thread(self._size, key)

    async def exists(self, key: str) -> bool:
        try:
            await self.getsize(key)
        except (FileNotFoundError, KeyError):
            return False
        return True

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._names, prefix.strip("/"), False):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._names, prefix.strip("/"), True):
            yield f"{prefix.strip('/')}/{name}".strip("/")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()


class _RemoteZip(_RemoteFolder):
    def __init__(self, url: urls.Place) -> None:
        super().__init__(url)
        self._archive = zipfile.ZipFile(urls.open_binary(url))

    def _read(self, key: str, start: int | None, stop: int | None) -> bytes:
        start, stop, _ = slice(start, stop).indices(self._size(key))
        with self._archive.open(key) as member:
            member.seek(start)
            return member.read(stop - start)

    def _size(self, key: str) -> int:
        return self._archive.getinfo(key).file_size

    def _names(self, folder: str, deep: bool) -> Iterable[str]:
        inside = f"{folder}/".lstrip("/")
        files = (name for name in self._archive.namelist() if name.startswith(inside) and not name.endswith("/"))
        return dict.fromkeys(name[len(inside) :] if deep else name[len(inside) :].partition("/")[0] for name in files)
