"""The folder that a merged model would be. Its weights are computed as they are read.

The rest of `edit` takes it for any other model, so a merge combines with every other step.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from embcli.commands.edit.model_files import OTHER_TOKENIZER_FILES
from embcli.core import dtypes
from embcli.core.contents import StoredTensor, matrix_shape
from embcli.core.matrix import CastMatrix, Matrix, block_rows
from embcli.core.threads import ordered_map
from embcli.formats.safetensors.safetensors_file import OutgoingTensor, file_chunks
from embcli.sources.adapters import reader
from embcli.sources.folders import Folder
from embcli.sources.models import vocab_files
from embcli.sources.models.model import CONFIG
from embcli.sources.models.model_vocab import has_vocabulary
from embcli.storage.blob import Blob, MemoryBlob

# These describe the adapter or its training, and not the merged model.
_ADAPTER_ONLY = (reader.CONFIG, *reader.WEIGHTS, CONFIG, "README.md", "trainer_state.json")
_TOKENIZER = f"{reader.TOKENIZER_FILES}|{OTHER_TOKENIZER_FILES}|additional_chat_templates"
# Handing work to a thread costs about as much as a small block, so a task is several blocks.
_BLOCKS_PER_TASK = 4


class MergedFolder(Folder):
    """The `made` files, then the adapter's, then the base's that neither replaces."""

    def __init__(
        self, adapter: Folder, base: Folder, made: Mapping[str, Blob], replaced: Collection[str]
    ) -> None:
        """`replaced` are the base's files of weights."""
        self.name, self.adapter, self.base, self.made = adapter.name, adapter, base, made
        self._replaced = replaced

    @cached_property
    def names(self) -> Collection[str]:
        return sorted({*self.made, *filter(self._holder, {*self.adapter.names, *self.base.names})})

    @cached_property
    def subfolder_names(self) -> Collection[str]:
        names = {*self.adapter.subfolder_names, *self.base.subfolder_names}
        return sorted(filter(self._holder, names))

    @property
    def left_out(self) -> set[str]:
        """What the adapter's folder and the base's hold that is not here."""
        files = {*self.adapter.names, *self.base.names} - {*self.names, *self._replaced}
        folders = {*self.adapter.subfolder_names, *self.base.subfolder_names}
        return files | {f"{name}/" for name in folders.difference(self.subfolder_names)}

    @property
    def own_name(self) -> str:
        return self.adapter.own_name

    @property
    def has_listing(self) -> bool:
        return self.adapter.has_listing and self.base.has_listing

    @property
    def doubts(self) -> Collection[str]:
        return [*self.adapter.doubts, *self.base.doubts]

    def subfolder(self, name: str) -> Folder:
        return (self._holder(name) or self.base).subfolder(name)

    def parent(self) -> None:
        return None

    def has(self, name: str) -> bool:
        holder = self._holder(name)
        return name in self.made or (holder is not None and holder.has(name))

    def can_read(self, name: str) -> bool:
        holder = self._holder(name)
        return name in self.made or (holder is not None and holder.can_read(name))

    def _open(self, name: str) -> Blob:
        return self.made.get(name) or (self._holder(name) or self.base).open(name)

    def open_whole(self, name: str) -> Blob:
        return self.made.get(name) or (self._holder(name) or self.base).open_whole(name)

    def path_of(self, name: str) -> str:
        return (self._holder(name) or self.base).path_of(name)

    def _holder(self, path: str) -> Folder | None:
        """The folder that gives this file or subfolder to the merged model."""
        name = path.partition("/")[0]
        if name in self._replaced:
            return None
        if name not in _ADAPTER_ONLY and _gives(self.adapter, name):
            return self.adapter
        is_of_tokenizer = name in (*vocab_files.NAMES, vocab_files.MERGES)
        if (is_of_tokenizer or re.fullmatch(_TOKENIZER, name)) and has_vocabulary(self.adapter):
            return None
        is_of_adapter = name in (reader.CONFIG, *reader.WEIGHTS)
        return self.base if not is_of_adapter and _gives(self.base, name) else None


