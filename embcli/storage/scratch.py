"""Temporary bytes: kept in memory up to 8 MiB, and beyond that in a temporary file.

Small jobs then need no disk, and still work when the disk is full or read-only.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

from embcli.core.errors import EmbcliError
from embcli.storage.blob import Blob, FileBlob, MemoryBlob

_MOST_IN_MEMORY = 8 << 20


def scratch(name: str, build: Callable[[IO[bytes]], None]) -> Blob:
    """The bytes that `build` writes to the (seekable) file it is given."""
    spool = _Spool(name)
    try:
        build(cast(IO[bytes], spool))
        return spool.blob()
    except BaseException:
        with suppress(OSError):
            spool.file.close()
        raise


class _Spool(io.IOBase):
    """Unlike `SpooledTemporaryFile`, it reports a failed write as such, not as a failed read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.file: IO[bytes] = io.BytesIO()

    def write(self, data: bytes) -> int:
        try:
            size = self.file.tell() + memoryview(data).nbytes
            if size > _MOST_IN_MEMORY and isinstance(self.file, io.BytesIO):
                self._move_to_disk(self.file)
            written = self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise EmbcliError(
                f"cannot write a temporary file for {self._name}: {error.strerror or error}",
                "Free some space, or set TMPDIR to a folder that has room.",
            ) from error
        return written

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        return self.file.truncate(size)

    def blob(self) -> Blob:
        if isinstance(self.file, io.BytesIO):
            return MemoryBlob(self.file.getvalue(), self._name)
        return FileBlob(self.file, self._name)

    def _move_to_disk(self, memory: io.BytesIO) -> None:
        import tempfile

        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.file.write(memory.getvalue())
        self.file.seek(memory.tell())
