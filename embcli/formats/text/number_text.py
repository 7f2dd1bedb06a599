"""Numbers written as text, read strictly.

Python's `float` also takes `1_0`, spaces and the digits of any script, and pyarrow takes `nan(1)`.
embcli refuses those, but does read a typeset minus sign and full-width digits.

Both parsers round correctly to float64, and float32 is rounded from that. So a row has the same
bits whether it is read alone or in bulk.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, to_bytes
from embcli.core.wording import counted

NUMBER_PATTERN = (
    r"(?ai)[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf(?:inity)?)"
)
_NUMBER = re.compile(NUMBER_PATTERN.encode())
_NUMBER_BYTES = b"0123456789+-.eEnNaAiIfFtTyY"
_DECIMAL_COMMA = re.compile(rb"[+-]?[0-9]+,[0-9]+")
# Below this many values, `float` has finished before pyarrow would have been imported.
BULK_VALUES = 1 << 18


# Minus signs and dashes from typeset text, and the full-width forms that East Asian keyboards type.
_TO_ASCII = str.maketrans("−‐‑‒–﹣－＋．ｅＥ０１２３４５６７８９", "-------+.eE0123456789")


def in_ascii(text: str) -> str:
    """Numbers with their typeset or full-width characters replaced by the ASCII ones."""
    return text if text.isascii() else text.translate(_TO_ASCII)


def bytes_in_ascii(text: bytes) -> bytes:
    return text if text.isascii() else to_bytes(in_ascii(from_bytes(text)))


def is_number(field: bytes) -> bool:
    return is_ascii_number(bytes_in_ascii(field))


def is_ascii_number(field: bytes) -> bool:
    return _NUMBER.fullmatch(field) is not None


def parse_rows(
    rows: Sequence[bytes],
    width: int,
    where: Callable[[int], str],
    separator: bytes = b" ",
    bulk: bool = False,
) -> NDArray[np.float64]:
    """Rows of `width` numbers with one `separator` between them.

    `where` names a faulty row, by its place in `rows`. `bulk` says that many more rows will
    follow, so that pyarrow is worth importing.
    """
    values = try_rows(rows, width, separator, bulk)
    if values is not None:
        return values
    faults = (row_fault(row.split(separator), width) for row in rows)
    place, (fault, hint) = next((place, found) for place, found in enumerate(faults) if found)
    raise EmbcliError(f"{where(place)}: {fault}", hint)


def try_rows(
    rows: Sequence[bytes], width: int, separator: bytes = b" ", bulk: bool = False
) -> NDArray[np.float64] | None:
    """`parse_rows`, or None if any row is faulty."""
    in_bulk = rows and (bulk or len(rows) * width >= BULK_VALUES)
    parse = _parse_bulk if in_bulk else _parse_plain
    values = parse(rows, width, separator)
    if values is None and not all(map(bytes.isascii, rows)):
        values = parse(list(map(bytes_in_ascii, rows)), width, separator)
    return None if values is None else values.reshape(len(rows), width)


def row_fault(fields: Sequence[bytes], width: int) -> tuple[str, str] | None:
    """What is wrong with a row's number fields, and the fix."""
    if len(fields) != width:
        found = counted(len(fields), "value")
        return f"{found}, where the table's width is {width:,}", "Mend or remove that line."
    for field in fields:
        if not is_number(field):
            comma = _DECIMAL_COMMA.match(field)
            hint = "Write decimals with a point." if comma else "Mend or remove that line."
            return f"{quoted(from_bytes(field))} is not a number", hint
    return None


def _parse_plain(rows: Sequence[bytes], width: int, separator: bytes) -> NDArray[np.float64] | None:
    if any(row.count(separator) != width - 1 for row in rows):
        return None
    text = separator.join(rows)
    if text.translate(None, _NUMBER_BYTES + separator):
        return None
    try:
        return np.fromiter(map(float, text.split(separator)), np.float64, len(rows) * width)
    except ValueError:
        return None


def _parse_bulk(rows: Sequence[bytes], width: int, separator: bytes) -> NDArray[np.float64] | None:
    # Arrays go in and out as buffers, since pyarrow's converters would import pandas.
    import pyarrow as pa
    import pyarrow.compute as pc

    text = b"".join(rows)
    edges = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
    fields = pc.split_pattern(
        pa.Array.from_buffers(pa.large_binary(), len(rows), buffers), separator
    )
    if (np.diff(np.frombuffer(fields.buffers()[1], np.int32, len(rows) + 1)) != width).any():
        return None
    try:
        values = fields.values.view(pa.large_string()).cast(pa.float64())
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return None
    wide = np.frombuffer(values.buffers()[1], np.float64, len(values))
    # pyarrow takes more spellings of NaN and infinity than Python does.
    odd = np.flatnonzero(~np.isfinite(wide).reshape(len(rows), width).all(axis=1)).tolist()
    if odd and _parse_plain([rows[place] for place in odd], width, separator) is None:
        return None
    return wide
