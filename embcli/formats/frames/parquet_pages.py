"""Find the pages of a Parquet column, so that one row of a huge row group costs one page.

pyarrow decodes a column from the start of its row group, and cannot skip. So the page headers are
read here, and pyarrow is shown a file in which the wanted page comes first. A header is a Thrift
struct in the compact protocol, with the field numbers of parquet.thrift.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from embcli.core.errors import damaged
from embcli.storage.blob import Blob

_COMPRESSED_SIZE, _DATA_HEADERS, _NUM_VALUES = 3, (5, 8), 1
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12
_MOST_NESTED_STRUCTS = 4


class Page(NamedTuple):
    offset: int
    rows: range  # within the row group


def data_pages(file: Blob, column: Any) -> Iterator[Page]:
    """`column` is the footer's entry for a column that holds no lists."""
    offset, row = column.dictionary_page_offset or column.data_page_offset, 0
    while row < column.num_values:
        thrift = _Thrift(file, offset)
        header = thrift.struct()
        data: Any = next((header[field] for field in _DATA_HEADERS if field in header), {})
        size, count = (
            header.get(_COMPRESSED_SIZE),
            isinstance(data, dict) and data.get(_NUM_VALUES, 0),
        )
        if type(size) is not int or type(count) is not int or min(size, count) < 0:
            raise damaged(file.name, f"the page at byte {offset:,} makes no sense")
        if count:
            yield Page(offset, range(row, row + count))
        offset, row = thrift.offset + size, row + count


class StartingAtPage(Blob):
    """The file without the bytes from a column's first data page up to a later one."""

    def __init__(self, file: Blob, first: Page, wanted: Page) -> None:
        self._file, self._cut, self._shift = file, first.offset, wanted.offset - first.offset
        self.name, self.size = file.name, file.size

    def fill(self, buffer: memoryview, offset: int) -> None:
        before = self._file.head(min(len(buffer), self._cut - offset), offset)
        after = self._file.head(len(buffer) - len(before), offset + len(before) + self._shift)
        buffer[:] = (before + after).ljust(len(buffer), b"\0")


class _Thrift:
    def __init__(self, file: Blob, offset: int) -> None:
        self._file, self.offset = file, offset
        self._start, self._window = offset, b""

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """Its integers and structs, by field number."""
        fields: dict[int, Any] = {}
        number = 0
        while head := self._byte():
            number, kind = number + (head >> 4) if head >> 4 else self._integer(), head & 15
            if kind in _INTEGERS:
                fields[number] = self._integer()
            elif kind == _STRUCT and depth < _MOST_NESTED_STRUCTS:
                fields[number] = self.struct(depth + 1)
            elif kind == _BINARY:
                size = self._unsigned()
                self.offset += size
            elif kind not in _BOOLEANS:
                raise damaged(self._file.name, f"byte {self.offset:,} is no part of a page header")
        return fields

    def _integer(self) -> int:
        zigzag = self._unsigned()
        return zigzag >> 1 ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                break
        return value

    def _byte(self) -> int:
        if self.offset >= self._start + len(self._window):
            self._file.require(self.offset, 1)
            self._start, self._window = self.offset, self._file.head(256, self.offset)
        self.offset += 1
        return self._window[self.offset - 1 - self._start]
