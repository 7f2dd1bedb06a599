"""Codes of 1 to 8 bits, packed end to end with the lowest bits first."""

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix


def small_float_levels(bits: int) -> Values:
    """The value of each code of FP4 (E2M1) or FP6 (E2M3): a sign, two exponent bits, a mantissa."""
    steps = 1 << bits - 3
    exponent, mantissa = np.divmod(np.arange(4 * steps), steps)
    sizes = (mantissa / steps + (exponent > 0)) * np.exp2(np.maximum(exponent, 1) - 1.0)
    return np.concatenate([sizes, -sizes]).astype(np.float32)


def integer_levels(bits: int, signed: bool) -> Values:
    """The value of each code. A signed value is stored with half of the range added."""
    return np.arange(1 << bits, dtype=np.float32) - (1 << bits - 1 if signed else 0)


def float8_levels(dtype: str) -> Values:
    return dtypes.decode(np.arange(256, dtype=np.uint8), dtype)


def unpack(packed: NDArray[np.uint8], levels: Values, count: int) -> Values:
    """The values of the first `count` codes in each row of bytes. Code n stands for `levels[n]`."""
    bits, mask = len(levels).bit_length() - 1, len(levels) - 1
    if 8 % bits == 0:
        # No code crosses a byte, so one lookup gives all the values of a byte.
        values_of_byte = levels[np.arange(256)[:, None] >> np.arange(0, 8, bits) & mask]
        values = np.take(values_of_byte, packed, axis=0)
        return values.reshape(len(packed), packed.shape[1] * 8 // bits)[:, :count]
    pairs = packed.astype(np.uint16)
    pairs[:, :-1] |= pairs[:, 1:] << 8
    first_bytes, shifts = np.divmod(np.arange(count) * bits, 8)
    return np.take(levels, np.take(pairs, first_bytes, axis=1) >> shifts.astype(np.uint16) & mask)


class PackedRows(Matrix):
    """Each row of `words`, a matrix of integers, holds the codes of one row."""

    def __init__(self, words: Matrix, levels: Values, width: int) -> None:
        self._words, self._levels = words, levels
        self.shape, self.dtype = (words.shape[0], width), "float32"

    def rows(self, ids: Ids) -> Values:
        return self._unpacked(self._words.rows(ids))

    def read(self, start: int, stop: int) -> Values:
        return self._unpacked(self._words.read(start, stop))

    def for_scanning(self) -> Matrix:
        return PackedRows(self._words.for_scanning(), self._levels, self.shape[1])

    def _unpacked(self, words: Values) -> Values:
        # A Matrix gives its integers as floats. They are exact up to 32 bits.
        stored = words.astype(dtypes.STORAGE[self._words.dtype], order="C")
        return unpack(stored.view(np.uint8), self._levels, self.shape[1])


class PackedColumns(Matrix):
    """Each column of `words`, a matrix of int32, holds the codes of one column."""

    def __init__(self, words: Matrix, levels: Values, rows: int) -> None:
        self._words, self._levels = words, levels
        self.shape, self.dtype = (rows, words.shape[1]), "float32"

    def rows(self, ids: Ids) -> Values:
        bits = len(self._levels).bit_length() - 1
        first, shifts = np.divmod(ids * bits, 32)
        # A code may run on into the next word.
        following = np.minimum(first + 1, self._words.shape[0] - 1)
        low, high = (self._words.rows(each).astype(np.int64) for each in (first, following))
        codes = (high << 32 | low & 0xFFFFFFFF) >> shifts[:, None] & len(self._levels) - 1
        values: Values = np.take(self._levels, codes)
        return values

    def for_scanning(self) -> Matrix:
        return PackedColumns(self._words.for_scanning(), self._levels, self.shape[0])
