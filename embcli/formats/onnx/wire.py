"""Protobuf messages inside a file. A long field is stepped over, and only its place is kept."""

from collections.abc import Iterator
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.core.escapes import from_bytes
from embcli.formats.tokenizer.protobuf import read_varint
from embcli.storage.blob import Blob

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_PREFIX = 20  # a field's key, and its integer or its length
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
            number, offset = read_varint(data, offset)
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
        position, end = message.start, message.start + message.size
        while position < end:
            self._fields_read += 1
            limits.ONNX_FIELDS.check(self._fields_read, self.name)
            prefix = self._bytes(position, min(_LONGEST_PREFIX, end - position))
            try:
                key, length = read_varint(prefix, 0)
                if key & 7 in (_VARINT, _SIZED):
                    number, length = read_varint(prefix, length)
                else:
                    number = _FIXED_BYTES[key & 7]
            except (ValueError, KeyError):
                self._file.require(position, _LONGEST_PREFIX)
                raise damaged(self.name, f"there is no field at byte {position}") from None
            position += length
            if key & 7 == _VARINT:
                yield key >> 3, signed(number)
                continue
            if position + number > end:
                self._file.require(position, number)
                raise damaged(self.name, f"the field at byte {position} runs past its message")
            yield key >> 3, Span(position, number)
            position += number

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
