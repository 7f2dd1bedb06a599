"""JSON Lines, or a JSON array, with one object for each row. embcli's own output is one case.

Text has no index, so the file is parsed once, in flat memory. The cache then holds its vectors, its
tokens and the position of each row. Metadata is read from the file itself when it is asked for.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.dtypes import Ids
from embcli.core.metadata import RowMetadata
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.formats.frames.frame_contents import contents_of
from embcli.formats.frames.frame_layout import ColumnKind, choose_layout
from embcli.formats.frames.json_parser import RowParser
from embcli.formats.frames.json_records import JsonRecords
from embcli.formats.text.decoding import WORTH_CACHING, as_utf8
from embcli.formats.text.json_text import NON_FINITE, parse_json_line
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import dense_matrix, read_records
from embcli.storage.packed_tokens import PackedTokens

_SAMPLE_ROWS = 100
_SUMMARY_SIZE = struct.Struct("<q")
# What lookup and show-table print beside the token and the vector. It is not metadata.
_OWN_KEYS = ("seq", "pos", "norm", "token_hex")


def read(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    records = JsonRecords(as_utf8(file, options))
    sample = [record.fields for record in islice(records, _SAMPLE_ROWS)]
    names = list(dict.fromkeys(name for fields in sample for name in fields))
    limits.WIDTH.check(len(names), file.name)
    kinds = {name: _kind([fields.get(name) for fields in sample]) for name in names}

    def longest_text(name: str) -> int:
        return max(len(str(fields.get(name))) for fields in sample)

    layout = choose_layout(kinds, longest_text, options, file.name, as_vocabulary)

    def build(out: IO[bytes]) -> None:
        summary = json.dumps(RowParser(records, layout, options).write(out)).encode()
        out.write(summary + _SUMMARY_SIZE.pack(len(summary)))

    settings = (layout, options.dtype, options.encoding)
    no_cache = options.no_cache or file.size < WORTH_CACHING
    parsed = cached_from("json-rows", file, settings, build, no_cache)
    end = parsed.size - _SUMMARY_SIZE.size
    (size,) = _SUMMARY_SIZE.unpack(parsed.read(end, _SUMMARY_SIZE.size))
    summary = json.loads(parsed.read(end - size, size))
    rows, width, dtype = summary["rows"], summary["width"], summary["dtype"]
    spans = parsed.part(rows * width * np.dtype(dtype).itemsize, 16 * rows)
    ids = parsed.part(rows * (width * np.dtype(dtype).itemsize + 16), 8 * summary["ids"])
    vocab = Vocab()
    if summary["has_tokens"]:
        vocab = Vocab(PackedTokens.read(parsed, summary["tokens_at"]), file.name)
    is_own = layout[:3] == (["vector"], "token", "id")
    used = {*layout.vectors, layout.token, *(_OWN_KEYS if is_own else ())}
    if is_own or layout.obeys_ids:
        used.add(layout.ids)
    if is_own and summary["types"].get("text") and not all("text" in fields for fields in sample):
        used.add("text")  # a token's readable form, which is printed only where it differs
    types = {name: seen for name, seen in summary["types"].items() if name not in used}
    return contents_of(
        "json-rows" if records.is_array else "jsonl",
        file.name,
        file.size,
        layout,
        dense_matrix(parsed, (rows, width), dtype) if layout.vectors else None,
        vocab,
        lambda: ids.array(0, rows, "<i8"),
        _JsonMetadata(records.text, spans, types),
    )


def read_as_vocabulary(file: Blob, options: OpenOptions) -> Contents:
    return read(file, options, as_vocabulary=True)


def _kind(values: list[Any]) -> ColumnKind:
    """JSON has no schema, so a column's kind is that of its values in the first rows."""
    first = next((value for value in values if value is not None), "")
    if isinstance(first, list):
        items = [item for value in values if isinstance(value, list) for item in value[:20]]
        numbers = [item for item in items if type(item) in (int, float) or item in (*NON_FINITE,)]
        if 2 * len(numbers) <= len(items):
            return "other"
        return "integer list" if set(map(type, numbers)) == {int} else "float list"
    if type(first) in (int, float):
        return "float" if float in map(type, values) else "integer"
    return "text" if isinstance(first, str) else "other"


class _JsonMetadata(RowMetadata):
    """`types` names the Python types that occur in each column, over the whole file."""

    def __init__(self, text: Blob, spans: Blob, types: Mapping[str, Sequence[str]]) -> None:
        self._text, self._spans, self._types = text, spans, types
        self.names, self.origin = list(types), text.name
        self._recent: tuple[bytes, list[dict[str, Any]]] = (b"", [])

    def read(self, name: str, ids: Ids) -> Any:
        import pyarrow as pa

        recent = self._recent  # each column of the same rows is asked for in turn
        if recent[0] != ids.tobytes():
            recent = self._recent = ids.tobytes(), list(self._records(ids))
        values = [fields.get(name) for fields in recent[1]]
        seen = set(self._types[name])
        for allowed, kind in (
            ({"bool"}, pa.bool_()),
            ({"int"}, pa.int64()),
            ({"int", "float"}, pa.float64()),
        ):
            if seen and seen <= allowed:
                convert = float if "float" in seen else lambda value: value
                return pa.array([None if each is None else convert(each) for each in values], kind)
        if seen == {"list of str"}:
            return pa.array(values, pa.list_(pa.string()))
        return pa.array([None if each is None else _as_text(each) for each in values], pa.string())

    def _records(self, ids: Ids) -> Iterator[dict[str, Any]]:
        for start, stop in read_records(self._spans, 16 * ids, 16).view("<i8").tolist():
            fields = parse_json_line(self._text.read(start, stop - start), self.origin)
            yield {name: fields[name] for name in self.names if name in fields}


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()
