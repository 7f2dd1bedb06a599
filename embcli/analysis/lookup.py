"""The vectors of a batch: one for each item, or one pooled vector for each sequence."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.layer import PLAIN_LAYER
from embcli.core.matrix import block_rows
from embcli.core.notices import note, warn
from embcli.core.table import Table

Pooling = Literal["mean", "sum", "max"]

_SEARCHED_FOR_A_REPEAT = 1000
_BLOCKS_OF_UNKNOWN_WORDS = 16


class Rows(NamedTuple):
    """Each array has one entry for each item, or for each sequence when pooled."""

    vectors: Values  # with no columns if they were not read
    shortened: NDArray[np.bool_]  # by max_norm
    counts: Ids | None = None  # of the items that were pooled

    def at(self, span: slice) -> "Rows":
        """A copy of the vectors, so that writing to them leaves these rows as they are."""
        counts = None if self.counts is None else self.counts[span]
        return Rows(self.vectors[span].copy(), self.shortened[span], counts)


def read_items(table: Table, batch: Batch, span: slice, values: bool = True) -> Rows:
    """With `values=False`, nothing is read from the table."""
    if not values:
        count = len(batch.ids[span])
        return Rows(np.empty((count, 0), np.float32), np.zeros(count, bool))
    vectors = batch.vectors(table.with_layer(PLAIN_LAYER), span)
    return Rows(vectors, table.layer.shorten(vectors, table.dtype))


def first_repeat(table: Table, ids: Ids) -> tuple[int, int] | None:
    """An ID other than padding that appears more than once, and how often it appears."""
    seen: set[int] = set()
    for token_id in ids[:_SEARCHED_FOR_A_REPEAT].tolist():
        if token_id in seen and token_id not in (NO_ROW, table.padding_idx):
            return token_id, int((ids == token_id).sum())
        seen.add(token_id)
    return None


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
    """A vector for each sequence, and how many items went into each."""
    vectors, _, counts = read_pooled(table, batch, how)
    assert counts is not None
    return vectors, counts


def read_pooled(table: Table, batch: Batch, how: Pooling, values: bool = True) -> Rows:
    """Padding is left out. A sequence with no real item gives zeros, as in `nn.EmbeddingBag`."""
    combine = np.maximum if how == "max" else np.add
    real = real_items(table, batch.ids)
    owners = batch.sequence_numbers - batch.first_sequence
    counts = np.bincount(owners[real], minlength=len(batch.lengths))
    shortened = np.zeros(len(counts), bool)
    if not values:
        return Rows(np.empty((len(counts), 0), np.float32), shortened, counts)
    pooled = np.full((len(counts), table.dim), -np.inf if how == "max" else 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        for span in item_spans(table, batch):
            rows, owner = read_items(table, batch, span), owners[span][real[span]]
            shortened[owner[rows.shortened[real[span]]]] = True
            # Item by item, so that the order of the additions never depends on the blocks.
            for sequence, vector in zip(owner.tolist(), rows.vectors[real[span]], strict=True):
                combine(pooled[sequence], vector, out=pooled[sequence])
        if how == "mean":
            pooled /= np.maximum(counts, 1)[:, None]
        if not counts.all():
            warn("a sequence with nothing but padding, or nothing at all, pools to zeros")
            pooled[counts == 0] = 0
        return Rows(pooled.astype(dtypes.value_type(table.dtype)), shortened, counts)


def item_spans(table: Table, batch: Batch) -> Iterator[slice]:
    """The batch's items in blocks.

    The n-grams of unknown words lie all over a fastText file. Reading them for thousands of words
    costs little more than for hundreds, so such words get larger blocks.
    """
    is_scattered = table.contents.subwords is not None and bool(batch.words)
    return spans(len(batch.ids), table.dim, _BLOCKS_OF_UNKNOWN_WORDS if is_scattered else 1)


def spans(count: int, width: int, blocks: int = 1) -> Iterator[slice]:
    """`count` rows, `blocks` blocks at a time. There is always one span, perhaps empty."""
    step = blocks * block_rows(width)
    return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))


def made_from_subwords(table: Table, batch: Batch, span: slice) -> list[bool]:
    places = range(*span.indices(len(batch.ids)))
    if table.contents.subwords is None:
        return [False] * len(places)
    return [batch.ids[place] == NO_ROW and place in batch.words for place in places]
