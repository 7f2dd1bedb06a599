"""Join the chunks of a tensor, each a box of it that one process saved, into the whole."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes, limits
from embcli.core.contents import StoredTensor, matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.matrix import Matrix
from embcli.core.wording import counted, listed, shape_text
from embcli.sources.folders import Folder, stays_inside
from embcli.storage.blob import Blob, changed_error
from embcli.storage.tiles import Tile, TiledMatrix

GET_ALL = "Copy the whole checkpoint, once the run has finished saving it."
# The chunks' edges cut a tensor into a grid, which has about one cell for each chunk.
_MOST_CELLS = 1 << 22
_MOST_FILES_TO_ASK_FOR = 16


class Chunk(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    file: str
    read: Callable[[], StoredTensor]


class PartFiles:
    """The files of a checkpoint. One may be closed and opened again, and must not change."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._identities: dict[str, str | None] = {}

    def require(self, names: Sequence[str], holding: str) -> None:
        """With no listing, many files are not asked for. A missing one fails when it is read."""
        for name in names:
            if not stays_inside(name):
                raise EmbcliError(
                    f"{self.folder.name} names the file {quoted(name)}, outside its folder",
                    "embcli reads only the folder it was given. Put the files together.",
                )
        if len(names) > _MOST_FILES_TO_ASK_FOR and not self.folder.has_listing:
            return
        at_top = set(self.folder.names)
        missing = [name for name in names if name not in at_top and not self.folder.has(name)]
        if missing:
            raise EmbcliError(
                f"{self.folder.name} lacks {counted(len(missing), 'file')} with part of {holding}: "
                f"{listed([*map(visible, missing)])}",
                GET_ALL,
            )

    def open(self, name: str) -> Blob:
        file = self.folder.open(name)
        if self._identities.get(name) not in (None, file.identity):
            raise changed_error(file.name)
        self._identities[name] = file.identity
        return file


def joined(
    files: PartFiles, name: str, shape: tuple[int, ...], dtype: str, chunks: Sequence[Chunk]
) -> StoredTensor:
    """The whole tensor. Opening it checks that no chunk is missing, and reads none of them."""

    def open_matrix() -> Matrix:
        where = f"{quoted(name, 200)} in {files.folder.name}"
        dtypes.storage_type(dtype, where)
        limits.WIDTH.check(matrix_shape(shape)[1], where)
        # Processes that hold the same box hold the same values, so the first one serves.
        distinct = {chunk[:2]: chunk for chunk in reversed(chunks) if all(chunk.sizes)}
        check_cover(where, shape, list(distinct.values()))
        files.require(sorted({chunk.file for chunk in distinct.values()}), quoted(name, 200))
        tiles = [_tile(files, name, shape, dtype, chunk) for chunk in distinct.values()]
        return TiledMatrix(matrix_shape(shape), dtype, tiles)

    item_bytes = dtypes.STORAGE[dtype].itemsize if dtype in dtypes.STORAGE else 0
    return StoredTensor(shape, dtype, prod(shape) * item_bytes, open_matrix)


def check_cover(where: str, shape: tuple[int, ...], chunks: Sequence[Chunk]) -> None:
    """Check that each value of the tensor is in exactly one chunk."""
    damaged = EmbcliError(f"{where} is damaged: its chunks overlap or overrun it", GET_ALL)
    edges = [{0, size} for size in shape]
    for chunk in chunks:
        if not len(chunk.offsets) == len(chunk.sizes) == len(shape):
            raise damaged
        for axis, (offset, size) in enumerate(zip(chunk.offsets, chunk.sizes, strict=True)):
            edges[axis] |= {offset, offset + size}
    overruns = any(max(along) > size for along, size in zip(edges, shape, strict=True))
    too_many = sum(prod(chunk.sizes) for chunk in chunks) > prod(shape)
    if overruns or too_many or prod(len(along) - 1 for along in edges) > _MOST_CELLS:
        raise damaged
    cuts = [sorted(along) for along in edges]
    cell_at = [{edge: cell for cell, edge in enumerate(along)} for along in cuts]
    covered = np.zeros([len(along) - 1 for along in cuts], bool)
    for chunk in chunks:
        spans = zip(cell_at, chunk.offsets, chunk.sizes, strict=True)
        box = tuple(slice(cell[offset], cell[offset + size]) for cell, offset, size in spans)
        if covered[box].any():
            raise damaged
        covered[box] = True
    if not covered.all():
        gap = np.unravel_index(covered.argmin(), covered.shape)
        ranges = [f"{along[cell]}:{along[cell + 1]}" for along, cell in zip(cuts, gap, strict=True)]
        raise EmbcliError(
            f"{where} is {shape_text(shape)}, and no chunk holds its [{', '.join(ranges)}]", GET_ALL
        )


def _tile(files: PartFiles, name: str, shape: tuple[int, ...], dtype: str, chunk: Chunk) -> Tile:
    offsets, sizes = chunk.offsets, chunk.sizes
    # Drop or add leading axes as `matrix_shape` does, so that the first axis is the rows.
    while len(shape) > 2 and shape[0] == 1:
        shape, offsets, sizes = shape[1:], offsets[1:], sizes[1:]
    while len(shape) < 2:
        shape, offsets, sizes = (1, *shape), (0, *offsets), (1, *sizes)
    columns: slice | Ids
    if sizes[2:] == shape[2:]:
        columns = slice(offsets[1] * prod(shape[2:]), (offsets[1] + sizes[1]) * prod(shape[2:]))
    else:
        box = tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))
        columns = np.arange(prod(shape[1:])).reshape(shape[1:])[box[1:]].ravel()
    wanted = (sizes[0], prod(sizes[1:]))
    open_tile = partial(_open_chunk, files, name, dtype, chunk, wanted)
    return Tile(range(offsets[0], offsets[0] + sizes[0]), columns, open_tile)


def _open_chunk(
    files: PartFiles, name: str, dtype: str, chunk: Chunk, wanted: tuple[int, int]
) -> Matrix:
    stored = chunk.read()
    # Megatron leaves axes of size 1 out of what it saves.
    shapes = [[size for size in sizes if size != 1] for sizes in (stored.shape, chunk.sizes)]
    if shapes[0] != shapes[1] or stored.dtype != dtype:
        raise EmbcliError(
            f"{files.folder.path_of(chunk.file)} holds {shape_text(stored.shape)} {stored.dtype} "
            f"of {quoted(name, 200)}, where {shape_text(chunk.sizes)} {dtype} belongs",
            f"The files may be from different saves. {GET_ALL}",
        )
    matrix = stored.open()
    return matrix if matrix.shape == wanted else _Reshaped(matrix, wanted)


class _Reshaped(Matrix):
    """A small chunk, such as one row of a convolution's kernel, read whole into another shape."""

    def __init__(self, matrix: Matrix, shape: tuple[int, int]) -> None:
        self._values, self.shape, self.dtype = matrix.to_array().reshape(shape), shape, matrix.dtype

    def rows(self, ids: Ids) -> Values:
        return self._values[ids]
