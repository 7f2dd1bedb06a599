"""Decode the rows of a quantised weight: (code - zero point) x scale + bias."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import StoredTensor, matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix
from embcli.formats.quantised.packing import PackedColumns, PackedRows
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
