"""List the arrays of an HDF5 file. h5py reads only its headers, and values are read by position."""

import struct
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError, damaged, require_extra
from embcli.core.escapes import from_bytes, quoted
from embcli.storage.blob import Blob

# What h5py raises for a damaged file.
_FAULTS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, MemoryError)
_HEAP_ENTRY = struct.Struct("<H6xQ")  # its number and its size; the heap's header is as long
_SAVE_AGAIN = "Keras never writes that. If you trust the file, load it in Keras and save it again."


class Array(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: str
    big_endian: bool
    offset: int | None  # None where it is compressed, in chunks, or was never written
    size: int
    group_name: str | None  # the `name` attribute of its group


class Hdf5Listing(NamedTuple):
    arrays: list[Array]
    attributes: set[str]  # those of the root group
    model_config: str | None


class _CheckedHeaps(Blob):
    """Checks each heap of strings as HDF5 comes to it, because a damaged one makes HDF5 hang."""

    def __init__(self, file: Blob) -> None:
        self._file, self.name, self.size = file, file.name, file.size

    def fill(self, buffer: memoryview, offset: int) -> None:
        self._file.fill(buffer, offset)
        if bytes(buffer[:4]) == b"GCOL":
            size = _HEAP_ENTRY.unpack(self._file.read(offset, _HEAP_ENTRY.size))[1]
            limits.HEADER_BYTES.check(size, self.name)
            self._check(self._file.read(offset, size))

    def _check(self, heap: bytes) -> None:
        position = _HEAP_ENTRY.size
        while position + _HEAP_ENTRY.size <= len(heap):
            number, size = _HEAP_ENTRY.unpack_from(heap, position)
            # Entry 0 is the free space, whose size includes its header.
            position += _HEAP_ENTRY.size + size + -size % 8 if number else size
            if not (number or size) or position > len(heap):
                raise damaged(self.name, "its strings cannot be read")


def list_file(file: Blob, skipped: tuple[str, ...]) -> Hdf5Listing:
    """`skipped` names groups that are not looked into."""
    h5py = require_extra("h5py", "keras", f"reading {file.name}")
    try:
        # Unbuffered, because the headers lie scattered among the values.
        with h5py.File(_CheckedHeaps(file).stream().detach(), "r") as root:
            arrays = list(_arrays(h5py, root, skipped, file.name))
            return Hdf5Listing(arrays, set(root.attrs), _text_attribute(root, "model_config"))
    except _FAULTS as error:
        raise damaged(file.name, f"h5py says {quoted(str(error), 200)}") from None


def require_plain(array: Array, name: str) -> int:
    """The offset of an array's values."""
    if array.offset is None and array.size:
        raise EmbcliError(
            f"{quoted(array.path, 200)} in {name} is compressed, split into chunks or unwritten",
            _SAVE_AGAIN,
        )
    return array.offset or 0


def _arrays(h5py: Any, root: Any, skipped: tuple[str, ...], name: str) -> Iterator[Array]:
    waiting, seen, links = [("", root)], {root.id}, 0
    while waiting:
        prefix, group = waiting.pop()
        limits.TOKEN_BYTES.check(len(prefix), f"a path in {name}")
        groups, group_name = [], _text_attribute(group, "name")
        for key in group:
            links += 1
            limits.TENSORS.check(links, name)
            path, link = f"{prefix}{key}", group.get(key, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise _leads_outside(path, name)
            # A soft link repeats what a hard link reaches, or goes on to an external link.
            if not isinstance(link, h5py.HardLink) or key in skipped:
                continue
            member = group[key]
            if isinstance(member, h5py.Dataset):
                if member.external or member.is_virtual:
                    raise _leads_outside(path, name)
                yield from _numbers(member, path, group_name)
            elif isinstance(member, h5py.Group) and member.id not in seen:
                seen.add(member.id)
                groups.append((f"{path}/", member))
        waiting += reversed(groups)


def _numbers(dataset: Any, path: str, group_name: str | None) -> Iterator[Array]:
    """The dataset, unless it holds strings or records."""
    stored, shape = dataset.dtype, dataset.shape
    if stored.kind == "V" and _text_attribute(dataset, "dtype") == "bfloat16":
        dtype = "bfloat16"
    elif stored.kind in "fiub":
        dtype = stored.name
    else:
        return
    if shape is not None:
        offset, size = dataset.id.get_offset(), prod(shape) * stored.itemsize
        # On Windows, some versions of Keras put backslashes in a group's name.
        path = path.replace("\\", "/")
        yield Array(path, shape, dtype, stored.byteorder == ">", offset, size, group_name)


def _text_attribute(member: Any, name: str) -> str | None:
    if name not in member.attrs or member.attrs.get_id(name).shape != ():
        return None
    value = member.attrs[name]
    if isinstance(value, bytes):
        return from_bytes(value)
    return value if isinstance(value, str) else None


def _leads_outside(path: str, name: str) -> EmbcliError:
    return EmbcliError(
        f"{quoted(path, 200)} in {name} is kept in another file, which embcli will not open",
        _SAVE_AGAIN,
    )
