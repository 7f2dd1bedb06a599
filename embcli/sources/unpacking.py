"""Decompress one layer of an archive: into memory if it is small, and into the cache if not."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.notices import progress
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.cache import cached_from

if TYPE_CHECKING:
    import bz2
    import lzma
    import zipfile

Decode = Callable[[IO[bytes]], Iterator[bytes]]

_STEP = 1 << 18
_MOST_IN_MEMORY = 2 * WORTH_CACHING
_ANY_RATIO_BYTES = 256 << 20
_XZ_MEMORY = 1 << 30
_UNPACK_FIRST = "If you trust it, unpack it first and name the file inside."


class Unpacker:
    """`outermost_size` is the size of the user's file. Each layer's ratio is measured from it."""

    def __init__(self, file: Blob, kind: str, outermost_size: int, no_cache: bool) -> None:
        self._file, self._kind = file, kind
        self._outermost_size, self._no_cache = outermost_size, no_cache

    def whole(self) -> Blob:
        """What a gzip, bz2, xz or Zstandard file holds."""
        decode = {"gzip": _gzip, "bz2": _bz2, "xz": _xz, "Zstandard": _zstandard}[self._kind]
        return self._unpacked(decode, self._file.name, 0, self._file.size)

    def members(self) -> list[tuple[str, Callable[[], Blob]]]:
        """The name of each regular file in a zip or tar, with a way to open it."""
        with self._explaining_damage():
            return self._zip_members() if self._kind == "zip" else self._tar_members()

    def _zip_members(self) -> list[tuple[str, Callable[[], Blob]]]:
        import zipfile

        with zipfile.ZipFile(self._file.stream()) as archive:
            files = [info for info in archive.infolist() if not info.filename.endswith("/")]
        return [(info.filename, partial(self._zip_member, info)) for info in files]

    def _zip_member(self, info: zipfile.ZipInfo) -> Blob:
        name = self._member_name(info.filename)
        if info.flag_bits & 1:
            raise EmbcliError(f"{name} is encrypted", "Unpack it first, with its password.")
        self._check_size(info.file_size, info.compress_size)
        return self._unpacked(partial(_zip, info), name, info.header_offset, info.compress_size)

    def _tar_members(self) -> list[tuple[str, Callable[[], Blob]]]:
        import tarfile

        members: list[tuple[str, Callable[[], Blob]]] = []
        with tarfile.TarFile(fileobj=self._file.stream()) as archive:
            for info in archive:
                self._file.require(info.offset_data, 0 if info.issparse() else info.size)
                if info.isreg() and not info.issparse():
                    name = self._member_name(info.name)
                    members.append(
                        (info.name, partial(self._file.part, info.offset_data, info.size, name))
                    )
        return members

    def _member_name(self, member: str) -> str:
        return f"{self._file.name}:{visible(member)}"

    def _unpacked(self, decode: Decode, name: str, start: int, packed_size: int) -> Blob:
        pieces = partial(self._pieces, decode, start, packed_size)
        if packed_size < WORTH_CACHING and (small := _in_memory(pieces())) is not None:
            return MemoryBlob(small, name)
        kept = cached_from(
            "unpacked", self._file, start, lambda out: out.writelines(pieces()), self._no_cache
        )
        return kept.part(0, kept.size, name)

    def _pieces(self, decode: Decode, start: int, packed_size: int) -> Generator[bytes]:
        stream, size, used = self._file.stream(), 0, 0
        with progress("unpacking", packed_size, "B") as advance, self._explaining_damage():
            for piece in decode(stream):
                before, used = used, min(max(used, stream.tell() - start), packed_size)
                size += len(piece)
                # Compare with the packed bytes read so far, to refuse a zip bomb early.
                self._check_size(size, used)
                advance(used - before)
                yield piece

    def _check_size(self, size: int, packed_size: int) -> None:
        limits.UNPACKED_BYTES.check(size, self._file.name, _UNPACK_FIRST)
        if size > _ANY_RATIO_BYTES:
            ratio = size // max(1, min(packed_size, self._outermost_size))
            limits.UNPACKED_RATIO.check(ratio, self._file.name, _UNPACK_FIRST)

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        import lzma
        import struct
        import tarfile
        import zipfile

        what = f"{self._file.name} is a {self._kind} file"
        again = "The download or copy is probably incomplete. Get the file again."
        try:
            yield
        except EOFError:
            raise EmbcliError(f"{what} that is cut short", again) from None
        except NotImplementedError as error:
            raise EmbcliError(f"{what} that embcli cannot open: {error}", _UNPACK_FIRST) from None
        except (
            *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error),
            # What those libraries raise when a size, an offset or a name makes no sense.
            *(OSError, ValueError, OverflowError, MemoryError, RecursionError, IndexError),
        ) as error:
            detail = visible(str(error)[:80]) or type(error).__name__
            raise EmbcliError(f"{what} that is damaged or cut short ({detail})", again) from None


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
        yield from iter(partial(file.read, _STEP), b"")


def _bz2(packed: IO[bytes]) -> Iterator[bytes]:
    import bz2

    return _streams(packed, bz2.BZ2Decompressor)


def _xz(packed: IO[bytes]) -> Iterator[bytes]:
    import lzma

    return _streams(packed, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY))


def _zstandard(packed: IO[bytes]) -> Iterator[bytes]:
    import pyarrow

    with pyarrow.CompressedInputStream(packed, "zstd") as file:
        yield from iter(partial(file.read, _STEP), b"")


def _streams(
    packed: IO[bytes], new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
) -> Iterator[bytes]:
    """Streams end to end. `bz2.open` and `lzma.open` drop a damaged later stream in silence."""
    data = b""
    while data := data or packed.read(_STEP):
        if not (data := data.lstrip(b"\0")):
            continue
        decoder = new()
        while not decoder.eof:
            if decoder.needs_input and not (data := data or packed.read(_STEP)):
                raise EOFError
            yield decoder.decompress(data, _STEP)
            data = b""
        data = decoder.unused_data


def _zip(info: zipfile.ZipInfo, packed: IO[bytes]) -> Iterator[bytes]:
    import zipfile

    with zipfile.ZipFile(packed) as archive:
        # zipfile puts no bound on what a read of bzip2 or LZMA data expands to.
        if info.compress_type == zipfile.ZIP_BZIP2:
            with archive.open(_as_stored(info)) as stored:
                yield from _bz2(stored)
            return
        step = 4096 if info.compress_type == zipfile.ZIP_LZMA else _STEP
        with archive.open(info) as file:
            yield from iter(partial(file.read, step), b"")


def _as_stored(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """An entry through which zipfile hands out the member's bytes still compressed."""
    import zipfile

    stored = zipfile.ZipInfo(info.orig_filename)
    stored.header_offset, stored.flag_bits = info.header_offset, info.flag_bits
    stored.file_size = stored.compress_size = info.compress_size
    return stored
