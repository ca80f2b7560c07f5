"""Files and folders by local path or by URL. Every request to an fsspec driver is made here.

A URL's credentials are cut from its text as it comes in, so no record or message can repeat them.
"""

import errno
import functools
import hashlib
import io
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from argda_scale.errors import InputError

Place = str | os.PathLike[str]
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_URL = re.compile(
    r"(?P<scheme>[a-z][\w+.:-]+://)(?P<user>[^/?]*@|[^/?@:]*:(?!\d+/)[^?@]*@)?(?P<path>[^?]*)\??(?P<query>.*)", re.I
)
_IN_ARCHIVE = re.compile(r"(zip|tar)://(.*?)::(.+)")
_AZURE = r"(abfss?|az|adl|wasbs?)://"  # where container@account names no user
# A query's parameters, by name: credentials, versions, and those that may be either a key or a choice of data.
_CREDENTIAL = re.compile(
    r"x-(amz|goog)-.*|.*(token|signature|secret|passw|credential|access.?(key|id)|api.?key).*|sig|auth.*|pwd?|pass|jwt",
    re.I,
)
_SIGNED = re.compile(r"s[a-z]{1,4}|expires|policy|key-pair-id", re.I)  # the terms of a signature, which go with it
_VERSION = re.compile(r"version.?(id)?|generation|snapshot|rev(ision)?|ref", re.I)
_MAYBE_KEY = re.compile(r".*(key|code|pin|session|ticket).*", re.I)
_PLAIN_VALUE = re.compile(r".{0,4}|[a-z_.,-]{,16}|[\d:.,_TWQZ-]{,20}")
_WITHHELD = "withheld-"
_BUFFER_BYTES, _PART_BYTES = 2**16, 2**23
_CONNECT_SECONDS, _SILENT_SECONDS = 60, 300


class Url(str):
    """A URL as messages show it: with neither credentials nor query, so that it ends in the file's name."""

    base: str  # as the driver is given it, with any password
    query: str
    public_query: str  # without credentials
    secrets: tuple[str, ...]
    archive: str | None = None  # the zip or tar file that `base` lies in

    def _with(self, text: str, base: str) -> "Url":
        url = Url(text)
        vars(url).update(vars(self), base=base)
        return url


def is_url(place: Place) -> bool:
    return isinstance(place, Url) or (isinstance(place, str) and bool(_URL.match(place)))


def _is_web(place: Place) -> bool:
    return bool(re.match("https?://", getattr(locate(place), "base", "")))


def is_shared(place: Place) -> bool:
    """Whether another process can open this place."""
    return not str(place).startswith("memory://")


def locate(place: Place) -> str:
    """A path or URL as the user gave it, or as `absolute` did, in the form that the package passes around."""
    if isinstance(place, Url):
        return vars(place).get("located", place)
    if chain := _IN_ARCHIVE.fullmatch(text := os.fsdecode(place)):
        archive, inner = absolute(chain[3]), chain[2].strip("/")
        url = Url(f"{locate(archive)}/{inner}".rstrip("/"))
        url.base, url.query, url.public_query, url.secrets = f"{chain[1]}://{inner}", "", "", ()
        url.archive = archive
        return url
    if not (parts := _URL.match(text)):
        if re.match(r"[a-z][a-z\d]+:/", text) and not os.path.exists(text.partition("/")[0]):
            raise InputError(f"A URL needs two slashes after {text.partition('/')[0]}; give it as text, not as a Path.")
        return os.path.expanduser(text)
    scheme, user, path, query = parts.groups("")
    if (scheme := scheme.lower()) in ("file://", "local://"):
        from urllib.request import url2pathname

        return url2pathname(re.sub("^localhost/", "/", text[len(scheme) :]))
    if re.match(_AZURE, scheme) and ":" not in user:
        user, path = "", user + path
    url = Url(scheme + path.rstrip("/"))
    url.base, url.query = scheme + user + path.rstrip("/"), query
    url.public_query, private = _split_query(query)
    values = [*user.rstrip("@").split(":", 1), *private]
    url.secrets = (user, query, *(form for value in values if len(value) > 3 for form in (value, unquote(value))))
    return url


