"""Text records no type. It is read as float32 only if that keeps every digit that is written.

0.1, 0.30000001, 16777216      float32 prints each back as it is
16777217, 0.123456789, 1e60    float64
"""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import overflow_error
from embcli.core.messages import option
from embcli.formats.text.number_text import bytes_in_ascii

Wide = NDArray[np.float64]

# float32 holds every whole number up to 2^24, which has eight digits.
_EXACT_INTEGERS = 1 << 24
_LONG_INTEGER = rb"(?<![0-9.eE])(?<![eE][+-])[0-9]{8,308}(?![0-9.eE])"
# Nine significant digits tell any two float32 values apart.
_TEN_DIGITS = rb"[1-9](?:\.?[0-9]){8,}\.?[1-9]"
_NUMBER = rb"[0-9.]+(?:[eE][-+]?[0-9]+)?"
_SAMPLED_VALUES, _SAMPLED_ROWS = 1 << 12, 256
_VALUES_AT_ONCE = 1 << 14
_FEWEST_PLACES, _MOST_PLACES = -40, 60
_SCALES = np.array([float(f"1e{places}") for places in range(_FEWEST_PLACES, _MOST_PLACES + 1)])


def choose_dtype(
    values: Wide,
    text_of: Callable[[int], bytes],
    where: Callable[[int], str],
    asked: str | None = None,
    is_first: bool = True,
    at_least: str = "float32",
) -> str:
    """The type for these rows. A number that it would spoil is an error, unless it was `asked` for.

    `text_of` gives a row as it is written, perhaps among other numbers such as its ID. `is_first`
    is False for later batches of a file, where the writer's style is already known.
    """
    if not values.size:
        return at_least
    with np.errstate(all="ignore"):
        is_small = values.min() > -_EXACT_INTEGERS and values.max() < _EXACT_INTEGERS
        large = [] if is_small else _rows_with_large_values(values)
        for row in large:
            _check_range(values[row], text_of(row), where, row, asked)
        if asked in ("float32", "float64") or at_least == "float64":
            return asked if asked == "float32" else "float64"
        sampled = sample_ids(*values.shape) if is_first else []
        needs_float64 = (
            not _print_back(values.ravel())
            or any(_rounded_integer(values[row], text_of(row), np.float32) for row in large)
            or any(_has_ten_digits(values[row], text_of(row)) for row in sampled)
        )
    return "float64" if needs_float64 else "float32"


def sample_ids(rows: int, width: int, values: int = _SAMPLED_VALUES) -> list[int]:
    """The first and last rows, and some spread between."""
    count = min(rows, _SAMPLED_ROWS, max(8, values // max(1, width)))
    return [place * (rows - 1) // max(1, count - 1) for place in range(count)]


def _rows_with_large_values(values: Wide) -> list[int]:
    return list(np.flatnonzero((np.abs(values) >= _EXACT_INTEGERS).any(axis=1)).tolist())


def _check_range(
    values: Wide, text: bytes, where: Callable[[int], str], row: int, asked: str | None
) -> None:
    if np.isinf(values).sum() > text.lower().count(b"inf"):
        raise EmbcliError(f"{where(row)}: a number is too large for float64", "Mend that line.")
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    if asked == "float32" and np.isinf(np.float32(largest)):
        raise overflow_error(largest, asked)
    if asked is None and (integer := _rounded_integer(values, text, np.float64)):
        raise EmbcliError(
            f"{where(row)}: the whole number {quoted(str(integer))} has more digits than a float "
            "holds",
            f"If it is a key, name its column with {option('token_column')}. To round it, pass "
            f"{option('dtype', 'float64')}.",
        )


def _rounded_integer(values: Wide, text: bytes, kind: type[np.floating]) -> int | None:
    sizes = set(np.abs(values).tolist())
    integers = map(int, re.findall(_LONG_INTEGER, bytes_in_ascii(text)))
    return next((n for n in integers if float(n) in sizes and float(kind(float(n))) != n), None)


def _has_ten_digits(values: Wide, text: bytes) -> bool:
    """Whether a short number is spelled as float64 is, such as 0.10000000000000001."""
    inexact = set(np.abs(values[values.astype(np.float32) != values]).tolist())
    if not inexact or not re.search(_TEN_DIGITS, text := bytes_in_ascii(text)):
        return False
    numbers = (number for number in re.findall(_NUMBER, text) if re.search(_TEN_DIGITS, number))
    return any(number.count(b".") < 2 and float(number) in inexact for number in numbers)


def _print_back(values: Wide) -> bool:
    """Whether each value is a float32, rounded to at most nine digits."""
    for start in range(0, len(values), _VALUES_AT_ONCE):
        wide = values[start : start + _VALUES_AT_ONCE]
        if _have_few_digits(wide):
            continue
        narrow = wide.astype(np.float32)
        exact = narrow.astype(np.float64)
        if not (is_inexact := exact != wide).any():
            continue
        # Round to the finest decimal place that hides the error. What fails is tried one by one.
        errors = np.abs(exact - wide).astype(np.float32)
        place = np.maximum(2 * errors, np.abs(narrow) * np.float32(1e-9))
        places = (np.floor(-np.log10(place)) - _FEWEST_PLACES).astype(np.intp)
        scales = _SCALES.take(places, mode="clip")
        doubtful = wide[is_inexact & (np.rint(exact * scales) / scales != wide)]
        if not all(map(_prints_back, doubtful[~np.isnan(doubtful)].tolist())):
            return False
    return True


def _have_few_digits(values: Wide) -> bool:
    """A quick proof for most files: each value is under 2^23 units of one decimal place."""
    largest = max(values.max(), -values.min())
    if not 1e-9 < largest < 1 << 23:
        return False
    scale = 10.0 ** int(np.log10(((1 << 23) - 1) / largest))
    units = values * scale
    np.rint(units, out=units)
    units /= scale
    return bool((units == values).all())


def _prints_back(value: float) -> bool:
    narrow = np.float32(value)
    spellings = (f"{float(narrow):.{digits}e}" for digits in range(9))
    return float(str(narrow)) == value or value in map(float, spellings)
