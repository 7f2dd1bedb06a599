"""numpy arrays and torch tensors as tables, read where they are and never copied whole."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.contents import StoredTensor, matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix

if TYPE_CHECKING:
    import torch


class MemoryMatrix(Matrix):
    """`stored` is in the type that `dtypes.STORAGE` gives: bfloat16 as 16-bit integers."""

    def __init__(self, stored: NDArray[Any], dtype: str) -> None:
        self._stored, self.dtype = stored.reshape(matrix_shape(stored.shape)), dtype
        self.shape, self._stored_as = matrix_shape(stored.shape), dtype

    def rows(self, ids: Ids) -> Values:
        return dtypes.decode(self._stored[ids], self._stored_as)

    def read(self, start: int, stop: int) -> Values:
        return dtypes.decode(self._stored[start:stop].copy(), self._stored_as)

    def stored_integers(self, ids: Ids) -> NDArray[Any]:
        return self._stored[ids]


class _DeviceMatrix(Matrix):
    """A tensor that is not in main memory. Only the rows that are asked for are copied over."""

    def __init__(self, tensor: torch.Tensor, dtype: str) -> None:
        self.shape, self.dtype = matrix_shape(tuple(tensor.shape)), dtype
        self._tensor = tensor.reshape(self.shape)

    def rows(self, ids: Ids) -> Values:
        import torch

        wanted = self._tensor[torch.from_numpy(ids.copy()).to(self._tensor.device)]
        return dtypes.decode(_stored_bits(wanted.cpu(), self.dtype), self.dtype)


def of_array(array: NDArray[Any], name: str) -> StoredTensor:
    if np.ma.is_masked(array):
        raise EmbcliError(f"{name} has masked values", "Pass its .filled() instead.")
    plain, dtype = np.asarray(array), array.dtype.name
    stored_as = dtypes.storage_type(dtype, name)
    # The ml_dtypes package gives numpy bfloat16 and float8 types, decoded here from their bits.
    stored = plain if stored_as.name == dtype else plain.view(stored_as)
    return StoredTensor(plain.shape, dtype, plain.nbytes, lambda: MemoryMatrix(stored, dtype))


def of_tensor(tensor: torch.Tensor, name: str) -> StoredTensor:
    shape, dtype = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")

    def open_matrix() -> Matrix:
        _require_plain(tensor, name)
        dtypes.storage_type(dtype, name)
        if tensor.device.type == "cpu":
            return MemoryMatrix(_stored_bits(tensor, dtype), dtype)
        return _DeviceMatrix(tensor.detach(), dtype)

    return StoredTensor(shape, dtype, prod(shape) * tensor.element_size(), open_matrix)


def _stored_bits(tensor: torch.Tensor, dtype: str) -> NDArray[Any]:
    import torch

    stored_as = getattr(torch, dtypes.STORAGE[dtype].name)
    return tensor.detach().resolve_neg().view(stored_as).numpy()


def _require_plain(tensor: torch.Tensor, name: str) -> None:
    import torch

    if tensor.is_meta:
        raise EmbcliError(f"{name} is on the meta device, and has no values", "Load its weights.")
    if tensor.is_quantized:
        raise EmbcliError(f"{name} is quantised", "Pass its .dequantize() instead.")
    if tensor.layout != torch.strided:
        raise EmbcliError(f"{name} is sparse", "Pass its .to_dense() instead.")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise EmbcliError(
            f"{name} is a {type(tensor).__name__}, which does not hold its values as a "
            "plain tensor",
            "Pass its .full_tensor() if it is sharded, or its .dequantize() if it is quantised.",
        )
