"""A file on the hub as a Blob. A commit never changes, so whatever is fetched can be kept."""

import threading
from typing import IO

from embcli.core.errors import EmbcliError
from embcli.core.limits import Limit
from embcli.core.notices import progress
from embcli.sources.hub.client import Download
from embcli.sources.hub.hub_cache import is_offline
from embcli.storage.blob import Blob
from embcli.storage.cache import Build, cached, entry_path

_FIRST_BLOCK, _LARGEST_BLOCK = 64 << 10, 4 << 20
# A request takes about as long as this many bytes do.
_REQUEST_COST = 1 << 20
# So few requests never justify a whole tensor, and their answers are worth an entry each.
_FEW_REQUESTS = 32


class Remote:
    """A file's address, and the cache entries that hold parts of it."""

    def __init__(self, url: str, name: str, no_cache: bool) -> None:
        self.url, self.name, self._no_cache = url, name, no_cache

    def holds(self, kind: str, part: object = "") -> bool:
        path = entry_path(f"hub-{kind}", f"{self.url} {part}")
        try:
            return not self._no_cache and path.exists()
        except OSError:
            return False

    def keep(self, kind: str, part: object, build: Build) -> Blob:
        depends_on = None if self._no_cache else f"{self.url} {part}"
        return cached(f"hub-{kind}", self.name, depends_on, build)

    def whole(self, limit: Limit | None = None) -> Blob:
        return self.keep(
            "file", "", lambda out: self.copy(Download(self.url, self.name), out, limit)
        )

    def copy(
        self, download: Download, out: IO[bytes], limit: Limit | None = None, total: int = 0
    ) -> None:
        chunks = iter(download)
        out.write(next(chunks, b""))
        with progress(f"fetching {self.name}", total or download.size, "B") as advance:
            advance(out.tell())
            for chunk in chunks:
                advance(out.write(chunk))
                if limit:
                    limit.check(download.size or out.tell(), self.name)


class RemoteFile(Blob):
    """Read directly for its header, in blocks that double in size. Tensors are its parts."""

    gap_worth_reading = 128 << 10

    def __init__(self, remote: Remote) -> None:
        self._remote, self.name, self.identity = remote, remote.name, remote.url
        entry = remote.keep("header", "", self._fetch_start)
        self.size = int.from_bytes(entry.read(0, 8), "little")
        self._blocks = {0: entry.part(8, entry.size - 8)}

    def fill(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            length = min(max(1 << offset.bit_length() >> 1, _FIRST_BLOCK), _LARGEST_BLOCK)
            start = offset - offset % length
            if start not in self._blocks:
                self._blocks[start] = self.kept("header", start, min(start + length, self.size))
            count = min(len(buffer), start + length - offset)
            self._blocks[start].read_into(buffer[:count], offset - start)
            buffer, offset = buffer[count:], offset + count

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        self.require(offset, size)
        if offset + size <= _FIRST_BLOCK:
            return super().part(offset, size, name)
        return _RemoteTensor(self, self._remote, offset, size)

    def download(self, start: int, stop: int) -> Download:
        return Download(self._remote.url, self.name, start, stop, self.size)

    def kept(self, kind: str, start: int, stop: int) -> Blob:
        def fetch(out: IO[bytes]) -> None:
            self._remote.copy(self.download(start, stop), out, total=stop - start)

        return self._remote.keep(kind, (start, stop), fetch)

    def _fetch_start(self, out: IO[bytes]) -> None:
        download = Download(self._remote.url, self.name, 0, _FIRST_BLOCK)
        start = b"".join(download)
        if download.size is None:
            raise EmbcliError(f"the server did not give the size of {self.name}", "Try again.")
        out.write(download.size.to_bytes(8, "little") + start)


class _RemoteTensor(Blob):
    """Rows come one request at a time, until the whole tensor would have been cheaper."""

    gap_worth_reading = RemoteFile.gap_worth_reading

    def __init__(self, file: RemoteFile, remote: Remote, offset: int, size: int) -> None:
        self._file, self._remote, self._span = file, remote, (offset, offset + size)
        self.name, self.size, self.identity = file.name, size, f"{file.identity}+{offset}+{size}"
        self._whole: Blob | None = None
        self._lock = threading.Lock()
        self._requests = self._cost = 0

    def fill(self, buffer: memoryview, offset: int) -> None:
        self._requests += 1
        self._cost += _REQUEST_COST + len(buffer)
        overspent = self._requests > _FEW_REQUESTS and self._cost > self.size and not is_offline()
        if self._whole or overspent or self._remote.holds("tensor", self._span):
            self.for_scanning().fill(buffer, offset)
            return
        start = self._span[0] + offset
        if self._requests <= _FEW_REQUESTS:
            self._file.kept("rows", start, start + len(buffer)).read_into(buffer, 0)
        else:
            buffer[:] = b"".join(self._file.download(start, start + len(buffer)))

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        self.require(offset, size)
        return self._file.part(self._span[0] + offset, size, name)

    def position_in_file(self) -> int:
        return self._span[0]

    def for_scanning(self) -> Blob:
        with self._lock:
            self._whole = self._whole or self._file.kept("tensor", *self._span)
        return self._whole
