"""The labels of a similarity matrix, and the lines around the scores."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from embcli.commands.neighbors.report import heading, if_random
from embcli.core.table import Table
from embcli.output.report import Column, Grid, RowStream, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.shared.items.subjects import Subjects
    from embcli.commands.shared.scoring import Scoring


def stream(
    table: Table, scoring: "Scoring", grids: Iterable[Grid], total: int | None = None
) -> RowStream:
    below = if_random(table, "these scores mean nothing")
    return RowStream(grids, total, heading(table, scoring), below)


def matrix_labels(table: Table, subjects: "Subjects", numbered: bool, view: View) -> Grid:
    """The names of the matrix's rows and columns, without the scores."""
    tokens = TokenColumn(subjects.tokens, table.vocab, subjects.ids)
    columns: dict[str, Column] = {"id": subjects.ids, "token": tokens}
    if not view.is_for_people:
        names = [name or "" for name in subjects.names(table).stored]
    elif numbered:
        # A sentence is too long for a column's heading, so the sentences are numbered.
        columns = {"seq": range(len(subjects)), "sentence": tokens}
        names = [str(place) for place in range(len(subjects))]
    else:
        names = subjects.labels(table)
    return Grid(columns, vector_names=names, vector_key="scores")
