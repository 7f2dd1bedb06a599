"""The row of each ID or token."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from embcli.analysis.lookup import Pooling, made_from_subwords, pool, spans
from embcli.api.calls import library_function
from embcli.api.items.given import Items, ItemsLike
from embcli.api.items.written import ItemOptions
from embcli.api.opening import SourceLike, table_of
from embcli.api.results import RowsResult
from embcli.core.batch import Batch
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import best_for
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.output.report import Grid, RowStream, View
from embcli.reports import lookup_report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.api.keywords import ItemKeywords

__all__ = ["LookupResult", "LookupRow", "Pooling", "lookup"]


class LookupRow(NamedTuple):
    seq: int
    pos: int | None  # None, like `id` and `token`, in a pooled row
    id: int | None
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    subwords: bool | None
    count: int | None  # type: ignore[assignment]  # of the items in a pooled row
    vector: Values


@dataclass(frozen=True, eq=False, repr=False)
class LookupResult(RowsResult[LookupRow]):
    """One row for each item, or for each sequence when pooled."""

    row_type = LookupRow

    _table: Table
    _batches: Iterable[Batch]  # from standard input, they can be read only once
    _pooling: Pooling | None

    @property
    def vectors(self) -> Values:
        """What `nn.Embedding` gives: [sequences, length, dim], or [sequences, dim] when pooled."""
        shape = self._array_shape()
        return self._stacked_vectors().reshape(shape)

    def render(self, view: View) -> RowStream:
        if view.format not in ("table", "npy"):
            return RowStream(self._read(self._batches, for_people=False))
        # These two need the shape of the whole batch before the first row.
        batch = self._whole
        return RowStream(
            self._read([batch], for_people=view.format == "table"),
            total=len(batch.lengths if self._pooling else batch.ids),
            above=[lookup_report.shapes(self._table, batch, self._pooling)],
            array_shape=self._array_shape() if view.format == "npy" else None,
        )

    @cached_property
    def _whole(self) -> Batch:
        return Batch.joined(list(self._batches))

    def _array_shape(self) -> tuple[int, ...]:
        lengths = self._whole.lengths
        if self._pooling:
            return len(lengths), self._table.dim
        if self._whole.is_ragged:
            raise EmbcliError(
                "the sequences differ in length, so they form no array",
                f"Add {option('pad', True)} or {option('pool')}.",
            )
        return len(lengths), int(lengths.max(initial=0)), self._table.dim

    def _read(self, batches: Iterable[Batch], for_people: bool) -> Iterator[Grid]:
        table, seen = self._table, 0
        for batch in _at_least_one(batches):
            seen += len(batch.ids)
            if table.matrix is self._table.matrix and not for_people:
                table = replace(table, matrix=best_for(table.matrix, seen))
            if table.contents.subwords and batch.words and not for_people:
                note("words that are not in the vocabulary were made from subwords, and have no id")
            if not self._pooling:
                for span in spans(len(batch.ids), table.dim):
                    yield item_grid(table, batch, span)
                continue
            for span in spans(len(batch.lengths), table.dim):
                part = batch.sequences(span)
                vectors, counts = pool(table, part, self._pooling)
                sequences = np.arange(len(counts)) + part.first_sequence
                yield lookup_report.pooled_rows(sequences, counts, vectors, for_people)


@library_function(ItemOptions, OpenOptions)
def lookup(
    source: SourceLike,
    items: ItemsLike = None,
    *,
    pad: bool = False,
    pool: Pooling | None = None,
    **options: "Unpack[ItemKeywords]",
) -> LookupResult:
    """Look up the row of each ID or token, as `nn.Embedding` does.

    `items` is one sequence, such as `[1, 2]` or `["the", "cat"]`, or a list of sequences.
    `pad` fills the shorter sequences with the padding ID. `pool` gives one vector a sequence.
    """
    given = Items.of(items, options)
    given.check_available(source)
    table = table_of(source, options)
    if given.come_from_stdin and not pad:
        return LookupResult(table, given.batches(table), pool)
    batch = given.batch(table)
    return LookupResult(
        table, [batch.padded(table.padding_idx)[0] if pad and not pool else batch], pool
    )


def item_grid(table: Table, batch: Batch, span: slice = slice(None), caption: str = "") -> Grid:
    """Read the rows of some items of a batch."""
    vectors, subwords = batch.vectors(table, span), made_from_subwords(table, batch, span)
    return lookup_report.item_rows(table, batch, span, vectors, subwords, caption)


def _at_least_one(batches: Iterable[Batch]) -> Iterator[Batch]:
    remaining = iter(batches)
    yield next(remaining, Batch.of([]))
    yield from remaining
