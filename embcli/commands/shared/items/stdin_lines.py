"""Standard input, as soon as it arrives."""

import codecs
import sys
from collections.abc import Iterator
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes

_CHUNK = 1 << 16


class Lines(NamedTuple):
    first_number: int
    texts: list[str]

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + len(self.texts))


def stdin_is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def stdin_lines() -> Iterator[Lines]:
    """Yield complete lines, without their line ends, as soon as they have been read."""
    number = 1
    for data in _whole_lines():
        if number == 1:
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise EmbcliError(
                    "standard input is UTF-16", "Convert it: iconv -f utf-16 -t utf-8"
                )
            data = data.removeprefix(codecs.BOM_UTF8)
        texts = from_bytes(data.replace(b"\r\n", b"\n")).removesuffix("\n").split("\n")
        yield Lines(number, texts)
        number += len(texts)


def _whole_lines() -> Iterator[bytes]:
    pending, line = bytearray(), 1
    while sys.stdin is not None and (chunk := sys.stdin.buffer.read1(_CHUNK)):  # type: ignore[union-attr]
        end = chunk.rfind(b"\n") + 1
        if end:
            yield bytes(pending) + chunk[:end]
            pending.clear()
            line += chunk.count(b"\n")
        pending += chunk[end:]
        limits.LINE_BYTES.check(len(pending), f"standard input, line {line}")
    if pending:
        # No LF is left in the input, so any CR here ends a line.
        yield bytes(pending).replace(b"\r", b"\n")
