"""A data set for `check --input`: IDs or a sentence on each line, plain or as JSON."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from embcli.commands.check.audit.input_counts import InputCounts
from embcli.commands.shared.items import id_syntax
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, valid_unicode
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.resolve import Resolver
from embcli.core.table import Table
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.json_text import parse_json
from embcli.formats.text.lines import line_batches
from embcli.sources.archives import unpack
from embcli.sources.files import open_blob
from embcli.storage.blob import Blob

_KEY = "input_ids"
_SHAPES = (
    f'Each line must hold IDs: 0 1 2, [0, 1, 2] or {{"{_KEY}": [0, 1, 2]}}. '
    f"For sentences, add {option('text', True)}."
)
_TEXT_SHAPES = 'Each line must be a sentence, or JSON with "text" or "messages".'
_BATCH_LINES = 2000

Numbered = Sequence[tuple[int, Any]]  # each line's number, with what it holds
_LEADING_ZERO = re.compile(rb" 0[0-9]")


def count_input(
    data: Any, is_text: bool, table: Table, no_cache: bool, ignored: Iterable[int]
) -> InputCounts:
    """`data` names a file, or holds the sequences or the sentences themselves."""
    text = None
    if isinstance(data, str | os.PathLike):
        options = OpenOptions(no_cache=no_cache)
        text = as_utf8(unpack(open_blob(os.fspath(data)), options), options)
    input_counts = InputCounts(
        table.rows, text.name if text else "the input", set(map(int, ignored))
    )
    if is_text:
        _add_sentences(_file_sentences(text) if text else _in_batches(data), table, input_counts)
    elif text:
        _add_id_lines(text, input_counts)
    else:
        for batch in _in_batches(data):
            input_counts.add([(number, _given_ids(value, number)) for number, value in batch])
    if not input_counts.total:
        warn("holds no IDs to check", input_counts.name)
    return input_counts


def _in_batches(values: Iterable[Any]) -> Iterator[Numbered]:
    numbered = enumerate(values, 1)
    return iter(lambda: list(islice(numbered, _BATCH_LINES)), [])


def _given_ids(value: Any, number: int) -> list[int]:
    ids = np.asarray(value[_KEY] if hasattr(value, "keys") and _KEY in value else value)
    if ids.size and ids.dtype.kind not in "iu":
        raise EmbcliError(
            f"item {number} of {option('input')} is not IDs",
            f"Pass sequences of whole numbers. For sentences, add {option('text', True)}.",
        )
    flat: list[int] = ids.ravel().tolist()
    return flat


def _add_sentences(batches: Iterable[Numbered], table: Table, input_counts: InputCounts) -> None:
    tokenizer, resolver = table.vocab.tokenizer, Resolver(table, None)
    for batch in batches:
        numbers, sentences = [number for number, _ in batch], [text for _, text in batch]
        if not all(isinstance(sentence, str) for sentence in sentences):
            raise EmbcliError("the input holds more than sentences", "Pass a list of strings.")
        if tokenizer:
            # Not through the resolver, which would stop at the first token that has no row.
            sequences = tokenizer.encode(list(map(valid_unicode, sentences)), True)
        else:
            found = resolver.resolve_text(sentences, lines=numbers)
            parts = np.split(found.ids, np.cumsum(found.lengths)[:-1])
            sequences = [part[part >= 0].tolist() for part in parts[: len(numbers)]]
        input_counts.add(list(zip(numbers, sequences, strict=True)))
    resolver.report()


def _file_sentences(text: Blob) -> Iterator[Numbered]:
    first = 1
    for lines in line_batches(text, "reading sentences"):
        filled = [(number, line) for number, line in enumerate(lines, first) if line.strip()]
        yield [(number, _sentence(line, f"{text.name}, line {number}")) for number, line in filled]
        first += len(lines)


def _sentence(line: bytes, where: str) -> str:
    if not re.match(rb'\s*\{\s*"[^"]*"\s*:', line):
        return from_bytes(line).removesuffix("\r")
    try:
        fields = parse_json(line, where)
    except EmbcliError:
        raise EmbcliError(f"{where}: not a whole JSON object", _TEXT_SHAPES) from None
    texts = [fields.get("text")]
    if isinstance(messages := fields.get("messages"), list):
        texts = [_content(each) if isinstance(each, dict) else None for each in messages]
    if not all(isinstance(each, str) for each in texts):
        raise EmbcliError(f"{where}: it holds no text", _TEXT_SHAPES)
    return "\n".join(texts)


def _content(message: dict[str, Any]) -> object:
    """A message holds its text, or a list of parts, of which some may be images."""
    content = message.get("content") or ""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return content
    return "".join(str(part.get("text") or "") for part in content)


def _add_id_lines(text: Blob, input_counts: InputCounts) -> None:
    parser, first = _Parser(text.name), 1
    for lines in line_batches(text, "reading IDs"):
        if parser.open_since or not _plain_and_valid(lines, input_counts):
            parsed = (parser.take(line, number) for number, line in enumerate(lines, first))
            input_counts.add([line for line in parsed if line])
        first += len(lines)
    if parser.open_since:
        raise EmbcliError(
            f"{text.name}, line {parser.open_since}: this list is never closed",
            "Add the missing ].",
        )


def _plain_and_valid(lines: list[bytes], input_counts: InputCounts) -> bool:
    """A fast path for lines of digits and spaces. It makes no Python object for each ID."""
    text = b" ".join([b"", *lines]).replace(b"\t", b" ")
    if text.translate(None, b"0123456789 \r") or _LEADING_ZERO.search(text) or not text.strip():
        return False
    # A number too large for int64 is clamped to its maximum, which is out of range too.
    return input_counts.add_if_valid(np.fromstring(text, np.int64, sep=" "))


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
