"""Numbers written as text, read strictly.

Python's `float` also takes `1_0`, spaces and the digits of any script, and pyarrow takes `nan(1)`.
embcli refuses those, but does read a typeset minus sign and full-width digits.

Both parsers round correctly to float64, and float32 is rounded from that. So a row has the same
bits whether it is read alone or in bulk.
"""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.wording import counted

NUMBER_PATTERN = (
    r"(?ai)[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf(?:inity)?)"
)
_NUMBER = re.compile(NUMBER_PATTERN.encode())
_NUMBER_BYTES = b"0123456789+-.eEnNaAiIfFtTyY"
# Nine significant digits tell any two float32 values apart.
_TEN_DIGITS = re.compile(rb"[1-9](?:\.?[0-9]){8,}\.?[1-9]")
# float32 holds every whole number up to 2^24, which has eight digits.
_EXACT_IN_FLOAT32 = 1 << 24
_LONG_INTEGER = rb"(?<![0-9.eE])(?<![eE][+-])[0-9]{8,308}(?![0-9.eE])"
_DECIMAL_COMMA = re.compile(rb"[+-]?[0-9]+,[0-9]+")
# Below this many values, `float` has finished before pyarrow would have been imported.
BULK_VALUES = 1 << 18
_SAMPLED_VALUES, _SAMPLED_ROWS = 1 << 14, 256


# Minus signs and dashes from typeset text, and the full-width forms that East Asian keyboards type.
_TO_ASCII = str.maketrans("−‐‑‒–﹣－＋．ｅＥ０１２３４５６７８９", "-------+.eE0123456789")


def in_ascii(text: str) -> str:
    """Numbers with their typeset or full-width characters replaced by the ASCII ones."""
    return text if text.isascii() else text.translate(_TO_ASCII)


def _bytes_in_ascii(text: bytes) -> bytes:
    return text if text.isascii() else to_bytes(in_ascii(from_bytes(text)))


def is_number(field: bytes) -> bool:
    return is_ascii_number(_bytes_in_ascii(field))


def is_ascii_number(field: bytes) -> bool:
    return _NUMBER.fullmatch(field) is not None


def parse_rows(
    rows: Sequence[bytes],
    width: int,
    dtype: str,
    name: str,
    line_of: Callable[[int], int],
    separator: bytes = b" ",
    bulk: bool = False,
) -> Values:
    """Rows of `width` numbers with one `separator` between them, as float32 or float64.

    `line_of` is asked for the line number of a faulty row, by its place in `rows`.
    `bulk` says that many more rows will follow, so that pyarrow is worth importing.
    """
    values = try_rows(rows, width, dtype, name, separator, bulk)
    if values is not None:
        return values
    faults = (row_fault(row.split(separator), width) for row in rows)
    place, (fault, hint) = next((place, found) for place, found in enumerate(faults) if found)
    raise EmbcliError(f"{name}, line {line_of(place)}: {fault}", hint)


def try_rows(
    rows: Sequence[bytes],
    width: int,
    dtype: str,
    name: str,
    separator: bytes = b" ",
    bulk: bool = False,
) -> Values | None:
    """`parse_rows`, or None if any row is faulty."""
    in_bulk = rows and (bulk or len(rows) * width >= BULK_VALUES)
    parse = _parse_bulk if in_bulk else _parse_plain
    wide = parse(rows, width, separator)
    if wide is None and not all(map(bytes.isascii, rows)):
        wide = parse(list(map(_bytes_in_ascii, rows)), width, separator)
    if wide is None:
        return None
    with np.errstate(over="ignore"):
        values: Values = wide.astype(dtype).reshape(len(rows), width)
    if len(large := rows_with_large_values(values)):
        _refuse_overflow(values, rows, name)
        warn_of_rounded_integers(((rows[at], values[at]) for at in large), name)
    return values


def rows_with_large_values(values: Values) -> list[int]:
    """Those that may hold a whole number that was rounded, or a number that overflowed."""
    return list(np.flatnonzero((np.abs(values) >= _EXACT_IN_FLOAT32).any(axis=1)))


def _rounds_an_integer(text: bytes, values: Values) -> bool:
    """`text` may hold other numbers too, such as an ID, so each must be among the values."""
    sizes, as_read = set(np.abs(values).tolist()), values.dtype.type
    with np.errstate(over="ignore"):
        integers = map(int, re.findall(_LONG_INTEGER, _bytes_in_ascii(text)))
        pairs = ((exact, float(as_read(float(exact)))) for exact in integers)
        return any(read != exact and read in sizes and read != np.inf for exact, read in pairs)


def warn_of_rounded_integers(rows: Iterable[tuple[bytes, Values]], name: str) -> None:
    """Each row is its text, and the values that were read from it."""
    for text, values in rows:
        if _rounds_an_integer(text, values):
            limit, fix = "2^53", "save the table as .npy to keep them"
            if values.dtype == np.float32:
                limit, fix = "2^24", f"{option('dtype', 'float64')} keeps more digits"
            warn(
                f"some whole numbers beyond {limit} are rounded to {values.dtype}, so values that "
                f"differ may compare as equal; {fix}",
                name,
            )
            return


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


def sample_ids(rows: int, width: int) -> list[int]:
    """The rows that `choose_dtype` should see: the first and last, and some spread between."""
    count = min(rows, _SAMPLED_ROWS, max(8, _SAMPLED_VALUES // max(1, width)))
    return [place * (rows - 1) // max(1, count - 1) for place in range(count)]


def choose_dtype(sample: Iterable[bytes], asked: str | None, separator: bytes = b" ") -> str:
    """float32, unless `--dtype` or a sampled number asks for more than float32 can hold."""
    if asked in ("float32", "float64"):
        return asked
    for row in filter(_TEN_DIGITS.search, map(_bytes_in_ascii, sample)):
        long = filter(_TEN_DIGITS.search, row.split(separator))
        values = np.array([float(field) for field in long if is_number(field)])
        with np.errstate(over="ignore"):
            if (values.astype(np.float32) != values).any():
                return "float64"
    return "float32"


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


def _refuse_overflow(values: Values, rows: Sequence[bytes], name: str) -> None:
    infinite = np.isinf(values)
    for place in np.flatnonzero(infinite.any(axis=1)).tolist():
        if rows[place].lower().count(b"inf") < infinite[place].sum():
            raise EmbcliError(
                f"{name} holds a value that is too large for {values.dtype}",
                f"Use {option('dtype', 'float64')}, which has the range for it."
                if values.dtype == np.float32
                else "Correct that number.",
            )
