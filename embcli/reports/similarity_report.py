"""The rows of `similarity`: a matrix, or a list of pairs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from embcli.analysis.scores import Scores
from embcli.core.table import Table
from embcli.output.report import Column, Grid, RowStream, TokenColumn, View
from embcli.reports.neighbors_report import heading, if_random

if TYPE_CHECKING:
    from embcli.api.items.subjects import Subjects
    from embcli.api.scoring import Scoring


def stream(
    table: Table, scoring: "Scoring", grids: Iterable[Grid], total: int | None = None
) -> RowStream:
    below = if_random(table, "these scores mean nothing")
    return RowStream(grids, total, heading(table, scoring), below)


def matrix_labels(table: Table, subjects: "Subjects", are_sentences: bool, view: View) -> Grid:
    """The names of the matrix's rows and columns, without the scores."""
    tokens = TokenColumn(subjects.tokens, table.vocab, subjects.ids)
    columns: dict[str, Column] = {"id": subjects.ids, "token": tokens}
    if not view.is_for_people:
        names = [name or "" for name in subjects.names(table).stored]
    elif are_sentences:
        # A sentence is too long for a column's heading, so the sentences are numbered.
        columns = {"seq": range(len(subjects)), "sentence": tokens}
        names = [str(place) for place in range(len(subjects))]
    else:
        names = subjects.labels(table)
    return Grid(columns, vector_names=names, vector_key="scores")


def pairs(table: Table, left: "Subjects", right: "Subjects", scores: Scores) -> Grid:
    return Grid(
        {"a": left.names(table), "b": right.names(table), "score": scores},
        json_fields={"a_id": left.ids, "b_id": right.ids},
    )
