"""Just enough of protobuf's wire format for SentencePiece and ONNX, with no schema.

The protobuf package would load a whole model, weights included, to read one field.
"""

import struct
from collections.abc import Iterator
from typing import Protocol, TypeVar, overload

_VARINT, _SIZED, _FLOAT = 0, 2, 5
_FIXED_BYTES = {1: 8, _FLOAT: 4}

Part_co = TypeVar("Part_co", covariant=True)


class Data(Protocol[Part_co]):
    """`bytes`, or a file whose slices stand for bytes that have not been read."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, offset: int, /) -> int: ...
    @overload
    def __getitem__(self, span: slice, /) -> Part_co: ...


def fields(
    data: Data[Part_co], offset: int = 0, end: int | None = None
) -> Iterator[tuple[int, int | Part_co]]:
    """Each field's number with its integer or its bytes. Raises ValueError for bad data."""
    end = len(data) if end is None else end
    while offset < end:
        key, offset = read_varint(data, offset, end)
        if key & 7 == _VARINT:
            number, offset = read_varint(data, offset, end)
            yield key >> 3, number
            continue
        if key & 7 == _SIZED:
            size, offset = read_varint(data, offset, end)
        else:
            size = _FIXED_BYTES.get(key & 7, end)
        if offset + size > end:
            raise ValueError(f"the field at byte {offset:,} runs past the end of its message")
        yield key >> 3, data[offset : offset + size]
        offset += size


def read_varint(data: Data[object], offset: int, end: int) -> tuple[int, int]:
    """The number, and the offset after it."""
    if offset < end and (value := data[offset]) < 0x80:
        return value, offset + 1
    value = 0
    for place in range(min(10, end - offset)):
        byte = data[offset + place]
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, offset + place + 1
    raise ValueError(f"the number at byte {offset:,} has no end")


def field(number: int, value: int | float | bytes) -> bytes:
    """One field, to be joined with others into a message. An integer must not be negative."""
    if isinstance(value, bytes):
        return _varint(number << 3 | _SIZED) + _varint(len(value)) + value
    if isinstance(value, float):
        return _varint(number << 3 | _FLOAT) + struct.pack("<f", value)
    return _varint(number << 3 | _VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
