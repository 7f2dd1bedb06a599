"""Decompress a file or a zip's member: into memory if it is small, and into the cache if not."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING

from embcli.core import limits
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import visible
from embcli.core.notices import progress
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.cache import cached_from

if TYPE_CHECKING:
    import bz2
    import lzma

Decode = Callable[[IO[bytes]], Iterator[bytes]]

STEP = 1 << 18
_MOST_IN_MEMORY = 2 * WORTH_CACHING
_ANY_RATIO_BYTES = 256 << 20
_XZ_MEMORY = 1 << 30
_UNPACK_FIRST = "If you trust it, unpack it first and name the file inside."


class Unpacker:
    """`outermost_size` is the size of the user's file. Each layer's ratio is measured from it."""

    def __init__(self, file: Blob, no_cache: bool, outermost_size: int) -> None:
        self._file, self._no_cache, self._outermost_size = file, no_cache, outermost_size

    def whole(self, kind: str) -> Blob:
        """What a gzip, bz2, xz or Zstandard file holds."""
        decode = {"gzip": _gzip, "bz2": bz2_pieces, "xz": _xz, "Zstandard": _zstandard}[kind]
        return self.unpacked(decode, self._file.name, 0, self._file.size)

    def unpacked(self, decode: Decode, name: str, start: int, packed_size: int) -> Blob:
        pieces = partial(self._pieces, decode, start, packed_size)
        if packed_size < WORTH_CACHING and (small := _in_memory(pieces())) is not None:
            return MemoryBlob(small, name)
        kept = cached_from(
            "unpacked", self._file, start, lambda out: out.writelines(pieces()), self._no_cache
        )
        return kept.part(0, kept.size, name)

    def _pieces(self, decode: Decode, start: int, packed_size: int) -> Generator[bytes]:
        stream, size, used = self._file.stream(), 0, 0
        with progress("unpacking", packed_size, "B") as advance, explaining_damage(self._file):
            for piece in decode(stream):
                before, used = used, min(max(used, stream.tell() - start), packed_size)
                size += len(piece)
                # Compare with the packed bytes read so far, to refuse a zip bomb early.
                self.check_size(size, used)
                advance(used - before)
                yield piece

    def check_size(self, size: int, packed_size: int) -> None:
        limits.UNPACKED_BYTES.check(size, self._file.name, _UNPACK_FIRST)
        if size > _ANY_RATIO_BYTES:
            ratio = size // max(1, min(packed_size, self._outermost_size))
            limits.UNPACKED_RATIO.check(ratio, self._file.name, _UNPACK_FIRST)


def member_name(archive: Blob, member: str) -> str:
    return f"{archive.name}:{visible(member)}"


def tar_members(file: Blob) -> dict[str, Callable[[], Blob]]:
    """A way to open each regular file. Of two with one name, the later replaces the earlier."""
    import tarfile

    members: dict[str, Callable[[], Blob]] = {}
    with explaining_damage(file, tarfile.TarError), tarfile.TarFile(fileobj=file.stream()) as tar:
        for info in tar:
            file.require(info.offset_data, 0 if info.issparse() else info.size)
            if info.isreg() and not info.issparse():
                name = member_name(file, info.name)
                members[info.name] = partial(file.part, info.offset_data, info.size, name)
    return members


@contextmanager
def explaining_damage(file: Blob, *faults: type[Exception]) -> Iterator[None]:
    import lzma

    faults += (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error)
    # What those libraries raise when a size, an offset or a name makes no sense.
    faults += (OSError, ValueError, OverflowError, MemoryError, RuntimeError, IndexError)
    try:
        yield
    except EOFError:
        raise damaged(file.name, "its compressed data ends early") from None
    except NotImplementedError as error:
        raise EmbcliError(f"embcli cannot unpack {file.name}: {error}", _UNPACK_FIRST) from None
    except faults as error:
        raise damaged(file.name, str(error)[:80] or type(error).__name__) from None


def _in_memory(pieces: Generator[bytes]) -> bytes | None:
    data = bytearray()
    with closing(pieces):
        for piece in pieces:
            data += piece
            if len(data) > _MOST_IN_MEMORY:
                return None
    return bytes(data)


def _gzip(packed: IO[bytes]) -> Iterator[bytes]:
    import gzip

    with gzip.GzipFile(fileobj=packed) as file:
        yield from iter(partial(file.read, STEP), b"")


def bz2_pieces(packed: IO[bytes]) -> Iterator[bytes]:
    import bz2

    return _streams(packed, bz2.BZ2Decompressor)


def _xz(packed: IO[bytes]) -> Iterator[bytes]:
    import lzma

    return _streams(packed, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY))


def _zstandard(packed: IO[bytes]) -> Iterator[bytes]:
    import pyarrow

    with pyarrow.CompressedInputStream(packed, "zstd") as file:
        yield from iter(partial(file.read, STEP), b"")


def _streams(
    packed: IO[bytes], new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
) -> Iterator[bytes]:
    """Streams end to end. `bz2.open` and `lzma.open` drop a damaged later stream in silence."""
    data = b""
    while data := data or packed.read(STEP):
        if not (data := data.lstrip(b"\0")):
            continue
        decoder = new()
        while not decoder.eof:
            if decoder.needs_input and not (data := data or packed.read(STEP)):
                raise EOFError
            yield decoder.decompress(data, STEP)
            data = b""
        data = decoder.unused_data
