"""Find the messages of an Arrow file or stream, and the buffers in each, without reading them.

pyarrow decodes the data, but cannot skip a message of a stream or read only some rows of a batch.
The few fields needed for that are read here. Their numbers are those of Message.fbs and File.fbs
in Arrow's specification.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.core.notices import warn
from embcli.storage.blob import Blob

FILE_MAGIC = b"ARROW1"
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
_CONTINUATION = b"\xff\xff\xff\xff"
_USUAL_HEADER_BYTES = 1024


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
