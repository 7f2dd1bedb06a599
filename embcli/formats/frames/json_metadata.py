"""The other fields of rows in JSON Lines, read from the lines when they are asked for."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from embcli.core.dtypes import Ids
from embcli.core.metadata import RowMetadata
from embcli.formats.text.json_text import NON_FINITE, parse_json_line
from embcli.storage.blob import Blob
from embcli.storage.dense import read_records


def type_names(value: Any) -> tuple[str, ...]:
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


class JsonMetadata(RowMetadata):
    """`spans` holds where each line starts and stops, and `types` each column's `type_names`."""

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
