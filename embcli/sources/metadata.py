"""`--metadata`: attach the columns of a file to a table's rows, in order or by a key column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.columns.names import PANDAS_INDEX
from embcli.formats.frames.arrow_types import are_null, as_type, from_numpy, plain_type
from embcli.formats.frames.derived_columns import with_derived_columns
from embcli.formats.frames.frame import Frame
from embcli.formats.frames.frame_columns import FrameMetadata
from embcli.formats.sheets.sheet import Sheet, one_column_sheet, open_sheet, quotes_pair_up
from embcli.formats.sheets.sheet_cells import NUMBERS_AS_WRITTEN, is_written_as
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.lines import line_end, sample_of
from embcli.sources.metadata_keys import NO_LINE, MetadataLines
from embcli.sources.schemes import open_file
from embcli.storage.blob import Blob

_FEW_ROWS = 100
_FORMATS = "Give a CSV or TSV file with a header line, or a Parquet file."


class ColumnsInMemory(RowMetadata):
    def __init__(self, columns: Mapping[str, Any], origin: str) -> None:
        self._columns, self.names, self.origin = columns, list(columns), origin

    @classmethod
    def of_arrow(cls, table: Any, origin: str) -> "ColumnsInMemory":
        names = table.column_names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise EmbcliError(
                f"{origin} has several columns named {quoted(repeated[0])}",
                "Give each column a name of its own.",
            )
        plain = (as_type(each.combine_chunks(), plain_type(each.type)) for each in table.columns)
        return cls(dict(zip(names, plain, strict=True)), origin)

    def read(self, name: str, ids: Ids) -> Any:
        return self._columns[name].take(from_numpy(ids))


class _Column(NamedTuple):
    source: RowMetadata
    lines: Ids | None  # each row's place in the source; None if they are in the same order


class _AttachedMetadata(RowMetadata):
    """The table's own columns, if it has any, and then those of the file."""

    is_attached = True

    def __init__(self, columns: Mapping[str, _Column], origin: str) -> None:
        self._columns, self.names, self.origin = dict(columns), list(columns), origin

    def values(self, name: str, ids: Ids) -> list[Any]:
        source, lines = self._columns[name]
        return source.values(name, ids) if lines is None else super().values(name, ids)

    def cells(self, name: str, ids: Ids) -> list[Any]:
        source, lines = self._columns[name]
        return source.cells(name, ids) if lines is None else super().cells(name, ids)

    def read(self, name: str, ids: Ids) -> Any:
        source, lines = self._columns[name]
        if lines is not None and len(ids) > _FEW_ROWS and not isinstance(source, ColumnsInMemory):
            # The lines are scattered, so each block of rows would decode the whole file again.
            whole = source.read(name, np.arange(lines.max() + 1))
            source = ColumnsInMemory({name: whole}, source.origin)
            self._columns[name] = _Column(source, lines)
        wanted = ids if lines is None else lines[ids]
        missing = wanted == NO_LINE
        if not missing.any():
            return source.read(name, wanted)
        places = pa.array(np.cumsum(~missing) - 1, mask=missing)
        return source.read(name, wanted[~missing]).take(places)


def with_metadata(table: Table, options: OpenOptions) -> Table:
    if isinstance(options.metadata, str):
        own = OpenOptions(
            encoding=options.encoding, no_cache=options.no_cache, metadata_key=options.metadata_key
        )
        file = open_file(options.metadata, own)
        source, count = _from_file(file, own, table.rows)
    else:
        source, count = _from_object(options.metadata)
    key, lines = MetadataLines(table, source, count, options).match()
    names = [name for name in source.names if name != key and not name.startswith("__index_level_")]
    if not names:
        raise EmbcliError(
            f"{source.origin} has no column to attach" + ", apart from its key" * (key is not None),
            f"Add the columns that describe the rows. For tokens, use {option('vocab')}.",
        )
    columns = _own_columns(table, names, source.origin)
    columns |= dict.fromkeys(names, _Column(source, lines))
    return replace(table, row_metadata=_AttachedMetadata(columns, source.origin))


def _own_columns(table: Table, replaced: Sequence[str], origin: str) -> dict[str, _Column]:
    if (own := table.row_metadata) is None:
        return {}
    for name in set(own.names) & set(replaced):
        note(f"its column {name!r} is used in place of the one in {own.origin}", origin)
    return dict.fromkeys(own.names, _Column(own, None))


def _from_object(value: Any) -> tuple[RowMetadata, int]:
    try:
        if type(value).__module__.startswith("pandas"):
            # An index with a name is a column to its owner. One without may hold tokens.
            is_numbering = not any(value.index.names) and (
                value.index.dtype.kind in "iu" or value.index.nlevels > 1
            )
            names = None if any(value.index.names) or value.index.nlevels > 1 else PANDAS_INDEX
            frame = value.reset_index(drop=is_numbering, names=names)
            table = pa.Table.from_pandas(frame, preserve_index=False)
        else:
            table = pa.table(dict(value) if isinstance(value, Mapping) else value)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise EmbcliError(
            f"{option('metadata')} cannot be read as columns: {str(error)[:200]}",
            'Pass a file name, a data frame, or lists of one length, as in {"topic": [...]}.',
        ) from None
    return ColumnsInMemory.of_arrow(table, "the metadata"), table.num_rows


