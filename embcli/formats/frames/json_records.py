"""The objects of a JSON Lines file or of a JSON array, one at a time."""

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import orjson

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes
from embcli.formats.text.checks import encoding_error
from embcli.formats.text.decoding import parse_json
from embcli.formats.text.lines import line_batches
from embcli.storage.blob import Blob
from embcli.storage.scratch import scratch

# An array as embcli prints it: `[` on a line of its own, and then one whole object on each line.
_OBJECT_PER_LINE = rb"\s*\[[ \t\r]*\n\{[^\n]*\}[ \t\r]*(?:,[ \t\r]*\n\{|\n\])"
_HEAD_BYTES = 1 << 20


class JsonRecord(NamedTuple):
    fields: dict[str, Any]
    number: int  # of its line, or of its row where the file's lines are not its rows
    start: int
    stop: int


class JsonRecords:
    """`text` has one object on each line. JSON that is laid out otherwise is first rewritten so."""

    def __init__(self, text: Blob) -> None:
        head = text.head(_HEAD_BYTES)
        self.is_array = head.lstrip().startswith(b"[")
        self._keeps_lines = not self.is_array or bool(re.match(_OBJECT_PER_LINE, head))
        self.text = text if self._keeps_lines else _with_one_object_per_line(text)

    def place(self, record: JsonRecord) -> str:
        return f"line {record.number}" if self._keeps_lines else f"row {record.number - 1}"

    def where(self, record: JsonRecord) -> str:
        return f"{self.text.name}, {self.place(record)}"

    def __iter__(self) -> Iterator[JsonRecord]:
        has_brackets = self.is_array and self._keeps_lines
        number, stop, last_line = 0, -1, b""
        for lines in line_batches(self.text, "parsing"):
            for line in lines:
                number, start, stop = number + 1, stop + 1, stop + 1 + len(line)
                content = line.strip()
                last_line = content or last_line
                if content and not (has_brackets and content in (b"[", b"]")):
                    place = JsonRecord({}, number, start, stop)
                    yield JsonRecord(parse_record(content, self.where(place)), *place[1:])
        if has_brackets and last_line != b"]":
            raise EmbcliError(
                f"{self.text.name} is cut short: its array has no closing bracket",
                "Get the file again.",
            )


def parse_record(line: bytes, where: str) -> dict[str, Any]:
    line = line.strip().removesuffix(b",")
    if has_raw_bytes(from_bytes(line)):
        raise encoding_error(line, where)
    try:
        # With so few brackets, the line cannot be past the limit on nesting.
        is_shallow = line.count(b"[") + line.count(b"{") <= limits.JSON_DEPTH.most
        fields = orjson.loads(line) if is_shallow else parse_json(line, where, has_lines=False)
    except orjson.JSONDecodeError:
        fields = parse_json(line, where, has_lines=False)
    if not isinstance(fields, dict):
        raise EmbcliError(
            f"{where}: not a JSON object",
            'Each row is one object, such as {"token": "fig", "vector": [0.5, 1]}.',
        )
    return fields


def _with_one_object_per_line(text: Blob) -> Blob:
    import json

    hint = "Save it as JSON Lines, with one object on each line, or as Parquet."
    limits.JSON_BYTES.check(text.size, text.name, hint)

    def write(out: IO[bytes]) -> None:
        for row in parse_json(text.read(0, text.size), text.name):
            out.write(json.dumps(row).encode() + b"\n")

    return scratch(text.name, write)
