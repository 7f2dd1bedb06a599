"""Vectors in JSON Lines, or in any JSON that `json_layouts` can turn into one object on each line.

The cache holds the position of each row, so metadata is read from the lines when it is asked for.
"""

from __future__ import annotations

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np
import orjson

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.matrix import BLOCK_VALUES
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.columns.choice import (
    MEND_THE_ROW,
    ColumnKind,
    chosen_columns,
    frame_vectors,
    kind_of_text,
)
from embcli.formats.columns.keys import LONGEST_GUESSED_TOKEN, key_candidates
from embcli.formats.columns.parsed import ParsedRows, ParsedTable, RowParser
from embcli.formats.frames.json_layouts import (
    document_rows,
    flat_rows,
    holds_vectors,
    is_number,
    is_vector,
)
from embcli.formats.text.decoding import WORTH_CACHING, as_utf8
from embcli.formats.text.json_text import (
    NON_FINITE,
    JsonRecord,
    has_lone_surrogate,
    has_object_per_line,
    json_lines,
    parse_json_data,
    parse_json_line,
)
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import read_records

_SAMPLE_ROWS = 100
_MOST_BATCH_ROWS = 1 << 12
# What lookup and show-table print beside the token and the vector. It is not metadata.
_OWN_KEYS = ("id", "norm", "token_hex")
_LIST_PER_LINE = rb"\s*\[[^\n]*\][ \t\r]*\n\s*\["
_SECOND_LINE = rb"\}[ \t,]*[\r\n]\s*\{"


def read(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    stored = as_utf8(file, options)
    text, sample, format_name = _flat_lines(stored, options)
    if not sample:
        from embcli.formats.vocab import vocab_json

        return vocab_json.read(file, options)
    names = list(dict.fromkeys(name for fields in sample for name in fields))
    limits.WIDTH.check(len(names), file.name)
    kinds = [_kind(name, [fields.get(name) for fields in sample]) for name in names]
    choice = chosen_columns(names, options, file.name)
    choice = choice._replace(vectors=frame_vectors(names, kinds, choice, file.name, as_vocabulary))

    def is_short(at: int) -> bool:
        return all(len(str(fields.get(names[at]))) <= LONGEST_GUESSED_TOKEN for fields in sample)

    candidates = key_candidates(names, kinds, choice, is_short)
    vectors = [names[at] for at in choice.vectors]
    table = ParsedTable(text, names, kinds, choice, candidates)
    table.parse("json-rows", _JsonParser(text, names, vectors, text is stored), options, names)
    types, spans = table.extras
    if not vectors:
        late = [name for name in types if name not in names and "other" in types[name]]
        if late and not as_vocabulary:
            raise EmbcliError(
                f"{file.name}: the first rows have no {quoted(late[0])}", MEND_THE_ROW
            )
        return table.vocabulary(format_name, choice, candidates)
    keys = table.choose_keys(choice, candidates)
    used = {names[at] for at in (keys.token, choice.ids) if at is not None}
    if vectors == ["vector"] and "token" in used and "id" in names:
        used.update(_OWN_KEYS, ("seq", "pos") if "seq" in names else ())
        if not all("text" in fields for fields in sample):
            used.add("text")  # a token's readable form, which is printed only where it differs
    if keys.token is not None and not table.has_tokens(keys.token):
        keys = keys._replace(token=None)
    kept = {name: seen for name, seen in types.items() if name not in used}
    return table.table(format_name, table.matrix, file.size, keys, _JsonMetadata(text, spans, kept))


def read_as_vocabulary(file: Blob, options: OpenOptions) -> Contents:
    return read(file, options, as_vocabulary=True)


def _flat_lines(text: Blob, options: OpenOptions) -> tuple[Blob, list[dict[str, Any]], str]:
    """The text with one flat object on each line, its first rows, and the name of its format."""
    is_array = text.head(1 << 12).lstrip().startswith(b"[")
    has_lines = has_object_per_line(text) and (is_array or _has_second_line(text))
    format_name = "jsonl" if has_lines and not is_array else "json-rows"
    sample = _first_rows(text) if has_lines else []
    if has_lines and all(flat_rows(fields, text.name) == [fields] for fields in sample):
        return text, sample, format_name

    def write(out: IO[bytes]) -> None:
        rows: Iterable[Any]
        if has_lines:
            where = f"{text.name}, line "
            lines = json_lines(text)
            rows = (row for each in lines for row in flat_rows(each.fields, f"{where}{each.line}"))
        else:
            rows = _document_rows(text, bool(options.token_column))
        out.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)

    no_cache = options.no_cache or text.size < WORTH_CACHING
    flat = cached_from("json-lines", text, bool(options.token_column), write, no_cache)
    sample = _first_rows(flat)
    return flat, sample, "jsonl" if len(sample) == 1 and not is_array else format_name


