"""Decode the rows of a quantised weight: (code - zero point) x scale + bias."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.contents import StoredTensor, matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix
from embcli.storage.dense import dense_matrix


class UndecodableError(Exception):
    """Its message says why, and follows the words "embcli cannot decode them:"."""


class Recipe(NamedTuple):
    """How to get a weight's values from its stored tensors."""

    dtype: str  # the name that users see, such as "mlx-int4"
    shape: tuple[int, ...]  # of the values
    codes: StoredTensor
    scales: StoredTensor
    # The rows and columns of values that share one scale. None: there is one scale for all.
    block: tuple[int, int] | None = None
    # The value of each code, if the codes are packed. None: each stored number is one code.
    levels: Values | None = None
    # The value of each stored scale, if the scales are bytes that encode a float.
    scale_levels: Values | None = None
    zero_points: StoredTensor | None = None  # if int32, they are packed down the columns
    biases: StoredTensor | None = None
    global_scale: StoredTensor | None = None  # one number, which divides every scale

    @property
    def computing_dtype(self) -> str:
        """The type in which the model works out the values, and so the type they are rounded to."""
        is_float = self.scales.dtype in ("float16", "bfloat16", "float32")
        return self.scales.dtype if is_float else "bfloat16"


def decoded_tensor(recipe: Recipe) -> StoredTensor:
    parts = (recipe.codes, recipe.scales, recipe.zero_points, recipe.biases, recipe.global_scale)
    stored_bytes = sum(part.stored_bytes for part in parts if part)
    return StoredTensor(recipe.shape, recipe.dtype, stored_bytes, lambda: _open(recipe))


def _open(recipe: Recipe) -> Matrix:
    rows, width = matrix_shape(recipe.shape)
    codes, scales = recipe.codes.open(), _open_grid(recipe.scales)
    if recipe.levels is not None:
        codes = PackedRows(codes, recipe.levels, width)
    zero_points = _open_grid(recipe.zero_points) if recipe.zero_points else None
    if zero_points and zero_points.dtype == "int32" and recipe.levels is not None:
        zero_points = PackedColumns(zero_points, recipe.levels, rows)
    biases = recipe.biases.open() if recipe.biases else None
    divisor = float(recipe.global_scale.to_array().item()) if recipe.global_scale else None
    return _DecodedMatrix(recipe, _Parts(codes, scales, zero_points, biases), divisor)


def _open_grid(tensor: StoredTensor) -> Matrix:
    """A tensor with a number for each block. A flat one has a number for each row."""
    if len(tensor.shape) > 1:
        return tensor.open()
    if tensor.open_bytes:
        return dense_matrix(tensor.open_bytes(), (prod(tensor.shape), 1), tensor.dtype)
    return _Column(tensor)


class _Column(Matrix):
    def __init__(self, flat: StoredTensor) -> None:
        self._values = flat.to_array().reshape(-1, 1)
        self.shape, self.dtype = (prod(flat.shape), 1), flat.dtype

    def rows(self, ids: Ids) -> Values:
        return self._values[ids]


class _Parts(NamedTuple):
    codes: Matrix
    scales: Matrix
    zero_points: Matrix | None
    biases: Matrix | None


class _DecodedMatrix(Matrix):
    def __init__(self, recipe: Recipe, parts: _Parts, global_scale: float | None) -> None:
        self._recipe, self._parts, self._global_scale = recipe, parts, global_scale
        self.shape, self.dtype = parts.codes.shape, recipe.dtype
        self._block_rows, self._block_columns = recipe.block or self.shape

    def rows(self, ids: Ids) -> Values:
        blocks = ids // self._block_rows
        return self._decoded(self._parts.codes.rows(ids), lambda grid: grid.rows(blocks))

    def read(self, start: int, stop: int) -> Values:
        if self._block_rows > 1:
            return super().read(start, stop)
        return self._decoded(self._parts.codes.read(start, stop), lambda g: g.read(start, stop))

    def for_scanning(self) -> Matrix:
        parts = _Parts._make(part and part.for_scanning() for part in self._parts)
        return _DecodedMatrix(self._recipe, parts, self._global_scale)

    def _decoded(self, values: Values, read: Callable[[Matrix], Values]) -> Values:
        """`values` starts as the codes. `read` gives the matching rows of the scales or biases."""
        _, scale_grid, zero_points, biases = self._parts
        scales = read(scale_grid)
        if self._recipe.scale_levels is not None:
            scales = np.take(self._recipe.scale_levels, scales.astype(np.uint8))
        with np.errstate(all="ignore"):
            if self._global_scale is not None:
                scales = scales / np.float32(self._global_scale)
            if zero_points:
                values -= self._for_each_value(read(zero_points))
            values *= self._for_each_value(scales)
            values = self._rounded(values)
            if biases:
                values += self._for_each_value(read(biases))
                values = self._rounded(values)
        return values

    def _for_each_value(self, by_block: Values) -> Values:
        if by_block.shape[1] == 1:
            return by_block
        return np.repeat(by_block, self._block_columns, axis=1)[:, : self.shape[1]]

    def _rounded(self, values: Values) -> Values:
        dtype = self._recipe.computing_dtype
        return dtypes.decode(dtypes.encode(values, dtype), dtype)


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
