"""Zip files: archives of sources, and torch checkpoints, .npz and .keras, which are one source."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO

from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.formats.archives.unpacking import (
    STEP,
    Unpacker,
    bz2_pieces,
    explaining_damage,
    member_name,
)
from embcli.storage.blob import Blob

KERAS_WEIGHTS = "model.weights.h5"
_SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, length of the name, length of the extras


def zip_format(file: Blob) -> str:
    """The format of a zip file: "torch", "npz" or "keras"."""
    if kind := Zip(file).kind():
        return kind
    raise EmbcliError(
        f"{file.name} is a zip archive, but neither a torch checkpoint nor an .npz file",
        "Unpack it, and name the table inside.",
    )


def is_table_container(file: Blob) -> bool:
    """Whether the file is a zip that must be read whole, and not unpacked."""
    return file.head(4) == _SIGNATURE and Zip(file).kind() is not None


class Zip:
    """The members of a zip file, each readable at any offset."""

    def __init__(self, file: Blob, no_cache: bool = False, outermost_size: int = 0) -> None:
        """`outermost_size` is that of the user's file, if this one was inside it."""
        self._file, self._unpacker = file, Unpacker(file, no_cache, outermost_size or file.size)
        if file.head(2) != b"PK":
            raise EmbcliError(
                f"{file.name} is not a zip file", f"Leave {option('source_format')} out."
            )
        with explaining_damage(file):
            try:
                self._archive = zipfile.ZipFile(file.stream())
            except zipfile.BadZipFile:
                fault = f"it is a zip file, and its {file.size:,} bytes do not end in a member list"
                raise damaged(file.name, fault) from None
        members = self._archive.infolist()
        # Above 0 if other data comes first: zipfile finds the last of several zips end to end.
        self.start = min((info.header_offset for info in members), default=0)
        self.sizes = {
            info.filename: info.file_size for info in members if not info.filename.endswith("/")
        }

    def kind(self) -> str | None:
        if self.torch_folder() is not None:
            return "torch"
        if self.sizes.keys() >= {KERAS_WEIGHTS, "config.json"}:
            return "keras"
        return "npz" if self.sizes and all(name.endswith(".npy") for name in self.sizes) else None

    def torch_folder(self) -> str | None:
        """The one top folder of a torch file, which may have any name."""
        for name in self.sizes:
            folder, _, rest = name.partition("/")
            if rest == "data.pkl":
                return folder
        return None

    def head(self, name: str, count: int) -> bytes:
        """Up to `count` bytes of a member, without unpacking the rest."""
        info = self._info(name)
        if info.compress_type != zipfile.ZIP_DEFLATED:
            return self.member(name).head(count)
        with explaining_damage(self._file), self._archive.open(info) as stream:
            return stream.read(count)

    def read(self, name: str) -> bytes:
        """A whole member, checked against its checksum. torch may leave that at zero."""
        member = self.member(name)
        data = member.read(0, member.size)
        if self._archive.getinfo(name).CRC not in (0, zlib.crc32(data)):
            raise damaged(self._file.name, f"its member {quoted(name)} fails its checksum")
        return data

    def member(self, name: str, has_headers: bool = False) -> Blob:
        """A stored member is read in place. A compressed one is unpacked once, into the cache.

        `has_headers` is for a member that is a file of tensors itself: see `Blob.window`.
        """
        file, info = self._file, self._info(name)
        if info.compress_type != zipfile.ZIP_STORED:
            return self.unpacked(name, file.name)
        header = file.read(info.header_offset, _LOCAL_HEADER.size)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != _SIGNATURE or info.compress_size != info.file_size:
            raise damaged(file.name, f"{quoted(name)} is not where the list of members says")
        start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        return (file.window if has_headers else file.part)(start, info.file_size)

    def unpacked(self, name: str, shown_as: str) -> Blob:
        """A copy of a member, checked against its checksum."""
        info = self._info(name)
        self._unpacker.check_size(info.file_size, info.compress_size)
        decode = partial(_pieces, info)
        copy = self._unpacker.unpacked(decode, shown_as, info.header_offset, info.compress_size)
        if copy.size != info.file_size:
            raise damaged(self._file.name, f"{quoted(name)} is not the size that its entry states")
        return copy

    def _info(self, name: str) -> zipfile.ZipInfo:
        info = self._archive.getinfo(name)
        if info.flag_bits & 1:
            raise EmbcliError(
                f"{member_name(self._file, name)} is encrypted",
                "Unpack it first, with its password.",
            )
        return info


def _pieces(info: zipfile.ZipInfo, packed: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(packed) as archive:
        # zipfile puts no bound on what a read of bzip2 or LZMA data expands to.
        if info.compress_type == zipfile.ZIP_BZIP2:
            with archive.open(_as_stored(info)) as stored:
                yield from bz2_pieces(stored)
            return
        step = 4096 if info.compress_type == zipfile.ZIP_LZMA else STEP
        with archive.open(info) as file:
            yield from iter(partial(file.read, step), b"")


def _as_stored(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """An entry through which zipfile hands out the member's bytes still compressed."""
    stored = zipfile.ZipInfo(info.orig_filename)
    stored.header_offset, stored.flag_bits = info.header_offset, info.flag_bits
    stored.file_size = stored.compress_size = info.compress_size
    return stored
