"""Tensors and numpy arrays in a checkpoint's pickle, as records that are read by position."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NoReturn

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted, to_bytes
from embcli.core.matrix import Matrix
from embcli.core.options import OpenOptions
from embcli.formats.arrays.npy import ArrayHeader, array_tensor
from embcli.formats.arrays.strided import StridedLayout, tensor_matrix
from embcli.formats.torch.pickles import Global, Instance
from embcli.storage.blob import Blob, MemoryBlob

# The classes such as torch.FloatStorage, each with its dtype and the bytes of one value.
_STORAGES = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Untyped": ("uint8", 1),
    "Bool": ("bool", 1),
    "ComplexDouble": ("complex128", 16),
    "ComplexFloat": ("complex64", 8),
    "QInt32": ("qint32", 4),
    "QInt8": ("qint8", 1),
    "QUInt8": ("quint8", 1),
    "QUInt4x2": ("quint4x2", 1),
    "QUInt2x4": ("quint2x4", 1),
}
# Each function that rebuilds a plain tensor, with the place of its flags among the arguments.
_FLAGS_PLACE = {"_rebuild_tensor": 4, "_rebuild_tensor_v2": 6, "_rebuild_tensor_v3": 7}
_WRAPPERS = (
    "_rebuild_parameter",
    "_rebuild_parameter_with_state",
    "_rebuild_device_tensor_from_cpu_tensor",
    "_rebuild_device_tensor_from_numpy",
)
_MOST_WRAPPERS = 8
_LONGEST_KEY = 255


@dataclass(frozen=True)
class Storage:
    """A torch storage: values kept outside the pickle. Several tensors may share one."""

    key: str
    dtype: str
    count: int
    item_bytes: int
    first: int = 0  # where a view starts in it, in files from before torch 0.4

    @classmethod
    def parse(cls, reference: tuple[Any, ...]) -> "Storage":
        """Raises LookupError, TypeError or ValueError for a reference that makes no sense."""
        _, class_, key, _, count, *view = reference
        if not isinstance(class_, Global) or not isinstance(key, str) or len(key) > _LONGEST_KEY:
            raise TypeError
        dtype, item_bytes = _STORAGES[class_.name.rpartition(".")[2].removesuffix("Storage")]
        count, first = checked_sizes((count, view[0][1] if view and view[0] else 0))
        return cls(key, dtype, count, item_bytes, first)

    @property
    def size(self) -> int:
        return self.count * self.item_bytes


@dataclass(frozen=True)
class TensorReader:
    source: str
    bytes_of: Callable[[Storage], Blob]
    big_endian: bool
    options: OpenOptions

    def tensor(self, name: str, value: Instance) -> StoredTensor | None:
        """The tensor that a pickled object stands for, if it stands for one."""
        where = f"{quoted(name)} in {self.source}"
        try:
            return self._tensor(where, _unwrapped(value))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise damaged(where, "its shape or storage makes no sense") from None

    def _tensor(self, where: str, value: Instance) -> StoredTensor | None:
        if array := numpy_array(value):
            header, data = array
            if header.kind not in "fiub":
                return None
            return array_tensor(header, lambda: MemoryBlob(data(), where), where, self.options)
        function, args = value.name.removeprefix("torch._utils."), value.args
        if function in _FLAGS_PLACE:
            return self._plain(where, function, args)
        if function == "_rebuild_qtensor":
            return _unreadable(where, args[2], args[0].dtype, "is quantised", "dequantize()")
        if function == "_rebuild_sparse_tensor":
            # COO saves indices, values and size. CSR, CSC, BSR and BSC save two kinds of index.
            size = args[1][3 if _is_tensor(args[1][2]) else 2]
            return _unreadable(where, size, "sparse", "is sparse", "to_dense()")
        if function == "_rebuild_meta_tensor_no_storage":
            return _unreadable(where, args[1], "meta", "is a meta tensor, with no values", None)
        return None

    def _plain(self, where: str, function: str, args: tuple[Any, ...]) -> StoredTensor:
        storage, (offset,), shape, strides = (
            args[0],
            checked_sizes(args[1:2]),
            *map(checked_sizes, args[2:4]),
        )
        if isinstance(storage, Instance):  # `pickle.dump` nests a whole torch file here.
            return _unreadable(where, shape, "pickled", "was saved without torch.save", "numpy()")
        if not isinstance(storage, Storage) or len(shape) != len(strides):
            raise TypeError
        dtype = args[6].name.removeprefix("torch.") if function.endswith("v3") else storage.dtype
        if not dtype.isidentifier():
            raise ValueError
        if any(flags and flags.get("neg") for flags in args[_FLAGS_PLACE[function] :][:1]):
            return _unreadable(where, shape, dtype, "is a negated view", "resolve_neg()")
        layout = StridedLayout(dtype, shape, strides, self.big_endian)
        item_bytes = (
            dtypes.STORAGE[dtype].itemsize if dtype in dtypes.STORAGE else storage.item_bytes
        )
        start, size = (storage.first + offset) * item_bytes, layout.span * item_bytes
        if size and start + size > storage.size:
            raise ValueError

        def open_bytes() -> Blob:
            return self.bytes_of(storage).part(start if size else 0, size)

        def open_matrix() -> Matrix:
            dtypes.storage_type(dtype, where)
            return tensor_matrix(open_bytes(), layout, self.options.no_cache)

        is_contiguous = layout.is_row_major and not self.big_endian
        stored_bytes = prod(shape) * item_bytes
        return StoredTensor(
            shape, dtype, stored_bytes, open_matrix, open_bytes if is_contiguous else None
        )


def scalar(value: Any) -> Any:
    """A pickled numpy integer or string as Python's own. Any other value as it is."""
    if not isinstance(value, Instance) or not value.name.endswith("multiarray.scalar"):
        return value
    # It has the parts of an array with no axes.
    whole = Instance("numpy.ndarray", (), (1, (), *value.args[:1], False, *value.args[1:]))
    if not (array := numpy_array(whole)) or len(data := array[1]()) != array[0].item_bytes:
        return value
    order = array[0].descr[0]
    if array[0].kind == "U":
        return data.decode("utf-32-be" if order == ">" else "utf-32-le", "replace")
    if array[0].kind in "iu":
        return int.from_bytes(
            data, "big" if order == ">" else "little", signed=array[0].kind == "i"
        )
    is_float = array[0].descr[1:] in ("f2", "f4", "f8")
    return np.frombuffer(data, array[0].descr).item() if is_float else value


