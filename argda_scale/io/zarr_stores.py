"""A Zarr store, which is a folder or a zip file of one, on disk or at a URL."""

import asyncio
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

from fsspec.asyn import AsyncFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ZipStore

from argda_scale.io import urls


def open_store(place: urls.Place, in_place: bool = False) -> tuple[Store, str]:
    """The store, read-only, and the path of its root: zipping a folder by hand puts that folder's name first.

    A zip file at a URL is fetched in one request, so that it may be replaced meanwhile, unless it is read `in_place`.
    """
    if urls.is_dir(place):
        if urls.is_url(place):
            return FsspecStore(RemoteFolder(urls.locate(place)), read_only=True, path=""), ""
        return LocalStore(Path(place).resolve(), read_only=True), ""
    store = ZipFileStore(urls.locate(urls.absolute(place)), snapshot=not in_place)
    if not (folders := [dirname(name) for name in store.names if basename(name) in urls.ZARR_METADATA]):
        store.close()
        raise ValueError("the zip file holds no Zarr store, and any other file must be unpacked first")
    return store, min(folders, key=len)


class RemoteFolder(AsyncFileSystem):
    """A folder at a URL, for Zarr's `FsspecStore`.

    A driver itself would put a key after the URL's query, quote credentials in errors, and report a failed request as
    an absent file, which Zarr reads as zeros.
    """

    cachable = False

    def __init__(self, url: str) -> None:
        super().__init__(asynchronous=True)
        self.url = url

    async def _call(self, function: Any, key: str, *more: Any) -> Any:
        return await asyncio.to_thread(function, urls.join(self.url, key.strip("/")), *more)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        return await self._call(urls.read_bytes, path, start, end)

    async def _info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"size": await self._call(urls.size, path)}

    async def _ls(self, path: str, **_: Any) -> list[str]:
        return await self._call(urls.names_in, path)

    async def _find(self, path: str, **_: Any) -> list[str]:
        return [f"{path}/{name}".strip("/") for name in await self._call(urls.files_under, path)]


class ZipFileStore(ZipStore):
    """Zarr's `ZipStore` on one open file, which may be remote. It pickles as the file's name."""

    def __init__(self, place: str, snapshot: bool = False) -> None:
        super().__init__(place, mode="r")
        self.place, self.file = place, urls.open_binary(place, snapshot=snapshot)
        self.path: Any = self.file
        try:
            with urls.unzipping():
                self._sync_open()
        except BaseException:
            self.file.close()
            raise

    @property
    def names(self) -> list[str]:
        return self._zf.namelist()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ZipFileStore, (self.place,)

    def __del__(self) -> None:
        """Nothing else closes a worker's copy."""
        if hasattr(self, "file"):
            self.file.close()

    def close(self) -> None:
        super().close()
        self.file.close()