def _gives(folder: Folder, name: str) -> bool:
    if name in folder.subfolder_names:
        return not folder.subfolder(name).has(reader.CONFIG)  # another adapter, or a checkpoint
    return name in folder.names


class ComputedBytes(Blob):
    """A tensor's values, as the bytes of `dtype`."""

    def __init__(
        self, open_matrix: Callable[[], Matrix], shape: tuple[int, ...], dtype: str, name: str
    ) -> None:
        self._open_matrix, self._shape, self._dtype, self.name = open_matrix, shape, dtype, name
        self._rows, self._width = matrix_shape(shape)
        self._row_bytes = self._width * dtypes.STORAGE[dtype].itemsize
        self.size = self._rows * self._row_bytes

    def fill(self, buffer: memoryview, offset: int) -> None:
        first, skipped = divmod(offset, self._row_bytes)
        stop = -(-(offset + len(buffer)) // self._row_bytes)
        buffer[:] = self._encoded(self._matrix, first, stop)[skipped : skipped + len(buffer)]

    def for_scanning(self) -> Blob:
        # A copy, so that what it opens is freed with it, and memory stays flat.
        return ComputedBytes(
            lambda: self._open_matrix().for_scanning(), self._shape, self._dtype, self.name
        )

    def in_order(self) -> Iterator[memoryview]:
        """All of it, computed on every core."""
        matrix, step = self._matrix, block_rows(self._width)

        def task(first: int) -> list[memoryview]:
            starts = range(first, min(first + step * _BLOCKS_PER_TASK, self._rows), step)
            return [self._encoded(matrix, at, min(at + step, self._rows)) for at in starts]

        for blocks in ordered_map(task, range(0, self._rows, step * _BLOCKS_PER_TASK)):
            yield from blocks

    @cached_property
    def _matrix(self) -> Matrix:
        return self._open_matrix()

    def _encoded(self, matrix: Matrix, start: int, stop: int) -> memoryview:
        values = matrix.read(start, stop)
        if self._dtype == "float16" and np.abs(values).max() > np.finfo(np.float16).max:
            CastMatrix(matrix, self._dtype).cast(values)  # It refuses what would overflow.
        return dtypes.encode(values, self._dtype).reshape(-1).view(np.uint8).data


class VirtualSafetensors(Blob):
    """A safetensors file whose tensors lie elsewhere. Each tensor has a type to be stored in."""

    def __init__(
        self,
        name: str,
        tensors: Mapping[str, tuple[StoredTensor, str]],
        metadata: Mapping[str, str],
    ) -> None:
        # In place of its buffers, each tensor gives the one blob that holds them.
        outgoing = {
            key: OutgoingTensor(dtype, tensor.shape, [_bytes_of(tensor, dtype, name)])
            for key, (tensor, dtype) in tensors.items()
        }
        header, *blobs = file_chunks(outgoing, metadata)
        self._parts: list[Blob] = [MemoryBlob(header, name), *(each for each in blobs if each.size)]
        *self._starts, self.size = accumulate((part.size for part in self._parts), initial=0)
        self.name = name

    def fill(self, buffer: memoryview, offset: int) -> None:
        index = bisect_right(self._starts, offset) - 1
        while len(buffer):
            part, inside = self._parts[index], offset - self._starts[index]
            count = min(len(buffer), part.size - inside)
            part.read_into(buffer[:count], inside)
            buffer, offset, index = buffer[count:], offset + count, index + 1

    def part(self, offset: int, size: int, name: str | None = None) -> Blob:
        index = bisect_right(self._starts, offset) - 1
        is_whole = (self._starts[index], self._parts[index].size) == (offset, size)
        return self._parts[index] if is_whole else super().part(offset, size, name)


def _bytes_of(tensor: StoredTensor, dtype: str, file: str) -> Any:
    if not prod(tensor.shape):
        return MemoryBlob(b"", file)
    if tensor.open_bytes and tensor.dtype == dtype:
        return tensor.open_bytes()
    return ComputedBytes(tensor.open, tensor.shape, dtype, file)
