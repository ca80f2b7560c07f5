"""A Zarr store on disk, which is a folder or a zip file of one."""

import zipfile
from pathlib import Path
from posixpath import basename, dirname

from zarr.abc.store import Store
from zarr.storage import LocalStore, ZipStore

METADATA = ("zarr.json", ".zarray", ".zgroup")


def open_store(path: Path) -> tuple[Store, str]:
    """The store, read-only, and the path of its root: zipping a folder by hand puts that folder's name first."""
    if path.is_dir():
        return LocalStore(path.resolve(), read_only=True), ""
    with zipfile.ZipFile(path) as archive:
        folders = [dirname(name) for name in archive.namelist() if basename(name) in METADATA]
    if not folders:
        raise ValueError("the zip file holds no Zarr store, and any other file must be unpacked first")
    return ZipStore(path.resolve(), mode="r"), min(folders, key=len)