def _split_query(query: str) -> tuple[str, list[str]]:
    """The query as a record may hold it, and the values that it leaves out.

    A credential is dropped. A value that may be either a key or the name of the data gives way to a digest, so that two
    files stay two, and a repeated run asks for the URL again.
    """
    pairs = [pair.partition("=") if "=" in pair else ("", "", pair) for pair in query.split("&") if pair]
    signed = any(name.lower() in ("sig", "signature") for name, *_ in pairs)
    public, private = [], []
    for name, sign, value in pairs:
        is_plain = _PLAIN_VALUE.fullmatch(value) and name and not _MAYBE_KEY.fullmatch(name)
        if _CREDENTIAL.fullmatch(name) or (signed and _SIGNED.fullmatch(name)):
            private.append(value)
        elif is_plain or _VERSION.fullmatch(name) or value.startswith(_WITHHELD):
            public.append(name + sign + value)
        else:
            private.append(value)
            public.append(name + sign + _WITHHELD + hashlib.sha256(value.encode()).hexdigest()[:4])
    return "&".join(public), private


def redact(text: str) -> str:
    """Text that may quote URLs, without their credentials."""

    def without_user(found: re.Match[str]) -> str:
        return found[0] if re.fullmatch(_AZURE, found[1]) and not found[2] else found[1]

    def public(found: re.Match[str]) -> str:
        return f"{found[1]}?{_split_query(found[2])[0]}".rstrip("?")

    return re.sub(
        r"(://[^\s?]*)\?([^\s'\")]+)", public, re.sub(r"(\w*://)[^\s/:]*(:(?!\d+/)\S*)?@", without_user, text)
    )


def join(folder: Place, *names: str) -> str:
    if not isinstance(folder := locate(folder), Url):
        return os.path.join(folder, *names)
    inner = "".join(f"/{name}" for name in names if name)
    return folder._with(folder + inner, folder.base + (quote(inner, safe="/=") if _is_web(folder) else inner))


def parent(place: Place) -> str:
    if not isinstance(place := locate(place), Url):
        return os.path.dirname(place)
    return place._with(posixpath.dirname(place), posixpath.dirname(place.base)) if place.base.count("/") > 2 else place


def absolute(place: Place) -> str:
    """The name by which a record finds the same file again, from any folder. It holds no credentials."""
    if not isinstance(url := locate(place), Url):
        return os.path.abspath(url)
    named = Url(f"{url.base}::{url.archive}" if url.archive else f"{url}?{url.public_query}".rstrip("?"))
    vars(named).update(vars(url), located=url)
    return named


def canonical(place: Place) -> str:
    """One text for all spellings of a place, whatever its query. An archive counts as its members' folder."""
    if not isinstance(url := locate(place), Url):
        return Path(os.path.realpath(url)).as_posix()
    if url.archive:
        return f"{canonical(url.archive)}/{url.base.partition('://')[2]}".rstrip("/")
    if "::" in url.partition("//")[0]:  # through a cache
        return canonical(url.partition("::")[2])
    driver = _driver_class(url)
    path = str(driver._strip_protocol(str(url))).rpartition("://")[2]
    protocol = driver.protocol if isinstance(driver.protocol, str) else driver.protocol[0]
    return f"{protocol}://{posixpath.normpath(unquote(path) if _is_web(url) else path).strip('/')}"


def identity(place: Place) -> tuple[str, str]:
    """A value that only two names of one file share. It may hold a key, so it is never shown."""
    url = locate(place)
    return canonical(url), getattr(getattr(url, "archive", None) or url, "query", "")


def version(place: Place) -> str:
    """A digest that is the same only for the same file or folder, in the same state."""
    digest = hashlib.sha256(repr(identity(place)).encode())
    for name, stamp in _stamped_files(place):
        digest.update(repr((name, stamp)).encode())
    return digest.hexdigest()


