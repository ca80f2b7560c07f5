"""A Zarr store, which is a folder or a zip file of one, on disk or at a URL."""

import zipfile
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ZipStore

from argda_scale.basics import urls

METADATA = urls.ZARR_METADATA


def open_store(place: urls.Place) -> tuple[Store, str]:
    """The store, read-only, and the path of its root: zipping a folder by hand puts that folder's name first."""
    if urls.is_dir(place):
        return _over(_Folder(place)) if urls.is_url(place) else LocalStore(Path(place).resolve(), read_only=True), ""
    with urls.open_binary(place) as file, zipfile.ZipFile(file) as archive:
        folders = [dirname(name) for name in archive.namelist() if basename(name) in METADATA]
    if not folders:
        raise ValueError("the zip file holds no Zarr store, and any other file must be unpacked first")
    if not urls.is_url(place):
        return ZipStore(Path(place).resolve(), mode="r"), min(folders, key=len)
    return _over(_Zip(urls.open_binary(place))), min(folders, key=len)


def _over(files: AbstractFileSystem) -> Store:
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), read_only=True, path="")


class _Zip(ZipFileSystem):
    """Lists its names with the leading slash that Zarr strips from them."""

    def ls(self, path: str, detail: bool = False, **options: Any) -> list[str]:
        return ["/" + name for name in super().ls(path.strip("/"), detail=False)]

    def find(self, path: str, **options: Any) -> list[str]:
        return ["/" + name for name in super().find(path.lstrip("/"))]


class _Folder(AbstractFileSystem):
    """What lies under a URL, read through `urls`, which keeps credentials out of errors and takes none for a gap."""

    cachable = False

    def __init__(self, url: urls.Place) -> None:
        super().__init__()
        self._url = url

    def _at(self, path: str) -> str:
        return urls.join(self._url, path.strip("/"))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        return urls.read_bytes(self._at(path), start, end)

    def exists(self, path: str, **options: Any) -> bool:
        return urls.exists(self._at(path))

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": urls.size(self._at(path))}

    def ls(self, path: str, detail: bool = False, **options: Any) -> list[str]:
        return [f"{path.rstrip('/')}/{name}" for name in urls.names_in(self._at(path))]

    def find(self, path: str, **options: Any) -> list[str]:
        return [f"{path.rstrip('/')}/{name}" for name in urls.files_under(self._at(path))]
