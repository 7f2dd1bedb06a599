"""An ONNX tensor after its casts and its quantisation: the values that the model computes with."""

import re
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple, get_args

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.matrix import Matrix
from embcli.formats.onnx.graph import Tensor
from embcli.formats.onnx.lookups import Cast, Scaling, Weights
from embcli.formats.onnx.values import TensorStore, dtype_of, stored_size, type_name

_FLOATS = get_args(dtypes.CastName)
_CODES = r"u?int[248]|float[48]\w+"


def stored_tensor(
    store: TensorStore, weights: Weights, is_table: bool, no_cache: bool
) -> StoredTensor:
    tensor, shape, dtype = weights.tensor, weights.shape, dtype_of(weights.tensor)
    size = stored_size(tensor)
    holds_codes = (len(shape) > 1 and re.fullmatch(_CODES, dtype)) or (is_table and "int" in dtype)
    if weights == Weights(tensor) and not holds_codes:
        in_place = partial(store.stored_bytes, tensor) if size and not tensor.packed else None
        return StoredTensor(shape, dtype, size, partial(store.matrix, tensor), in_place)
    for step in weights.steps:
        if isinstance(step, Cast):
            # A wider type changes no value.
            target = type_name(step.type_code)
            dtype = dtype if target in ("float32", "float64") and dtype != "float64" else target
            continue
        size += sum(map(stored_size, filter(None, (step.scale, step.zero_point))))
        if step.direction == "quantise":
            dtype = _code_type(step)
        elif (bits := _packed_bits(tensor, step)) and len(shape) == 2:
            shape, dtype = (shape[0], shape[1] * 8 // bits), f"quint{bits}"
        else:
            dtype = f"q{dtype}"  # as in torch, where `qint8` is an int8 with a scale
    return StoredTensor(shape, dtype, size, partial(_open, store, weights, dtype, no_cache))


def _open(store: TensorStore, weights: Weights, shown_type: str, no_cache: bool) -> Matrix:
    tensor, dtype = weights.tensor, dtype_of(weights.tensor)
    if weights.unknown_operator:
        if dtype not in _FLOATS:
            raise _not_decodable(store, tensor)
        raise _not_computable(store, tensor, weights.unknown_operator)
    matrix = _stored_matrix(store, weights, no_cache)
    for step in weights.steps:
        if isinstance(step, Cast):
            target = type_name(step.type_code)
            if target != dtype and not {dtype, target} <= set(_FLOATS):
                if dtype not in _FLOATS:
                    raise _not_decodable(store, tensor)
                raise _not_computable(store, tensor, f"a cast to {target}")
            matrix, dtype = matrix if target == dtype else _Step(matrix, target), target
            continue
        if step.direction == "quantise" and not re.fullmatch(r"u?int\d+", _code_type(step)):
            raise _not_computable(store, tensor, f"quantisation to {_code_type(step)}")
        matrix = _scaled(store, tensor, matrix, step)
        dtype = matrix.dtype
    if dtype not in _FLOATS:
        raise _not_decodable(store, tensor)
    matrix.dtype = shown_type
    return matrix


def _stored_matrix(store: TensorStore, weights: Weights, no_cache: bool) -> Matrix:
    from embcli.formats.arrays.strided import StridedLayout, tensor_matrix

    tensor, dtype = weights.tensor, dtype_of(weights.tensor)
    if weights.is_transposed and dtype in dtypes.STORAGE:
        layout = StridedLayout(dtype, weights.shape, (1, weights.shape[0]))
        return tensor_matrix(store.stored_bytes(tensor), layout, no_cache)
    if not weights.scalings and dtype not in _FLOATS:
        raise _not_decodable(store, tensor)
    bits = _packed_bits(tensor, weights.scalings[0]) if weights.scalings else None
    if weights.is_transposed or not (codes := store.codes(tensor, bits)):
        raise _not_decodable(store, tensor)
    return codes


def _not_decodable(store: TensorStore, tensor: Tensor) -> EmbcliError:
    is_float = dtype_of(tensor) in _FLOATS
    codes = "the graph makes codes of it" if is_float else f"it holds {dtype_of(tensor)} codes"
    return EmbcliError(
        f"{store.describe(tensor)} is quantised: {codes}, which the graph turns into values in a "
        "way that embcli does not decode",
        "Open the unquantised model, which is usually called model.onnx.",
    )


def _not_computable(store: TensorStore, tensor: Tensor, operator: str) -> EmbcliError:
    return EmbcliError(
        f"{store.describe(tensor)} is not what the model looks up: the graph first changes it "
        f"with {visible(operator[:100])}, which embcli does not compute",
        "Export the model with constant folding, or open the model that it was exported from.",
    )


def _code_type(scaling: Scaling) -> str:
    if scaling.zero_point:
        return dtype_of(scaling.zero_point)
    return type_name(scaling.output_type) if scaling.output_type else "uint8"


def _scaled(store: TensorStore, tensor: Tensor, inner: Matrix, scaling: Scaling) -> Matrix:
    bits, shape = _packed_bits(tensor, scaling), inner.shape
    scale, zero_point = scaling.scale, scaling.zero_point
    if not scale or not (steps := _steps(shape, scale.shape, scaling)):
        raise _not_decodable(store, tensor)
    if len(scale.shape) == 1 and steps[0] == 1 and scale.shape[0] == shape[0]:
        scale, zero_point = _as_column(scale), zero_point and _as_column(zero_point)
    scales = _Factors(store.matrix(scale), steps)
    zeros: _Factors | int = 1 << bits - 1 if bits else 0
    if zero_point:
        stored = store.codes(zero_point, bits)
        # Packed zero points may end in a spare half byte.
        rows, width = scales.stored.shape
        if not stored or stored.shape[0] != rows or not 0 <= stored.shape[1] - width < 4:
            raise _not_decodable(store, tensor)
        zeros = scales._replace(stored=stored)
    if scaling.direction == "quantise":
        return _Quantised(inner, _code_type(scaling), scales, zeros)
    dtype = type_name(scaling.output_type) if scaling.output_type else dtype_of(scale)
    return _Dequantised(inner, dtype if dtype in _FLOATS else "float32", scales, zeros)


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


class _Step(Matrix):
    """Another matrix after one operator. This class itself is a cast."""

    def __init__(self, inner: Matrix, dtype: str) -> None:
        self._inner, self._output_type = inner, dtype
        self.shape, self.dtype = inner.shape, dtype

    def rows(self, ids: Ids) -> Values:
        return self._output(self._inner.rows(ids), ids)

    def read(self, start: int, stop: int) -> Values:
        return self._output(self._inner.read(start, stop), np.arange(start, stop, dtype=np.int64))

    def for_scanning(self) -> Matrix:
        scanning = copy(self)
        scanning._inner = self._inner.for_scanning()
        return scanning

    def _output(self, values: Values, ids: Ids) -> Values:
        rounded = dtypes.rounded(values, self._output_type)
        return rounded.astype(dtypes.value_type(self.dtype), copy=False)


class _Scaled(_Step):
    def __init__(self, inner: Matrix, dtype: str, scales: _Factors, zeros: _Factors | int) -> None:
        super().__init__(inner, dtype)
        self._scales, self._zeros = scales, zeros

    def _factors(self, ids: Ids) -> tuple[Values, Values | int]:
        width, zeros = self.shape[1], self._zeros
        scales = self._scales.for_rows(ids, width)
        return scales, zeros if isinstance(zeros, int) else zeros.for_rows(ids, width)


class _Dequantised(_Scaled):
    def _output(self, values: Values, ids: Ids) -> Values:
        scales, zeros = self._factors(ids)
        with np.errstate(all="ignore"):
            return super()._output((values - zeros) * scales, ids)


class _Quantised(_Scaled):
    def _output(self, values: Values, ids: Ids) -> Values:
        scales, zeros = self._factors(ids)
        count = 1 << int(self._output_type.partition("int")[2])
        least = 0 if self._output_type.startswith("u") else -count // 2
        scale_type = dtypes.computing_dtype(self._scales.stored.dtype)
        with np.errstate(all="ignore"):
            codes = np.rint(dtypes.rounded(values / scales, scale_type)) + zeros
        return np.asarray(np.clip(codes, least, least + count - 1))