def _from_file(file: Blob, options: OpenOptions, table_rows: int) -> tuple[RowMetadata, int]:
    """The columns, and how many rows they have. Parquet and Arrow are read only as needed."""
    head = file.head(4096)
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        from embcli.formats.frames import arrow_ipc, parquet

        reader = parquet if head.startswith(b"PAR1") else arrow_ipc
        frame = Frame(file.name, [with_derived_columns(reader.open_file(file))])
        return FrameMetadata(frame, frame.schema.names), frame.rows
    limits.METADATA_BYTES.check(file.size, file.name, "Save it as Parquet, which has no limit.")
    text = as_utf8(file, options)
    head = text.head(4096)
    if not head.strip() or b"\0" in head or re.match(rb'\s*(\[\s*[{"]|\{\s*")', head):
        raise EmbcliError(f"{file.name} is not a table of metadata", _FORMATS)
    sheet = open_sheet(text, [options.metadata_key] if options.metadata_key else [])
    table = _without_empty_rows(_read_cells(sheet), table_rows)
    above = [line for line in sample_of(text).lines[: sheet.header_line - 1] if line.strip()]
    if above and not above[0].strip('"').startswith("sep="):
        # One column of phrases with commas in them looks like a title above two columns.
        if (
            table.num_rows == table_rows - 1
            and above == [above[0].strip(",;\t")]
            and sheet.is_padded
        ):
            table = _read_cells(one_column_sheet(text))
        else:
            note(f"the header is on line {sheet.header_line}; the text above is skipped", file.name)
    columns = list(map(_with_numbers, table.columns))
    table = pa.Table.from_arrays(columns, table.column_names)
    return ColumnsInMemory.of_arrow(table, file.name), table.num_rows


def _read_cells(sheet: Sheet) -> Any:
    """Every cell as text, and null where it is empty."""

    columns = _read_in_bulk(sheet)
    if columns is None:
        rows = sheet._replace(dialect=sheet.dialect._replace(keeps_empty_rows=True)).rows()
        cells = [row.cells for row in rows]
        columns = [
            pa.array([row[at] or None for row in cells], pa.string())
            for at in range(len(sheet.names))
        ]
    kept = [
        (name, column)
        for name, column in zip(sheet.names, columns, strict=True)
        if name or column.null_count < len(column)
    ]
    return pa.Table.from_arrays([column for _, column in kept], [name for name, _ in kept])


def _read_in_bulk(sheet: Sheet) -> list[Any] | None:
    """The fast path, by pyarrow. None unless each line has exactly one sound cell for each name."""
    from pyarrow import csv

    dialect, width = sheet.dialect, len(sheet.names)
    data = sheet.text.read(0, sheet.text.size)
    body = data.split(line_end(data), sheet.first_line - 1)[sheet.first_line - 1 :]
    data = b"".join(body).rstrip(b"\r\n") + b"\n"
    is_sound = not dialect.quoted or width == 1 or quotes_pair_up(sheet.text, dialect.delimiter)
    if sheet.is_padded or not is_sound or data.isspace():
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            # One block, so that no line is too long.
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
                # With a single column, an empty line is a row whose value is missing.
                ignore_empty_lines=width > 1,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _without_empty_rows(table: Any, table_rows: int) -> Any:
    """Spreadsheets save empty rows. Those that the table has a row for are missing values."""
    if table.num_rows <= table_rows:
        return table
    is_filled = ~np.logical_and.reduce([are_null(each.combine_chunks()) for each in table.columns])
    if not is_filled[table_rows:].any():
        return table.slice(0, table_rows)
    return table.take(from_numpy(np.flatnonzero(is_filled)))


def _with_numbers(column: Any) -> Any:
    """As numbers, if every cell would print back as it is written."""
    import pyarrow.compute as pc

    for kind, pattern in NUMBERS_AS_WRITTEN.items():
        fits = (
            pc.all(pc.match_substring_regex(cells, f"^({pattern})$")).as_py()
            for cells in (column[:_FEW_ROWS], column)
        )
        if next(fits) is not False and next(fits):
            numbers = column.cast(kind)
            if kind == "int64":
                return numbers
            # Up to 15 digits always print back. Longer ones do if they are the shortest form.
            is_long = pc.match_substring_regex(column, "[0-9.]{17}|e")
            doubtful = column.filter(is_long)
            doubtful = doubtful.filter(
                pc.not_equal(doubtful, numbers.filter(is_long).cast("string"))
            )
            if all(is_written_as(kind, cell) for cell in doubtful.to_pylist()):
                return numbers
    return column
