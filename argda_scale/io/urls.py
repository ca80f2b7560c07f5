"""Files and folders by local path or by URL. Every request to an fsspec driver is made here.

A URL's password and query are cut from its text as it comes in, so no record or message can repeat them.
"""

import errno
import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from argda_scale.errors import InputError

Place = str | os.PathLike[str]
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_URL = re.compile(
    r"(?P<scheme>[a-z][\w+.:-]+://)(?P<user>[^/?]*@|[^/?@:]*:(?!\d+/)[^?@]*@)?(?P<path>[^?]*)(?P<query>.*)", re.I
)
_BUFFER_BYTES, _PART_BYTES = 2**16, 2**23


class Url(str):
    """A URL without its credentials, which only the driver is given."""

    given: str  # with them
    secrets: tuple[str, ...]


def is_url(place: Place) -> bool:
    return isinstance(place, str) and bool(_URL.match(place))


def locate(place: Place) -> str:
    """A path or URL as the user gave it, in the form that the rest of the package passes around."""
    if isinstance(place, Url):
        return place
    if not (parts := _URL.match(text := os.fsdecode(place))):
        if re.match(r"[a-z][a-z\d]+:/", text) and not os.path.exists(text.partition("/")[0]):
            raise InputError(f"A URL needs two slashes after {text.partition('/')[0]}; give it as text, not as a Path.")
        return os.path.expanduser(text)
    scheme, user, path, query = parts.groups("")
    if scheme.lower() in ("file://", "local://"):
        return text.removeprefix(scheme)
    if scheme.startswith("abfs") and ":" not in user:  # Azure writes container@account
        user, path = "", user + path
    url = Url(scheme + path.rstrip("/"))
    url.given = scheme + user + path.rstrip("/") + query
    values = [*user.rstrip("@").split(":", 1), *(pair.rpartition("=")[2] for pair in query[1:].split("&"))]
    url.secrets = (user, query, *(form for value in values if len(value) > 3 for form in (value, unquote(value))))
    return url


def redact(text: str) -> str:
    """Text that may quote URLs, without their credentials."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\")]+", r"\1", re.sub(r"://[^\s/:]*(:(?!\d+/)\S*)?@", "://", text))


def join(folder: Place, *names: str) -> str:
    if not isinstance(folder := locate(folder), Url):
        return os.path.join(folder, *names)
    base, mark, query = folder.given.partition("?")
    url = Url("/".join([folder, *filter(None, names)]))
    url.given, url.secrets = "/".join([base, *filter(None, names)]) + mark + query, folder.secrets
    return url


def parent(place: Place) -> str:
    if not isinstance(place := locate(place), Url):
        return os.path.dirname(place)
    base, mark, query = place.given.partition("?")
    return locate(base.rpartition("/")[0] + mark + query) if place.count("/") > 2 else place


def absolute(place: Place) -> str:
    return locate(place) if is_url(place) else os.path.abspath(place)


@contextmanager
def _driver(place: Place) -> Iterator[tuple[Any, str]]:
    """The file system and its name for `place`. Whatever a driver raises becomes an `OSError` that is safe to show."""
    from fsspec import get_filesystem_class, url_to_fs

    url: Any = locate(place)
    protocol = url.partition(":")[0]
    try:
        get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        remedy = "install s3fs: pip install 'argda-scale[s3]'" if protocol in ("s3", "s3a") else str(error).rstrip(".")
        raise InputError(f"There is no driver for {url}; {remedy}.") from None
    try:
        # A cached listing would hide what another process wrote.
        yield url_to_fs(url.given, use_listings_cache=False)
    except MemoryError:
        raise
    except Exception as error:
        raise _plain_error(error, url) from None


def _plain_error(error: BaseException, url: Url) -> OSError:
    if isinstance(error, FileNotFoundError):
        # The HTTP driver reports a failed connection or a server's error so too, which would read as a chunk of zeros.
        inner = error.__cause__
        if getattr(inner, "status", 404) == 404 and (
            isinstance(inner, FileNotFoundError) or not isinstance(inner, OSError)
        ):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(url))
        error = inner or error
    cause = redact(str(error)) or type(error).__name__
    for secret in filter(None, url.secrets):
        cause = cause.replace(secret, "")
    if isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403):
        return PermissionError(errno.EACCES, f"{url} refuses the credentials that it was given ({cause})")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return OSError(error.errno, cause)
    return ConnectionError(f"{url} cannot be reached ({cause})")


def _info(url: Place) -> dict[str, Any]:
    """Empty if nothing is there."""
    if re.match(r"https?://.*\.zarr$", str(url)) and any(_info(join(url, name)) for name in ZARR_METADATA):
        return {"type": "directory"}  # a web server knows only files
    with suppress(FileNotFoundError), _driver(url) as (fs, path):
        return dict(fs.info(path))
    return {}


def exists(place: Place) -> bool:
    return bool(_info(place)) if is_url(place) else os.path.exists(place)


def is_dir(place: Place) -> bool:
    return _info(place).get("type") == "directory" if is_url(place) else os.path.isdir(place)


def size(place: Place) -> int:
    if not is_url(place):
        return os.path.getsize(place)
    with _driver(place) as (fs, path):
        return int(fs.size(path))


def names_in(folder: Place) -> list[str]:
    """The files and folders directly in a folder. None if it is no folder."""
    if not is_url(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    if not _can_list(folder):
        return []
    with suppress(FileNotFoundError), _driver(folder) as (fs, path):
        return sorted(filter(None, {_relative(name, path).partition("/")[0] for name in fs.ls(path, detail=False)}))
    return []


def _can_list(url: Place) -> bool:
    """A web server's listing is a page of links, which lack a query's token."""
    return not re.match(r"https?://.*\?", getattr(locate(url), "given", ""))


def _relative(name: str, folder: str) -> str:
    inside = folder.strip("/") + "/"
    return name.strip("/").removeprefix(inside) if name.strip("/").startswith(inside) else ""


def files_under(place: Place) -> dict[str, str]:
    """Each file at any depth, by its path from `place`, with a stamp that changes when it does. A file itself is ""."""
    if not is_url(place):
        root = Path(place)
        stats = {file: file.stat() for file in (sorted(root.rglob("*")) if root.is_dir() else [root]) if file.is_file()}
        # Unlike the time of the last write, that of the last change cannot be set back.
        return {
            "/".join(file.relative_to(root).parts): repr((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
            for file, stat in stats.items()
        }
    if (info := _info(place)).get("type") != "directory":
        return {"": _stamp(info)} if info else {}
    if not _can_list(place):
        return {}
    with _driver(place) as (fs, path):
        found = {name: info for name, info in fs.find(path, detail=True).items() if not name.endswith("/")}
    return {_relative(name, path): _stamp(info) for name, info in sorted(found.items()) if _relative(name, path)}


def _stamp(info: dict[str, Any]) -> str:
    changing = ("size", "etag", "lastmodified", "last_modified", "last-modified", "mtime", "modify", "created")
    return repr(sorted((key.lower(), str(value)) for key, value in info.items() if key.lower() in changing))


def is_clutter(name: str) -> bool:
    """Whether a file manager left this file. It is nobody's work."""
    name = name.rpartition("/")[2].lower()
    return name in (".ds_store", "thumbs.db", "desktop.ini", ".directory") or name.startswith("._")


