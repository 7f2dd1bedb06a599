"""Arrow's file form (also called Feather) and its stream form, which the datasets library saves.

Only the buffers of the wanted columns are read. Where a column of numbers or vectors is not
compressed, only the bytes of the wanted rows are.

pyarrow decodes the data, but cannot skip a message of a stream or read only some rows of a batch.
The few fields needed for that are read here. Their numbers are those of Message.fbs and File.fbs
in Arrow's specification.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import damaged
from embcli.core.matrix import BLOCK_VALUES
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import LISTS, NUMBERS
from embcli.formats.frames.arrow_types import column_kind, from_numpy, is_list, numpy_type
from embcli.formats.frames.frame import (
    Columns,
    FrameFile,
    FramePart,
    check_unpacked_size,
    reporting_damage,
)
from embcli.formats.frames.frame_reading import read_file
from embcli.storage.blob import Blob

_FEWEST_SCALAR_ROWS = 1 << 12
FILE_MAGIC = b"ARROW1"
DICTIONARY, RECORD_BATCH = 2, 3  # kinds of message; 1 is the schema
_CONTINUATION = b"\xff\xff\xff\xff"
_USUAL_HEADER_BYTES = 1024


def read(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    return read_file("arrow", open_file(file), options, as_vocabulary)


def read_as_vocabulary(file: Blob, options: OpenOptions) -> Contents:
    return read(file, options, as_vocabulary=True)


def open_file(file: Blob) -> FrameFile:
    """Read the schema, and the header of each record batch."""
    is_file = file.head(6) == FILE_MAGIC
    if not is_file:
        ArrowMessage(file, 0)  # Checks the stated sizes, which pyarrow would allocate unchecked.
    with reporting_damage(file.name):
        schema = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file.stream()).schema
    messages = file_messages if is_file else stream_messages
    dictionaries: dict[int, tuple[ArrowMessage, ...]] = {}
    batches, first_row = [], 0
    for message in messages(file):
        if message.kind == DICTIONARY:
            key = message.dictionary_id
            earlier = dictionaries.get(key, ()) if message.extends_dictionary else ()
            dictionaries = {**dictionaries, key: (*earlier, message)}
        elif message.kind == RECORD_BATCH:
            batches.append(_RecordBatch(file, schema, message, dictionaries, first_row))
            first_row += message.rows
    return FrameFile(file, schema, batches)


class _FlatTable:
    """A FlatBuffers table, whose fields are found by number. Bad bytes raise `struct.error`."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = pointer + self._at("<I", pointer)

    def _at(self, layout: str, position: int) -> int:
        if position < 0:
            raise struct.error
        return int(struct.unpack_from(layout, self._data, position)[0])

    def position(self, field: int) -> int | None:
        index = self._start - self._at("<i", self._start)
        entry = 4 + 2 * field
        offset = self._at("<H", index + entry) if entry < self._at("<H", index) else 0
        return self._start + offset if offset else None

    def number(self, field: int, layout: str = "<q") -> int:
        position = self.position(field)
        return 0 if position is None else self._at(layout, position)

    def table(self, field: int) -> "_FlatTable":
        return _FlatTable(self._data, self.position(field) or -1)

    def records(self, field: int, layout: str) -> list[tuple[Any, ...]]:
        if (position := self.position(field)) is None:
            return []
        start = position + self._at("<I", position)
        size = self._at("<I", start) * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self._data[start + 4 : start + 4 + size]))


class BatchLayout(NamedTuple):
    is_compressed: bool
    null_counts: list[int]  # of each array, with a nested array after its parent
    buffers: list[tuple[int, int]]  # each one's offset in the body, and its size
    view_buffer_counts: list[int]  # the extra buffers of each column of string views


class ArrowMessage:
    """A header, and then a body of buffers."""

    def __init__(self, file: Blob, offset: int) -> None:
        start = file.head(_USUAL_HEADER_BYTES, offset)
        prefix = 8 if start.startswith(_CONTINUATION) else 4
        size = prefix + int.from_bytes(start[prefix - 4 : prefix], "little")
        limits.HEADER_BYTES.check(size, file.name)
        self.header = start[:size] if size <= len(start) else file.read(offset, size)
        self.offset, self.kind = offset, 0
        if size == prefix:  # the mark at the end of a stream
            return
        try:
            message = _FlatTable(self.header[prefix:])
            self.kind, self._fields = message.number(1, "<B"), message.table(2)
            self.body = file.part(offset + size, message.number(3))
            self.end = offset + size + self.body.size
            self.rows = self._fields.number(0) if self.kind == RECORD_BATCH else 0
            self.dictionary_id = self._fields.number(0) if self.kind == DICTIONARY else 0
            self.extends_dictionary = self.kind == DICTIONARY and self._fields.number(2, "<B") > 0
        except struct.error:
            raise damaged(file.name, f"the message at byte {offset:,} makes no sense") from None
        if self.rows < 0:
            raise damaged(file.name, "it states a negative number of rows")

    def layout(self) -> BatchLayout:
        fields = self._fields
        try:
            return BatchLayout(
                fields.position(3) is not None,
                [nulls for _, nulls in fields.records(1, "<2q")],
                fields.records(2, "<2q"),
                [count for (count,) in fields.records(4, "<q")],
            )
        except struct.error:
            raise damaged(self.body.name, "the list of a batch's buffers makes no sense") from None


class _StoredColumn(NamedTuple):
    kind: Any
    buffers: list[tuple[int, int]]  # each one's offset in the batch's body, and its size
    can_seek: bool


