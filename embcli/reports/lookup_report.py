"""The rows of a lookup, and the shapes that go in and come out."""

from collections.abc import Sequence

from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.report import Column, Facts, Grid, TokenColumn
from embcli.reports.describe import padding_remarks, table_summary


def item_rows(
    table: Table, batch: Batch, span: slice, vectors: Values, subwords: Sequence[bool], caption: str
) -> Grid:
    """`seq pos id token`, and the vector."""
    ids = [None if token_id == NO_ROW else token_id for token_id in batch.ids[span].tolist()]
    remarks = padding_remarks(table, ids)
    for place, token_id in enumerate(ids):
        if token_id is None:
            remarks[place] = "(subwords)" if subwords[place] else "(missing)"
        elif remarks[place] and vectors[place].any():
            remarks[place] = "(padding, not zero)"
    return Grid(
        {
            "seq": batch.sequence_numbers[span],
            "pos": batch.positions[span],
            "id": ids,
            "token": TokenColumn(batch.tokens(table, span), table.vocab, ids),
        },
        vectors,
        remarks=remarks,
        json_fields={"subwords": [made or None for made in subwords]},
        caption=caption,
    )


def pooled_rows(sequences: Ids, counts: Ids, vectors: Values, for_people: bool) -> Grid:
    if for_people:
        return Grid({"seq": sequences, "items": counts}, vectors)
    # Programs get the same columns as from any lookup.
    blank = [None] * len(counts)
    columns: dict[str, Column] = {"seq": sequences, "pos": blank, "id": blank, "token": blank}
    return Grid(columns, vectors, json_fields={"count": counts.tolist()})


def shapes(table: Table, batch: Batch, pooling: str | None) -> Facts:
    sequences, longest = len(batch.lengths), int(batch.lengths.max(initial=0))
    values = f"{dtypes.computing_dtype(table.dtype)} on cpu"
    if batch.is_ragged:
        lengths = f"{counted(sequences, 'sequence')} of {batch.lengths.min()} to {longest} IDs"
        going_in = f"{lengths}, int64 on cpu"
        coming_out = (
            f"[length, {table.dim}] each, {values} ({option('pad', True)} makes one tensor)"
        )
    else:
        going_in = f"{shape_text((sequences, longest))} int64 on cpu"
        coming_out = f"{shape_text((sequences, longest, table.dim))} {values}"
    if pooling:
        pooled = f"{dtypes.value_type(table.dtype)} on cpu, the {pooling} without padding"
        coming_out = f"{shape_text((sequences, table.dim))} {pooled}"
    return Facts({"table": table_summary(table), "in": going_in, "out": coming_out})
