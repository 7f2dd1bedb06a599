"""Queries given as vectors.

Python passes an array. Standard input holds bare numbers, or the TSV or JSON that lookup and
show-table print.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.stdin_lines import Lines, stdin_lines
from embcli.commands.shared.items.subjects import Subjects
from embcli.core import dtypes, limits
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, to_bytes, unescape_tsv
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import is_integer, is_number
from embcli.formats.text.json_text import parse_json_data

# With no header, the number of cells before the vector tells which columns they are.
_LABELS = ((), ("token",), ("id", "token"), ("id", "token", "norm"), ("seq", "pos", "id", "token"))
_HINT = "Pipe in the TSV or JSON of `embcli lookup`, or one vector's numbers on each line."


class _Vector(NamedTuple):
    line: int
    labels: dict[str, Any]
    numbers: Sequence[Any]


def read_vectors(table: Table, given: Items, most: int) -> Iterator[Subjects]:
    """At most `most` at a time, each named by its token, ID or `seq`, or else by its position."""
    if given.come_from_stdin:
        return _from_stdin(table, most)
    vectors = _as_matrix(given.given, table)
    spans = (range(len(vectors))[start : start + most] for start in range(0, len(vectors), most))
    return (Subjects.named(vectors[span], list(map(str, span))) for span in spans)


def _as_matrix(value: Any, table: Table) -> Values:
    if hasattr(value, "detach"):
        value = value.detach().cpu().double()  # numpy has no bfloat16
    hint = f"Pass one vector of {table.dim:,} numbers, or an array with one in each row."
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.empty(0, object)
    if array.dtype.kind not in "fiu" or not array.ndim:
        raise EmbcliError(f"{option('vectors')} is not an array of numbers", hint)
    if array.shape[-1] != table.dim:
        raise EmbcliError(
            f"each vector has {counted(array.shape[-1], 'value')}, "
            f"but {table.origin.source} is {table.dim:,} wide",
            hint,
        )
    return array.reshape(-1, table.dim).astype(np.result_type(array, np.float32), copy=False)


def _from_stdin(table: Table, most: int) -> Iterator[Subjects]:
    seen = 0
    for arrived in _arrivals(table):
        for start in range(0, len(arrived), most):
            part = arrived[start : start + most]
            names = [_name(vector.labels, seen + place) for place, vector in enumerate(part)]
            seen += len(part)
            yield Subjects.named(np.stack([_values(vector, table) for vector in part]), names)


def _arrivals(table: Table) -> Iterator[list[_Vector]]:
    reads, header = stdin_lines(), None
    for lines in reads:
        arrived: list[_Vector] = []
        for number, text in zip(lines.numbers, lines.texts, strict=True):
            if re.match(r'\s*(\{\s*("|$)|\[\s*([-+0-9."\[\]{]|$))', text):
                try:
                    document = parse_json_data(to_bytes(text), "standard input")
                except EmbcliError:
                    rest = Lines(number, lines.texts[number - lines.first_number :])
                    yield arrived + _json_documents(chain([rest], reads), number)
                    return
                arrived += _from_json(document, number)
            elif re.search(r"\td[0-9]+$", text[-12:]):
                header = [name for name in text.split("\t") if not re.fullmatch("d[0-9]+", name)]
            elif text.strip():
                arrived.append(_from_text(text, number, header, table))
        yield arrived


def _from_text(text: str, line: int, header: Sequence[str] | None, table: Table) -> _Vector:
    cells = text.split("\t") if "\t" in text else re.split(r"\s*[,;]\s*|\s+", text.strip())
    if header is None:
        surplus = len(cells) - table.dim
        header = _LABELS[surplus] if 0 <= surplus < len(_LABELS) else ()
        if not _are_labels(dict(zip(header, cells, strict=False)), table):
            header = ()
    labels = {name: unescape_tsv(cell) for name, cell in zip(header, cells, strict=False) if cell}
    return _Vector(line, labels, cells[len(header) :])


def _are_labels(cells: dict[str, str], table: Table) -> bool:
    """False if the cells look like the first numbers of a vector that is too wide."""
    if not all(is_integer(cells.get(name) or "0") for name in ("seq", "pos", "id")):
        return False
    token, row = cells.get("token", ""), cells.get("id")
    return not is_number(token) or bool(row and table.vocab.token(int(row)) == token)


def _json_documents(reads: Iterator[Lines], line: int) -> list[_Vector]:
    """JSON that spans lines, which cannot be read before it is all there."""
    texts, size = [], 0
    for lines in reads:
        texts += lines.texts
        size += sum(map(len, lines.texts))
        limits.JSON_BYTES.check(size, "standard input", "Use JSON lines, which stream.")
    text, vectors, start = "\n".join(texts), [], 0
    decoder, filled = json.JSONDecoder(), re.compile(r"\S")
    while found := filled.search(text, start):
        try:
            document, start = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            where = line + getattr(error, "lineno", 1) - 1
            raise EmbcliError(f"standard input, line {where}: not valid JSON", _HINT) from None
        vectors += _from_json(document, line)
    return vectors


def _from_json(document: Any, line: int) -> list[_Vector]:
    nested = isinstance(document, list) and all(isinstance(row, list | dict) for row in document)
    vectors = []
    for row in document if nested else [document]:
        labels = row if isinstance(row, dict) else {"vector": row}
        numbers = labels.get("vector", labels.get("embedding"))
        if not isinstance(numbers, list):
            raise EmbcliError(f'standard input, line {line}: this JSON has no "vector"', _HINT)
        vectors.append(_Vector(line, labels, numbers))
    return vectors


def _name(labels: dict[str, Any], place: int) -> str:
    known = (labels.get(name) for name in ("token", "id", "seq"))
    name = str(next((label for label in known if label is not None), place))
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", name)  # JSON can spell half a character


def _values(vector: _Vector, table: Table) -> Values:
    where = f"standard input, line {vector.line}"
    if len(vector.numbers) != table.dim:
        raise EmbcliError(
            f"{where}: {counted(len(vector.numbers), 'value')}, "
            f"but {table.origin.source} is {table.dim:,} wide",
            _HINT,
        )
    try:
        wide = np.array([float(number) for number in vector.numbers])
    except (ValueError, TypeError, OverflowError):
        texts = list(map(str, vector.numbers))
        culprit = next((text for text in texts if not is_number(text)), max(texts, key=len))
        raise EmbcliError(f"{where}: {quoted(culprit)} is not a number", _HINT) from None
    # Read the text as float32: as float64 it would differ slightly from the printed value.
    with np.errstate(all="ignore"):
        narrow = wide.astype(dtypes.value_type(table.dtype))
        return narrow if (np.abs(narrow - wide) <= 1e-7 * np.abs(wide)).all() else wide