def numpy_array(value: Instance) -> tuple[ArrayHeader, Callable[[], bytes]] | None:
    """The description and the bytes of a pickled numpy array of numbers or strings."""
    if not value.name.startswith("numpy."):
        return None
    try:
        if value.name.endswith("._frombuffer"):
            data, dtype, shape, order = value.args
            column_major = order == "F"
        else:
            _, shape, dtype, column_major, data = value.state
        descr, shape = dtype.state[1][:1] + dtype.args[0][:11], checked_sizes(shape)
        # Protocol 2 has no bytes, so it holds a call that encodes a string.
        encoded = isinstance(data, Instance) and data.name == "_codecs.encode"
        data = data.args[0] if encoded else data
        if not re.fullmatch("[<>|][fiubSU][0-9]{1,9}", descr) or not isinstance(data, str | bytes):
            return None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None

    def raw() -> bytes:
        if isinstance(data, bytes):
            return data
        return data.encode("latin-1", "ignore") if encoded else to_bytes(data)

    return ArrayHeader(descr, shape, column_major is True), raw


def _unwrapped(value: Instance) -> Instance:
    """The tensor inside a Parameter or a subclass of Tensor."""
    for _ in range(_MOST_WRAPPERS):
        if value.name == "torch._tensor._rebuild_from_type_v2":
            value = Instance(value.args[0].name, value.args[2])
        elif value.name.removeprefix("torch._utils.") in _WRAPPERS:
            value = value.args[0]
        else:
            return value
    raise ValueError


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Instance) and value.name != "torch.Size"


def checked_sizes(values: Any) -> tuple[int, ...]:
    """A pickled shape or offset. Raises TypeError or ValueError if it makes no sense."""
    if isinstance(values, Instance) and values.name == "torch.Size":
        values = values.args[0]
    if len(values) > 64 or not all(type(size) is int and 0 <= size < 1 << 62 for size in values):
        raise ValueError
    return tuple(values)


def _unreadable(where: str, shape: Any, dtype: str, fault: str, method: str | None) -> StoredTensor:
    def refuse() -> NoReturn:
        hint = f"Save its .{method} instead." if method else "Save the model once it has weights."
        raise EmbcliError(f"{where} {fault}, which embcli cannot read", hint)

    return StoredTensor(checked_sizes(shape), dtype, 0, refuse)
