"""The rows of a JSON file, whatever its layout."""

from collections.abc import Iterator
from typing import IO

import orjson

from embcli.core import limits
from embcli.formats.text.json_text import (
    JsonRecord,
    has_object_per_line,
    json_lines,
    parse_json_data,
)
from embcli.storage.blob import Blob
from embcli.storage.scratch import scratch


class JsonRecords:
    """`text` has one object on each line. JSON that is laid out otherwise is first rewritten so."""

    def __init__(self, text: Blob) -> None:
        self.is_array = text.head(1 << 12).lstrip().startswith(b"[")
        self._keeps_lines = not self.is_array or has_object_per_line(text)
        self.text = text if self._keeps_lines else _with_one_object_per_line(text)

    def place(self, record: JsonRecord) -> str:
        return f"line {record.line}" if self._keeps_lines else f"row {record.line - 1}"

    def where(self, record: JsonRecord) -> str:
        return f"{self.text.name}, {self.place(record)}"

    def __iter__(self) -> Iterator[JsonRecord]:
        return json_lines(self.text)


def _with_one_object_per_line(text: Blob) -> Blob:
    hint = "Save it as JSON Lines, with one object on each line, or as Parquet."
    limits.JSON_BYTES.check(text.size, text.name, hint)

    def write(out: IO[bytes]) -> None:
        for row in parse_json_data(text.read(0, text.size), text.name):
            out.write(orjson.dumps(row) + b"\n")

    return scratch(text.name, write)
