"""Which items are padding, and one vector for each sequence."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import block_rows
from embcli.core.notices import note, warn
from embcli.core.table import Table

Pooling = Literal["mean", "sum", "max"]


def real_items(table: Table, ids: Ids) -> NDArray[np.bool_]:
    """False for the padding ID, unless that is also the end token, which is real content."""
    if table.padding_idx is None:
        return np.ones(ids.shape, dtype=bool)
    real: NDArray[np.bool_] = ids != table.padding_idx
    if table.vocab.end_id == table.padding_idx and not real.all():
        note(f"ID {table.padding_idx} also ends a text, so where it is given it is not padding")
        return np.ones(ids.shape, dtype=bool)
    return real


def pool(table: Table, batch: Batch, how: Pooling) -> tuple[Values, Ids]:
    """A vector for each sequence with padding left out, and how many items went into each.

    A sequence with no real item gives zeros, as `nn.EmbeddingBag` does.
    """
    combine = np.maximum if how == "max" else np.add
    real = real_items(table, batch.ids)
    owners = batch.sequence_numbers - batch.first_sequence
    counts = np.bincount(owners[real], minlength=len(batch.lengths))
    pooled = np.full((len(counts), table.dim), -np.inf if how == "max" else 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        for span in spans(len(batch.ids), table.dim):
            vectors, owner = batch.vectors(table, span)[real[span]], owners[span][real[span]]
            # Item by item, so that the order of the additions never depends on the blocks.
            for sequence, vector in zip(owner.tolist(), vectors, strict=True):
                combine(pooled[sequence], vector, out=pooled[sequence])
        if how == "mean":
            pooled /= np.maximum(counts, 1)[:, None]
        if not counts.all():
            warn("a sequence with nothing but padding, or nothing at all, pools to zeros")
            pooled[counts == 0] = 0
        return pooled.astype(dtypes.value_type(table.dtype)), counts


def spans(count: int, width: int) -> Iterator[slice]:
    """`count` rows in blocks. There is always one, perhaps empty."""
    step = block_rows(width)
    return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))


def made_from_subwords(table: Table, batch: Batch, span: slice) -> list[bool]:
    places = range(*span.indices(len(batch.ids)))
    if table.contents.subwords is None:
        return [False] * len(places)
    return [batch.ids[place] == NO_ROW and place in batch.words for place in places]
