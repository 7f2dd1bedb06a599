"""The one pass over rows of JSON, which writes what later calls need into the cache."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.matrix import BLOCK_VALUES
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.frames.frame_layout import MEND_THE_ROW, FrameLayout
from embcli.formats.frames.json_records import JsonRecords
from embcli.formats.text.json_text import NON_FINITE, JsonRecord
from embcli.formats.text.number_text import (
    choose_dtype,
    rows_with_large_values,
    warn_of_rounded_integers,
)
from embcli.formats.vocab.token_ids import note_unused_ids
from embcli.formats.vocab.vocab_json import as_stored
from embcli.storage.packed_tokens import TokenPacker

_MOST_BATCH_ROWS = 1 << 12
_MOST_METADATA_COLUMNS = 1000
_ROWS_SAMPLED_PER_BATCH = 8


class RowParser:
    def __init__(self, records: JsonRecords, layout: FrameLayout, options: OpenOptions) -> None:
        self._records, self._layout, self._options = records, layout, options
        self._width: int | None = None

    def write(self, out: IO[bytes]) -> dict[str, Any]:
        """Write the values, each row's span of bytes, its ID and its token. Returns their sizes."""
        dtype = "float64" if self._options.dtype == "float64" else "float32"
        while (summary := self._write_as(dtype, out)) is None:
            dtype = "float64"
            out.seek(0)
            out.truncate()
        return summary

    def _write_as(self, dtype: str, out: IO[bytes]) -> dict[str, Any] | None:
        """None as soon as some number shows that the table needs float64."""
        layout, vector_names = self._layout, set(self._layout.vectors)
        spans, ids, packer = array("q"), array("q"), TokenPacker()
        types: dict[str, set[str]] = defaultdict(set)
        has_tokens, first_moved = False, None
        for records, values in self._batches():
            if dtype == "float32" and self._options.dtype != dtype and _needs_float64(values):
                return None
            stored = dtypes.encode(values, dtype)
            out.write(stored.tobytes())
            large = ((self._text(records[at]), stored[at]) for at in rows_with_large_values(stored))
            warn_of_rounded_integers(large, self._records.text.name)
            for row, record in enumerate(records, len(spans) // 2):
                spans.extend((record.start, record.stop))
                if layout.ids is not None and layout.obeys_ids:
                    ids.append(self._id(record, layout.ids))
                elif layout.ids is not None and record.fields.get(layout.ids) != row:
                    first_moved = first_moved or (record, row)
                for name, value in record.fields.items():
                    has_room = name in types or len(types) < _MOST_METADATA_COLUMNS
                    if name not in vector_names and has_room:
                        types[name].update(_type_names(value))
            if layout.token is not None:
                tokens = [self._token(record, layout.token) for record in records]
                has_tokens = has_tokens or tokens.count(None) < len(tokens)
                packer.add_all(tokens)
        if first_moved and layout.ids:
            record, row = first_moved
            place, stated = self._records.place(record), record.fields.get(layout.ids)
            note_unused_ids(self._records.text.name, place, stated, row, layout.ids)
        out.writelines(np.array(numbers, "<i8").tobytes() for numbers in (spans, ids))
        tokens_at = out.tell()
        packer.write(out)
        return {
            "rows": len(spans) // 2,
            "width": self._width or 0,
            "dtype": dtype,
            "ids": len(ids),
            "has_tokens": has_tokens,
            "tokens_at": tokens_at,
            "types": {name: sorted(seen) for name, seen in types.items()},
        }

    def _batches(self) -> Iterator[tuple[list[JsonRecord], NDArray[np.float64]]]:
        records: list[JsonRecord] = []
        values = array("d")
        for record in self._records:
            records.append(record)
            if self._layout.vectors:
                self._add_vector(record, values)
            if len(values) >= BLOCK_VALUES or len(records) == _MOST_BATCH_ROWS:
                yield records, np.array(values).reshape(len(records), -1)
                records, values = [], array("d")
        if records:
            yield records, np.array(values).reshape(len(records), -1)

    def _text(self, record: JsonRecord) -> bytes:
        return self._records.text.read(record.start, record.stop - record.start)

    def _add_vector(self, record: JsonRecord, values: "array[float]") -> None:
        names = self._layout.vectors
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
            limits.WIDTH.check(self._width, self._records.where(record))
        if not numbers:
            raise self._fault(record, names[0], "is an empty list")
        if len(numbers) != self._width:
            found = counted(len(numbers), "value")
            raise self._fault(
                record, names[0], f"has {found}, where the first row has {self._width:,}"
            )

    def _number(self, item: Any, record: JsonRecord, name: str, in_list: bool) -> float:
        if isinstance(item, str) and item in NON_FINITE:
            return NON_FINITE[item]
        if isinstance(item, float) or (isinstance(item, int) and item.bit_length() < 1000):
            return item
        if item is not None:
            raise self._fault(record, name, f"holds {quoted(str(item))}, which is not a number")
        absent = "is null" if name in record.fields else "is missing"
        raise self._fault(record, name, "has a null among its values" if in_list else absent)

    def _token(self, record: JsonRecord, name: str) -> str | None:
        token, hexadecimal = record.fields.get(name), record.fields.get(f"{name}_hex")
        if token is None:
            return None
        try:
            # embcli prints the bytes of a token that is not UTF-8 under this second key.
            token = from_bytes(bytes.fromhex(hexadecimal)) if hexadecimal else token
        except (TypeError, ValueError):
            raise self._fault(record, f"{name}_hex", "is not hexadecimal", "Mend it.") from None
        other_column = f"Mend it, or choose another column with {option('token_column')}."
        if type(token) not in (str, int):
            raise self._fault(record, name, "is not text or a whole number", other_column)
        text = as_stored(str(token))
        if 4 * len(text) > limits.TOKEN_BYTES.most:
            size = len(text.encode(errors="surrogateescape"))
            limits.TOKEN_BYTES.check(size, self._records.where(record), other_column)
        return text

    def _id(self, record: JsonRecord, name: str) -> int:
        stated: Any = record.fields.get(name)
        if type(stated) in (int, float) and abs(stated) < 1 << 62 and stated == int(stated):
            return int(stated)
        raise self._fault(
            record,
            name,
            f"is {'null' if stated is None else quoted(str(stated))}, which is not an ID",
            f"Put a whole number there, or choose another column with {option('id_column')}.",
        )

    def _fault(
        self, record: JsonRecord, name: str, fault: str, hint: str = MEND_THE_ROW
    ) -> EmbcliError:
        return EmbcliError(f"{self._records.where(record)}: {quoted(name)} {fault}", hint)


def _needs_float64(values: NDArray[np.float64]) -> bool:
    """The rule for all text: whether a number has more digits, or more range, than float32."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    if (np.isinf(narrow) != np.isinf(values)).any() or ((narrow == 0) != (values == 0)).any():
        return True
    step = 1 if values.size < BLOCK_VALUES // 16 else len(values) // _ROWS_SAMPLED_PER_BATCH
    sample = [orjson.dumps(row)[1:-1] for row in values[:: max(1, step)].tolist()]
    return choose_dtype(sample, None, b",") == "float64"


def _type_names(value: Any) -> tuple[str, ...]:
    """The type of a metadata value. Anything that Arrow has no plain type for is "other"."""
    if value is None:
        return ()
    if isinstance(value, list):
        are_texts = all(isinstance(item, str) and item.isprintable() for item in value)
        return ("list of str" if are_texts else "other",)
    is_too_large = isinstance(value, int) and value.bit_length() > 63
    return ("other" if is_too_large else type(value).__name__,)
