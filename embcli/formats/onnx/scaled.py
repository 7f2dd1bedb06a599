"""A quantised ONNX table, as the values that the model computes with."""

from copy import copy
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix
from embcli.formats.onnx.graph import Tensor
from embcli.formats.onnx.lookups import Scaling
from embcli.formats.onnx.values import TensorStore, dtype_of


def scaled_shape(tensor: Tensor, scaling: Scaling) -> tuple[int, int]:
    rows, width = tensor.shape
    return rows, width * 8 // (_packed_bits(tensor, scaling) or 8)


def scaled_dtype(tensor: Tensor, scaling: Scaling) -> str:
    """Named as in torch, where `qint8` is an int8 with a scale."""
    bits = _packed_bits(tensor, scaling)
    return f"quint{bits}" if bits else f"q{dtype_of(tensor)}"


def not_decodable(store: TensorStore, tensor: Tensor) -> EmbcliError:
    return EmbcliError(
        f"{store.describe(tensor)} is quantised: it holds {dtype_of(tensor)} codes, which the "
        "graph turns into values in a way that embcli does not decode",
        "Open the unquantised model, which is usually called model.onnx.",
    )


def scaled_matrix(store: TensorStore, tensor: Tensor, scaling: Scaling) -> Matrix:
    bits, shape = _packed_bits(tensor, scaling), scaled_shape(tensor, scaling)
    codes, scale, zero_point = store.codes(tensor, bits), scaling.scale, scaling.zero_point
    if not codes or not scale or not (steps := _steps(shape, scale.shape, scaling)):
        raise not_decodable(store, tensor)
    if len(scale.shape) == 1 and steps[0] == 1 and scale.shape[0] == shape[0]:
        scale, zero_point = _as_column(scale), zero_point and _as_column(zero_point)
    scales = _Factors(store.matrix(scale), steps)
    zeros: _Factors | int = 1 << bits - 1 if bits else 0
    if zero_point:
        stored = store.codes(zero_point, bits)
        # Packed zero points may end in a spare half byte.
        rows, width = scales.stored.shape
        if not stored or stored.shape[0] != rows or not 0 <= stored.shape[1] - width < 4:
            raise not_decodable(store, tensor)
        zeros = scales._replace(stored=stored)
    return _ScaledMatrix(codes, scaled_dtype(tensor, scaling), scales, zeros)


def _as_column(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=(prod(tensor.shape), 1))


def _packed_bits(tensor: Tensor, scaling: Scaling) -> int | None:
    is_packed = dtype_of(tensor) == "uint8" and scaling.packed_bits in (2, 4, 8)
    return scaling.packed_bits if is_packed else None


def _steps(
    shape: tuple[int, int], scale_shape: tuple[int, ...], scaling: Scaling
) -> tuple[int, int] | None:
    """How many rows and how many columns share a scale. None if the scales do not fit."""
    if scale_shape in ((), (1,)):
        return shape
    if not -2 <= scaling.axis < 2 or scaling.block < 0:
        return None
    axis = scaling.axis % 2
    if not scaling.block:
        steps = (shape[0], 1) if axis else (1, shape[1])
        return steps if scale_shape == (shape[axis],) else None
    steps = (1, scaling.block) if axis else (scaling.block, 1)
    blocks = tuple(-(-size // step) for size, step in zip(shape, steps, strict=True))
    return steps if scale_shape == blocks else None


class _Factors(NamedTuple):
    """Scales or zero points, each for `steps` rows and columns of the table."""

    stored: Matrix
    steps: tuple[int, int]

    def for_rows(self, ids: Ids, width: int) -> Values:
        rows, columns = ids // self.steps[0], np.arange(width) // self.steps[1]
        if self.stored.shape[0] == 1:
            return self.stored.read(0, 1)[:, columns]
        return self.stored.rows(rows)[:, columns]


class _ScaledMatrix(Matrix):
    def __init__(self, codes: Matrix, dtype: str, scales: _Factors, zeros: _Factors | int) -> None:
        self._codes, self._scales, self._zeros = codes, scales, zeros
        self.shape, self.dtype = codes.shape, dtype

    def rows(self, ids: Ids) -> Values:
        return self._scaled(self._codes.rows(ids), ids)

    def read(self, start: int, stop: int) -> Values:
        return self._scaled(self._codes.read(start, stop), np.arange(start, stop, dtype=np.int64))

    def for_scanning(self) -> Matrix:
        scanning = copy(self)
        scanning._codes = self._codes.for_scanning()
        return scanning

    def _scaled(self, codes: Values, ids: Ids) -> Values:
        width, zeros, scale_type = self.shape[1], self._zeros, self._scales.stored.dtype
        with np.errstate(all="ignore"):
            centred = codes - (zeros if isinstance(zeros, int) else zeros.for_rows(ids, width))
            values = (centred * self._scales.for_rows(ids, width)).astype(np.float32, copy=False)
        # The model's values have the type of the scale.
        if scale_type in ("float16", "bfloat16"):
            return dtypes.decode(dtypes.encode(values, scale_type), scale_type)
        return values
