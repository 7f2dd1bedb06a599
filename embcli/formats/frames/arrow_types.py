"""Arrow's many types and encodings, as the few plain ones that embcli works with.

Arrays pass between pyarrow and numpy as buffers, because pyarrow's converters import pandas.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embcli.core.metadata import printable
from embcli.formats.columns.choice import ColumnKind


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_list_view(kind: Any) -> bool:
    return isinstance(kind, pa.ListViewType | pa.LargeListViewType)


def plain_type(kind: Any) -> Any:
    """The type without dictionaries, runs, views or an extension's name. A union becomes text."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.string() if kind.extension_name == "arrow.uuid" else plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if pa.types.is_string_view(kind) or pa.types.is_union(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    inner = [kind.field(at) for at in range(kind.num_fields)]
    plain = [field.with_type(plain_type(field.type)) for field in inner]
    if _is_list_view(kind) or (plain != inner and not pa.types.is_struct(kind)):
        return pa.large_list(plain[0].type)
    return kind if plain == inner else pa.struct(plain)


def as_type(column: Any, kind: Any) -> Any:
    """The column in the plain type `kind`."""
    if column.type == kind:
        return column
    is_uuid = getattr(column.type, "extension_name", "") == "arrow.uuid"
    if is_uuid or pa.types.is_union(column.type):
        cells = map(printable, column.to_pylist())
        return pa.array([None if cell is None else str(cell) for cell in cells], kind)
    if isinstance(column, pa.ExtensionArray):
        return as_type(column.storage, kind)
    if pa.types.is_dictionary(column.type):
        return as_type(column.dictionary, kind).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        rows = np.arange(column.offset, column.offset + len(column))
        runs = np.searchsorted(to_numpy(column.run_ends), rows, "right")
        return as_type(column.values, kind).take(from_numpy(runs))
    if pa.types.is_null(column.type) or not kind.num_fields:
        return column.cast(kind)
    if pa.types.is_struct(kind):
        parts = [as_type(column.field(field.name), field.type) for field in kind]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=column.is_null())
    if pa.types.is_map(column.type):
        column = column.view(pa.list_(column.type.field(0)))
    lengths = np.where(are_null(column), 0, to_numpy(column.value_lengths()))
    values = as_type(column.flatten(), kind.value_type)
    edges = from_numpy(np.append(0, np.cumsum(lengths, dtype=np.int64)))
    return pa.LargeListArray.from_arrays(edges, values, mask=column.is_null()).cast(kind)


def column_kind(kind: Any) -> ColumnKind:
    if is_list(kind) and (inner := column_kind(kind.value_type)) in ("float", "integer"):
        return "float list" if inner == "float" else "integer list"
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return "text"
    if pa.types.is_floating(kind):
        return "float"
    if pa.types.is_integer(kind):
        return "integer"
    return "packed" if _holds_many_numbers(kind) else "other"


def _holds_many_numbers(kind: Any, in_list: bool = False) -> bool:
    if pa.types.is_fixed_size_binary(kind):
        return True
    if not kind.num_fields:
        is_number = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return in_list and (is_number or pa.types.is_integer(kind) or pa.types.is_boolean(kind))
    fractions = sum(pa.types.is_floating(kind.field(at).type) for at in range(kind.num_fields))
    in_list = in_list or not pa.types.is_struct(kind) or fractions > 1
    return any(_holds_many_numbers(kind.field(at).type, in_list) for at in range(kind.num_fields))


def numpy_type(kind: Any) -> np.dtype[Any]:
    """For a pyarrow type of numbers."""
    is_signed = pa.types.is_signed_integer(kind)
    letter = "f" if pa.types.is_floating(kind) else "i" if is_signed else "u"
    return np.dtype(f"<{letter}{kind.bit_width // 8}")


def to_numpy(numbers: Any) -> NDArray[Any]:
    """A view of a pyarrow array of numbers. The value of a null is undefined."""
    dtype = numpy_type(numbers.type)
    data = numbers.buffers()[1] or b""
    return np.frombuffer(data, dtype, len(numbers), numbers.offset * dtype.itemsize)


def from_numpy(numbers: NDArray[Any]) -> Any:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers).view(np.uint8))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, buffers)


def are_null(column: Any) -> NDArray[np.bool_]:
    if column.null_count in (0, len(column)):
        return np.full(len(column), bool(column.null_count))
    valid = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return np.logical_not(valid[column.offset : column.offset + len(column)])
