"""Draw the values of a fresh table, exactly as torch does for a new `nn.Embedding`."""

from collections.abc import Iterator
from math import sqrt

import torch

from embcli.core.dtypes import Values
from embcli.core.notices import progress
from embcli.core.options import InitName

# torch turns uniform numbers into normal ones sixteen at a time. So blocks of a multiple of
# sixteen, the last taking the remainder, get the very bits of one draw of the whole table.
_BLOCK = 1 << 20


def draw_blocks(shape: tuple[int, int], seed: int, init: InitName) -> Iterator[Values]:
    """The table's float32 values in row order, as flat blocks."""
    rows, dim = shape
    generator = torch.Generator().manual_seed(seed)
    remaining = rows * dim
    with progress("drawing", remaining, "values") as advance:
        while remaining:
            block = torch.empty(
                remaining if remaining < 2 * _BLOCK else _BLOCK, dtype=torch.float32
            )
            if init in ("normal", "transformer"):
                block.normal_(0.0, 1.0 if init == "normal" else dim**-0.5, generator=generator)
            else:
                bound = 0.1 if init == "uniform" else sqrt(3.0) * sqrt(2.0 / (rows + dim))
                block.uniform_(-bound, bound, generator=generator)
            yield block.numpy()
            remaining -= len(block)
            advance(len(block))
