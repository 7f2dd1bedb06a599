"""A data set of IDs for `check --input`: a sequence on each line, plain or as JSON."""

import re
from typing import Any

import numpy as np

from embcli.analysis.audit.inputs import InputTally
from embcli.api.items import id_syntax
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.formats.text.decoding import as_utf8, parse_json
from embcli.formats.text.lines import line_batches
from embcli.sources.archives import unpack
from embcli.sources.files import open_blob

_KEY = "input_ids"
_SHAPES = f'Each line must hold IDs: 0 1 2, [0, 1, 2] or {{"{_KEY}": [0, 1, 2]}}.'
_LEADING_ZERO = re.compile(rb" 0[0-9]")


def tally_file(name: str, rows: int, no_cache: bool) -> InputTally:
    options = OpenOptions(no_cache=no_cache)
    text = as_utf8(unpack(open_blob(name), options), options)
    tally, parser, first = InputTally(rows, text.name), _Parser(text.name), 1
    for lines in line_batches(text, "reading IDs"):
        if parser.open_since or not _plain_and_valid(lines, tally):
            parsed = (parser.take(line, number) for number, line in enumerate(lines, first))
            tally.add([line for line in parsed if line])
        first += len(lines)
    if parser.open_since:
        raise EmbcliError(
            f"{text.name}, line {parser.open_since}: this list is never closed",
            "Add the missing ].",
        )
    if not tally.total:
        warn("holds no IDs to check", text.name)
    return tally


def _plain_and_valid(lines: list[bytes], tally: InputTally) -> bool:
    """The quick way through digits and spaces, which makes no Python object for an ID."""
    text = b" ".join([b"", *lines]).replace(b"\t", b" ")
    if text.translate(None, b"0123456789 \r") or _LEADING_ZERO.search(text) or not text.strip():
        return False
    # A number too large for int64 becomes the largest one, which has no row either.
    return tally.all_have_rows(np.fromstring(text, np.int64, sep=" "))


class _Parser:
    """Joins the lines of a list that was printed over several."""

    def __init__(self, name: str) -> None:
        self.open_since = 0
        self._name, self._open, self._depth = name, bytearray(), 0

    def take(self, line: bytes, number: int) -> tuple[int, list[int]] | None:
        """The number of the line where the IDs start, and the IDs. None while a list is open."""
        if not self.open_since and line.lstrip().startswith(b"{"):
            return number, self._from_json(line, f"{self._name}, line {number}")
        self.open_since = self.open_since or number
        self._open += line.strip() + b" "
        self._depth += id_syntax.open_brackets(from_bytes(line))
        where = f"{self._name}, line {self.open_since}"
        limits.LINE_BYTES.check(len(self._open), where)
        if self._depth > 0:
            return None
        start, text = self.open_since, from_bytes(bytes(self._open)).strip()
        self.open_since, self._open, self._depth = 0, bytearray(), 0
        try:
            sequences = id_syntax.parse_ids(text)
        except EmbcliError:
            sequences = None
        if sequences is None:
            raise EmbcliError(f"{where}: {quoted(text)} is not IDs", _SHAPES)
        return start, [token_id for sequence in sequences for token_id in sequence]

    def _from_json(self, line: bytes, where: str) -> list[int]:
        try:
            ids: Any = parse_json(line, where).get(_KEY)
        except EmbcliError:
            raise EmbcliError(f"{where}: not a whole JSON object", _SHAPES) from None
        if isinstance(ids, list) and ids and set(map(type, ids)) == {list}:
            ids = [token_id for sequence in ids for token_id in sequence]
        if not isinstance(ids, list) or not set(map(type, ids)) <= {int}:
            fault = "is missing" if ids is None else "is not a list of whole numbers"
            raise EmbcliError(f"{where}: {_KEY} {fault}", _SHAPES)
        return ids
