"""Seed torch so that the layers above a table equal those of a plain script."""

import torch

from embcli.core.notices import progress
from embcli.core.table import Table

# Blocks of a multiple of sixteen use up the same random numbers as one draw of them all.
_BLOCK = 1 << 20


def seed_layers(table: Table, seed: int) -> None:
    """Leave torch's generator as it is after `torch.manual_seed(seed)` and making the table.

    A stored table takes no random numbers. A fresh one takes those of `nn.Embedding(rows, dim)`,
    which are drawn here and thrown away, so that the table itself need not be held.
    """
    torch.manual_seed(seed)
    remaining = table.rows * table.dim if table.is_fresh else 0
    with progress("seeding", remaining, "values") as advance:
        while remaining:
            count = remaining if remaining < 2 * _BLOCK else _BLOCK
            torch.empty(count).normal_()
            remaining -= count
            advance(count)
