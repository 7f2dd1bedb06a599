"""Tables and rows as several commands present them."""

from collections.abc import Sequence

from embcli.analysis.lookup import Rows, made_from_subwords
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.output.report import Column, Grid, TokenColumn

PADDING_REMARK = "(padding)"
UNTRAINED = "This table is new, so its numbers are random and untrained."
_LISTED_WORDS = 30


def table_summary(table: Table) -> str:
    """`4 x 5 float32, fresh from sample:tiny with seed 0`."""
    size, origin = f"{table.rows:,} x {table.dim:,} {table.dtype}", table.origin
    if table.is_fresh:
        return f"{size}, fresh from {origin.source} with seed {origin.seed}"
    named = len(table.contents.tensors) > 1
    return f"{size}, {f'{origin.tensor} in' if named else 'from'} {origin.source}"


def table_facts(table: Table) -> dict[str, str]:
    """How the four teaching commands introduce their table, and a vocabulary made from text."""
    facts = {"table": table_summary(table)}
    if table.contents.format == "text":
        first = range(min(table.rows, _LISTED_WORDS))
        words = [f"{row} {display(table.vocab.token(row) or '')}" for row in first]
        more = f" and {table.rows - len(first):,} more" if table.rows > len(first) else ""
        facts["vocab"] = ", ".join(words) + more
    return facts


def table_in_a_line(table: Table) -> str:
    return table_summary(table) + ": random and untrained" * table.is_fresh


def parameters(table: Table) -> str:
    """`4 x 5 = 20 parameters`."""
    return f"{table.rows:,} x {table.dim:,} = {counted(table.rows * table.dim, 'parameter')}"


def if_untrained(table: Table) -> list[str]:
    return [UNTRAINED] if table.is_fresh else []


def row_name(table: Table, token_id: int) -> str:
    """`0 (<pad>)`, or the ID alone where it has no token."""
    token = table.vocab.token(token_id)
    return (
        str(token_id)
        if token is None
        else f"{token_id} ({display(table.vocab.readable(token, token_id))})"
    )


def row_labels(table: Table, ids: Ids) -> dict[str, Column]:
    """The columns `id` and `token`."""
    return {"id": ids, "token": TokenColumn.of(table.vocab, ids)}


def padding_remarks(table: Table, ids: Sequence[int | None]) -> list[str]:
    padding = -1 if table.padding_idx is None else table.padding_idx
    return [PADDING_REMARK if token_id == padding else "" for token_id in ids]


def item_rows(table: Table, batch: Batch, span: slice, rows: Rows, caption: str = "") -> Grid:
    """`seq pos id token`, and the vector."""
    ids = [None if token_id == NO_ROW else token_id for token_id in batch.ids[span].tolist()]
    remarks, subwords = padding_remarks(table, ids), made_from_subwords(table, batch, span)
    for place, token_id in enumerate(ids):
        if token_id is None:
            remarks[place] = "(subwords)" if subwords[place] else "(missing)"
        elif remarks[place] and rows.vectors[place].any():
            remarks[place] = "(padding, not zero)"
    for place in rows.shortened.nonzero()[0].tolist():
        remarks[place] = remarks[place] or "(shortened)"
    return Grid(
        {
            "seq": batch.sequence_numbers[span],
            "pos": batch.positions[span],
            "id": ids,
            "token": TokenColumn(batch.tokens(table, span), table.vocab, ids),
        },
        rows.vectors,
        remarks=remarks,
        json_fields={"subwords": [made or None for made in subwords]},
        caption=caption,
    )
