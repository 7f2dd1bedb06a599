"""The matrices in a fastText file: dense in a .bin, product-quantised in a .ftz."""

import struct
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids, Values
from embcli.core.errors import damaged
from embcli.core.matrix import Matrix
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix, read_records

DENSE_HEADER = struct.Struct("<2q")  # rows, columns
_QUANTISED_HEADER = struct.Struct("<?2qi")  # has norms, rows, columns, code bytes
_QUANTISER_HEADER = struct.Struct("<4i")  # width, parts, a part's width, the last part's width
_CENTROIDS = 256
# The n-grams of many words are spread evenly, so one long read is faster than many short ones.
_GAP_WORTH_READING = 64 << 10


def unpack(layout: struct.Struct, file: Blob, offset: int) -> tuple[Any, ...]:
    return layout.unpack(file.read(offset, layout.size))


def read_matrix(file: Blob, offset: int, quantised: bool) -> tuple[Matrix, int]:
    """The matrix at `offset`, and where it ends."""
    if not quantised:
        rows, width = unpack(DENSE_HEADER, file, offset)
        if rows < 0 or width < 0:
            raise damaged(file.name, "a matrix has a negative size")
        start, size = offset + DENSE_HEADER.size, 4 * rows * width
        values = file.part(start, size)
        values.gap_worth_reading = max(values.gap_worth_reading, _GAP_WORTH_READING)
        return dense_matrix(values, (rows, width), "float32"), start + size
    has_norms, rows, width, code_bytes = unpack(_QUANTISED_HEADER, file, offset)
    directions, end = _read_codes(file, offset + _QUANTISED_HEADER.size, code_bytes, rows, width)
    norms, end = _read_codes(file, end, rows, rows, 1) if has_norms else (None, end)
    return _QuantisedMatrix((rows, width), directions, norms), end


class _Layout(NamedTuple):
    width: int
    parts: int
    part_width: int
    last_width: int


class _Codes:
    """A row is cut into parts, and each part is stored as the number of a centroid."""

    def __init__(self, codes: Blob, centroids: Blob, layout: _Layout) -> None:
        self._codes, self._centroid_bytes, self._layout = codes, centroids, layout

    def rows(self, ids: Ids) -> Values:
        width, parts, part_width, last_width = self._layout
        codes = read_records(self._codes, ids * parts, parts)
        split = (parts - 1) * part_width
        equal = self._centroids[: split * _CENTROIDS].reshape(parts - 1, _CENTROIDS, part_width)
        last = self._centroids[split * _CENTROIDS :].reshape(_CENTROIDS, last_width)
        values = np.empty((len(ids), width), np.float32)
        values[:, :split] = equal[np.arange(parts - 1), codes[:, :-1]].reshape(len(ids), split)
        values[:, split:] = last[codes[:, -1]]
        return values

    @cached_property
    def _centroids(self) -> NDArray[np.float32]:
        return self._centroid_bytes.array(0, _CENTROIDS * self._layout.width, "<f4")


def _read_codes(file: Blob, offset: int, size: int, rows: int, width: int) -> tuple[_Codes, int]:
    codes = file.part(offset, size)
    layout = _Layout(*unpack(_QUANTISER_HEADER, file, offset + size))
    covered = (layout.parts - 1) * layout.part_width + layout.last_width
    if min(layout) < 1 or not layout.width == covered == width or size != rows * layout.parts:
        raise damaged(file.name, "a quantiser does not fit its matrix")
    start, centroid_bytes = offset + size + _QUANTISER_HEADER.size, 4 * _CENTROIDS * width
    return _Codes(codes, file.part(start, centroid_bytes), layout), start + centroid_bytes


class _QuantisedMatrix(Matrix):
    def __init__(self, shape: tuple[int, int], directions: _Codes, norms: _Codes | None) -> None:
        self.shape, self.dtype = shape, "float32"
        self._directions, self._norms = directions, norms

    def rows(self, ids: Ids) -> Values:
        values = self._directions.rows(ids)
        if self._norms:
            with np.errstate(all="ignore"):
                values *= self._norms.rows(ids)
        return values
