"""One pass over a matrix, shared among the processor's cores.

numpy releases the GIL while it reads and computes, so threads help. The command line limits BLAS to
one thread, so that it does not compete with them.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TypeVar

from embcli.core.dtypes import Values
from embcli.core.matrix import Matrix, block_rows
from embcli.core.notices import progress
from embcli.core.threads import ordered_map

Result = TypeVar("Result")

# Handing work to a thread costs about as much as a small block, so a task is several blocks.
_BLOCKS_PER_TASK = 8


def scan(
    matrix: Matrix,
    work: Callable[[int, Values], Result],
    label: str | None,
    stop: int | None = None,
    step: int | None = None,
    start: int = 0,
) -> Iterator[Result]:
    """`work(first_id, block)` for each block of rows from `start` to `stop`, with results in order.

    `label` names the progress bar. None shows no bar, for a caller that has its own.
    """
    matrix = matrix.for_scanning()
    rows = matrix.shape[0] if stop is None else min(stop, matrix.shape[0])
    block = step or block_rows(matrix.shape[1])
    task_rows = block * _BLOCKS_PER_TASK

    def task(first: int) -> list[Result]:
        starts = range(first, min(first + task_rows, rows), block)
        return [work(at, matrix.read(at, min(at + block, rows))) for at in starts]

    firsts = range(start, rows, task_rows)
    with progress(label, rows - start) if label else nullcontext(lambda rows: None) as advance:
        for first, results in zip(firsts, ordered_map(task, firsts), strict=True):
            yield from results
            advance(min(task_rows, rows - first))
