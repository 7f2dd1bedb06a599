"""The values of an ONNX tensor, in the model's file or in external data beside it."""

import posixpath
import re
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.contents import matrix_shape
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.formats.onnx.graph import Tensor
from embcli.formats.onnx.wire import varints
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.dense import RecordMatrix, dense_matrix

# In the order of TensorProto.DataType.
_TYPES = """
    undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
    complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    uint4 int4 float4_e2m1 float8_e8m0fnu uint2 int2
""".split()  # noqa: SIM905
_BITS = {"uint4": 4, "int4": 4, "float4_e2m1": 4, "uint2": 2, "int2": 2}
_MOST_UNPACKED_WHOLE = 1 << 24  # values


def type_name(code: int) -> str:
    return _TYPES[code] if 0 <= code < len(_TYPES) else f"ONNX type {code}"


def dtype_of(tensor: Tensor) -> str:
    return type_name(tensor.type_code)


def stored_size(tensor: Tensor) -> int:
    """0 for a type whose size embcli does not know."""
    dtype = dtype_of(tensor)
    bits = 8 * dtypes.STORAGE[dtype].itemsize if dtype in dtypes.STORAGE else _BITS.get(dtype, 0)
    return (prod(tensor.shape) * bits + 7) // 8


class TensorStore:
    def __init__(self, file: Blob) -> None:
        self._file, self._external_files = file, dict[str, Blob]()

    def describe(self, tensor: Tensor) -> str:
        return f"{quoted(tensor.name, 200)} in {self._file.name}"

    def matrix(self, tensor: Tensor) -> Matrix:
        dtype = dtype_of(tensor)
        dtypes.storage_type(dtype, self.describe(tensor))
        return dense_matrix(self.stored_bytes(tensor), matrix_shape(tensor.shape), dtype)

    def codes(self, tensor: Tensor, packed_bits: int | None = None) -> Matrix | None:
        """The integers of a quantised tensor, one for each value, however they are packed.

        None where a row would begin in the middle of a byte and the tensor is too large to unpack.
        """
        dtype, (rows, width) = dtype_of(tensor), matrix_shape(tensor.shape)
        if dtype == "uint8" and packed_bits in (2, 4):
            bits, width = packed_bits, width * 8 // packed_bits
        elif dtype in _BITS and "int" in dtype:
            bits = _BITS[dtype]
        else:
            return self.matrix(tensor)
        unpack, stored = partial(_unpacked, bits, dtype[0] == "i"), self.stored_bytes(tensor)
        if width * bits % 8 == 0:
            return RecordMatrix(stored, (rows, width), "float32", width * bits // 8, unpack)
        if rows * width > _MOST_UNPACKED_WHOLE:
            return None
        values = unpack(stored.array(0, stored.size, np.uint8)[None])[0, : rows * width]
        whole = MemoryBlob(values.astype("i1").tobytes(), stored.name)
        return dense_matrix(whole, (rows, width), "int8")

    def stored_bytes(self, tensor: Tensor) -> Blob:
        if tensor.external is not None:
            stored = self._external(tensor, tensor.external)
        elif tensor.packed and not tensor.raw:
            stored = self._from_varints(tensor, self._file.part(*tensor.packed))
        else:
            stored = self._file.part(*(tensor.raw or (0, 0)))
        if stored.size != stored_size(tensor):
            raise damaged(
                self._file.name,
                f"{quoted(tensor.name, 200)} has {stored.size:,} bytes, and its shape and type "
                f"call for {stored_size(tensor):,}",
            )
        return stored

    def _from_varints(self, tensor: Tensor, packed: Blob) -> Blob:
        """Each varint holds one value's bits, so a row has no fixed place and all are read."""
        limits.HEADER_BYTES.check(packed.size, self.describe(tensor), "Save it as raw_data.")
        numbers = np.array(varints(packed.read(0, packed.size), packed.name), np.int64)
        size = dtypes.STORAGE.get(dtype_of(tensor), np.dtype("u1")).itemsize
        return MemoryBlob(numbers.astype(f"<u{size}").tobytes(), packed.name)

    def _external(self, tensor: Tensor, place: dict[str, str]) -> Blob:
        offset, length = place.get("offset") or "0", place.get("length") or str(stored_size(tensor))
        if not place.get("location") or not re.fullmatch(r"[0-9]+ [0-9]+", f"{offset} {length}"):
            raise damaged(self._file.name, f"{quoted(tensor.name, 200)} has no proper location")
        location = posixpath.normpath(place["location"])
        file = self._external_files.get(location) or self._file.sibling(location)
        if file is None:
            raise EmbcliError(
                f"{self.describe(tensor)} is kept in {quoted(location, 200)}, which is not there",
                "Put that file in the model's folder. A model with external data cannot be read "
                "from a pipe or an archive.",
            )
        self._external_files[location] = file
        return file.part(int(offset[:30]), int(length[:30]))


def _unpacked(bits: int, is_signed: bool, records: NDArray[np.uint8]) -> Values:
    """The first code of a byte is in its low bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = (records[:, :, None] >> shifts & (1 << bits) - 1).astype(np.float32)
    if is_signed:
        codes[codes >= 1 << bits - 1] -= 1 << bits
    return codes.reshape(len(records), records.shape[1] * len(shifts))
