"""JSON and JSON Lines. Each kind of file has one parser.

Settings and vocabularies are written by Python, so `parse_json` is Python's own parser. Rows of
data and tokenizer.json go to orjson, which reads numbers several times faster.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes
from embcli.formats.text.lines import line_batches
from embcli.storage.blob import Blob

# JSON has no such numbers. `parse_json_data` gives them as these strings, as embcli prints them.
NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
_STRING_OR_NON_FINITE = rb'(?s)"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)'
_ESCAPE_OR_LONE_SURROGATE = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})"
# An array as embcli prints it: `[` on a line of its own, and then one whole object on each line.
_OBJECT_PER_LINE = rb"\s*\[[ \t\r]*\n\{[^\n]*\}[ \t\r]*(?:,[ \t\r]*\n\{|\n\])"
_HEAD_BYTES = 1 << 20


class JsonRecord(NamedTuple):
    fields: dict[str, Any]
    line: int
    start: int  # the line's bytes in the file
    stop: int


def parse_json(
    data: bytes, name: str, has_lines: bool = True, objects: Callable[[Any], Any] | None = None
) -> Any:
    """`has_lines` is False for one line of a file, whose number `name` already gives.

    `objects` makes each object from the list of its pairs.
    """
    import json

    data = data.removeprefix(codecs.BOM_UTF8)
    limits.JSON_DEPTH.check(_nesting(data), name)
    try:
        return json.loads(data.decode(), object_pairs_hook=objects)
    except ValueError as error:
        raise _not_json(error, data, name, has_lines) from None


def parse_strict_json(data: bytes, name: str, has_lines: bool = True) -> Any:
    import orjson

    data = data.removeprefix(codecs.BOM_UTF8)
    if _may_be_deep(data):
        limits.JSON_DEPTH.check(_nesting(data), name)
    try:
        return orjson.loads(data)
    except ValueError as error:
        raise _not_json(error, data, name, has_lines) from None


def parse_json_data(data: bytes, name: str, has_lines: bool = True) -> Any:
    """Rows of data. A bare NaN becomes "NaN", and half a surrogate pair becomes U+FFFD."""
    try:
        return parse_strict_json(data, name, has_lines)
    except EmbcliError:
        return parse_strict_json(_as_standard_json(data), name, has_lines)


def _as_standard_json(data: bytes) -> bytes:
    """Without the two things that Python's `json.dump` writes and JSON does not allow."""
    data = re.sub(_STRING_OR_NON_FINITE, lambda at: b'"%b"' % at[1] if at[1] else at[0], data)
    return re.sub(_ESCAPE_OR_LONE_SURROGATE, lambda at: rb"\ufffd" if at[1] else at[0], data)


def has_lone_surrogate(data: bytes) -> bool:
    return any(re.findall(_ESCAPE_OR_LONE_SURROGATE, data))


def _not_json(error: ValueError, data: bytes, name: str, has_lines: bool) -> EmbcliError:
    from embcli.formats.text.checks import encoding_error

    line = getattr(error, "lineno", None)
    if has_raw_bytes(text := from_bytes(data)):
        line = next(at for at, each in enumerate(text.split("\n"), 1) if has_raw_bytes(each))
        return encoding_error(data, f"{name}, line {line}" if has_lines else name)
    return EmbcliError(
        f"{name}{f', line {line}' if line and has_lines else ''}: not valid JSON "
        f"({getattr(error, 'msg', error)})",
        "Mend it there, or get the file again if it was cut short.",
    )


def _may_be_deep(data: bytes) -> bool:
    """Searching is many times faster than counting, and most rows have one list and one object."""
    return data.find(b"{", 1) > 0 or data.find(b"[") != data.rfind(b"[")


def _nesting(data: bytes) -> int:
    if data.count(b"[") + data.count(b"{") <= limits.JSON_DEPTH.most:
        return 0
    plain = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(plain.translate(None, bytes(set(range(256)) - set(b'"[]{}'))), np.uint8)
    outside_strings = ~np.logical_xor.accumulate(marks == ord('"'))
    brackets = marks[outside_strings & (marks != ord('"'))]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def has_object_per_line(text: Blob) -> bool:
    """Whether `json_lines` can read it: JSON Lines, or an array with one object on each line."""
    head = text.head(_HEAD_BYTES)
    if head.lstrip().startswith(b"["):
        return re.match(_OBJECT_PER_LINE, head) is not None
    first_line, line_end, _ = head.lstrip().partition(b"\n")
    return first_line.startswith(b"{") and (
        not line_end or first_line.rstrip(b" \t\r,")[-1:] == b"}"
    )


def json_lines(text: Blob, label: str = "parsing") -> Iterator[JsonRecord]:
    """The object on each line of UTF-8 text, in flat memory. Blank lines are skipped."""
    is_array = text.head(_HEAD_BYTES).lstrip().startswith(b"[") and has_object_per_line(text)
    number, stop, last_line = 0, -1, b""
    for lines in line_batches(text, label):
        for line in lines:
            number, start, stop = number + 1, stop + 1, stop + 1 + len(line)
            content = line.strip()
            last_line = content or last_line
            if content and not (is_array and content in (b"[", b"]")):
                fields = parse_json_line(content, f"{text.name}, line {number}")
                yield JsonRecord(fields, number, start, stop)
    if is_array and last_line != b"]":
        raise EmbcliError(
            f"{text.name} is cut short: its array has no closing bracket", "Get the file again."
        )


def parse_json_line(line: bytes, where: str) -> dict[str, Any]:
    fields = parse_json_data(line.strip().removesuffix(b","), where, has_lines=False)
    if not isinstance(fields, dict):
        raise EmbcliError(
            f"{where}: not a JSON object", 'Write one object, as in {"name": ...}, on each line.'
        )
    return fields
