"""Protobuf messages inside a file. A long field is stepped over, and only its place is kept."""

from collections.abc import Iterator
from typing import NamedTuple, overload

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.core.escapes import from_bytes
from embcli.formats import protobuf
from embcli.storage.blob import Blob

_WINDOW = 1 << 10


class Span(NamedTuple):
    start: int
    size: int


def signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def varints(data: bytes, name: str) -> list[int]:
    """The signed integers of a packed field."""
    numbers, offset = [], 0
    try:
        while offset < len(data):
            number, offset = protobuf.read_varint(data, offset, len(data))
            numbers.append(signed(number))
    except ValueError as error:
        raise damaged(name, str(error)) from None
    return numbers


class Wire:
    def __init__(self, file: Blob) -> None:
        self.name, self._file = file.name, file
        self._window, self._window_start = b"", 0
        self._fields_read = 0

    def fields(self, message: Span) -> Iterator[tuple[int, int | Span]]:
        """Each field's number, with its integer or the place of its bytes."""
        try:
            for number, value in protobuf.fields(self, message.start, sum(message)):
                self._fields_read += 1
                limits.ONNX_FIELDS.check(self._fields_read, self.name)
                yield number, signed(value) if isinstance(value, int) else value
        except ValueError as error:
            raise damaged(self.name, str(error)) from None

    def __len__(self) -> int:
        return self._file.size

    @overload
    def __getitem__(self, at: int, /) -> int: ...
    @overload
    def __getitem__(self, at: slice, /) -> Span: ...
    def __getitem__(self, at: int | slice, /) -> int | Span:
        if isinstance(at, slice):
            return Span(at.start, at.stop - at.start)
        return self._bytes(at, 1)[0]

    def text(self, span: Span) -> str:
        limits.TOKEN_BYTES.check(span.size, f"a name in {self.name}")
        return from_bytes(self._bytes(*span))

    def integers(self, value: int | Span) -> list[int]:
        """One entry of a short repeated field, which may be packed."""
        if isinstance(value, int):
            return [value]
        limits.TOKEN_BYTES.check(value.size, f"a shape in {self.name}")
        return varints(self._bytes(*value), self.name)

    def _bytes(self, start: int, size: int) -> bytes:
        offset = start - self._window_start
        if offset < 0 or offset + size > len(self._window):
            self._window, self._window_start = self._file.head(max(size, _WINDOW), start), start
            offset = 0
        return self._window[offset : offset + size]
