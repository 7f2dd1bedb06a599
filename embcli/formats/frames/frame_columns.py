"""The other columns of a Parquet or Arrow data frame: tokens, IDs and metadata."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata, as_key
from embcli.core.notices import progress
from embcli.core.tokens import Tokens
from embcli.formats.frames.arrow_types import column_kind, from_numpy, to_numpy
from embcli.formats.frames.frame import Columns, Frame, reporting_damage
from embcli.formats.frames.frame_matrix import cached_from_frame
from embcli.storage.packed_tokens import FEW_TOKENS, PackedTokens, TokenPacker

# After reading this many parts for single tokens, it is faster to index all the tokens.
_PARTS_BEFORE_INDEXING = 8
_FEW_ROWS = 100
_KEPT_BYTES, _PASSES_BEFORE_KEEPING = 16 << 20, 4


class FrameMetadata(RowMetadata):
    def __init__(self, frame: Frame, names: Sequence[str]) -> None:
        self._frame, self.names, self.origin = frame, names, frame.name
        self._readers: dict[str, _PartReader] = {}  # each column's most recent part
        self._lock = threading.Lock()

    def read(self, name: str, ids: Ids) -> Any:
        frame = self._frame
        distinct, order = np.unique(ids, return_inverse=True)
        parts = np.searchsorted(frame.starts, distinct, "right") - 1
        pieces = [pa.nulls(0, frame.type_of(name))]
        with self._lock, reporting_damage(frame.name):
            for part in np.unique(parts).tolist():
                reader = self._readers.get(name)
                if reader is None or reader.part != part:
                    reader = self._readers[name] = _PartReader(frame, name, part)
                pieces += reader.take(distinct[parts == part])
            values = pa.concat_arrays(pieces).take(from_numpy(order))
            values.validate(full=True)
        return values


class _PartReader:
    """Decodes one column of one part as far as is needed, and keeps only the latest batches.

    A part may hold gigabytes of documents. If its rows are asked for in no order, all are kept.
    """

    def __init__(self, frame: Frame, name: str, part: int) -> None:
        self._frame, self._name, self.part = frame, name, part
        self._kept: deque[tuple[int, Any]] = deque()
        self._batches: Iterator[tuple[int, Columns]] = iter(())
        self._passes = 0

    def take(self, ids: Ids) -> Iterator[Any]:
        """The values of ascending rows, in pieces."""
        if len(ids) <= _FEW_ROWS and self._frame.parts[self.part].can_seek([self._name]):
            for span in self._frame.ranges_holding([self._name], ids):
                for first, (column,) in self._frame.batches([self._name], *span):
                    wanted = ids[(first <= ids) & (ids < first + len(column))]
                    yield column.take(from_numpy(wanted - first))
            return
        if not self._kept or ids[0] < self._kept[0][0]:
            start, stop = self._frame.starts[self.part : self.part + 2].tolist()
            self._batches = self._frame.batches([self._name], start, stop)
            self._kept.clear()
            self._passes += 1
        for first, column in chain(list(self._kept), self._later_batches()):
            low, high = np.searchsorted(ids, [first, first + len(column)])
            if low < high:
                yield column.take(from_numpy(ids[low:high] - first))
            if high == len(ids):
                return

    def _later_batches(self) -> Iterator[tuple[int, Any]]:
        for first, (column,) in self._batches:
            self._kept.append((first, column))
            is_bounded = self._passes <= _PASSES_BEFORE_KEEPING
            while is_bounded and len(self._kept) > max(1, _KEPT_BYTES // (1 + column.nbytes)):
                self._kept.popleft()
            yield first, column


class FrameTokens(Tokens):
    """A few tokens are read from their own parts. Finding a token needs an index of all."""

    def __init__(self, frame: Frame, name: str, no_cache: bool) -> None:
        self._frame, self._name, self._no_cache = frame, name, no_cache
        self._parts_read = 0

    def __len__(self) -> int:
        return self._frame.rows

    def at(self, ids: Sequence[int]) -> list[str | None]:
        if self._parts_read < _PARTS_BEFORE_INDEXING:
            wanted = np.array(sorted({row for row in ids if 0 <= row < len(self)}), np.int64)
            ranges = list(self._frame.ranges_holding([self._name], wanted))
            self._parts_read += len(ranges)
            if self._parts_read < _PARTS_BEFORE_INDEXING:
                found = dict(self._read_from(ranges, wanted))
                return [found.get(row) for row in ids]
        return self._index.at(ids)

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        if not tokens:
            return []
        self._parts_read = _PARTS_BEFORE_INDEXING
        return self._index.find(tokens)

    def would_download(self, finds: int) -> bool:
        is_remote = any(part.file.is_remote for part in self._frame.parts)
        return is_remote and len(self) > FEW_TOKENS and "_index" not in vars(self)

    def _read_from(
        self, ranges: list[tuple[int, int]], wanted: Ids
    ) -> Iterator[tuple[int, str | None]]:
        for start, stop in ranges:
            for first, (column,) in self._frame.batches([self._name], start, stop):
                low, high = np.searchsorted(wanted, [first, first + len(column)])
                if low < high:
                    start = int(wanted[low])
                    span = column[start - first : int(wanted[high - 1]) - first + 1]
                    tokens = self._as_bytes(span, start)
                    for row in wanted[low:high].tolist():
                        token = tokens[row - start]
                        yield row, None if token is None else from_bytes(token)

    @cached_property
    def _index(self) -> Tokens:
        frame = self._frame

        def build(out: IO[bytes]) -> None:
            packer = TokenPacker()
            with progress("indexing", frame.rows) as advance:
                for first, (column,) in frame.batches([self._name], 0, frame.rows):
                    tokens = self._as_bytes(column, first)
                    absent = [at for at, token in enumerate(tokens) if token is None]
                    packer.add([token or b"" for token in tokens], absent)
                    advance(len(tokens))
            packer.write(out)

        return PackedTokens.read(
            cached_from_frame("frame-tokens", frame, self._name, build, self._no_cache)
        )

    def _as_bytes(self, column: Any, first: int) -> list[bytes | None]:
        tokens = as_bytes(column)
        if max(map(len, filter(None, tokens)), default=0) > limits.TOKEN_BYTES.most:
            at = max(range(len(tokens)), key=lambda at: len(tokens[at] or b""))
            raise limits.TOKEN_BYTES.error(
                f"{self._frame.where(first + at)}, column {quoted(self._name)}",
                f"Choose a column of shorter values with {option('token_column')}.",
            )
        return tokens


def as_bytes(column: Any) -> list[bytes | None]:
    """Each value as a token. A key may be a number or a date, as well as text."""
    if column_kind(column.type) == "text":
        is_large = column.type in (pa.large_string(), pa.large_binary())
        return list(column.view(pa.large_binary() if is_large else pa.binary()).to_pylist())
    if pa.types.is_integer(column.type):
        return [None if each is None else b"%d" % each for each in column.to_pylist()]
    return [None if key is None else key.encode() for key in map(as_key, column.to_pylist())]


def read_ids(frame: Frame, name: str) -> Ids:
    """A whole column of IDs. pandas stores whole numbers as floats once a column has had a gap."""
    ids = np.empty(frame.rows, np.int64)
    for first, (column,) in frame.batches([name], 0, frame.rows):
        stated = to_numpy(column)
        with np.errstate(invalid="ignore"):
            whole = ids[first : first + len(column)] = stated.astype(np.int64)
        if column.null_count or (whole != stated).any():
            values = column.to_pylist()
            at = next(at for at, value in enumerate(values) if value != int(whole[at]))
            found = "null" if values[at] is None else values[at]
            raise EmbcliError(
                f"{frame.where(first + at)}: {quoted(name)} is {found}, which is not an ID",
                f"Put a whole number there, or choose another column with {option('id_column')}.",
            )
    return ids
