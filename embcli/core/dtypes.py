"""Stored number types, and their exact conversion to and from float32 or float64.

numpy has no bfloat16 or float8, and ml_dtypes takes a second to import, so those are decoded here.
Every narrower type fits float32 exactly: values travel as float32, or as float64 if stored so.
The one exception is a 64-bit integer beyond 2^53, which is rounded with a warning.
"""

from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.errors import EmbcliError
from embcli.core.notices import warn

Values = NDArray[np.floating[Any]]
Ids = NDArray[np.int64]
CastName = Literal["float64", "float32", "float16", "bfloat16"]


class _Float8(NamedTuple):
    mantissa_bits: int
    bias: int
    nan_codes: tuple[int, ...]
    infinity_code: int | None = None


_FLOAT8 = {
    "float8_e4m3fn": _Float8(3, 7, (0x7F, 0xFF)),
    "float8_e5m2": _Float8(2, 15, (0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), 0x7C),
    "float8_e4m3fnuz": _Float8(3, 8, (0x80,)),
    "float8_e5m2fnuz": _Float8(2, 16, (0x80,)),
}
_WIDE = ("float64", "int32", "uint32", "int64", "uint64")
_NUMPY = ("float32", "float16", "int8", "uint8", "int16", "uint16", "bool", *_WIDE)

# Each readable type, by torch's name, with the little-endian numpy type that holds its bits.
STORAGE: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name).newbyteorder("<") for name in _NUMPY},
    "bfloat16": np.dtype("<u2"),
    **{name: np.dtype("u1") for name in (*_FLOAT8, "float8_e8m0fnu")},
}


def storage_type(dtype: str, where: str) -> np.dtype[Any]:
    if dtype not in STORAGE:
        raise EmbcliError(
            f"{where} holds {dtype} values, which embcli cannot read",
            "Save the table as float64, float32, float16, bfloat16 or float8.",
        )
    return STORAGE[dtype]


def value_type(dtype: str) -> np.dtype[np.floating[Any]]:
    """The numpy type in which values of a stored type are handed out."""
    return np.dtype(np.float64 if dtype in _WIDE else np.float32)


def computing_dtype(dtype: str) -> str:
    """The nearest type that torch can compute in and that holds every value of `dtype`."""
    return dtype if dtype in ("float16", "bfloat16") else value_type(dtype).name


def decode(stored: NDArray[Any], dtype: str) -> Values:
    """Stored bits, in either byte order, as exact values."""
    if dtype == "bfloat16":
        # A bfloat16 is the upper half of a float32. Writing each as a uint32, two bytes into the
        # buffer, puts it there and zeroes the lower half of the next float32. That takes one pass,
        # where widening and shifting would take two.
        wide = np.empty(stored.size + 1, "<f4")
        wide[0] = 0
        np.ndarray(stored.shape, "<u4", wide.data, offset=2)[...] = stored
        return wide[:-1].reshape(stored.shape).astype(np.float32, copy=False)
    if dtype.startswith("float8"):
        return np.take(_float8_values(dtype), stored)
    values = stored.astype(value_type(dtype), copy=False)
    if may_be_rounded(values, dtype) and rounding_error(stored, values).any():
        warn(
            f"some {dtype} values beyond 2^53 are rounded to float64; only `diff` is exact on them"
        )
    return values


def may_be_rounded(values: Values, dtype: str) -> bool:
    """float64 holds every integer up to 2^53, and only some of the larger ones."""
    return dtype in ("int64", "uint64") and np.abs(values).max(initial=0) >= 2**53


def rounding_error(stored: NDArray[Any], values: Values) -> NDArray[np.float64]:
    """`stored - values`, exactly, where `values` are those 64-bit integers as float64."""
    high, low = (half.astype(np.float64) for half in np.divmod(stored, 2**32))
    return np.asarray(high * 2**32 - values + low)


def encode(values: Values, dtype: str) -> NDArray[Any]:
    """Values as the stored bits of a `CastName` type, rounded to nearest even as torch does."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype != "bfloat16":
            return np.ascontiguousarray(values, dtype=STORAGE[dtype])
        bits = np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
    # In place, because a merge rounds every weight of a model.
    upper = bits >> 16
    upper &= 1
    upper += 0x7FFF
    upper += bits
    upper >>= 16
    stored = upper.astype(STORAGE[dtype])
    if np.isnan(bits.view(np.float32).max(initial=0)):
        stored[np.isnan(bits.view(np.float32))] = 0x7FC0
    return stored


def rounded(values: Values, dtype: str) -> Values:
    """The nearest values that a `CastName` type holds."""
    return decode(encode(values, dtype), dtype)


@cache
def _float8_values(dtype: str) -> Values:
    codes = np.arange(256)
    if dtype == "float8_e8m0fnu":
        return np.append(np.exp2(codes[:255] - 127.0), np.nan).astype(np.float32)
    layout = _FLOAT8[dtype]
    exponent, mantissa = np.divmod(codes & 0x7F, 1 << layout.mantissa_bits)
    fraction = mantissa / (1 << layout.mantissa_bits) + (exponent > 0)
    values = fraction * np.exp2(np.maximum(exponent, 1) - float(layout.bias))
    if layout.infinity_code is not None:
        values[(codes & 0x7F) == layout.infinity_code] = np.inf
    values[128:] *= -1
    values[list(layout.nan_codes)] = np.nan
    return np.asarray(values, dtype=np.float32)
