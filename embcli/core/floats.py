"""Numbers as the shortest text that reads back to the same bits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Values


class NonFinite(NamedTuple):
    nan: bytes
    infinity: bytes
    minus_infinity: bytes


PLAIN = NonFinite(b"nan", b"inf", b"-inf")
JSON = NonFinite(b'"NaN"', b'"Infinity"', b'"-Infinity"')

# The one float32 whose shortest text rounds to its neighbour when it is read by way of float64,
# as Python and numpy read it.
_DOUBLE_ROUNDED = np.uint32(0x15AE43FD).view(np.float32)
# Formatting this many values at a time keeps the text in the CPU's cache, which is twice as fast.
_VALUES_AT_ONCE = 1 << 14


def join_rows(values: Values, separator: bytes, spelling: NonFinite = PLAIN) -> list[bytes]:
    """Each row of a float32 or float64 matrix as one line of numbers."""
    if not values.size:
        return [b""] * len(values)
    values, step = np.ascontiguousarray(values), max(1, _VALUES_AT_ONCE // values.shape[1])
    rows: list[bytes] = []
    for start in range(0, len(values), step):
        rows += _lines(values[start : start + step], separator, spelling)
    return rows


def _lines(values: Values, separator: bytes, spelling: NonFinite) -> list[bytes]:
    import orjson

    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if separator != b",":
        text = _with_separator(text, separator)
    rows, start = [], len(b"[[")
    for _ in range(len(values)):
        end = text.index(b"]", start)
        rows.append(text[start:end])
        start = end + 3  # past "],["
    magnitudes = np.abs(values)
    unusual = ~np.isfinite(magnitudes) | (magnitudes == _DOUBLE_ROUNDED)
    for row in np.flatnonzero(unusual.any(axis=1)):
        cells = rows[row].split(separator)
        for column in np.flatnonzero(unusual[row]):
            cells[column] = _spell(float(values[row, column]), spelling)
        rows[row] = separator.join(cells)
    return rows


def _with_separator(text: bytes, separator: bytes) -> bytes:
    """`text.replace(b",", separator)` for one byte, five times as fast where commas are dense."""
    codes = np.frombuffer(text, np.uint8)
    changes: NDArray[np.uint8] = (codes == ord(",")).view(np.uint8)
    changes *= ord(",") ^ ord(separator)
    changes ^= codes
    return changes.tobytes()


def _spell(value: float, spelling: NonFinite) -> bytes:
    if np.isfinite(value):
        return repr(value).encode()
    if np.isnan(value):
        return spelling.nan
    return spelling.infinity if value > 0 else spelling.minus_infinity
