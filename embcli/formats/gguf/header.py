"""The header of a GGUF file: keys with their values, then a record for each tensor.

Read by hand: the gguf package's reader maps the file and makes an array object for every token,
which takes seconds. Here an array is skipped, and decoded only if it is asked for.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from embcli.core import limits
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import from_bytes
from embcli.core.messages import option
from embcli.storage.blob import Blob

# GGUF's numeric value types, each with its `struct` format character.
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9
_DEFAULT_ALIGNMENT = 32
_MAX_RANK = 8
# The smallest read. It is small, because the file may be on the hub.
_READ_AHEAD = 32 << 10


class TensorRecord(NamedTuple):
    name: str
    shape: tuple[int, ...]  # rows first, as in torch; the file lists the sizes in the other order
    type_id: int
    offset: int  # from `GgufHeader.data_start`


class _Array(NamedTuple):
    element_type: int
    length: int
    offset: int


class GgufHeader:
    def __init__(self, file: Blob) -> None:
        self.file, self._data, self._offset = file, b"", 8
        self.scalars: dict[str, Any] = {}
        self._arrays: dict[str, _Array] = {}
        self._nested_arrays = 0
        self.big_endian = _is_big_endian(file)
        self._order = ">" if self.big_endian else "<"
        tensor_count, key_count = self._number("Q"), self._number("Q")
        limits.TENSORS.check(tensor_count, file.name)
        limits.GGUF_KEYS.check(key_count, file.name)
        for _ in range(key_count):
            self._read_key()
        self.tensors = [self._tensor_record() for _ in range(tensor_count)]
        alignment = self.scalars.get("general.alignment", _DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment < 1:
            raise damaged(file.name, "its alignment is not a positive integer")
        self.data_start = self._offset + -self._offset % alignment

    def strings(self, key: str) -> list[str]:
        """The key's array of strings. Empty if the key is missing or holds something else."""
        array = self._arrays.get(key)
        if array is None or array.element_type != _STRING:
            return []
        length_at, data = struct.Struct(f"{self._order}Q").unpack_from, self._data
        strings, end = [], array.offset
        for _ in range(array.length):
            start = end + 8
            end = start + length_at(data, end)[0]
            strings.append(data[start:end].decode("utf-8", "surrogateescape"))
        return strings

    def numbers(self, key: str) -> list[Any]:
        """The key's array of numbers. Empty if the key is missing or holds something else."""
        array = self._arrays.get(key)
        if array is None or array.element_type not in _NUMBERS:
            return []
        dtype = self._order + _NUMBERS[array.element_type]
        values: list[Any] = np.frombuffer(self._data, dtype, array.length, array.offset).tolist()
        return values

    def _read_key(self) -> None:
        key, value_type = self._string(), self._number("I")
        if value_type == _ARRAY:
            self._arrays[key] = self._skip_array()
        else:
            self.scalars[key] = (
                self._string() if value_type == _STRING else self._number(self._code(value_type))
            )

    def _tensor_record(self) -> TensorRecord:
        name, rank = self._string(), self._number("I")
        if rank > _MAX_RANK:
            raise damaged(self.file.name, f"a tensor claims {rank:,} dimensions")
        sizes = [self._number("Q") for _ in range(rank)]
        return TensorRecord(name, tuple(reversed(sizes)), self._number("I"), self._number("Q"))

    def _skip_array(self) -> _Array:
        arrays: list[_Array] = []
        expected = 1
        while len(arrays) < expected:
            array = _Array(self._number("I"), self._number("Q"), self._offset)
            arrays.append(array)
            if array.element_type == _ARRAY:
                expected += array.length
                self._nested_arrays += array.length
                limits.GGUF_NESTED_ARRAYS.check(self._nested_arrays, self.file.name)
            elif array.element_type == _STRING:
                self._skip_strings(array.length)
            else:
                self._skip(array.length * struct.calcsize("<" + self._code(array.element_type)))
        return arrays[0]

    def _skip_strings(self, count: int) -> None:
        self._load(self._offset + 8 * count)
        length_at, offset = struct.Struct(f"{self._order}Q").unpack_from, self._offset
        data, last_loaded = self._data, len(self._data) - 8
        for _ in range(count):
            if offset > last_loaded:
                self._load(offset + 8)
                data, last_loaded = self._data, len(self._data) - 8
            offset += 8 + length_at(data, offset)[0]
        self._skip(offset - self._offset)

    def _code(self, value_type: int) -> str:
        if value_type not in _NUMBERS:
            raise damaged(self.file.name, f"a key has the unknown type {value_type}")
        return _NUMBERS[value_type]

    def _number(self, code: str) -> Any:
        start = self._skip(struct.calcsize(self._order + code))
        return struct.unpack_from(self._order + code, self._data, start)[0]

    def _string(self) -> str:
        start = self._skip(self._number("Q"))
        return from_bytes(self._data[start : self._offset])

    def _skip(self, count: int) -> int:
        """Load the next `count` bytes, move past them, and return the offset of the first."""
        self._offset += count
        self._load(self._offset)
        return self._offset - count

    def _load(self, end: int) -> None:
        loaded = len(self._data)
        if end > loaded:
            self.file.require(0, end)
            limits.HEADER_BYTES.check(end, self.file.name)
            self._data += self.file.head(end - loaded + max(_READ_AHEAD, loaded // 2), loaded)


def _is_big_endian(file: Blob) -> bool:
    start = file.read(0, 8)
    if not start.startswith(b"GGUF"):
        raise EmbcliError(
            f"{file.name} is not a GGUF file", f"Leave {option('source_format')} out."
        )
    big_endian = start[4:6] == b"\0\0"
    version = int.from_bytes(start[4:], "big" if big_endian else "little")
    if version not in (2, 3):
        raise EmbcliError(
            f"{file.name} has GGUF version {version}, and embcli reads versions 2 and 3",
            "Upgrade embcli." if version > 3 else "Convert the model again with a newer llama.cpp.",
        )
    return big_endian