def _driver_class(url: Url) -> Any:
    from fsspec import get_filesystem_class

    try:
        return get_filesystem_class(protocol := url.base.partition(":")[0])
    except (ImportError, ValueError) as error:
        remedy = "install s3fs: pip install 'argda-scale[s3]'" if protocol in ("s3", "s3a") else str(error).rstrip(".")
        raise InputError(f"There is no driver for {url}; {remedy}.") from None


def _options(url: Url) -> dict[str, Any]:
    """The options for the driver that makes the requests, keyed by its protocol."""
    protocol = url.base.partition("://")[0].rpartition(":")[2]
    if protocol in ("s3", "s3a"):  # s3fs would hold ten parts of 50 MB, and ignore a version
        return {protocol: {"max_concurrency": 1, "version_aware": "versionId=" in url.query}}
    if protocol in ("http", "https"):  # aiohttp would end a steady download after 300 s
        from aiohttp import ClientTimeout

        return {protocol: {"timeout": ClientTimeout(None, sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)}}
    return {}


@functools.lru_cache(maxsize=4)
def _open_archive(protocol: str, archive: str, version: str) -> Any:
    from fsspec import filesystem

    with unzipping():
        return filesystem(protocol, fo=open_binary(archive))


@contextmanager
def unzipping() -> Iterator[None]:
    """Raise a failed request as itself: zipfile would report it as a file that is no zip file."""
    try:
        yield
    except Exception as error:
        raise error.__context__ if isinstance(error.__context__, ConnectionError | PermissionError) else error from None


@contextmanager
def _driver(place: Place) -> Iterator[tuple[Any, str]]:
    """The file system and its name for `place`. Whatever a driver raises becomes an `OSError` that is safe to show."""
    from fsspec import url_to_fs

    url: Any = locate(place)
    _driver_class(url)
    if _WITHHELD in url.query:
        raise InputError(f"The query of {url} was not recorded, as it may hold a key; give the whole URL again.")
    try:
        if url.archive:
            protocol, _, inner = url.base.partition("://")
            yield _open_archive(protocol, url.archive, version(url.archive)), inner.strip("/")
        else:  # a cached listing would hide what another process wrote
            yield url_to_fs(f"{url.base}?{url.query}".rstrip("?"), use_listings_cache=False, **_options(url))
    except (MemoryError, InputError):
        raise
    except Exception as error:
        raise _plain_error(error, url) from None


def _plain_error(error: BaseException, url: Url) -> OSError:
    if isinstance(error, FileNotFoundError) and _is_web(url):
        # The HTTP driver reports a failed connection or a server's error so too, which would read as a chunk of zeros.
        error = error.__cause__ or error
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status in (404, 410) or (url.archive and isinstance(error, KeyError)):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(url))
    cause = redact(str(error)) or type(error).__name__
    for secret in filter(None, url.secrets):
        cause = cause.replace(secret, "")
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError(errno.EACCES, f"{url} refuses the credentials that it was given ({cause})")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return OSError(error.errno, cause)
    return ConnectionError(f"{url} cannot be reached ({cause})")


@contextmanager
def expected(place: object) -> Iterator[None]:
    """Report a missing file as an input that was removed during the job, or that a worker cannot see."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename or place} was removed, or a worker cannot see it; keep the input in place until the job "
            "ends, and give a cluster a path or URL that every worker can read."
        ) from None


def changed(place: Place) -> InputError:
    return InputError(f"{place} changed while it was being read, or differs on a worker; repeat the command.")


def _info(url: Place) -> dict[str, Any]:
    """The driver's facts about a file or folder, or an empty dict if nothing is there."""
    with suppress(FileNotFoundError), _driver(url) as (fs, path):
        return _web_info(fs, path) if _is_web(url) else dict(fs.info(path))
    return {}


