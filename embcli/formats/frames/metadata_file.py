"""The columns of a metadata file: CSV or TSV with a header, Parquet, or Arrow."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.formats.frames.frame import Frame, from_numpy, plain_type
from embcli.formats.text.decoding import as_utf8
from embcli.storage.blob import Blob

_FORMATS = "Give a CSV or TSV file with a header line, or a Parquet file."
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
# No leading zeros and no more digits than float64 holds: a postcode or a long ID stays text.
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]{1,2})?$"
# A quote that opens a cell, with the rest of the cell if it is quoted rightly.
_QUOTED_CELL = rb'"(?<![^%s\r\n]")([^"]*(?:""[^"]*)*"(?![^%s\r\n]))?'
_LINE_END = rb"(?:\r\n|\n|\r(?!\n))"
_EMPTY_CELLS = rb"[,;\t ]*" + _LINE_END
_COMMENTS = rb"(?:# [^,;\t\r\n]*%s){1,20}(?:%s){0,5}" % (rb"[,;\t]*" + _LINE_END, _EMPTY_CELLS)
# One cell on each line, and then an empty line.
_TITLE = rb"(?:[^,;\t\r\n]+[,;\t]*%s){1,5}(?:%s){1,5}" % (_LINE_END, _EMPTY_CELLS)
_TWO_NAMES = rb'(?:"[^"\r\n]*"|[^",;\t\r\n]*)[,;\t][^,;\t\r\n]'
_PREAMBLE = rb'(?:"?sep=[,;\t]"?%s)?(?:(?P<text>%s|%s)(?=%s))?' % (
    _EMPTY_CELLS,
    _COMMENTS,
    _TITLE,
    _TWO_NAMES,
)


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
        plain = (column.cast(plain_type(column.type)) for column in table.columns)
        return cls({name: c.combine_chunks() for name, c in zip(names, plain, strict=True)}, origin)

    def read(self, name: str, ids: Ids) -> Any:
        return self._columns[name].take(from_numpy(ids))


def read(file: Blob, options: OpenOptions, table_rows: int) -> tuple[RowMetadata, int]:
    """The columns, and how many rows they have. Parquet and Arrow are read only as needed."""
    from embcli.formats.frames import arrow_ipc, parquet
    from embcli.formats.frames.frame_columns import FrameMetadata

    head = file.head(6)
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        reader = parquet if head.startswith(b"PAR1") else arrow_ipc
        frame = Frame(file.name, [reader.open_file(file)])
        names = [name for name in frame.schema.names if not name.startswith("__index_level_")]
        return FrameMetadata(frame, names), frame.rows
    limits.METADATA_BYTES.check(file.size, file.name, "Save it as Parquet, which has no limit.")
    text = as_utf8(file, options)
    table = _parse(_without_preamble(text.read(0, text.size), file.name), file.name)
    table = _without_empty_edges(table, table_rows)
    return ColumnsInMemory.of_arrow(table, file.name), table.num_rows


def _without_preamble(data: bytes, name: str) -> bytes:
    """Skip what exports put above the header: Excel's `sep=;`, comments, or a title."""
    found = re.match(_PREAMBLE, data[: 1 << 16])
    if not found or not found.end():
        return data
    if found["text"]:
        line = len(found[0].splitlines()) + 1
        note(f"the header is on line {line}; the text above is skipped", name)
    return data[found.end() :]


def _without_empty_edges(table: Any, table_rows: int) -> Any:
    """Spreadsheets save empty columns on the right and empty rows below.

    A row whose values are all missing is kept as long as the table has a row for it.
    """
    import pyarrow.compute as pc

    while table.num_columns > 1 and not table.column_names[-1]:
        if table.columns[-1].null_count < table.num_rows:
            break
        table = table.remove_column(table.num_columns - 1)
    if table.num_rows <= table_rows:
        return table
    surplus = table.slice(table_rows)
    filled = [pc.indices_nonzero(column.is_valid()) for column in surplus.columns]
    return table.slice(0, table_rows + max((at[-1].as_py() + 1 for at in filled if at), default=0))


def _parse(data: bytes, name: str) -> Any:
    import pyarrow.compute as pc
    from pyarrow import csv

    data = data.strip(b"\r\n") + b"\n"
    if not data.strip() or b"\0" in data[:4096] or re.match(rb'\s*(\[\s*[{"]|\{\s*")', data):
        raise EmbcliError(f"{name} is not a table of metadata", _FORMATS)
    first_line = re.split(rb"[\r\n]", data[: 1 << 20], maxsplit=1)[0]
    header = re.sub(rb'"[^"]*"', b"", first_line)
    delimiter = b"\t" if b"\t" in header else max((b"\t", b",", b";"), key=header.count)
    layout = csv.ParseOptions(
        delimiter=delimiter.decode(),
        quote_char='"' if _has_quoted_cells(data, delimiter, name) else False,
        newlines_in_values=True,
        # With a single column, an empty line is a row whose value is missing.
        ignore_empty_lines=delimiter in header,
        invalid_row_handler=_skip_if_blank if re.search(rb"\n[ \t]+\r?\n", data) else None,
    )
    # One block, so that no line is too long, and one thread, so that errors name their row.
    # The header is read as a row, so that the columns' types can be set before they have names.
    reading = csv.ReadOptions(
        use_threads=False, block_size=min(len(data) + 1, 1 << 30), autogenerate_column_names=True
    )
    as_text = csv.ConvertOptions(
        column_types={f"f{at}": pa.string() for at in range(first_line.count(delimiter) + 1)},
        null_values=[""],
        strings_can_be_null=True,
    )
    try:
        table = csv.read_csv(pa.BufferReader(data), reading, layout, as_text)
        columns = [column.cast(pa.string()) for column in table.columns]
    except pa.ArrowException as error:
        if "UTF8" in str(error):
            raise EmbcliError(
                f"{name} is not UTF-8", f"Name its encoding with {option('encoding')}."
            ) from None
        raise EmbcliError(
            f"{name}: {visible(str(error).removeprefix('CSV parse error: ')[:200])}",
            "Every line needs one cell for each name in the header. Put quotes around a cell that "
            "holds the separator.",
        ) from None
    names = [column[0].as_py() or "" for column in columns]
    if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):  # as in `a, b, c`
        columns = [pc.utf8_ltrim(column, " ") for column in columns]
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    names = [name.strip() for name in names]
    return pa.Table.from_arrays([_with_numbers(column[1:]) for column in columns], names)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip() else "skip"


def _has_quoted_cells(data: bytes, delimiter: bytes, name: str) -> bool:
    """Many programs write TSV with no quoting at all, so there a stray quote is only text."""
    for found in re.finditer(_QUOTED_CELL % (delimiter, delimiter), data):
        if found[1] is None:
            if delimiter == b"\t":
                return False
            line = data.count(b"\n", 0, found.start()) + 1
            raise EmbcliError(
                f"{name}, line {line}: a cell starts with a quote, and does not end with one",
                'Put the whole cell in quotes, and double each quote inside it: "say ""hi""".',
            )
    return True


def _with_numbers(column: Any) -> Any:
    """As numbers, if every cell is written as one."""
    import pyarrow.compute as pc

    for pattern, kind in ((_INTEGER, pa.int64()), (_DECIMAL, pa.float64())):
        if pc.all(pc.match_substring_regex(column, pattern)).as_py():
            return column.cast(kind)
    return column
