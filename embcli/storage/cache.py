"""Work that a later call would repeat, kept on disk. The cache never changes an answer.

An entry's name is a hash of everything that it depends on. It replays the notices of the call that
made it, and is rebuilt if it is damaged. Each process writes its own partial file and renames it,
so no lock is needed.
"""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from embcli import __version__
from embcli.core.errors import EmbcliError
from embcli.core.notices import Notice, announce, recording
from embcli.storage import partial
from embcli.storage.blob import Blob, FileBlob
from embcli.storage.scratch import scratch
from embcli.storage.sealed import DamagedEntryError, SealedBlob, seal

try:  # The same function as hashlib's, without the 3 ms that it takes to load OpenSSL.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

Build = Callable[[IO[bytes]], None]

DEFAULT_CAP = "20GB"
_SUFFIX = ".embcli-cache"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


class StoredEntry(NamedTuple):
    path: Path
    kind: str
    source: str
    size: int
    last_used: float


def cache_folder() -> Path:
    if chosen := os.environ.get("EMBCLI_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("embcli", appauthor=False)


def size_cap() -> int:
    text = os.environ.get("EMBCLI_CACHE_SIZE") or DEFAULT_CAP
    size = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([KMGT]?)B?", text.upper())
    if not size:
        raise EmbcliError(f"EMBCLI_CACHE_SIZE={text} is not a size", "Write it as 500MB or 20GB.")
    return int(float(size[1]) * _UNITS[size[2]])


def cached(kind: str, source: str, depends_on: str | None, build: Build) -> Blob:
    """The bytes that `build` writes to the (seekable) file it is given.

    `depends_on` is the cache key, and must change whenever those bytes would. With None they are
    built and not kept, as for `no_cache` or a source with no `Blob.identity`.
    """
    if depends_on is None:
        return scratch(source, build)
    return _CachedBlob(entry_path(kind, depends_on), source, build)


def entry_path(kind: str, depends_on: str) -> Path:
    """Where `cached` keeps that entry, if it has been made."""
    key = f"{__version__}\0{kind}\0{depends_on}".encode("utf-8", "surrogatepass")
    return cache_folder() / f"{kind}-{blake2b(key, digest_size=16).hexdigest()}{_SUFFIX}"


def cached_from(kind: str, file: Blob, settings: object, build: Build, no_cache: bool) -> Blob:
    """`cached`, for bytes derived from one file and from `settings`, which is taken by repr."""
    depends_on = None if no_cache or not file.identity else f"{file.identity}\0{settings!r}"
    return cached(kind, file.name, depends_on, build)


def entries() -> list[StoredEntry]:
    """Every entry, the most recently used first."""
    found = []
    for path in cache_folder().glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            status = path.stat()
            try:
                source = _open_sealed(path, path.name).description["source"]
            except DamagedEntryError:
                source = "(damaged)"
            kind = path.stem.rpartition("-")[0]
            found.append(StoredEntry(path, kind, source, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: -entry.last_used)


def clear() -> list[StoredEntry]:
    """Remove embcli's own files, and nothing else that shares the folder."""
    removed = entries()
    for entry in removed:
        entry.path.unlink(missing_ok=True)
    partial.clear_leftovers(cache_folder())
    return removed


def _open_sealed(path: Path, name: str) -> SealedBlob:
    return SealedBlob(FileBlob(path.open("rb", buffering=0), name))


def _evict(folder: Path, cap: int) -> None:
    """Keep the most recently used entries that fit."""
    statuses = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            statuses.append((path.stat(), path))
    for status, path in sorted(statuses, key=lambda pair: -pair[0].st_mtime_ns):
        if status.st_size <= cap:
            cap -= status.st_size
        else:
            with suppress(OSError):
                path.unlink()


class _CachedBlob(Blob):
    def __init__(self, path: Path, source: str, build: Build) -> None:
        self._path, self._build, self.name, self.identity = path, build, source, path.name
        self._lock = threading.Lock()
        self._data = self._reuse() or self._make()
        self.size = self._data.size

    def fill(self, buffer: memoryview, offset: int) -> None:
        data = self._data
        try:
            data.fill(buffer, offset)
        except DamagedEntryError:
            with self._lock:
                if self._data is data:
                    self._data = self._make()
            self._data.read_into(buffer, offset)

    def _reuse(self) -> Blob | None:
        try:
            data = _open_sealed(self._path, self.name)
        except (OSError, DamagedEntryError):
            return None
        if data.description["entry"] != self._path.name:
            return None
        with suppress(OSError):
            os.utime(self._path)
        for level, message, about in data.description["notices"]:
            announce(
                Notice(level, message, self.name if about == data.description["source"] else about)
            )
        return data

    def _make(self) -> Blob:
        try:
            return self._make_in_cache()
        except OSError:
            return scratch(self.name, self._build)

    def _make_in_cache(self) -> Blob:
        folder, cap = self._path.parent, size_cap()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.clear_leftovers(folder)
        temporary, file = partial.create_partial(self._path)
        try:
            with file:
                temporary.chmod(0o600)  # It may hold a private table, in a folder that is shared.
                with recording() as notices:
                    self._build(file)
                size = file.seek(0, os.SEEK_END)
                description = {"entry": self._path.name, "source": self.name, "size": size}
                seal(file, {**description, "notices": notices})
                partial.publish(temporary, file, self._path)
        finally:
            temporary.unlink(missing_ok=True)
        data = FileBlob(self._path.open("rb", buffering=0), self.name).part(0, size)
        _evict(folder, cap)
        return data
