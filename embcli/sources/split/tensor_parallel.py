"""Join tensor-parallel parts: torch files that each hold an equal slice of every large tensor.

The files do not say along which axis a tensor was sliced, so each layout has rules by name.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.options import OpenOptions
from embcli.sources.files import read_blob
from embcli.sources.models import layouts
from embcli.sources.models.comparing import same_values
from embcli.sources.models.roles import has_part
from embcli.sources.split.chunks import GET_ALL, Chunk, PartFiles, joined

FORMAT = "tensor-parallel"


class ParallelParts:
    def __init__(self, files: PartFiles, options: OpenOptions) -> None:
        self.files, self._options = files, options
        self._read: dict[str, Contents] = {}

    def read(self, file: str) -> Contents:
        if file not in self._read:
            self._read[file] = read_blob(self.files.open(file), self._options)
        return self._read[file]

    def join(self, names: Sequence[str], axes: Mapping[str, int]) -> dict[str, StoredTensor]:
        """The whole tensors of these files. Only the first file is read until values are needed.

        `axes` maps a pattern for the end of a tensor's name to its axis. Any other tensor is
        expected to be the same in every part.
        """
        self.files.require(names, "the checkpoint")
        tensors = {}
        for name, first in self.read(names[0]).tensors.items():
            if has_part(name, rf"{layouts.OPTIMISER_STATE}|\w*rng_\w*states?"):
                continue
            matching = (axes[end] for end in axes if re.search(rf"(?:^|\.)(?:{end})$", name))
            axis = next(matching, None)
            if len(names) == 1:
                tensors[name] = first
            elif axis is None or axis >= len(first.shape):
                open_copy = partial(self._open_replicated, names, name)
                tensors[name] = replace(first, open=open_copy, open_bytes=None)
            else:
                tensors[name] = self._sliced(names, name, first, axis)
        return tensors

    def _sliced(
        self, names: Sequence[str], name: str, first: StoredTensor, axis: int
    ) -> StoredTensor:
        before, size, after = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
        chunks = []
        for rank, file in enumerate(names):
            offsets = (*[0] * len(before), rank * size, *[0] * len(after))
            chunks.append(Chunk(offsets, first.shape, file, partial(self._tensor, file, name)))
        return joined(self.files, name, (*before, size * len(names), *after), first.dtype, chunks)

    def _open_replicated(self, names: Sequence[str], name: str) -> Matrix:
        first = self._tensor(names[0], name)
        if not all(same_values(first, self._tensor(file, name)) for file in names[1:]):
            raise EmbcliError(
                f"{quoted(name, 200)} differs between the parts in {self.files.folder.name}, and "
                "embcli does not know along which axis it was split",
                "Merge the parts with the program that wrote them, and open the result.",
            )
        return first.open()

    def _tensor(self, file: str, name: str) -> StoredTensor:
        tensor = self.read(file).tensors.get(name)
        if tensor is None:
            raise EmbcliError(
                f"{self.files.folder.path_of(file)} does not hold {quoted(name, 200)}",
                f"The parts may be from different saves. {GET_ALL}",
            )
        return tensor


def part_count(value: object, where: str) -> int | None:
    """A stated number of parts, or None if `value` is not one."""
    if type(value) is not int or value < 1:
        return None
    if value > 4096:
        raise EmbcliError(f"{where} is damaged: it calls for {value:,} parts", GET_ALL)
    return value
