"""Lines of UTF-8 text. Only LF and CR end a line: U+0085 and U+2028 are ordinary text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from embcli.core import limits
from embcli.core.escapes import from_bytes, to_bytes
from embcli.core.notices import progress
from embcli.storage.blob import Blob

_SAMPLE_BYTES = 16 << 10
_FEWEST_SAMPLE_LINES, _MOST_SAMPLE_LINES = 24, 200
# Very wide rows: this much text shows the layout, however few lines it holds.
_PLENTY_BYTES = 1 << 20
# numpy wraps a printed array at 75 columns, so one quoted cell of a CSV may fill hundreds of lines.
_WRAPPED_CELL = rb'"[a-z(]{0,7}\[[-+.,0-9a-z \[]+\r?\n '


class Sample(NamedTuple):
    """The start of a file, from which its layout is detected."""

    name: str
    head: bytes
    lines: list[str]  # whole lines, without their ends
    is_whole: bool

    @property
    def filled(self) -> list[str]:
        return [line for line in self.lines if line.strip(" \t")]


def sample_of(text: Blob) -> Sample:
    size = _SAMPLE_BYTES
    while True:
        head = text.head(size)
        end = line_end(head)
        wanted = _FEWEST_SAMPLE_LINES if size < _PLENTY_BYTES else 2
        if size >= text.size or head.count(end) >= wanted or size > limits.LINE_BYTES.most:
            break
        size = min(size * 4, limits.LINE_BYTES.most + 1)
    if b"[" in head and re.search(_WRAPPED_CELL, head[:_SAMPLE_BYTES]):
        return _sample_of_wrapped_rows(text)
    *lines, rest = head.split(end, _MOST_SAMPLE_LINES)
    if not lines:
        limits.LINE_BYTES.check(len(rest), f"{text.name}, line 1")
    is_whole = size >= text.size and end not in rest
    if is_whole and rest:
        lines.append(rest)
    return Sample(text.name, head, [from_bytes(line).rstrip("\r") for line in lines], is_whole)


def _sample_of_wrapped_rows(text: Blob) -> Sample:
    """Whole rows of a CSV whose quoted cells span lines."""
    head = text.head(_PLENTY_BYTES)
    lines = head.split(b"\n")[: None if len(head) == text.size else -1]
    row_ends, quotes = [], 0
    for number, line in enumerate(lines, 1):
        quotes += line.count(b'"')
        if quotes % 2 == 0:
            row_ends.append(number)
    count = row_ends[:_FEWEST_SAMPLE_LINES][-1] if len(row_ends) > 1 else _MOST_SAMPLE_LINES
    is_whole = len(head) == text.size and count >= len(lines)
    kept = [from_bytes(line).rstrip("\r") for line in lines[:count]]
    return Sample(text.name, head, kept, is_whole)


def line_end(data: bytes) -> bytes:
    """CR ends lines only in a file that has no LF."""
    return b"\r" if b"\n" not in data and b"\r" in data else b"\n"


def exact_lines(text: str) -> list[str]:
    """Split at LF. A CR goes with it only if every line ends so: CR can be a token."""
    is_crlf = "\r\n" in text and text.count("\r\n") == text.count("\n")
    lines = text.split("\r\n" if is_crlf else "\n")
    return lines if lines[-1] else lines[:-1]


def line_batches(text: Blob, label: str) -> Iterator[list[bytes]]:
    """Every line, with its CR but without its LF, about a megabyte at a time."""
    end, rest, count = line_end(sample_of(text).head), b"", 0
    with progress(label, text.size, "B") as advance:
        for chunk in text.chunks():
            lines = chunk.split(end)
            lines[0] = rest + lines[0]
            limits.LINE_BYTES.check(len(lines[0]), f"{text.name}, line {count + 1}")
            rest = lines.pop()
            count += len(lines)
            yield lines
            advance(len(chunk))
    if rest:
        yield [rest]


def check_token_lengths(
    tokens: Sequence[str], name: str, unit: str = "line", places: Sequence[int] | None = None
) -> None:
    """`places` holds the number that an error cites for each token. By default, from 1."""
    most = limits.TOKEN_BYTES.most
    if 4 * max(map(len, tokens), default=0) <= most:
        return
    for index, token in enumerate(tokens):
        if 4 * len(token) > most:
            place = places[index] if places else index + 1
            limits.TOKEN_BYTES.check(len(to_bytes(token)), f"{name}, {unit} {place}")
