"""Read matched rows that lie in another order, without one system call for each."""

from collections.abc import Iterator

import numpy as np

from embcli.analysis.diff.matching import MatchedRows, Pairs
from embcli.analysis.scan import scan
from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix

_WINDOW_BYTES = 128 << 20
# Fetching one row by itself costs about as much as reading this many bytes in order.
_BYTES_FOR_ONE_FETCH = 2000
# Below this many rows that are out of order, fetching them one by one takes no time.
_FEW_JUMPS = 1 << 16


def in_windows(pairs: Pairs) -> Iterator[tuple[int, Pairs]]:
    """Consecutive parts of the pairs, each with the place at which it starts.

    Where it is faster, B's rows for one part are gathered in a single pass over B, and then held in
    memory. That is so for narrow rows. Otherwise there is one part, the whole.
    """
    a, b = pairs
    if not (isinstance(a, MatchedRows) and isinstance(b, MatchedRows) and _is_worth_gathering(b)):
        yield 0, pairs
        return
    step = max(1, _WINDOW_BYTES // _row_bytes(b))
    values = np.empty((min(step, pairs.rows), b.shape[1]), dtypes.value_type(b.dtype))
    for start in range(0, pairs.rows, step):
        ids_a, ids_b = a.ids[start : start + step], b.ids[start : start + step]
        _gather(b.table, ids_b, values)
        yield start, Pairs(MatchedRows(a.table, ids_a), _Gathered(b.table, ids_b, values))


def _row_bytes(matrix: Matrix) -> int:
    return matrix.shape[1] * dtypes.value_type(matrix.dtype).itemsize


def _is_worth_gathering(rows: MatchedRows) -> bool:
    passes = -(-rows.shape[0] * _row_bytes(rows) // _WINDOW_BYTES)
    read_in_order = passes * rows.table.shape[0] * _row_bytes(rows)
    jumps = int(np.count_nonzero(rows.ids[1:] < rows.ids[:-1]))
    # In a shuffled table every row is a jump, and half of them go backwards.
    return jumps >= _FEW_JUMPS and read_in_order < 2 * jumps * _BYTES_FOR_ONE_FETCH


def _gather(table: Matrix, ids: Ids, out: Values) -> None:
    places = np.full(table.shape[0], -1, np.int32)
    places[ids] = np.arange(len(ids), dtype=np.int32)
    whole_rows = out.view(f"V{out.strides[0]}").ravel()  # one item for each row copies fastest

    def copy(start: int, block: Values) -> None:
        targets = places[start : start + len(block)]
        wanted = np.flatnonzero(targets >= 0)
        rows = np.ascontiguousarray(block, out.dtype).view(whole_rows.dtype).ravel()
        whole_rows[targets[wanted]] = rows[wanted]

    for _ in scan(table, copy, "reordering"):
        pass


class _Gathered(MatchedRows):
    def __init__(self, table: Matrix, ids: Ids, values: Values) -> None:
        super().__init__(table, ids)
        self._values = values

    def read(self, start: int, stop: int) -> Values:
        return self._values[start:stop].copy()