def read_bytes(place: Place, start: int | None = None, stop: int | None = None) -> bytes:
    """The file, or a range of a URL's."""
    if not is_url(place):
        return Path(place).read_bytes()[start:stop]
    with _driver(place) as (fs, path):
        content = bytes(fs.cat_file(path, start=start, end=stop))
    if start is not None and stop is not None and len(content) > stop - start >= 0:
        return content[start:stop]  # a web server may answer with the whole file
    return content


class _Ranges(io.RawIOBase):
    """A remote file that fetches just the bytes that are asked for. A driver's own reads far ahead."""

    def __init__(self, url: Place) -> None:
        self._url, self._size, self._at = url, size(url), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        stop = min(self._size, self._at + min(len(buffer), _PART_BYTES))
        content = read_bytes(self._url, self._at, stop) if self._at < stop else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


def open_binary(place: Place, buffer: int = _BUFFER_BYTES) -> IO[bytes]:
    """For reading, with `seek`. A URL is fetched in ranges of `buffer` bytes or more."""
    return io.BufferedReader(_Ranges(place), buffer) if is_url(place) else open(place, "rb")


def copy_file(source: Place, target: Place) -> None:
    """To, from or within a remote store, where an object appears whole or not at all."""
    if not is_url(target):
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        if not is_url(source):
            shutil.copyfile(source, target)
            return
        with _driver(source) as (fs, path):
            fs.get_file(path, os.fspath(target))
        return
    with _driver(target) as (fs, path):
        if not fs.async_impl:  # object stores have no folders, and s3fs would make a bucket
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        if is_url(source):
            fs.cp_file(fs._strip_protocol(locate(source)), path)
        elif "s3" in fs.protocol:  # which would hold ten parts of 50 MB, and takes at most 10,000
            part = max(_PART_BYTES, os.path.getsize(source) // 9_000)
            fs.put_file(os.fspath(source), path, chunksize=part, max_concurrency=1)
        else:
            fs.put_file(os.fspath(source), path)


def copy(source: Place, target: Place) -> None:
    """A file, or a folder's files."""
    for name in files_under(source):
        copy_file(*((join(source, name), join(target, name)) if name else (source, target)))


def remove(place: Place) -> None:
    """A file or a folder, if there is one. A link goes, and not what it points to."""
    if not is_url(place):
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(place) and not os.path.islink(place) else os.remove)(place)
        return
    names = files_under(place)
    with suppress(FileNotFoundError), _driver(place) as (fs, path):
        for name in names:  # one by one, since `rm` takes * and [ as patterns
            fs.rm_file(f"{path}/{name}".rstrip("/"))
        if not fs.async_impl:
            for folder in sorted(fs.find(path, withdirs=True), reverse=True):
                with suppress(OSError):
                    fs.rmdir(folder)
