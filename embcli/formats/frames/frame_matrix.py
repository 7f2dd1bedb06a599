"""The vectors of a Parquet or Arrow data frame."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix, block_rows
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.wording import counted
from embcli.formats.columns.choice import MEND_THE_ROW
from embcli.formats.frames.arrow_types import are_null, is_list, numpy_type, to_numpy
from embcli.formats.frames.frame import Columns, Frame, check_unpacked_size
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.storage.blob import Blob
from embcli.storage.cache import Build, cached
from embcli.storage.dense import dense_matrix


def cached_from_frame(
    kind: str, frame: Frame, settings: object, build: Build, no_cache: bool
) -> Blob:
    """The bytes that `build` makes from the frame, cached unless its files are small."""
    is_kept = frame.identity and not no_cache and frame.stored_bytes >= WORTH_CACHING
    return cached(kind, frame.name, f"{frame.identity}\0{settings!r}" if is_kept else None, build)


class FrameMatrix(Matrix):
    """A lookup decodes only the parts that hold its rows. A scan decodes all, into the cache."""

    def __init__(self, frame: Frame, vectors: list[str], ids: str | None, no_cache: bool) -> None:
        """`ids` names a column that seems to count the rows, and is checked as they are read."""
        self._frame, self._vectors, self._ids, self._no_cache = frame, vectors, ids, no_cache
        self._names = vectors if ids is None else [*vectors, ids]
        self._rows_decoded = 0
        self._lock = threading.Lock()
        types = [frame.type_of(name) for name in self._vectors]
        self._holds_lists = is_list(types[0])
        numbers = {numpy_type(kind.value_type if is_list(kind) else kind) for kind in types}
        self.dtype = np.result_type(*numbers).name
        self.shape = (frame.rows, self._list_width(types[0]) if self._holds_lists else len(types))
        limits.WIDTH.check(self.shape[1], frame.name)

    def rows(self, ids: Ids) -> Values:
        frame = self._frame
        # Many small lookups can decode the same large parts again and again. Once they have cost
        # more than decoding everything, do that.
        if self._rows_decoded > 2 * frame.rows + block_rows(self.shape[1]):
            return self.for_scanning().rows(ids)
        distinct, order = np.unique(ids, return_inverse=True)
        stored = np.empty((len(distinct), self.shape[1]), self.dtype)
        for start, stop in frame.ranges_holding(self._names, distinct):
            part = frame.part_of(start)
            if not frame.parts[part].can_seek(self._names):
                self._rows_decoded += stop - int(frame.starts[part])
            for first, columns in frame.batches(self._names, start, stop):
                low, high = np.searchsorted(distinct, [first, first + len(columns[0])])
                stored[low:high] = self._stored(columns, first, distinct[low:high] - first)
        return dtypes.decode(stored[order], self.dtype)

    def blocks(self, label: str = "reading") -> Iterator[tuple[int, Values]]:
        """One pass in order needs no copy in the cache."""
        for start, stored in self._stored_blocks(label):
            yield start, dtypes.decode(stored, self.dtype)

    def for_scanning(self) -> Matrix:
        with self._lock:
            return self._decoded

    @cached_property
    def _decoded(self) -> Matrix:
        frame, (rows, width) = self._frame, self.shape
        check_unpacked_size(rows * width, frame.stored_bytes, frame.name)

        def build(out: IO[bytes]) -> None:
            out.writelines(stored.data for _, stored in self._stored_blocks("decoding"))

        blob = cached_from_frame("frame-values", frame, self._names, build, self._no_cache)
        return dense_matrix(blob, self.shape, self.dtype)

    def _stored_blocks(self, label: str) -> Iterator[tuple[int, NDArray[Any]]]:
        step = block_rows(self.shape[1])
        with progress(label, self._frame.rows) as advance:
            for first, columns in self._frame.batches(self._names, 0, self._frame.rows):
                for start in range(0, len(columns[0]), step):
                    wanted = np.arange(start, min(start + step, len(columns[0])))
                    yield first + start, self._stored(columns, first, wanted)
                    advance(len(wanted))

    def _list_width(self, kind: Any) -> int:
        if isinstance(kind, pa.FixedSizeListType):
            return int(kind.list_size)
        for _, (lists,) in self._frame.batches(self._vectors, 0, min(1, self._frame.rows)):
            if lists.null_count:
                raise self._fault(0, self._vectors[0], "is null")
            if not len(lists[0]):
                raise self._fault(0, self._vectors[0], "is an empty list")
            return len(lists[0])
        return 0

    def _stored(self, columns: Columns, first: int, wanted: Ids) -> NDArray[Any]:
        """The wanted rows of a batch that starts at row `first`. Only those rows are checked."""
        if self._ids is not None:
            self._check_ids(columns[-1], first, wanted)
        for name, column in zip(self._vectors, columns, strict=False):
            if column.null_count and (nulls := are_null(column)[wanted]).any():
                raise self._fault(first + wanted[nulls][0], name, "is null")
        if self._holds_lists:
            return self._from_lists(columns[0], first, wanted)
        by_column = np.empty((self.shape[1], len(wanted)), self.dtype)
        for values, column in zip(by_column, columns, strict=False):
            values[:] = to_numpy(column)[wanted]
        return np.ascontiguousarray(by_column.T)

    def _from_lists(self, lists: Any, first: int, wanted: Ids) -> NDArray[Any]:
        width, name = self.shape[1], self._vectors[0]
        if not len(wanted):
            return np.empty((0, width), self.dtype)
        if isinstance(lists, pa.FixedSizeListArray):
            starts = (lists.offset + wanted) * width
        else:
            edges = to_numpy(lists.offsets).astype(np.int64)
            starts, lengths = edges[wanted], np.diff(edges)[wanted]
            if len(ragged := np.flatnonzero(lengths != width)):
                found = counted(int(lengths[ragged[0]]), "value")
                fault = f"has {found}, where the first row has {width:,}"
                raise self._fault(first + wanted[ragged[0]], name, fault)
        windows = np.lib.stride_tricks.sliding_window_view
        if lists.values.null_count:
            nulls = windows(are_null(lists.values), width)[starts].any(axis=1)
            if nulls.any():
                raise self._fault(first + wanted[nulls][0], name, "has a null among its values")
        stored: NDArray[Any] = windows(to_numpy(lists.values), width)[starts]
        return stored

    def _check_ids(self, stated: Any, first: int, wanted: Ids) -> None:
        if len(moved := wanted[to_numpy(stated)[wanted] != first + wanted]):
            raise EmbcliError(
                f"{self._frame.where(first + moved[0])}: {quoted(str(self._ids))} is "
                f"{stated[int(moved[0])].as_py()}, though it counts the first and the last rows",
                f"Pass {option('id_column', self._ids)} to move the rows to their IDs, or "
                f"{option('id_column', 'none')} to keep them in order.",
            )

    def _fault(self, row: int, column: str, fault: str) -> EmbcliError:
        return EmbcliError(f"{self._frame.where(row)}: {quoted(column)} {fault}", MEND_THE_ROW)
