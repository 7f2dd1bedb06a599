"""Bytes that can be read at any offset, from any thread: a file, memory, or part of either.

Files are read, never mapped: mapped pages count as resident memory, and a mapped file that
shrinks kills the process.
"""

import io
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from embcli.core.errors import EmbcliError, damaged
from embcli.storage import open_files


class Blob(ABC):
    name: str  # for messages
    size: int
    # Changes whenever the bytes may have changed. None where that cannot be known: never cache.
    identity: str | None = None
    path: Path | None = None  # set where the bytes are exactly those of a file
    # For a file in a folder, local or remote: its name there, and the function behind `sibling`.
    file_name: str | None = None
    open_sibling: "Callable[[str], Blob | None] | None" = None
    # Two ranges with a gap of up to this many bytes between them are fetched in one read.
    gap_worth_reading = 8 << 10
    is_remote = False  # whether a read may cost a request over the network

    @abstractmethod
    def fill(self, buffer: memoryview, offset: int) -> None:
        """Fill a byte buffer from a range that lies within `size`."""

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset, buffer.nbytes)
        if buffer.nbytes:
            self.fill(buffer.cast("B"), offset)

    def read(self, offset: int, count: int) -> bytes:
        """Exactly `count` bytes."""
        self.require(offset, count)
        buffer = bytearray(count)
        self.read_into(memoryview(buffer), offset)
        return bytes(buffer)

    def head(self, count: int, offset: int = 0) -> bytes:
        """Up to `count` bytes."""
        return self.read(offset, max(0, min(count, self.size - offset)))

    def array(self, offset: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
        self.require(offset, count * np.dtype(dtype).itemsize)
        values = np.empty(count, dtype)
        self.read_into(values.view(np.uint8).data, offset)
        return values

    def gather(self, offsets: Sequence[int], size: int) -> bytes:
        """`size` bytes from each offset, end to end. The caller has checked the ranges."""
        return b"".join([self.read(offset, size) for offset in offsets])

    def chunks(self, start: int = 0, step: int = 1 << 20) -> Iterator[bytes]:
        for offset in range(start, self.size, step):
            yield self.head(step, offset)

    def require(self, offset: int, count: int) -> None:
        """Check a range that a header claims, before anything is allocated for it."""
        if offset < 0 or count < 0:
            raise damaged(self.name, "it states a negative size")
        if offset + count > self.size:
            raise EmbcliError(
                f"{self.name} is cut short: "
                f"it should have {offset + count} bytes or more, and has {self.size}",
                "The download or copy is probably incomplete. Get the file again.",
            )

    def part(self, offset: int, size: int, name: str | None = None) -> "Blob":
        """The bytes of one tensor or member. From a remote file, only what is read is fetched."""
        return self.window(offset, size, name)

    def window(self, offset: int, size: int, name: str | None = None) -> "Blob":
        """Like `part`, for a nested file with headers to parse.

        Remote bytes are fetched in blocks.
        """
        return _Part(self, offset, size, name or self.name)

    def sibling(self, name: str) -> "Blob | None":
        """Open another file of the same folder: on disk, on the hub or in a store.

        None if there is no such file, or if this one came from a pipe or an archive. `name` may
        come from the file itself: one that points outside the folder is an error.
        """
        return self.open_sibling(name) if self.open_sibling else None

    def position_in_file(self) -> int:
        """Where these bytes start in the file that `name` names."""
        return 0

    def stream(self) -> io.BufferedReader:
        """A seekable file object with a position of its own, for libraries that want one."""
        return io.BufferedReader(_Stream(self), 1 << 16)

    def for_scanning(self) -> "Blob":
        """The same bytes where reading all of them is cheap. Remote bytes are fetched here."""
        return self


class MemoryBlob(Blob):
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self.name, self.size = memoryview(data), name, len(data)

    def fill(self, buffer: memoryview, offset: int) -> None:
        buffer[:] = self._data[offset : offset + len(buffer)]


class FileBlob(Blob):
    """An open regular file, which this object closes when it is no longer needed."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        file.flush()
        self._file, self.name, self.size = file, name, os.fstat(file.fileno()).st_size
        self._lock = threading.Lock()
        self._status: os.stat_result | None = None  # of an input, which others may write to
        self._last_seen_at: Path | None = None
        weakref.finalize(self, file.close)
        open_files.add_open(self)

    @classmethod
    def open(cls, path: str | Path, name: str | None = None) -> "FileBlob":
        """Open an input. Raises OSError."""
        file = Path(path).open("rb", buffering=0)  # noqa: SIM115
        blob = cls(file, name or str(path))
        status = os.fstat(file.fileno())
        blob.path, blob.identity = Path(path), _identity(status)
        blob._status, blob._last_seen_at = status, Path(path).absolute()
        open_files.add_input(Path(path), status)
        return blob

    def close(self) -> None:
        self._file.close()

    def fill(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            count = self._read_some(buffer, offset)
            if not count:
                raise changed_error(self.name, "cut short")
            buffer, offset = buffer[count:], offset + count
        self._require_unchanged()

    def gather(self, offsets: Sequence[int], size: int) -> bytes:
        if hasattr(os, "pread"):
            # pread needs one system call for each row.
            descriptor = self._descriptor()
            data = b"".join([os.pread(descriptor, size, offset) for offset in offsets])
            if len(data) == size * len(offsets):
                self._require_unchanged()
                return data
        return super().gather(offsets, size)

    def _descriptor(self) -> int:
        if self._file.closed:
            raise EmbcliError(f"{self.name} has been closed", "Open it again.")
        return self._file.fileno()

    def _require_unchanged(self) -> None:
        """Refuse a file that changed: its old header or index would give wrong values."""
        before = self._status
        if before is None:
            return
        now = os.fstat(self._file.fileno())
        if now.st_mtime_ns != before.st_mtime_ns or now.st_size != before.st_size:
            raise changed_error(self.name, "cut short" if now.st_size < self.size else "changed")
        # `cp -p` puts the modification time back, but no program can put back the change time.
        if now.st_ctime_ns != before.st_ctime_ns:
            with self._lock:
                if self._status is before:
                    if now.st_nlink == before.st_nlink and not self._was_just_moved(now):
                        raise changed_error(self.name)
                    self._status = now

    def _was_just_moved(self, now: os.stat_result) -> bool:
        """Renaming a file, like adding or removing a link, updates its change time harmlessly."""
        path, self._last_seen_at = self._last_seen_at, None
        with suppress(OSError):
            if path and os.path.samestat(path.stat(), now):
                self._last_seen_at = path
                return False
        return path is not None

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._descriptor(), [buffer[: 1 << 30]], offset)
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(min(len(buffer), 1 << 24))
        buffer[: len(data)] = data
        return len(data)


def changed_error(name: str, how: str = "changed") -> EmbcliError:
    return EmbcliError(
        f"{name} was {how} while it was being read",
        "Wait until nothing is writing to it, and try again.",
    )


def _identity(status: os.stat_result) -> str | None:
    # A file changed within the clock's last tick could change again and keep its timestamps. Both
    # are checked because on Windows st_ctime is the creation time.
    for stamp in (status.st_ctime_ns, status.st_mtime_ns):
        tick = 2.0 if stamp % 10**9 == 0 else 0.02
        if abs(time.time() - stamp / 1e9) < tick:
            return None
    marks = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ":".join(map(str, marks))


class _Part(Blob):
    def __init__(self, whole: Blob, offset: int, size: int, name: str) -> None:
        whole.require(offset, size)
        self._whole, self._offset, self.size, self.name = whole, offset, size, name
        self.identity = whole.identity and f"{whole.identity}+{offset}+{size}"
        self.gap_worth_reading, self.is_remote = whole.gap_worth_reading, whole.is_remote

    def fill(self, buffer: memoryview, offset: int) -> None:
        self._whole.fill(buffer, self._offset + offset)

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        self.require(offset, size)
        return self._whole.part(self._offset + offset, size, name or self.name)

    def position_in_file(self) -> int:
        return self._whole.position_in_file() + self._offset

    def gather(self, offsets: Sequence[int], size: int) -> bytes:
        return self._whole.gather([self._offset + offset for offset in offsets], size)


class _Stream(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError(22, "negative position")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._blob.size - self._position)]
        if len(view):
            self._blob.read_into(view, self._position)
        self._position += len(view)
        return len(view)
