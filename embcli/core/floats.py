"""Numbers as the shortest text that reads back to the same bits."""

from typing import NamedTuple

import numpy as np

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


def join_rows(values: Values, separator: bytes, spelling: NonFinite = PLAIN) -> list[bytes]:
    """Each row of a float32 or float64 matrix as one line of numbers."""
    import orjson

    if not values.size:
        return [b""] * len(values)
    values = np.ascontiguousarray(values)
    dump, option = orjson.dumps, orjson.OPT_SERIALIZE_NUMPY
    rows = [dump(row, option=option)[1:-1] for row in values]
    magnitudes = np.abs(values)
    unusual = ~np.isfinite(magnitudes) | (magnitudes == _DOUBLE_ROUNDED)
    for row in np.flatnonzero(unusual.any(axis=1)):
        cells = rows[row].split(b",")
        for column in np.flatnonzero(unusual[row]):
            cells[column] = _spell(float(values[row, column]), spelling)
        rows[row] = b",".join(cells)
    return rows if separator == b"," else [row.replace(b",", separator) for row in rows]


def _spell(value: float, spelling: NonFinite) -> bytes:
    if np.isfinite(value):
        return repr(value).encode()
    if np.isnan(value):
        return spelling.nan
    return spelling.infinity if value > 0 else spelling.minus_infinity
