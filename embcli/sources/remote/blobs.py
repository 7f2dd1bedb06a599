"""A remote file as a Blob. Headers are fetched in blocks, and a tensor's rows one by one."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import IO

from embcli.core.limits import Limit
from embcli.core.notices import progress
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.cache import Build, cached, entry_path, size_cap

FIRST_BLOCK = 64 << 10
_SMALLEST_BLOCK, _LARGEST_BLOCK = 8 << 10, 16 << 20
_OPEN_BLOCKS = 16
# A request's latency is about the time that it takes to download this many bytes.
_REQUEST_COST = 1 << 20
# The first requests, up to this many, are cached and never trigger a download of the whole tensor.
_FEW_REQUESTS = 32


class RemoteObject(ABC):
    """One version of a remote file: how its bytes are fetched, and which of them are cached."""

    name: str  # for messages: it holds no credential
    size: int | None = None  # where it is known yet
    # Differs for every file and version, and is only ever stored as a hash. None: cache nothing.
    cache_key: str | None = None
    cache_prefix = "remote"  # of its entries' kinds, as `embcli cache` lists them

    @abstractmethod
    def download(self, start: int, stop: int | None) -> Iterable[bytes]:
        """Raises an error if the file is no longer this version."""

    def is_offline(self) -> bool:
        return False

    def holds(self, kind: str, part: object = "") -> bool:
        """Whether the cache has that entry."""
        path = entry_path(f"{self.cache_prefix}-{kind}", f"{self.cache_key} {part}")
        try:
            return self.cache_key is not None and path.exists()
        except OSError:
            return False

    def keep(self, kind: str, part: object, build: Build) -> Blob:
        depends_on = self.cache_key and f"{self.cache_key} {part}"
        return cached(f"{self.cache_prefix}-{kind}", self.name, depends_on, build)

    def span(self, kind: str, start: int, stop: int) -> Blob:
        """Some of its bytes, through the cache."""
        return self.keep(kind, (start, stop), lambda out: self._copy(start, stop, out))

    def whole(self, limit: Limit | None = None) -> Blob:
        return self.keep("file", "", lambda out: self._copy(0, None, out, limit))

    def _copy(
        self, start: int, stop: int | None, out: IO[bytes], limit: Limit | None = None
    ) -> None:
        chunks = iter(self.download(start, stop))
        out.write(next(chunks, b""))  # the first answer may give the size
        total = self.size if stop is None else stop - start
        with progress(f"fetching {self.name}", total, "B") as advance:
            advance(out.tell())
            for chunk in chunks:
                advance(out.write(chunk))
                if limit:
                    limit.check(total or out.tell(), self.name)


class RemoteFile(Blob):
    """Direct reads are fetched in blocks, which double in size while reading goes straight on."""

    gap_worth_reading = 128 << 10
    is_remote = True

    def __init__(self, remote: RemoteObject, size: int, first_block: Blob) -> None:
        self.remote, self.name, self.size = remote, remote.name, size
        self.identity = remote.cache_key and entry_path("remote", remote.cache_key).name
        self._first_block = first_block
        self._blocks: deque[tuple[int, Blob]] = deque(maxlen=_OPEN_BLOCKS)  # each with its offset
        self._run = range(first_block.size)  # what has been fetched without a jump
        self._jumps = 0
        self._whole: Blob | None = None
        self._lock = threading.RLock()

    def fill(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            with self._lock:
                start, block = self._held_block(offset) or self._fetch_block(offset, len(buffer))
            count = min(len(buffer), start + block.size - offset)
            block.read_into(buffer[:count], offset - start)
            buffer, offset = buffer[count:], offset + count

    def _held_block(self, offset: int) -> tuple[int, Blob] | None:
        held = [(0, self._whole or self._first_block), *self._blocks]
        return next(((at, block) for at, block in held if at <= offset < at + block.size), None)

    def _fetch_block(self, offset: int, wanted: int) -> tuple[int, Blob]:
        start = offset - offset % _SMALLEST_BLOCK
        if start != self._run.stop:
            self._run, self._jumps = range(start, start), self._jumps + 1
        if self.remote.holds("file") or _is_whole_cheaper(
            self.remote, self._jumps, self._jumps * _REQUEST_COST, self.size
        ):
            self._whole = self.remote.whole()
            return 0, self._whole
        needed = -((start - offset - wanted) // _SMALLEST_BLOCK) * _SMALLEST_BLOCK
        stop = min(start + min(max(needed, len(self._run)), _LARGEST_BLOCK), self.size)
        if self._jumps <= _FEW_REQUESTS:
            block = self.remote.span("header", start, stop)
        else:
            block = MemoryBlob(b"".join(self.remote.download(start, stop)), self.name)
        self._run = range(self._run.start, stop)
        self._blocks.append((start, block))
        return start, block

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        self.require(offset, size)
        if size <= _SMALLEST_BLOCK or offset + size <= self._first_block.size:
            return self.window(offset, size, name)
        return _RemoteTensor(self, offset, size, name or self.name)


class _RemoteTensor(Blob):
    """Rows come one request at a time, until the whole tensor would have been cheaper."""

    gap_worth_reading = RemoteFile.gap_worth_reading
    is_remote = True

    def __init__(self, file: RemoteFile, offset: int, size: int, name: str) -> None:
        self._file, self._remote, self._span = file, file.remote, (offset, offset + size)
        self.name, self.size = name, size
        self.identity = file.identity and f"{file.identity}+{offset}+{size}"
        self._whole: Blob | None = None
        self._lock = threading.Lock()
        self._requests = self._cost = 0

    def fill(self, buffer: memoryview, offset: int) -> None:
        self._requests += 1
        self._cost += _REQUEST_COST + len(buffer)
        start = self._span[0] + offset
        if (
            self._whole
            or self._remote.holds("tensor", self._span)
            or _is_whole_cheaper(self._remote, self._requests, self._cost, self.size)
        ):
            self._fetched().fill(buffer, offset)
        elif self._requests <= _FEW_REQUESTS:
            self._remote.span("rows", start, start + len(buffer)).read_into(buffer, 0)
        else:
            buffer[:] = b"".join(self._remote.download(start, start + len(buffer)))

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        self.require(offset, size)
        return self._file.part(self._span[0] + offset, size, name or self.name)

    def position_in_file(self) -> int:
        return self._span[0]

    def for_scanning(self) -> Blob:
        """A tensor too large for the cache is fetched as it is read, so it needs no disk."""
        return self._fetched() if self.size <= size_cap() else self

    def _fetched(self) -> Blob:
        with self._lock:
            self._whole = self._whole or self._remote.span("tensor", *self._span)
        return self._whole


def _is_whole_cheaper(remote: RemoteObject, requests: int, cost: int, size: int) -> bool:
    return requests > _FEW_REQUESTS and size < min(cost, size_cap()) and not remote.is_offline()
