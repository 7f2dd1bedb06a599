"""A data set whose rows have named fields: JSON Lines, CSV, TSV, Parquet or Arrow."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.notices import progress
from embcli.core.options import OpenOptions
from embcli.formats.columns.names import find_column
from embcli.formats.detect import refuse_impostor
from embcli.formats.sheets.sheet import Sheet, open_sheet
from embcli.formats.sheets.sheet_cells import filled_width, is_numeric
from embcli.formats.text.checks import refuse_binary
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.json_text import has_object_per_line, json_lines
from embcli.storage.blob import Blob

Unit = Literal["line", "row"]  # Lines count from 1, and the rows of a data frame from 0.
Record = tuple[int, Mapping[str, Any]]  # with the number of its line or row

_HEAD_BYTES, _MOST_TITLE_LINES, _SAMPLE_ROWS = 1 << 14, 10, 50
_FRAME_ROWS = 512
_LABEL = "reading the data"
_OBJECT_START = rb'\s*\{\s*(?:"[^"\n]*"\s*:|\})'


class DataRecords(NamedTuple):
    name: str
    unit: Unit
    columns: Sequence[str] | None  # None where each record has its own fields
    read: Callable[[Sequence[str]], Iterator[Record]]  # at least those fields

    def sample(self) -> list[Record]:
        return list(islice(self.read(self.columns or ()), _SAMPLE_ROWS))

    def where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def open_records(
    file: Blob, options: OpenOptions, known_names: Sequence[str]
) -> DataRecords | Blob:
    """The records, or else the file as UTF-8 text. A header has one of `known_names`."""
    if file.head(6).startswith((b"PAR1\x15", b"ARROW1", b"\xff\xff\xff\xff")):
        return _of_frame(file)
    text = as_utf8(file, options)
    head = text.head(_HEAD_BYTES)
    refuse_binary(head, text.name)
    if head.startswith(b"version https://git-lfs"):
        refuse_impostor(text.name, head)
    has_objects = re.match(_OBJECT_START, head.lstrip().removeprefix(b"["))
    is_named_so = has_suffix(text, "jsonl|ndjson") and head.lstrip().startswith(b"{")
    if is_named_so or (has_objects and has_object_per_line(text)):
        return DataRecords(text.name, "line", None, partial(_json_records, text))
    if sheet := _sheet(text, head, known_names):
        return DataRecords(text.name, "line", sheet.names, partial(_sheet_records, sheet))
    return text


def has_suffix(file: Blob, suffixes: str) -> bool:
    return re.search(rf"(?i)\.(?:{suffixes})(?:\.\w+)?(?:$|[ ?)])", file.name) is not None


def _json_records(text: Blob, fields: Sequence[str]) -> Iterator[Record]:
    return ((record.line, record.fields) for record in json_lines(text, _LABEL))


def _sheet(text: Blob, head: bytes, known_names: Sequence[str]) -> Sheet | None:
    """Prose has commas too, so a file that is not named as a sheet must start as one."""
    if has_suffix(text, "csv|tsv") and head.strip():
        return _under_a_real_header(open_sheet(text, known_names), known_names)
    tops = head.decode(errors="replace").strip().splitlines()[:_MOST_TITLE_LINES]
    for line in tops:
        cells = [cell.strip('" ') for cell in re.split("[\t;,|]", line)]
        if len(cells) < 2 or any(len(cell.split()) > 3 for cell in cells):
            continue
        if find_column(cells, *known_names) is not None:
            if line == tops[0] and not re.search("[;,] |[;,]$|^\t", line):
                return open_sheet(text, known_names)
            with suppress(EmbcliError):  # Its rows must show that it is a header.
                sheet = open_sheet(text, known_names)
                rows = list(islice(sheet.rows(), _SAMPLE_ROWS))
                is_full = 2 * sum(filled_width(row.cells) > 1 for row in rows) > len(rows)
                return (
                    sheet
                    if is_full and find_column(sheet.names, *known_names) is not None
                    else None
                )
    return None


def _under_a_real_header(sheet: Sheet, known_names: Sequence[str]) -> Sheet:
    """A first row that holds a sentence or a number is data. Its columns go by their numbers."""
    is_data = any(is_numeric(name) or len(name.split()) > 2 for name in sheet.names)
    if not is_data or find_column(sheet.names, *known_names) is not None:
        return sheet
    numbers = [str(at + 1) for at in range(len(sheet.names))]
    return sheet._replace(names=numbers, first_line=sheet.header_line)


def _sheet_records(sheet: Sheet, fields: Sequence[str]) -> Iterator[Record]:
    places = {name: sheet.names.index(name) for name in fields}
    for line, cells in sheet.rows(_LABEL):
        yield line, {name: cells[at] for name, at in places.items()}


def _of_frame(file: Blob) -> DataRecords:
    from embcli.formats.frames import arrow_ipc, parquet
    from embcli.formats.frames.frame import Frame, reporting_damage

    reader = parquet if file.head(4) == b"PAR1" else arrow_ipc
    frame = Frame(file.name, [reader.open_file(file)])

    def read(fields: Sequence[str]) -> Iterator[Record]:
        with progress(_LABEL, frame.rows, "rows") as advance, reporting_damage(file.name):
            for first, columns in frame.batches(fields, 0, frame.rows):
                for start in range(0, len(columns[0]), _FRAME_ROWS):
                    values = [each[start : start + _FRAME_ROWS].to_pylist() for each in columns]
                    rows = (
                        dict(zip(fields, row, strict=True)) for row in zip(*values, strict=True)
                    )
                    yield from enumerate(rows, first + start)
                advance(len(columns[0]))

    return DataRecords(file.name, "row", frame.schema.names, read)