def _document_rows(text: Blob, is_a_row: bool) -> list[Any]:
    """`is_a_row` says that one object with no vectors is still a row."""
    hint = "Save it as JSON Lines, with one object on each line, or as Parquet."
    limits.JSON_BYTES.check(text.size, text.name, hint)
    data = text.read(0, text.size)
    if re.match(_LIST_PER_LINE, data):
        data = b"[%b]" % re.sub(rb"\](?=\s+\[)", b"],", data)
    document = parse_json_data(data, text.name)
    rows = document_rows(document, text.name)
    if type(document) is not dict:
        return rows
    is_a_dictionary = len(rows) == len(document) and all(map(is_vector, document.values()))
    if is_a_dictionary and len(re.findall(rb'"\s*:\s*\[\s*[-0-9N]', data)) > len(rows):
        raise EmbcliError(
            f"{text.name} gives a word twice, and JSON keeps only its last vector", "Remove one."
        )
    return rows or [document] * is_a_row


def _first_rows(text: Blob) -> list[dict[str, Any]]:
    return [record.fields for record in islice(json_lines(text), _SAMPLE_ROWS)]


def _has_second_line(text: Blob) -> bool:
    rest = b""
    for chunk in text.chunks():
        if re.search(_SECOND_LINE, rest + chunk):
            return True
        rest = chunk[-100:]
    return False


def _kind(name: str, values: list[Any]) -> ColumnKind:
    """JSON has no schema, so a column's kind is that of its values in the first rows."""
    first = next(
        (value for value in values if value is not None and value not in (*NON_FINITE,)), ""
    )
    if isinstance(first, list):
        items = [item for value in values if isinstance(value, list) for item in value[:20]]
        numbers = list(filter(is_number, items))
        if 2 * len(numbers) > len(items):
            are_whole = all(float not in map(type, each) for each in values if type(each) is list)
            return (
                "integer list" if are_whole and set(map(type, numbers)) == {int} else "float list"
            )
    if type(first) in (int, float):
        return "float" if float in map(type, values) else "integer"
    if isinstance(first, str):
        return kind_of_text(name, (value for value in values if isinstance(value, str)))
    return "packed" if holds_vectors(name, first) or _has_several_numbers(first) else "other"


def _has_several_numbers(value: Any) -> bool:
    """Whether it has fractions, as `{"x": 0.5, "y": 1.0}` has, or is a list of digits or flags."""
    text = orjson.dumps(value)[:200]
    is_list_of_numbers = re.match(rb'\[+"?(?:-?[0-9][0-9.e-]*|true|false)"?,', text)
    return bool(is_list_of_numbers) or len(re.findall(rb"[0-9]\.[0-9]", text)) > 1


