"""The row of each ID or token."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from embcli.analysis.lookup import (
    Pooling,
    Rows,
    first_repeat,
    item_spans,
    read_items,
    read_pooled,
    spans,
)
from embcli.commands.lookup import report as lookup_report
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import item_rows
from embcli.commands.shared.items.given import Items, Written
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.options import (
    Code,
    ColumnRanges,
    FieldNames,
    ItemArguments,
    Norm,
    OptionalSource,
)
from embcli.commands.shared.programs.result import Program, offers_code
from embcli.commands.shared.results import RowsResult
from embcli.commands.shared.selecting import Columns
from embcli.core.batch import NO_ROW, Batch, Side
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.frozen import frozen_by_identity
from embcli.core.matrix import best_for
from embcli.core.messages import option, retry
from embcli.core.notices import note
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.output.report import Grid, RowStream, Section, View

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords
    from embcli.commands.shared.metadata_fields import MetadataFields

_ITEM_FIELDS = ("seq", "pos", "id", "token", "text", "subwords", "norm", "vector")
_POOLED_FIELDS = ("seq", "count", "norm", "vector")


class LookupRow(NamedTuple):
    seq: int
    pos: int | None  # None, like `id` and `token`, in a pooled row
    id: int | None
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    subwords: bool | None
    count: int | None  # type: ignore[assignment]  # of the items in a pooled row
    norm: float | None
    vector: Values
    metadata: dict[str, Any] | None  # each is an attribute too

    def __getattr__(self, name: str) -> Any:
        from embcli.commands.shared.metadata_fields import metadata_value

        return metadata_value(self, name)


@frozen_by_identity
class LookupResult(RowsResult[LookupRow]):
    """One row for each item, or for each sequence when pooled."""

    row_type = LookupRow

    _table: Table
    _batches: Iterable[Batch]  # from standard input, they can be read only once
    _columns: Columns
    _pooling: Pooling | None = None
    _snapshot: Rows | None = None  # all the rows, read at once. Without it they are streamed.
    _is_drawn: bool = False  # whether a readable table shows the whole table too

    @property
    def vectors(self) -> Values:
        """What `nn.Embedding` gives: the shape of a tensor of IDs with the width added.

        For lists it is [sequences, length, dim], and when pooled [sequences, dim].
        """
        self._columns.require_vectors()
        shape = self._array_shape()
        rows = self._snapshot or self._read(self._table, self._whole)
        vectors = self._columns.cut(rows.vectors).reshape(shape)
        # A caller who writes to the array must not change the result.
        return vectors.copy() if self._snapshot else vectors

    @property
    def ids(self) -> list[list[int | None]]:
        """The IDs of each sequence, padding included. An item that has no row gives None."""
        return self._by_sequence([None if i == NO_ROW else i for i in self._whole.ids.tolist()])

    @property
    def tokens(self) -> list[list[str | None]]:
        """The tokens of each sequence, as they are stored."""
        return self._by_sequence(self._whole.tokens(self._table))

    def render(self, view: View) -> RowStream:
        if self._snapshot is None and not view.is_for_people and not view.is_array:
            return self._columns.fields.applied_to(RowStream(self._rows(self._batches, view)), view)
        # The other formats need the shape of the whole batch before the first row.
        table, batch = self._table, self._whole
        stream = RowStream(
            self._rows([batch], view),
            total=len(batch.lengths if self._pooling else batch.ids),
            array_shape=self._array_shape() if view.is_array else None,
            tensor=self._columns.tensor(table, "embedding_bag" if self._pooling else "embedding"),
        )
        if view.is_for_people:
            width = self._columns.width(table)
            repeat = None if self._pooling else first_repeat(table, batch.ids)
            below = lookup_report.lessons(table, repeat, None if self._pooling else batch)
            is_drawn = self._is_drawn and view.format == "table"
            above: list[Section] = [
                lookup_report.shapes(table, batch, width, self._pooling, not is_drawn)
            ]
            grids = stream.grids
            if is_drawn:
                above.append(lookup_report.drawing(table, batch, table.stored.to_array()))
                grids = (replace(grid, caption=lookup_report.THE_OUTPUT) for grid in grids)
            stream = replace(
                stream,
                grids=grids,
                above=above,
                below=below if self._columns.need_values else (),
                next_command={"command": "show-table"},
            )
        return self._columns.fields.applied_to(stream, view)

    @cached_property
    def _whole(self) -> Batch:
        return Batch.joined(list(self._batches))

    def _by_sequence(self, flat: list[Any]) -> list[list[Any]]:
        return [flat[span] for span in self._whole.spans]

    def _array_shape(self) -> tuple[int, ...]:
        batch, width = self._whole, self._columns.width(self._table)
        if self._pooling:
            return *(batch.tensor_shape[:-1] or (1,)), width
        if batch.is_ragged:
            again = retry(command="padding") if self._table.padding_idx is None else retry(pad=True)
            raise EmbcliError(
                "the sequences differ in length, so they form no array. "
                + lookup_report.ragged(batch),
                f"Add {option('pad', True)} or {option('pool', 'mean')}.{again}",
            )
        return *batch.tensor_shape, width

    def _read(self, table: Table, batch: Batch, span: slice = slice(None)) -> Rows:
        wanted = self._columns.need_values
        if self._pooling:
            return read_pooled(table, batch.sequences(span), self._pooling, wanted)
        return read_items(table, batch, span, wanted)

    def _rows(self, batches: Iterable[Batch], view: View) -> Iterator[Grid]:
        table, seen, columns = self._table, 0, self._columns
        metadata = None if self._pooling else _metadata_fields(table)
        # A readable table shows few rows. Other formats may read enough to justify `for_scanning`.
        may_scan = view.format != "table" and columns.need_values and self._snapshot is None
        for batch in _at_least_one(batches):
            seen += len(batch.ids)
            if may_scan and table.matrix is self._table.matrix:
                table = replace(table, matrix=best_for(table.matrix, seen))
            if table.contents.subwords and batch.words and not view.is_for_people:
                note("words that are not in the vocabulary were made from subwords, and have no id")
            sequence_spans = spans(len(batch.lengths), table.dim)
            for span in sequence_spans if self._pooling else item_spans(table, batch):
                rows = self._snapshot.at(span) if self._snapshot else self._read(table, batch, span)
                if rows.shortened.any() and not view.is_for_people:
                    note(lookup_report.max_norm_lesson(table))
                grid = columns.applied_to(self._grid(batch, span, rows, view))
                if metadata:
                    grid = metadata.added_to(grid, grid.columns["id"], columns.fields, view)
                yield grid

    def _grid(self, batch: Batch, span: slice, rows: Rows, view: View) -> Grid:
        if not self._pooling:
            return item_rows(self._table, batch, span, rows)
        sequences = np.arange(span.start, span.stop) + batch.first_sequence
        is_brief = view.is_for_people and self._columns.fields.names is None
        return lookup_report.pooled_rows(sequences, rows, is_brief)


@offers_code
@command(
    ItemOptions,
    OpenOptions,
    prints="array",
    uses_metadata=True,
    examples=[
        'embcli lookup --text "the cat sat the"',
        "embcli lookup 'nn.Embedding(4, 5)' 'tensor([0, 1])' --format torch",
        "embcli lookup '[[0,0],[1,2],[3,4]]' 2 1",
        "embcli lookup hf:google-bert/bert-base-uncased king queen",
    ],
)
def lookup(
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    pad: Annotated[bool, Option("Fill short sequences with the padding ID.")] = False,
    side: Annotated[Side | None, Option("Pad on the right or the left.", "SIDE")] = None,
    length: Annotated[int | None, Option("Pad to this length.", least=1)] = None,
    pool: Annotated[
        Pooling | None, Option("Pool as nn.EmbeddingBag does: mean, sum or max.", "HOW")
    ] = None,
    max_norm: Annotated[
        float | None, Option("Scale longer rows down to this norm.", least=0)
    ] = None,
    columns: ColumnRanges = None,
    norm: Norm = False,
    fields: FieldNames = None,
    code: Code = False,
    **options: "Unpack[ItemKeywords]",
) -> LookupResult | Program:
    """Print the row of each ID or token, as nn.Embedding does.

    On a terminal it prints a table, with the shapes of the input and the output. In a pipe it
    prints TSV, and -o FILE.npy saves an array. With no items, it reads one sequence from each
    line of standard input.

    In Python, `items` is a sequence, such as `[1, 2]` or `["the", "cat"]`, or a list of sequences.
    """
    if code:
        unused = {"fields": fields, "metadata": options.get("metadata")}
        reject_unused(unused, f"{option('code', True)} prints a program")
    if pool:
        reject_unused({"side": side, "length": length}, f"{option('pool')} leaves padding out")
        reject_unused({"metadata": options.get("metadata")}, f"{option('pool')} merges the rows")
    table, given = Items.of(items, options).with_table(source, options)
    if max_norm is not None:
        table = table.with_layer(table.layer._replace(max_norm=max_norm))
    metadata = _metadata_fields(table)
    item_fields = [*_ITEM_FIELDS, *(metadata.names if metadata else ())]
    shown = Columns.of(table, columns, norm, fields, _POOLED_FIELDS if pool else item_fields)
    is_padded = bool(pad or side or length) and not pool
    if given.come_from_stdin and not (is_padded or code):
        return LookupResult(table, given.batches(table), shown, pool)
    batch = given.batch(table)
    if is_padded:
        batch, _ = batch.padded(table.padding_idx, side or "right", length)
    if code:
        return _program(source, table, batch, shown, pool)
    is_plain = not (pool or columns is not None or fields)
    # The drawing reads the table later, when a file or a live layer could have changed.
    stays = isinstance(items, Written) or (table.is_fresh and isinstance(source, str | None))
    is_drawn = is_plain and stays and lookup_report.is_worth_drawing(table, batch)
    result = LookupResult(table, [batch], shown, pool, _is_drawn=is_drawn)
    if isinstance(items, Written):
        return result
    # Read the rows now: a live layer may be trained, or a file closed, before they are used.
    return replace(result, _snapshot=result._read(table, batch))


def _metadata_fields(table: Table) -> "MetadataFields | None":
    if table.row_metadata is None:
        return None
    from embcli.commands.shared.metadata_fields import MetadataFields

    return MetadataFields.of(table, [*_ITEM_FIELDS, "count"])


def _program(
    source: object,
    table: Table,
    batch: Batch,
    shown: Columns,
    pooling: Pooling | None,
) -> Program:
    from embcli.commands.shared.programs import rows
    from embcli.commands.shared.programs.table import program_start

    start, ids = program_start(source, table, batch)
    rest = (shown.indexes, shown.norm)
    if not pooling:
        return Program(str(rows.lookup(start, batch, ids, *rest)))
    # If the padding ID is also the end token, it is pooled like any other item.
    skipped = None if table.padding_idx == table.vocab.end_id else table.padding_idx
    return Program(str(rows.pooled_lookup(start, batch, ids, pooling, skipped, *rest)))


def _at_least_one(batches: Iterable[Batch]) -> Iterator[Batch]:
    remaining = iter(batches)
    yield next(remaining, Batch.of([]))
    yield from remaining
