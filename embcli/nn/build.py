"""Generate the random values of a new table, exactly as torch does for a new `nn.Embedding`."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import sqrt

import torch

from embcli.core.dtypes import Values
from embcli.core.notices import progress
from embcli.core.options import InitName
from embcli.core.table import Table
from embcli.nn.devices import seeded

# torch makes normal random numbers sixteen at a time. If every block but the last is a multiple of
# sixteen, drawing block by block gives exactly the values of drawing the whole table at once.
_BLOCK = 1 << 20


def draw_blocks(shape: tuple[int, int], seed: int, init: InitName) -> Iterator[Values]:
    """The table's float32 values in row order, as flat blocks."""
    rows, dim = shape
    generator = torch.Generator().manual_seed(seed)
    for block in _empty_blocks(rows * dim):
        if init in ("normal", "transformer"):
            block.normal_(0.0, 1.0 if init == "normal" else dim**-0.5, generator=generator)
        else:
            bound = 0.1 if init == "uniform" else sqrt(3.0) * sqrt(2.0 / (rows + dim))
            block.uniform_(-bound, bound, generator=generator)
        yield block.numpy()


@contextmanager
def seeded_after(table: Table, seed: int) -> Iterator[None]:
    """Seed torch as a script would: `torch.manual_seed(seed)`, and then making the table.

    A stored table takes no random numbers. A fresh one takes those of `nn.Embedding(rows, dim)`,
    which are drawn here and thrown away, so that the table itself need not be held.
    """
    with seeded(seed):
        for block in _empty_blocks(table.rows * table.dim if table.is_fresh else 0):
            block.normal_()
        yield


def _empty_blocks(values: int) -> Iterator[torch.Tensor]:
    with progress("drawing", values, "values") as advance:
        while values:
            count = values if values < 2 * _BLOCK else _BLOCK
            yield torch.empty(count, dtype=torch.float32, device="cpu")
            values -= count
            advance(count)
