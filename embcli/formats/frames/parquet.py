"""Parquet, read by pyarrow one row group at a time, and only in the columns that are needed."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.parquet as pq

from embcli.core.contents import Contents
from embcli.core.errors import damaged
from embcli.core.matrix import BLOCK_VALUES
from embcli.core.options import OpenOptions
from embcli.formats.frames.frame import (
    Columns,
    FrameFile,
    FramePart,
    reporting_damage,
)
from embcli.formats.frames.frame_reading import read_file
from embcli.formats.frames.parquet_pages import Page, StartingAtPage, data_pages
from embcli.storage.blob import Blob

# With a buffer, pyarrow reads a column page by page. Without one it reads a row group's worth.
_BUFFER_BYTES = 1 << 16
# A small remote group is fetched in one request: reading on in blocks could fetch twice its size.
_SMALL_GROUP_BYTES = 4 << 20
# A column of a row group that is larger than this is worth reading by single pages.
_LARGE_COLUMN_BYTES = 16 << 20
_MOST_BATCH_ROWS = 1 << 14
# Each column of each batch has a fixed cost, which adds up in a frame with hundreds of columns.
_FEWEST_SCALAR_ROWS = 1 << 12


def read(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    return read_file("parquet", open_file(file), options, as_vocabulary)


def read_as_vocabulary(file: Blob, options: OpenOptions) -> Contents:
    return read(file, options, as_vocabulary=True)


def open_file(file: Blob) -> FrameFile:
    """Read the footer, which lists the columns and the row groups."""
    with reporting_damage(file.name):
        opened = pq.ParquetFile(file.stream().detach(), pre_buffer=False)
        footer, first_row = opened.metadata, 0
        groups = []
        for index in range(footer.num_row_groups):
            groups.append(_RowGroup(file, footer, index, first_row))
            first_row += groups[-1].rows
        if first_row != footer.num_rows or any(group.rows < 0 for group in groups):
            raise damaged(file.name, "its row groups do not add up to its number of rows")
        return FrameFile(file, opened.schema_arrow, groups)


class _RowGroup(FramePart):
    def __init__(self, file: Blob, footer: Any, index: int, first_row: int) -> None:
        self.file, self.first_row, self.rows = file, first_row, footer.row_group(index).num_rows
        self._footer, self._index = footer, index
        self._pages: dict[str, list[Page]] = {}

    def can_seek(self, names: Sequence[str]) -> bool:
        return len(names) == 1 and bool(self._pages_of(names[0]))

    def _pages_of(self, name: str) -> list[Page]:
        """Empty unless the column is large, local and flat."""
        group = self._footer.row_group(self._index)
        if self.file.is_remote or group.total_byte_size < _LARGE_COLUMN_BYTES:
            return []
        if name not in self._pages:
            found = [
                group.column(at)
                for at, column in enumerate(self._footer.schema)
                if column.path == name == column.name and not column.max_repetition_level
            ]
            is_large = found and found[0].total_uncompressed_size >= _LARGE_COLUMN_BYTES
            self._pages[name] = list(data_pages(self.file, found[0])) if is_large else []
        return self._pages[name]

    def read(self, names: Sequence[str], start: int, stop: int) -> Iterator[Columns]:
        if stop - start == self.rows or not self.can_seek(names):
            yield from self._decode(self.file, names, start, stop, self._batch_rows(names))
            return
        pages = self._pages_of(names[0])
        for page in pages:
            if page.rows.start < stop and start < page.rows.stop:
                first, count = page.rows.start, min(stop, page.rows.stop) - page.rows.start
                file = StartingAtPage(self.file, pages[0], page)
                yield from self._decode(file, names, max(0, start - first), count, count)

    def _decode(
        self, file: Blob, names: Sequence[str], start: int, stop: int, batch_rows: int
    ) -> Iterator[Columns]:
        size = self._footer.row_group(self._index).total_byte_size
        # A reader has a position in the file, so each read makes its own, for the sake of threads.
        reader = pq.ParquetFile(
            file.stream().detach(),
            metadata=self._footer,
            buffer_size=0 if file.is_remote and size <= _SMALL_GROUP_BYTES else _BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        position = 0
        for batch in reader.iter_batches(
            min(stop, batch_rows), [self._index], names, use_threads=False
        ):
            if position + len(batch) > start:
                wanted = batch[max(0, start - position) : stop - position]
                yield [wanted.column(name) for name in names]
            position += len(batch)
            if position >= stop:
                return

    def _batch_rows(self, names: Sequence[str]) -> int:
        """Enough rows for about one block of values, however wide the vectors are."""
        if len(names) > 2:
            return _FEWEST_SCALAR_ROWS
        row_bytes = self._footer.row_group(self._index).total_byte_size // self.rows
        return int(min(_MOST_BATCH_ROWS, max(16, 4 * BLOCK_VALUES // max(1, row_bytes))))