class _RecordBatch(FramePart):
    def __init__(
        self,
        file: Blob,
        schema: Any,
        message: ArrowMessage,
        dictionaries: dict[int, tuple[ArrowMessage, ...]],
        first_row: int,
    ) -> None:
        self.file, self.first_row, self.rows = file, first_row, message.rows
        self._schema, self._message, self._dictionaries = schema, message, dictionaries

    def can_seek(self, names: Sequence[str]) -> bool:
        return all(self._columns[name].can_seek for name in names)

    def read(self, names: Sequence[str], start: int, stop: int) -> Iterator[Columns]:
        if not self.can_seek(names):
            batch = self._decode(names)
            yield [batch.column(name)[start:stop] for name in names]
            return
        row_bytes = max(1, self._message.body.size // self.rows)
        step = _FEWEST_SCALAR_ROWS if len(names) > 2 else 1 + 4 * BLOCK_VALUES // row_bytes
        for first in range(start, stop, step):
            last = min(stop, first + step)
            yield [self._rows_of(self._columns[name], first, last) for name in names]

    @cached_property
    def _columns(self) -> dict[str, _StoredColumn]:
        layout = self._message.layout()
        columns, array, buffer = {}, 0, 0
        view_buffer_counts = iter(layout.view_buffer_counts)
        for field in self._schema:
            kind = _storage_type(field.type)
            counts = list(_buffer_counts(kind, view_buffer_counts))
            buffers = layout.buffers[buffer : buffer + sum(counts)]
            if len(buffers) != sum(counts):
                raise damaged(self.file.name, "a batch has too few buffers for its columns")
            has_nulls = any(layout.null_counts[array : array + len(counts)])
            is_plain = not (has_nulls or layout.is_compressed)
            holds_numbers = column_kind(kind) in (*NUMBERS, *LISTS)
            columns[field.name] = _StoredColumn(kind, buffers, is_plain and holds_numbers)
            array, buffer = array + len(counts), buffer + sum(counts)
        return columns

    def _rows_of(self, column: _StoredColumn, start: int, stop: int) -> Any:
        """Some rows of numbers or of lists of numbers, straight from the file."""
        kind, body = column.kind, self._message.body
        values = body.part(*column.buffers[-1])

        def numbers(of_type: Any, first: int, last: int) -> Any:
            dtype = numpy_type(of_type)
            return from_numpy(values.array(first * dtype.itemsize, last - first, dtype))

        if not is_list(kind):
            return numbers(kind, start, stop)
        buffers = [None]
        if isinstance(kind, pa.FixedSizeListType):
            first, last = start * kind.list_size, stop * kind.list_size
        else:
            size = 8 if isinstance(kind, pa.LargeListType) else 4
            edges = body.part(*column.buffers[1]).array(start * size, stop - start + 1, f"<i{size}")
            first, last = int(edges[0]), int(edges[-1])
            buffers.append(pa.py_buffer(edges - edges[0]))
        children = [numbers(kind.value_type, first, last)]
        lists = pa.Array.from_buffers(kind, stop - start, buffers, children=children)
        lists.validate(full=True)
        return lists

    def _decode(self, names: Sequence[str]) -> Any:
        """Give pyarrow a stream of this one batch, in which only those columns are filled in."""
        message = self._message
        before = [self._schema.serialize().to_pybytes()]
        for pieces in self._dictionaries.values():
            before += [self.file.read(each.offset, each.end - each.offset) for each in pieces]
        head = b"".join([*before, message.header])
        # The system gives no memory to the pages that stay untouched.
        stream = np.zeros(len(head) + message.body.size, np.uint8)
        stream.data[: len(head)] = head
        is_compressed = message.layout().is_compressed
        for offset, size in (buffer for name in names for buffer in self._columns[name].buffers):
            message.body.require(offset, size)
            target = stream[len(head) + offset :][:size].data
            message.body.read_into(target, offset)
            if is_compressed:  # each buffer starts with its unpacked size
                unpacked = int.from_bytes(target[:8], "little", signed=True)
                check_unpacked_size(unpacked, self.file.size, self.file.name)
        fields = sorted({self._schema.get_field_index(name) for name in names})
        only = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        batch = pa.ipc.open_stream(pa.py_buffer(stream), options=only).read_next_batch()
        batch.validate(full=True)
        return batch


def _storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _buffer_counts(kind: Any, view_buffer_counts: Iterator[int]) -> Iterator[int]:
    """How many buffers are stored for an array of this type, and for each array inside it."""
    count = kind.num_buffers
    if pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        count -= 1  # these have no bitmap of nulls
    elif pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        count = 2 + max(0, next(view_buffer_counts, 0))
    yield count
    for index in range(kind.num_fields):
        yield from _buffer_counts(_storage_type(kind.field(index).type), view_buffer_counts)


def stream_messages(file: Blob) -> Iterator[ArrowMessage]:
    offset = 0
    while offset < file.size:
        message = ArrowMessage(file, offset)
        if not message.kind:
            return
        yield message
        offset = message.end
    warn("the stream has no end mark, so it may be cut short", file.name)


def file_messages(file: Blob) -> Iterator[ArrowMessage]:
    """The dictionaries and then the record batches, as the footer lists them."""
    end = file.size - len(FILE_MAGIC) - 4
    size = int.from_bytes(file.read(end, 4), "little")
    try:
        footer = _FlatTable(file.read(end - size, size))
        offsets = [block[0] for field in (2, 3) for block in footer.records(field, "<3q")]
    except struct.error:
        raise damaged(file.name, "its footer makes no sense") from None
    return (ArrowMessage(file, offset) for offset in offsets)
