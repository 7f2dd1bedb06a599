"""The rows of `neighbors`, and the lines that help people to read scores."""

from typing import TYPE_CHECKING

from embcli.analysis.neighbors import MostIsolated
from embcli.analysis.scores import Scores
from embcli.commands.shared.describe import padding_remarks, row_labels, row_name
from embcli.core.dtypes import Ids
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.output.cells import number
from embcli.output.report import Grid, TokenColumn

if TYPE_CHECKING:
    pass


def rows(
    table: Table, queries: TokenColumn, places: Ids, ranks: Ids, ids: Ids, scores: Scores
) -> Grid:
    """`places` says which of the queries each row answers."""
    chosen = places.tolist()
    query_ids = queries.ids and [queries.ids[at] for at in chosen]
    # With an empty vocabulary and no answers, the column would be hidden as one of blank tokens.
    vocab = table.vocab if chosen or len(table.vocab) else None
    return Grid(
        {
            "query": TokenColumn([queries.stored[at] for at in chosen], vocab, query_ids),
            "rank": ranks,
            "id": ids,
            "token": TokenColumn.of(table.vocab, ids),
            "score": scores,
        },
        remarks=padding_remarks(table, ids.tolist()),
    )


def isolated_rows(table: Table, isolated: MostIsolated) -> Grid:
    return Grid(
        {
            **row_labels(table, isolated.ids),
            "nearest": [row_name(table, row) for row in isolated.nearest.tolist()],
            "score": isolated.scores,
        },
        caption="The most isolated rows, whose nearest row is furthest away:",
    )


def baseline(typical_cosine: float, precision: int) -> str:
    decimals = min(precision, 2)
    shown = number(round(typical_cosine, decimals) + 0.0, decimals)
    return f"Two random rows have a cosine of about {shown}."


def space_hint(text: str, row: int, row_with_space: int) -> str:
    return (
        f"{display(text)} (ID {row}) has no space before it. "
        f"The word in running text is {display(f' {text}')} (ID {row_with_space})."
    )
