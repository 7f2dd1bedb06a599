"""The layout of a cache entry: data, a checksum for each page, and a description.

A page is checked the first time that it is read, so a lookup in a gigabyte checks kilobytes.
The checksum is a 64-bit sum: fast, and enough to catch accidental damage. It would not detect
tampering, which is no concern in the user's own cache folder.
"""

import json
import os
import struct
from typing import IO, Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from embcli.core.errors import EmbcliError
from embcli.storage.blob import Blob

_PAGE = 4096
_FOOTER = struct.Struct("<QQI")  # data bytes, description bytes, description CRC-32


class DamagedEntryError(Exception):
    pass


def seal(file: IO[bytes], description: dict[str, Any]) -> None:
    """Append the checksums and the description to the data in `file`."""
    size = file.seek(0, os.SEEK_END)
    file.write(bytes(-size % _PAGE))
    file.seek(0)
    sums, page = [], 0
    while data := file.read(256 * _PAGE):
        sums.append(_checksums(np.frombuffer(data, np.uint8), page).tobytes())
        page += len(data) // _PAGE
    text = json.dumps(description).encode()
    file.write(b"".join(sums) + text + _FOOTER.pack(size, len(text), crc32(text)))
    file.flush()


def _checksums(data: NDArray[np.uint8], first_page: int) -> NDArray[np.uint64]:
    words = data.view("<u8").reshape(-1, _PAGE // 8)
    # The page number is mixed in, so that zeroed or swapped pages do not pass.
    numbers = np.arange(first_page + 1, first_page + 1 + len(words), dtype=np.uint64)
    return np.asarray(words.sum(axis=1) + numbers * np.uint64(0x9E3779B97F4A7C15), dtype="<u8")


class SealedBlob(Blob):
    """The data of a sealed file. Any fault in it raises `DamagedEntryError`."""

    def __init__(self, file: Blob) -> None:
        self._file, self.name = file, file.name
        if file.size < _FOOTER.size:
            raise DamagedEntryError
        self.size, text_size, text_sum = _FOOTER.unpack(
            file.read(file.size - _FOOTER.size, _FOOTER.size)
        )
        pages = -(-self.size // _PAGE)
        if pages * (_PAGE + 8) + text_size + _FOOTER.size != file.size:
            raise DamagedEntryError
        text = file.read(pages * (_PAGE + 8), text_size)
        if crc32(text) != text_sum or not text:
            raise DamagedEntryError
        self.description: dict[str, Any] = json.loads(text)
        if self.description.get("size") != self.size:
            raise DamagedEntryError
        self._checked = bytearray(pages)

    def fill(self, buffer: memoryview, offset: int) -> None:
        first, stop = offset // _PAGE, (offset + len(buffer) - 1) // _PAGE + 1
        try:
            if self._checked.find(0, first, stop) < 0:
                self._file.fill(buffer, offset)
                return
            pages = self._file.array(first * _PAGE, (stop - first) * _PAGE, np.uint8)
            expected = self._file.read(len(self._checked) * _PAGE + 8 * first, 8 * (stop - first))
        except (EmbcliError, OSError) as error:
            raise DamagedEntryError from error
        if _checksums(pages, first).tobytes() != expected:
            raise DamagedEntryError
        self._checked[first:stop] = b"\1" * (stop - first)
        start = offset - first * _PAGE
        buffer[:] = pages.data[start : start + len(buffer)]
