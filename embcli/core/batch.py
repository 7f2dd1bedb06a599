"""Sequences of items, resolved to rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.frozen import frozen
from embcli.core.messages import option, retry

if TYPE_CHECKING:
    from embcli.core.table import Table

NO_ROW = -1
Side = Literal["right", "left"]


@frozen
class Batch:
    """The items of all sequences in one flat array: `[[4, 7], [9]]` has lengths 2 and 1.

    An item with no row has the ID `NO_ROW`. Its vector is made from subwords where the table can
    do that, and is zero otherwise (`--missing zero`).
    """

    ids: Ids
    lengths: Ids
    positions: Ids  # in the sequence as it was given, so a skipped item leaves a gap
    # The tokens that have no row, by index in `ids`.
    words: Mapping[int, str] = field(default_factory=dict)
    first_sequence: int = 0  # the number of this batch's first sequence within a stream
    # Of the tensor or array that the items came in. Its last axis runs along a sequence.
    shape: tuple[int, ...] | None = None

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Batch:
        """A batch of IDs that are known to be valid."""
        lengths = np.array([len(sequence) for sequence in sequences], dtype=np.int64)
        ids = np.fromiter(chain.from_iterable(sequences), np.int64)
        return cls(ids, lengths, positions_within(lengths))

    @classmethod
    def joined(cls, batches: Sequence[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        batches = [cls.of([]), *batches]
        words: dict[int, str] = {}
        offset = 0
        for batch in batches:
            words |= {offset + place: word for place, word in batch.words.items()}
            offset += len(batch.ids)
        return cls(
            np.concatenate([batch.ids for batch in batches]),
            np.concatenate([batch.lengths for batch in batches]),
            np.concatenate([batch.positions for batch in batches]),
            words,
        )

    @cached_property
    def sequence_numbers(self) -> Ids:
        """For each item, the number of its sequence: the `seq` column of the output."""
        return np.repeat(np.arange(len(self.lengths)) + self.first_sequence, self.lengths)

    @property
    def spans(self) -> list[slice]:
        """Where each sequence lies in `ids`."""
        return [slice(*ends) for ends in pairwise(self._edges.tolist())]

    @cached_property
    def _edges(self) -> Ids:
        return np.append(0, np.cumsum(self.lengths))

    @property
    def is_ragged(self) -> bool:
        return bool((self.lengths != self.lengths[:1]).any())

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        """The IDs as one tensor: in the shape that they came in, or else [sequences, length]."""
        length = int(self.lengths.max(initial=0))
        if self.shape is None:
            return len(self.lengths), length
        if 0 in self.shape[:-1] or (not self.shape and length == 1):
            return self.shape
        return *self.shape[:-1], length

    def sequences(self, which: slice) -> Batch:
        """A slice of the batch's sequences, which keep their sequence numbers."""
        first, stop, _ = which.indices(len(self.lengths))
        span = slice(int(self._edges[first]), int(self._edges[stop]))
        items = (self.ids[span], self.lengths[which], self.positions[span], self._words_in(span))
        return Batch(*items, self.first_sequence + first)

    def tokens(self, table: Table, span: slice = slice(None)) -> list[str | None]:
        tokens = table.vocab.tokens.at(self.ids[span].tolist())
        for place, word in self._words_in(span).items():
            tokens[place] = word
        return tokens

    def vectors(self, table: Table, span: slice = slice(None)) -> Values:
        ids = self.ids[span]
        stored = ids != NO_ROW
        if stored.all():
            return table.matrix.rows(ids)
        vectors = np.zeros((len(ids), table.dim), dtypes.value_type(table.dtype))
        vectors[stored] = table.matrix.rows(ids[stored])
        if table.contents.subwords and (words := self._words_in(span)):
            vectors[list(words)] = table.contents.subwords(list(words.values()))
        return vectors

    def padded(
        self, padding_idx: int | None, side: Side = "right", length: int | None = None
    ) -> tuple[Batch, NDArray[np.bool_]]:
        """A rectangular batch, and the mask that is False where padding was added."""
        longest = int(self.lengths.max(initial=0))
        length = longest if length is None else length
        if length < longest:
            raise EmbcliError(
                f"{option('length', length)} is shorter than the longest sequence, of "
                f"{longest} items",
                f"Padding never cuts a sequence: use {option('length', longest)} or more."
                + retry(length=longest),
            )
        limits.BATCH_ITEMS.check(
            length * len(self.lengths), "the batch", "Pad fewer or shorter sequences at a time."
        )
        mask = np.arange(length) < self.lengths[:, None]
        mask = mask if side == "right" else mask[:, ::-1]
        if padding_idx is None and not mask.all():
            raise EmbcliError(
                "the sequences need padding, but this table has no padding row",
                f"Choose an ID that is no word with {option('padding_idx', 'N')}, or see what "
                f"padding does.{retry(command='padding')}",
            )
        places = np.flatnonzero(mask)
        ids = np.full(mask.size, padding_idx or 0, dtype=np.int64)
        ids[places] = self.ids
        lengths = np.full(len(self.lengths), length, dtype=np.int64)
        words = {int(places[place]): word for place, word in self.words.items()}
        shape = self.shape and (*self.shape[:-1], length)
        return Batch(
            ids, lengths, positions_within(lengths), words, self.first_sequence, shape
        ), mask

    def require_rows(self, purpose: str) -> None:
        """Refuse items with no row, for work that feeds IDs to a real `nn.Embedding`."""
        if (self.ids == NO_ROW).any():
            raise EmbcliError(
                f"{purpose} needs an ID for every item, and some items have no row",
                f"Use tokens from the vocabulary, or {option('missing', 'skip')}.",
            )

    def _words_in(self, span: slice) -> dict[int, str]:
        start = span.indices(len(self.ids))[0]
        places = np.flatnonzero(self.ids[span] == NO_ROW).tolist()
        return {place: self.words[start + place] for place in places if start + place in self.words}


def positions_within(lengths: Ids) -> Ids:
    """0, 1, ... for each sequence in turn."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(int(lengths.sum()), dtype=np.int64) - np.repeat(starts, lengths)
