"""Draw the values of a fresh table, exactly as torch does for a new `nn.Embedding`."""

from collections.abc import Iterator
from math import sqrt

import torch

from embcli.core.dtypes import Values
from embcli.core.notices import progress
from embcli.core.options import InitName
from embcli.core.table import Table

# torch turns uniform numbers into normal ones sixteen at a time. So blocks of a multiple of
# sixteen, the last taking the remainder, get the very bits of one draw of the whole table.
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


def seed_layers(table: Table, seed: int) -> None:
    """Leave torch's generator as a script does after `torch.manual_seed(seed)` and the table.

    A stored table takes no random numbers. A fresh one takes those of `nn.Embedding(rows, dim)`,
    which are drawn here and thrown away, so that the table itself need not be held.
    """
    torch.manual_seed(seed)
    for block in _empty_blocks(table.rows * table.dim if table.is_fresh else 0):
        block.normal_()


def _empty_blocks(values: int) -> Iterator[torch.Tensor]:
    with progress("drawing", values, "values") as advance:
        while values:
            count = values if values < 2 * _BLOCK else _BLOCK
            yield torch.empty(count, dtype=torch.float32)
            values -= count
            advance(count)