def _web_info(fs: Any, path: str) -> dict[str, Any]:
    """Ask by HEAD first, since the driver's own `info` starts a download whenever a server states no length."""
    from fsspec.asyn import sync

    async def head() -> dict[str, Any]:
        options = fs.kwargs | {"allow_redirects": True, "headers": _headers(fs)}
        async with (await fs.set_session()).head(fs.encode_url(path), **options) as reply:
            about = {name: reply.headers.get(name) for name in ("ETag", "Last-Modified")}
            about |= {"size": reply.content_length, "mimetype": reply.content_type, "url": str(reply.url)}
            return about if reply.ok else {}

    info = sync(fs.loop, head) or fs.info(path)  # a signature may be valid only for GET
    suffix = posixpath.splitext(info.get("url", path).partition("?")[0])[1]  # after a redirect to folder/
    is_index = info.get("mimetype") == "text/html" and suffix in ("", ".zarr")
    return {"type": "directory"} if is_index else info


def _headers(fs: Any, **more: str) -> dict[str, str]:
    return fs.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"} | more


def _about(url: Place) -> dict[str, Any]:
    """`_info`, which also knows a Zarr store on a web server that has no page for its folder."""
    refusal, info = None, {}
    try:
        info = _info(url)
    except PermissionError as error:
        refusal = error
    if not info and _is_web(url) and not str(url).endswith(ZARR_METADATA):
        for name in ZARR_METADATA:
            with suppress(PermissionError):
                if _info(join(url, name)):
                    return {"type": "directory"}
    if refusal:
        raise refusal
    return info


def exists(place: Place) -> bool:
    return bool(_about(place)) if is_url(place) else os.path.exists(place)


def is_dir(place: Place) -> bool:
    return _about(place).get("type") == "directory" if is_url(place) else os.path.isdir(place)


def size(place: Place) -> int:
    """A file's size in bytes, or 0 if a web server does not tell."""
    if not is_url(place):
        return os.path.getsize(place)
    if not (info := _info(place)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(place))
    return int(info.get("size") or 0)


def entries(folder: Place) -> dict[str, bool]:
    """The names directly in a folder, in order, and whether each is a folder. There are none in anything else."""
    if not is_url(folder):
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        return {name: os.path.isdir(os.path.join(folder, name)) for name in names}
    found = {}
    # A web server without index pages answers 404 or 403. One with them adds links that sort the page or leave it.
    absent = (FileNotFoundError, PermissionError) if (web := _is_web(folder)) else (FileNotFoundError,)
    with suppress(*absent), _driver(folder) as (fs, path):
        for entry in fs.ls(path, detail=True):
            name, slash, _ = _relative(entry["name"], path).removeprefix("./").partition("/")
            if name.strip(".") and not (web and re.search(r"[?#]|^mailto:", name)):
                found[unquote(name) if web else name] = bool(slash) or entry["type"] == "directory"
    return dict(sorted(found.items()))


def names_in(folder: Place) -> list[str]:
    return list(entries(folder))


def _relative(name: str, folder: str) -> str:
    inside = f"{folder.strip('/')}/".lstrip("/")
    return name.strip("/").removeprefix(inside) if name.strip("/").startswith(inside) else ""


def files_under(place: Place) -> dict[str, str]:
    """Each file at any depth, by its path from `place`, with a stamp that changes when it does. A file itself is ""."""
    return dict(_stamped_files(place))


