"""safetensors: a length, a JSON header, then the tensors end to end.

Read and written by hand: the library's numpy loader cannot read bfloat16, it maps the whole file,
it cannot read a remote one, and its writer needs every tensor in memory.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.contents import Contents, StoredTensor, matrix_shape
from embcli.core.dtypes import Values
from embcli.core.errors import damaged
from embcli.core.escapes import quoted
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.text.json_text import parse_json
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix

if TYPE_CHECKING:
    from embcli.storage.outputs import Outputs

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "BOOL": "bool",
    **{
        f"{letter}{bits}": f"{kind}{bits}"
        for letter, kind in (("I", "int"), ("U", "uint"))
        for bits in (8, 16, 32, 64)
    },
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class _Record(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int


class OutgoingTensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    chunks: Iterable[Any]  # buffers

    @property
    def size(self) -> int:
        return prod(self.shape) * dtypes.STORAGE[self.dtype].itemsize

    @classmethod
    def of(cls, array: NDArray[Any]) -> "OutgoingTensor":
        stored = array.astype(dtypes.STORAGE[array.dtype.name], order="C", copy=False)
        return cls(array.dtype.name, array.shape, [stored])


def read(file: Blob, options: OpenOptions) -> Contents:
    contents = read_as_stored(file)
    if not any(key.startswith("embcli.") for key in contents.metadata):
        return contents
    from embcli.formats.safetensors import saved

    if saved.VERSION_KEY not in contents.metadata:
        return contents
    return saved.restore(contents, lambda name: run_of_bytes(contents.tensors[name]), file.name)


def run_of_bytes(tensor: StoredTensor) -> Blob:
    assert tensor.open_bytes, "safetensors stores each tensor as one run of bytes"
    return tensor.open_bytes()


def read_as_stored(file: Blob) -> Contents:
    """Every tensor and all metadata, including those that hold a saved table's vocabulary."""
    length = int.from_bytes(file.read(0, 8), "little")
    limits.HEADER_BYTES.check(length, file.name)
    text = file.read(8, length)
    # Each tensor has this key once, so the count is known before the header is parsed.
    limits.TENSORS.check(text.count(b'"data_offsets"'), file.name)
    header = parse_json(text, f"the header of {file.name}")
    if not isinstance(header, dict):
        raise damaged(file.name, "its header is not a JSON object")
    metadata = header.pop("__metadata__", None) or {}
    limits.TENSORS.check(len(header), file.name)
    if not isinstance(metadata, dict) or not all(
        isinstance(text, str) for text in metadata.values()
    ):
        raise damaged(file.name, "its metadata is not a map of strings")
    records = {name: _record(file, name, entry) for name, entry in header.items()}
    _check_layout(file, 8 + length, records.values())

    def bytes_of(name: str) -> Blob:
        record = records[name]
        return file.part(8 + length + record.start, record.stop - record.start)

    def stored(name: str, record: _Record) -> StoredTensor:
        shape = matrix_shape(record.shape)
        return StoredTensor(
            record.shape,
            record.dtype,
            record.stop - record.start,
            lambda: dense_matrix(bytes_of(name), shape, record.dtype),
            lambda: bytes_of(name),
        )

    tensors = {name: stored(name, record) for name, record in records.items()}
    return Contents("safetensors", tensors, metadata=metadata)


def _record(file: Blob, name: str, entry: Any) -> _Record:
    try:
        code, shape, (start, stop) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
        dtype = _DTYPES.get(code) or code.lower()
    except (AttributeError, KeyError, TypeError, ValueError):
        raise damaged(file.name, f"the header entry of {quoted(name)} is incomplete") from None
    sizes = (*shape, start, stop)
    if (
        len(shape) > 64
        or not all(type(size) is int and size >= 0 for size in sizes)
        or stop < start
    ):
        raise damaged(file.name, f"{quoted(name)} has an impossible shape or place")
    # A type we do not know matters only if that tensor is the one asked for.
    size = stop - start
    if dtype in dtypes.STORAGE and prod(shape) * dtypes.STORAGE[dtype].itemsize != size:
        raise damaged(
            file.name,
            f"{quoted(name)} claims {list(shape)} {dtype} values, in {size:,} bytes",
        )
    return _Record(dtype, shape, start, stop)


def _check_layout(file: Blob, data_start: int, records: Iterable[_Record]) -> None:
    end = 0
    for start, stop in sorted((record.start, record.stop) for record in records):
        if start != end:
            raise damaged(file.name, "its tensors overlap or leave a gap")
        end = stop
    file.require(data_start, end)
    if data_start + end < file.size:
        raise damaged(
            file.name, f"it should end after {data_start + end} bytes, and has {file.size}"
        )


def write(
    table: Table,
    path: Path,
    outputs: "Outputs",
    extra_tensors: Mapping[str, Values] | None = None,
    extra_metadata: Mapping[str, str] | None = None,
) -> None:
    """Save the table as embcli's own format, with other layers of a model if there are any."""
    from embcli.formats.losses import blocks_as
    from embcli.formats.safetensors import saved

    file = outputs.create(path)
    dtype = dtypes.computing_dtype(table.dtype)
    blocks = blocks_as(table, dtype)
    tensors = {saved.WEIGHT: OutgoingTensor(dtype, table.shape, blocks)}
    arrays, metadata = saved.describe(table)
    for name, array in {**(extra_tensors or {}), **arrays}.items():
        tensors[name] = OutgoingTensor.of(array)
    file.writelines(file_chunks(tensors, {"format": "pt", **(extra_metadata or {}), **metadata}))


def file_chunks(
    tensors: Mapping[str, OutgoingTensor], metadata: Mapping[str, str]
) -> Iterator[Any]:
    """The buffers of a file. The first is its whole header, and reads no tensor."""
    # Widest type first, so that each tensor is aligned for readers that map the file.
    ordered = sorted(tensors.items(), key=lambda item: -dtypes.STORAGE[item[1].dtype].itemsize)
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.size
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for _, tensor in ordered:
        yield from tensor.chunks
