"""Zip files that are one source, not an archive of sources: torch checkpoints, .npz and .keras."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from

KERAS_WEIGHTS = "model.weights.h5"
_SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, length of the name, length of the extras
_RATIO_APPLIES_FROM = 256 << 20
# What zipfile and its decompressors raise for damaged, encrypted or unsupported data.
_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)
_GET_AGAIN = "The download or copy is probably incomplete. Get the file again."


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

    def __init__(self, file: Blob, no_cache: bool = False) -> None:
        self._file, self._no_cache = file, no_cache
        try:
            self._archive = zipfile.ZipFile(file.stream())
        except _FAULTS:
            if file.head(4) != _SIGNATURE:
                raise EmbcliError(
                    f"{file.name} is not a zip file", f"Leave {option('source_format')} out."
                ) from None
            raise EmbcliError(
                f"{file.name} is cut short or damaged: it is a zip file, and its "
                f"{file.size:,} bytes do not end in a readable list of members",
                _GET_AGAIN,
            ) from None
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
        if self._archive.getinfo(name).compress_type == zipfile.ZIP_STORED:
            return self.member(name).head(count)
        with self._blaming(name), self._open(name) as stream:
            return stream.read(count)

    def read(self, name: str) -> bytes:
        """A whole member, checked against its checksum. torch may leave that at zero."""
        member = self.member(name)
        data = member.read(0, member.size)
        if self._archive.getinfo(name).CRC not in (0, zlib.crc32(data)):
            raise self._damaged(name, "it fails its checksum")
        return data

    def member(self, name: str, has_headers: bool = False) -> Blob:
        """A stored member is read in place. A compressed one is unpacked once, into the cache.

        `has_headers` is for a member that is a file of tensors itself: see `Blob.window`.
        """
        file, info = self._file, self._archive.getinfo(name)
        if info.flag_bits & 1:
            raise EmbcliError(f"{file.name} is encrypted", "Unpack it with its password first.")
        if info.compress_type != zipfile.ZIP_STORED:
            limits.UNPACKED_BYTES.check(info.file_size, file.name)
            if info.file_size > _RATIO_APPLIES_FROM:
                packed = max(1, min(info.compress_size, file.size))
                limits.UNPACKED_RATIO.check(info.file_size // packed, file.name)
            no_cache = self._no_cache or info.file_size < 1 << 20
            return cached_from(
                "unzipped", file, name, lambda out: self._unpack(name, out), no_cache
            )
        header = file.read(info.header_offset, _LOCAL_HEADER.size)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != _SIGNATURE or info.compress_size != info.file_size:
            raise self._damaged(name, "it is not where the list of members says")
        start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        return (file.window if has_headers else file.part)(start, info.file_size)

    def _unpack(self, name: str, out: IO[bytes]) -> None:
        with self._blaming(name):
            stream = self._open(name)
        with stream, progress("unpacking", self.sizes[name], "B") as advance:
            while True:
                # Only a failed read means a damaged zip. A failed write may mean a full disk.
                with self._blaming(name):
                    chunk = stream.read(1 << 20)
                if not chunk:
                    break
                advance(out.write(chunk))
        if out.tell() != self.sizes[name]:
            raise self._damaged(name, "it is shorter than the list of members says")

    def _open(self, name: str) -> IO[bytes]:
        # zipfile puts no bound on the output of one bzip2 or LZMA read.
        if self._archive.getinfo(name).compress_type != zipfile.ZIP_DEFLATED:
            raise EmbcliError(
                f"{self._file.name} is compressed by a method that numpy and torch never use",
                "Unpack it, and name the table inside.",
            )
        return self._archive.open(name)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except _FAULTS:
            raise self._damaged(name, "it cannot be unpacked") from None

    def _damaged(self, name: str, fault: str) -> EmbcliError:
        return EmbcliError(
            f"{self._file.name} has a damaged member, {quoted(name)}: {fault}", _GET_AGAIN
        )