def _stamped_files(place: Place, is_folder: bool | None = None) -> Iterator[tuple[str, str]]:
    if not is_url(place) and os.path.isfile(place):
        stat = os.stat(place)  # unlike the time of the last write, that of the last change cannot be set back
        yield "", repr((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    elif is_url(place) and not is_folder and (info := _about(place)).get("type") != "directory":
        yield from [("", _stamp(info))] if info else []
    elif is_url(place) and not _is_web(place):
        with _driver(place) as (fs, path):
            found = {
                _relative(name, path): info for name, info in fs.find(path, detail=True).items() if name[-1] != "/"
            }
        yield from ((name, _stamp(found[name])) for name in sorted(found) if name)
    else:
        for name, is_folder in entries(place).items():
            if is_url(place) and not is_folder:  # an index page has no stamps
                yield name, ""
            elif not (is_folder and os.path.islink(join(place, name))):
                inner = _stamped_files(join(place, name), is_folder)
                yield from ((f"{name}/{rest}".rstrip("/"), stamp) for rest, stamp in inner)


def _stamp(info: dict[str, Any]) -> str:
    changing = ("size", "etag", "lastmodified", "last_modified", "last-modified", "mtime", "modify", "created", "crc")
    return repr(sorted((key.lower(), str(value)) for key, value in info.items() if key.lower() in changing))


def is_clutter(name: str) -> bool:
    """Whether a file manager left this file, which may then be ignored or removed."""
    name = name.rpartition("/")[2].lower()
    return name in (".ds_store", "thumbs.db", "desktop.ini", ".directory") or name.startswith("._")


def read_bytes(place: Place, start: int | None = None, stop: int | None = None) -> bytes:
    """A file's bytes, or a range of them. Only a URL's range is read without the rest."""
    if not is_url(place):
        return Path(place).read_bytes()[start:stop]
    if start is not None and stop is None:  # Azure's driver takes a negative start for an offset
        start, stop, _ = slice(start, None).indices(length) if (length := size(place)) else (start, None, 1)
    ranged = {} if stop is None else {"start": start or 0, "end": stop}
    with _driver(place) as (fs, path):
        content = bytes(fs.cat_file(path, **ranged))
    # A web server may answer with the whole file.
    return content if stop is not None and len(content) <= stop - (start or 0) else content[start:stop]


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


def fetch_unless_ranged(url: Place, target: str) -> bool:
    """Whether the file had to be downloaded to `target`, as its server sends no ranges or states no length.

    One request tells: such a server answers a request for one byte with the whole file.
    """
    if not _is_web(url):
        return False
    length = size(url)
    with _driver(url) as (fs, path):
        fs.get_file(path, target, headers=_headers(fs, **({"Range": "bytes=0-0"} if length else {})))
    return not length or os.path.getsize(target) != 1 or length == 1


def open_binary(place: Place, buffer: int = _BUFFER_BYTES, snapshot: bool = False) -> IO[bytes]:
    """Open a file to read and seek. A URL is fetched in ranges of `buffer` bytes or more, if its server allows.

    A `snapshot` is fetched in one request, so it stays whole if the file is replaced meanwhile.
    """
    if is_url(place) and (snapshot or _is_web(place)):
        with tempfile.TemporaryDirectory(prefix="argda-", ignore_cleanup_errors=True) as folder:
            if snapshot:
                copy_file(place, os.path.join(folder, "file"))
            if snapshot or fetch_unless_ranged(place, os.path.join(folder, "file")):
                return open(os.path.join(folder, "file"), "rb")
    return open_ranged(place, buffer)


def open_ranged(place: Place, buffer: int = _BUFFER_BYTES) -> IO[bytes]:
    """`open_binary` for a file that is known to be sent in ranges."""
    return io.BufferedReader(_Ranges(place), buffer) if is_url(place) else open(place, "rb", buffer)


def copy_file(source: Place, target: Place) -> None:
    """Copy a file to, from or within a remote store, where an object appears whole or not at all."""
    if not is_url(target):
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        if not is_url(source):
            shutil.copyfile(source, target)
            return
        with _driver(source) as (fs, path):
            fs.get_file(path, os.fspath(target))
        return
    length = size(source)
    with _driver(target) as (fs, path):
        if not fs.async_impl:  # object stores have no folders, and s3fs would make a bucket
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        if not is_url(source):  # S3 takes at most 10,000 parts
            parts = {"chunksize": max(_PART_BYTES, length // 9_000)} if "s3" in fs.protocol else {}
            fs.put_file(os.fspath(source), path, **parts)
            return
        fs.cp_file(fs._strip_protocol(locate(source)), path)
    if _info(target).get("size") != length:  # Azure's driver only starts a copy, which is an empty file until it ends
        remove(target)
        with tempfile.TemporaryDirectory(prefix="argda-") as folder:
            copy_file(source, local := os.path.join(folder, "file"))
            copy_file(local, target)


def copy(source: Place, target: Place) -> None:
    """Copy a file, or a folder's files."""
    for name in files_under(source):
        copy_file(*((join(source, name), join(target, name)) if name else (source, target)))


def remove(place: Place) -> None:
    """Remove a file or a folder, if there is one. Of a link, only the link is removed."""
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
