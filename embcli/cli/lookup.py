"""embcli lookup"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np

from embcli.analysis.lookup import Pooling, pool, spans
from embcli.cli.flags.declare import flag, value
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import Source, SourceFlags
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, read_batch, read_batches
from embcli.cli.reports.describe import item_grid, table_summary
from embcli.core import dtypes
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.matrix import best_for
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.emit import emit_rows
from embcli.output.report import Column, Facts, Grid, RowStream


def command(
    source: Source,
    items: Items = None,
    pad: Annotated[bool, flag("--pad", "Pad a ragged batch with the padding ID.")] = False,
    pooling: Annotated[
        Pooling | None,
        value("--pool", "HOW", "One vector for each sequence, without padding: mean, sum or max."),
    ] = None,
    *,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Print the row of each ID or token.

    A terminal gets a table with the shapes going in and coming out. A pipe gets TSV, and
    --format npy an array. With no items, each line of standard input is one sequence.

    \b
    Examples:
      embcli lookup samples/tiny.txt 0 1 2 3 1 --dim 5
      embcli lookup samples/vocab.txt --text "the cat sat" "a dog" --pad
      embcli lookup hf:google-bert/bert-base-uncased king queen
    """
    check_stdin(source, items)
    table = source_flags.open(source)
    to = output.for_rows(arrays=True)
    if not pad and to.format not in ("table", "npy"):
        batches = read_batches(table, items, item_flags)
        emit_rows(RowStream(_grids(table, batches, pooling, for_people=False)), to)
        return
    # These need the shape of the whole batch before the first row.
    given = read_batch(table, items, item_flags)
    batch = given.padded(table.padding_idx)[0] if pad and not pooling else given
    shape = (
        len(batch.lengths),
        *(() if pooling else (int(batch.lengths.max(initial=0)),)),
        table.dim,
    )
    if to.format == "npy" and batch.is_ragged and not pooling:
        raise EmbcliError(
            "the sequences differ in length, so they form no array", "Add --pad or --pool."
        )
    stream = RowStream(
        _grids(table, [batch], pooling, for_people=to.format == "table"),
        total=len(batch.lengths if pooling else batch.ids),
        above=[_shapes(table, batch, pooling)],
        array_shape=shape,
    )
    emit_rows(stream, to)


def _grids(
    table: Table, batches: Iterable[Batch], pooling: Pooling | None, for_people: bool
) -> Iterator[Grid]:
    stored, seen = table.matrix, 0
    for batch in _at_least_one(batches):
        seen += len(batch.ids)
        if table.matrix is stored and not for_people:
            table = replace(table, matrix=best_for(stored, seen))
        if table.contents.subwords and batch.words and not for_people:
            note("words that are not in the vocabulary were made from subwords, and have no id")
        if pooling:
            parts = (batch.sequences(span) for span in spans(len(batch.lengths), table.dim))
            yield from (_pooled_grid(table, part, pooling, for_people) for part in parts)
        else:
            yield from (item_grid(table, batch, span) for span in spans(len(batch.ids), table.dim))


def _at_least_one(batches: Iterable[Batch]) -> Iterator[Batch]:
    remaining = iter(batches)
    yield next(remaining, Batch.of([]))
    yield from remaining


def _pooled_grid(table: Table, batch: Batch, pooling: Pooling, for_people: bool) -> Grid:
    vectors, counts = pool(table, batch, pooling)
    sequences = np.arange(len(counts)) + batch.first_sequence
    if for_people:
        return Grid({"seq": sequences, "items": counts}, vectors)
    # Programs get the same columns as from any lookup.
    blank = [None] * len(counts)
    columns: dict[str, Column] = {"seq": sequences, "pos": blank, "id": blank, "token": blank}
    return Grid(columns, vectors, json_fields={"count": counts.tolist()})


def _shapes(table: Table, batch: Batch, pooling: Pooling | None) -> Facts:
    sequences, longest = len(batch.lengths), int(batch.lengths.max(initial=0))
    values = f"{dtypes.computing_dtype(table.dtype)} on cpu"
    if batch.is_ragged:
        lengths = f"{counted(sequences, 'sequence')} of {batch.lengths.min()} to {longest} IDs"
        going_in, coming_out = (
            f"{lengths}, int64 on cpu",
            f"[length, {table.dim}] each, {values} (--pad makes one tensor)",
        )
    else:
        going_in = f"{shape_text((sequences, longest))} int64 on cpu"
        coming_out = f"{shape_text((sequences, longest, table.dim))} {values}"
    if pooling:
        pooled = f"{dtypes.value_type(table.dtype)} on cpu, the {pooling} without padding"
        coming_out = f"{shape_text((sequences, table.dim))} {pooled}"
    return Facts({"table": table_summary(table), "in": going_in, "out": coming_out})
