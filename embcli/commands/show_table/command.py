"""A table's rows, chosen and ordered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, overload

import numpy as np

from embcli.analysis.lookup import spans
from embcli.analysis.selection import SortKey, ordered
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import if_untrained, padding_remarks, parameters, table_summary
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.metadata_fields import MetadataFields, metadata_value
from embcli.commands.shared.options import (
    Code,
    ColumnRanges,
    FieldNames,
    ItemArguments,
    Match,
    Norm,
    OptionalSource,
    RowRanges,
)
from embcli.commands.shared.programs.result import Program, offers_code
from embcli.commands.shared.results import RowsResult
from embcli.commands.shared.selecting import Columns, select_rows, taking
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import reject_unused
from embcli.core.layer import PLAIN_LAYER
from embcli.core.matrix import Matrix, best_for
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.output.report import Facts, Grid, RowStream, TokenColumn, TorchStep, View

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords

_FIELDS = ("id", "token", "text", "norm", "vector")
# A selection of at most this many rows is read during the call.
_FEW_ROWS = 128
_TAUGHT_ROWS = 10  # A table this small is a learner's, who is told what it is.
_PRINTED_BY_TORCH = 1000  # values, past which it prints only the first and last rows


class ShowTableRow(NamedTuple):
    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    norm: float | None
    vector: Values
    metadata: dict[str, Any] | None  # each is an attribute too

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


@dataclass(frozen=True, eq=False, repr=False)
class ShowTableResult(RowsResult[ShowTableRow]):
    """One row for each chosen ID. A large selection is read only as its rows are used."""

    row_type = ShowTableRow

    _table: Table
    _ids: Ids
    _columns: Columns
    _heatmap: bool
    _snapshot: Values | None
    _batch_to_pad: int | None  # a length to pad the items to, if they have no short sequence

    @property
    def ids(self) -> list[int]:
        ids: list[int] = self._ids.tolist()
        return ids

    @property
    def tokens(self) -> list[str | None]:
        """As they are stored. A row that has no token gives None."""
        return self._table.vocab.tokens.at(self.ids)

    @property
    def vectors(self) -> Values:
        """All the chosen rows as one array, [rows, columns]."""
        self._columns.require_vectors()
        return self._stacked_vectors()

    @overload
    def __getitem__(self, index: int) -> ShowTableRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[ShowTableRow]: ...
    def __getitem__(self, index: int | slice) -> ShowTableRow | list[ShowTableRow]:
        if self._table is None:  # It came through pickle, with all its rows.
            return super().__getitem__(index)
        if not isinstance(index, slice):
            place = range(len(self._ids))[index]
            return self[place : place + 1][0]
        snapshot = None if self._snapshot is None else self._snapshot[index]
        return list(replace(self, _ids=self._ids[index], _snapshot=snapshot))

    def render(self, view: View) -> RowStream:
        table, step = self._table, self._torch_step if view.format == "torch" else "weight"
        if view.format == "torch" and not view.full and len(self._ids) > 2 * _PRINTED_BY_TORCH:
            # torch prints only the ends of so large a tensor, so the rows between are not read.
            ends = np.r_[:_PRINTED_BY_TORCH, -_PRINTED_BY_TORCH:0]
            shorter = replace(self, _ids=self._ids[ends], _snapshot=None).render(view)
            return replace(shorter, tensor=self._columns.tensor(table, step))
        metadata, fields = MetadataFields.of(table, _FIELDS), self._columns.fields
        stream = RowStream(
            (
                metadata.added_to(grid, grid.columns["id"], fields, view)
                for grid in self._read(view.screen_rows)
            ),
            total=len(self._ids),
            above=[Facts({"table": table_summary(table)})] if view.format == "table" else (),
            below=_lesson(table, view) if self._columns.need_values else (),
            tensor=self._columns.tensor(table, step),
            next_command={"command": "padding", "length": self._batch_to_pad},
            array_shape=(len(self._ids), self._columns.width(table)),
            heatmap=self._heatmap,
        )
        return fields.applied_to(stream, view)

    @property
    def _torch_step(self) -> TorchStep:
        is_whole = len(self._ids) == self._table.rows and bool((np.diff(self._ids) == 1).all())
        return "weight" if is_whole else taking(self._ids)

    def _read(self, screenful: int) -> Iterator[Grid]:
        matrix, dim = self._table.matrix, self._table.dim
        # Yield the first rows before `for_scanning`, since a terminal or `head` may stop there.
        for span in spans(min(screenful, len(self._ids)), dim):
            yield self._grid(span, matrix)
        if (rest := len(self._ids) - screenful) > 0:
            if self._columns.need_values and self._snapshot is None:
                matrix = best_for(matrix, rest)
            for span in spans(rest, dim):
                yield self._grid(slice(screenful + span.start, screenful + span.stop), matrix)

    def _grid(self, span: slice, matrix: Matrix) -> Grid:
        ids = self._ids[span]
        in_a_run = len(ids) > 0 and bool((np.diff(ids) == 1).all())
        wanted = range(ids[0], ids[-1] + 1) if in_a_run else ids.tolist()
        if not self._columns.need_values:
            vectors = None
        elif self._snapshot is not None:
            vectors = self._snapshot[span].copy()  # the caller may write to it
        else:
            vectors = matrix.read(wanted[0], wanted[-1] + 1) if in_a_run else matrix.rows(ids)
        grid = Grid(
            {"id": ids, "token": TokenColumn.of(self._table.vocab, wanted)},
            vectors,
            remarks=padding_remarks(self._table, wanted),
        )
        return self._columns.applied_to(grid)


def _lesson(table: Table, view: View) -> list[str]:
    if view.format != "table" or table.rows > _TAUGHT_ROWS:
        return if_untrained(table)
    what = f"A lookup table has one row for each ID. This one has {parameters(table)}."
    return [" ".join([what, *if_untrained(table)])]


@offers_code
@command(
    ItemOptions,
    OpenOptions,
    prints="array",
    uses_metadata=True,
    examples=[
        'embcli show-table --text "the cat sat the" --dim 5',
        "embcli show-table sample:vocab --match 'ing$' --columns 0:4",
        "embcli show-table hf:openai-community/gpt2 --norm --sort norm --limit 5",
    ],
)
def show_table(
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    rows: RowRanges = None,
    match: Match = None,
    columns: ColumnRanges = None,
    norm: Norm = False,
    sort: Annotated[SortKey | None, Option("Order by id, token or norm.", "KEY")] = None,
    reverse: Annotated[bool, Option("Reverse the order.")] = False,
    limit: Annotated[int | None, Option("Stop after this many rows.", least=0)] = None,
    heatmap: Annotated[bool, Option("Colour the cells on a terminal.", formats=("table",))] = False,
    fields: FieldNames = None,
    code: Code = False,
    **options: "Unpack[ItemKeywords]",
) -> ShowTableResult | Program:
    """Print the table, or part of it.

    On a terminal it prints what fits. In a pipe it prints everything as TSV, and -o FILE.npy saves
    an array. With items or `text`, it prints only the rows that they use.

    In Python, `rows` and `columns` also take a range, a slice or a list.
    """
    table, given = Items.of(items, options).with_table(source, options, has_default=True)
    table = table.with_layer(PLAIN_LAYER)  # its rows as they are stored
    available = [*_FIELDS, *MetadataFields.of(table, _FIELDS).names]
    shown = Columns.of(table, columns, norm, fields, available)
    selected = select_rows(table, rows, match)
    to_pad = None
    if given.are_absent:
        given.reject_options()
    else:
        batch = given.batch(table)
        selected = selected if source is None else selected[np.isin(selected, batch.ids)]
        is_padded = batch.is_ragged or table.padding_idx in batch.ids
        to_pad = None if is_padded else int(batch.lengths.max(initial=0)) + 2
    if match is not None and not len(selected):
        note("no token matches")
    ids = ordered(table, selected, sort, reverse)[:limit]
    if code:
        from embcli.commands.shared.programs.rows import show_table as program
        from embcli.commands.shared.programs.table import program_start

        unused = {"fields": fields, "heatmap": heatmap}
        reject_unused(unused, f"{option('code', True)} prints a program")
        start, _ = program_start(source, table, Batch.of([ids.tolist()]))
        return Program(str(program(start, ids, shown.indexes, shown.norm)))
    # Read the rows now: a live layer may be trained, or a file closed, before they are used.
    is_small = len(ids) <= _FEW_ROWS
    read_now = shown.need_values and (is_small or table.contents.format == "memory")
    snapshot = table.matrix.rows(ids) if read_now else None
    return ShowTableResult(table, ids, shown, heatmap, snapshot, to_pad)