class _JsonParser(RowParser):
    def __init__(self, text: Blob, names: list[str], vectors: list[str], keeps_lines: bool) -> None:
        self._text, self._names, self._vectors = text, names, vectors
        self._keeps_lines = keeps_lines
        self._width: int | None = None

    def batches(self, columns: Sequence[int]) -> Iterator[ParsedRows]:
        self._spans, self._types = array("q"), defaultdict[str, set[str]](set)
        records: list[JsonRecord] = []
        values, vector_names = array("d"), set(self._vectors)
        for record in json_lines(self._text):
            records.append(record)
            self._spans.extend((record.start, record.stop))
            if self._vectors:
                self._add_vector(record, values)
            for name, value in record.fields.items():
                if name not in vector_names:
                    self._types[name].update(_type_names(value))
            if len(values) >= BLOCK_VALUES or len(records) == _MOST_BATCH_ROWS:
                yield self._batch(records, values, columns)
                records, values = [], array("d")
        if records:
            yield self._batch(records, values, columns)

    def write_extras(self, out: IO[bytes]) -> dict[str, list[str]]:
        out.write(np.array(self._spans, "<i8").tobytes())
        return {name: sorted(seen) for name, seen in self._types.items()}

    def _batch(
        self, records: list[JsonRecord], values: array[float], columns: Sequence[int]
    ) -> ParsedRows:
        limits.METADATA_COLUMNS.check(len(self._types), self._text.name)
        return ParsedRows(
            np.frombuffer(values).reshape(len(records), -1),
            {at: [self._cell(record, self._names[at]) for record in records] for at in columns},
            lambda row: self._line(records[row]),
            lambda row: self._where(records[row]),
        )

    def _line(self, record: JsonRecord) -> bytes:
        return self._text.read(record.start, record.stop - record.start)

    def _where(self, record: JsonRecord) -> str:
        place = f"line {record.line}" if self._keeps_lines else f"row {record.line - 1}"
        return f"{self._text.name}, {place}"

    def _add_vector(self, record: JsonRecord, values: array[float]) -> None:
        names = self._vectors
        vector = [record.fields.get(name) for name in names]
        is_list = len(names) == 1 and isinstance(vector[0], list)
        numbers: Any = record.fields.pop(names[0]) if is_list else vector
        try:
            values.fromlist(numbers)
        except (TypeError, OverflowError):
            for at, item in enumerate(numbers):
                values.append(self._number(item, record, names[0 if is_list else at], is_list))
        if self._width is None:
            self._width = len(numbers)
            limits.WIDTH.check(self._width, self._where(record))
        if not numbers:
            raise self._fault(record, names[0], "is an empty list")
        if len(numbers) != self._width:
            fault = f"has {counted(len(numbers), 'value')}, where the first row has {self._width:,}"
            raise self._fault(record, names[0], fault)

    def _number(self, item: Any, record: JsonRecord, name: str, in_list: bool) -> float:
        if is_number(item):
            return float(NON_FINITE.get(item, item))
        if item is not None:
            raise self._fault(record, name, f"holds {quoted(str(item))}, which is not a number")
        absent = "is null" if name in record.fields else "is missing"
        raise self._fault(record, name, "has a null among its values" if in_list else absent)

    def _cell(self, record: JsonRecord, name: str) -> str | None:
        cell, hexadecimal = record.fields.get(name), record.fields.get(f"{name}_hex")
        try:
            # embcli prints the bytes of a token that is not UTF-8 under this second key.
            if hexadecimal:
                return from_bytes(bytes.fromhex(hexadecimal))
        except (TypeError, ValueError):
            raise self._fault(record, f"{name}_hex", "is not hexadecimal", "Mend it.") from None
        if type(cell) is dict and len(cell) == 1:  # MongoDB's {"$oid": "..."}
            (cell,) = cell.values()
        if cell is None or (type(cell) is str and "\ufffd" not in cell):
            return cell
        if type(cell) is int:
            return str(cell)
        other_column = f"Mend it, or choose another column with {option('token_column')}."
        if type(cell) is str:
            if name == "token" and has_lone_surrogate(self._line(record)):
                raise self._fault(record, name, "holds half of a character", other_column)
            return cell
        if type(cell) is float and abs(cell) >= 1 << 53:
            raise self._fault(record, name, "has more digits than JSON keeps", "Put it in quotes.")
        return orjson.dumps(
            int(cell) if type(cell) is float and cell.is_integer() else cell
        ).decode()

    def _fault(
        self, record: JsonRecord, name: str, fault: str, hint: str = MEND_THE_ROW
    ) -> EmbcliError:
        return EmbcliError(f"{self._where(record)}: {quoted(name)} {fault}", hint)


def _type_names(value: Any) -> tuple[str, ...]:
    """The type of a value. Anything that Arrow has no plain type for is "other"."""
    if value is None:
        return ()
    if isinstance(value, list):
        are_texts = all(isinstance(item, str) and item.isprintable() for item in value)
        return ("list of str" if are_texts else "other",)
    if isinstance(value, int) and value.bit_length() > 53:
        return ("long int" if value.bit_length() < 64 else "other",)
    is_non_finite = isinstance(value, str) and len(value) < 10 and value in NON_FINITE
    return ("float" if is_non_finite else type(value).__name__,)


class _JsonMetadata(RowMetadata):
    """`spans` holds where each line starts and stops, and `types` each column's `_type_names`."""

    def __init__(self, text: Blob, spans: Blob, types: Mapping[str, Sequence[str]]) -> None:
        self._text, self._spans, self._types = text, spans, types
        self.names, self.origin = list(types), text.name
        self._recent: tuple[bytes, list[dict[str, Any]]] = (b"", [])

    def values(self, name: str, ids: Ids) -> list[Any]:
        recent = self._recent  # each column of the same rows is asked for in turn
        if recent[0] != ids.tobytes():
            spans = read_records(self._spans, 16 * ids, 16).view("<i8").tolist()
            recent = self._recent = ids.tobytes(), [self._fields(*span) for span in spans]
        return [fields.get(name) for fields in recent[1]]

    def _fields(self, start: int, stop: int) -> dict[str, Any]:
        fields = parse_json_line(self._text.read(start, stop - start), self.origin)
        return {name: fields[name] for name in self.names if name in fields}

    def cells(self, name: str, ids: Ids) -> list[Any]:
        seen, values = set(self._types[name]), self.values(name, ids)
        if "float" in seen and seen <= {"int", "float"}:
            return [None if each is None else float(each) for each in values]
        if seen in ({"bool"}, {"list of str"}) or seen <= {"int", "long int"}:
            return values
        return [
            each if isinstance(each, str | None) else json.dumps(each, ensure_ascii=False)
            for each in values
        ]

    def read(self, name: str, ids: Ids) -> Any:
        import pyarrow as pa

        seen = set(self._types[name])
        kinds = (
            ({"bool"}, pa.bool_()),
            ({"int", "long int"}, pa.int64()),
            ({"int", "float"}, pa.float64()),
            ({"list of str"}, pa.list_(pa.string())),
        )
        kind = next((kind for allowed, kind in kinds if seen and seen <= allowed), pa.string())
        return pa.array(self.cells(name, ids), kind)
