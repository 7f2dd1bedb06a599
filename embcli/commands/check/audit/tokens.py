"""Faults in the vocabulary: tokens with no row, rows with no token, and repeated tokens."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Finding, check
from embcli.commands.check.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.wording import counted


@check(
    "tokens-beyond-table",
    "error",
    "Resize the table, as model.resize_token_embeddings(len(tokenizer)) does, "
    "or use the tokenizer that it was trained with.",
    scope="main table",
)
def tokens_beyond_table(subject: Subject) -> Iterator[Finding]:
    rows = subject.table.rows

    def wording(ids: Ids) -> str:
        tokens = counted(len(ids), "token has", "tokens have")
        return f"{tokens} no row: the table ends at ID {rows - 1}"

    if len(beyond := rows + np.flatnonzero(subject.census.has_token[rows:])):
        yield Finding(beyond, wording)


@check(
    "rows-without-token",
    "note",
    "Usual where a table is rounded up in size. Never generate these IDs.",
    scope="main table",
)
def rows_without_token(subject: Subject) -> Iterator[Finding]:
    table = subject.table
    if len(table.vocab) and len(bare := np.flatnonzero(~subject.census.has_token[: table.rows])):
        yield Finding(bare, lambda ids: f"{counted(len(ids), 'row has', 'rows have')} no token")


@check(
    "duplicate-tokens",
    "warning",
    "Text reaches only one ID of each. Rename or remove the others.",
    scope="main table",
)
def duplicate_tokens(subject: Subject) -> Iterator[Finding]:
    groups = subject.census.repeated

    def wording(ids: Ids) -> str:
        tokens = counted(len(groups.holding(ids).sizes), "token appears", "tokens appear")
        return f"{tokens} more than once, at {counted(len(ids), 'ID')}"

    if len(groups.sizes):
        yield Finding(np.sort(groups.members), wording, {"groups": groups})
