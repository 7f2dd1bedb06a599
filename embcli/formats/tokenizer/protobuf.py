"""Just enough of protobuf's wire format for SentencePiece models, with no package or schema."""

import struct
from collections.abc import Iterator

_VARINT, _SIZED, _FLOAT = 0, 2, 5
_FIXED_BYTES = {1: 8, _FLOAT: 4}


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's number with its integer or its bytes. Raises ValueError for bad data."""
    offset, end = 0, len(data)
    while offset < end:
        key, offset = read_varint(data, offset)
        if key & 7 == _VARINT:
            number, offset = read_varint(data, offset)
            yield key >> 3, number
            continue
        if key & 7 == _SIZED:
            size, offset = read_varint(data, offset)
        else:
            size = _FIXED_BYTES.get(key & 7, end)
        if offset + size > end:
            raise ValueError("a field runs past the end")
        yield key >> 3, data[offset : offset + size]
        offset += size


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    if offset < len(data) and data[offset] < 0x80:
        return data[offset], offset + 1
    value = 0
    for place, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, offset + place + 1
    raise ValueError("a number has no end")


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
