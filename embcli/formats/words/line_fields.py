"""The lines of a large text and their fields, which runs of spaces or tabs separate."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.storage.blob import Blob

LINE_END = b" \t\r\n"
_CHUNK_BYTES = 1 << 22
_WINDOW = 64
_LF, _CR, _TAB, _SPACE = b"\n\r\t "


def fields_of(line: bytes) -> list[bytes]:
    return list(filter(None, line.rstrip(LINE_END).replace(b"\t", b" ").split(b" ")))


def line_at(file: Blob, offset: int) -> int:
    """The number of the line that holds a byte. It reads up to there, so keep it for messages."""
    return 1 + sum(chunk.count(b"\n") for chunk in file.part(0, offset).chunks())


def line_chunks(file: Blob, start: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of whole lines, from `start` to the end of the file."""
    while start < file.size:
        # Short lines cost more memory for their size, so there is a bound on their number too.
        lines_in_sample = file.head(1 << 12, start).count(b"\n")
        stop = _end_of_line(
            file, min(start + _CHUNK_BYTES // (1 + lines_in_sample // 64), file.size)
        )
        yield start, stop
        start = stop


def _end_of_line(file: Blob, offset: int) -> int:
    stop, step = offset, 1 << 12
    while probe := file.head(step, stop):
        if (found := probe.find(b"\n")) >= 0:
            return stop + found + 1
        stop, step = stop + len(probe), min(2 * step, 1 << 20)
        if stop - offset > limits.LINE_BYTES.most:
            raise limits.LINE_BYTES.error(f"{file.name}, line {line_at(file, offset)}")
    return stop


class LineBlock:
    """A run of whole lines, measured without a loop over them. Offsets count from its start.

    A line that starts with a separator, or whose first field is long, gets an empty first field.
    """

    def __init__(self, file: Blob, start: int, stop: int) -> None:
        size = stop - start
        # Pad to a multiple of 64 bytes, plus room to look ahead from the last line.
        padded = size + -size % 64 + _WINDOW
        # One allocation for both arrays, which malloc reuses for the next chunk. It would return
        # two smaller ones to the system, and the page faults then cost more than the parsing.
        data, spare = np.empty((2, padded), np.uint8)
        self._data, separators = data, spare.view(np.bool_)
        file.read_into(data[:size].data, start)
        data[size:] = _SPACE
        controls = _true_indexes(np.less(data, _SPACE, out=separators))
        codes = data[controls]
        np.less_equal(data, _SPACE, out=separators)
        ends_line = (codes == _LF) | ((codes == _CR) & (data[controls + 1] == _LF))
        separators[controls[~ends_line & (codes != _TAB)]] = False

        self.ends: Ids = controls[codes == _LF]
        if data[size - 1] != _LF:
            self.ends = np.append(self.ends, size)
        self.starts: Ids = np.append(0, self.ends[:-1] + 1)
        self.field_counts: Ids = _field_counts(separators, self.ends)

        lengths = _windows(separators)[self.starts].argmax(axis=1)
        self.second_starts: Ids = self.starts + lengths + 1
        heads = _windows(data)[self.starts]
        heads[np.arange(len(heads)), lengths] = _LF
        joined = heads[np.arange(_WINDOW) <= lengths[:, None]].tobytes()
        self.first_fields: list[bytes] = joined.split(b"\n")[:-1]

    def text(self, line: int) -> bytes:
        return self._data[self.starts[line] : self.ends[line]].tobytes()


def _windows(array: NDArray[np.generic]) -> NDArray[np.generic]:
    """The bytes that follow each position, as a view."""
    return np.ndarray((len(array) - _WINDOW + 1, _WINDOW), array.dtype, array.data, strides=(1, 1))


def _as_bits(flags: NDArray[np.bool_]) -> NDArray[np.uint64]:
    return np.packbits(flags, bitorder="little").view("<u8")


def _true_indexes(flags: NDArray[np.bool_]) -> Ids:
    """`np.flatnonzero`, twice as fast where few flags are set."""
    bits = _as_bits(flags)
    words = np.flatnonzero(bits != 0)
    places = np.flatnonzero(flags.reshape(-1, 64)[words])
    found: Ids = words[places >> 6] << 6 | places & 63
    return found


def _field_counts(separators: NDArray[np.bool_], ends: Ids) -> Ids:
    """How many fields start in each line. Packing the flags into bits makes counting fast."""
    gaps = _as_bits(separators)
    starts = gaps << 1
    starts[1:] |= gaps[:-1] >> 63
    starts[0] |= 1
    starts &= np.invert(gaps, out=gaps)
    # Count the bits in whole 64-bit words, then correct for the partial words at each line's ends.
    words, bits = np.append(0, ends >> 6), (ends & 63).astype(np.uint64)
    whole = np.add.reduceat(np.bitwise_count(starts), words, dtype=np.int32)[:-1]
    whole[words[1:] == words[:-1]] = 0
    parts = np.bitwise_count(starts[words[1:]] & ((np.uint64(1) << bits) - 1)).astype(np.int64)
    counts: Ids = whole + np.diff(parts, prepend=0)
    return counts
