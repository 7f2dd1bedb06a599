"""embcli show-table"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from embcli.analysis.lookup import spans
from embcli.analysis.norms import row_norms
from embcli.analysis.selection import SortKey, ordered, parse_ranges
from embcli.cli.flags.declare import flag, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.core.dtypes import Ids
from embcli.core.matrix import Matrix, best_for
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.output.emit import emit_rows
from embcli.output.report import Column, Facts, Grid, RowStream, TokenColumn
from embcli.reports.describe import padding_remarks, table_summary


def command(
    source: SourceArgument,
    *,
    row_flags: RowFlags,
    columns: Annotated[
        str | None, value("--columns", "RANGES", "Only these columns, such as 0:4.")
    ] = None,
    norm: Annotated[bool, flag("--norm", "Add each whole row's length.")] = False,
    sort: Annotated[SortKey | None, value("--sort", "KEY", "Order by id, token or norm.")] = None,
    reverse: Annotated[bool, flag("--reverse", "Reverse the order.")] = False,
    limit: Annotated[int | None, whole_number("--limit", "Stop after this many rows.", 0)] = None,
    heatmap: Annotated[bool, flag("--heatmap", "Colour the cells on a terminal.")] = False,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Print the table, or part of it.

    A terminal gets what fits. A pipe gets all of it as TSV, and --format npy an array.

    \b
    Examples:
      embcli show-table samples/tiny.txt --dim 5
      embcli show-table samples/vocab.txt --match 'ing$' --columns 0:4
      embcli show-table hf:openai-community/gpt2 --norm --sort norm --limit 5
    """
    table = source_flags.open(source)
    to = output.for_rows(arrays=True)
    if heatmap:
        output.mind_table_only("--heatmap", to)
    if norm:
        output.mind_table_only("--norm", to, ("table", "tsv", "csv", "json", "jsonl", "markdown"))
    shown_columns = None if columns is None else parse_ranges(columns, table.dim, "columns")
    selected = row_flags.ids(table)
    if not len(selected):
        note("no token matches")
    ids = ordered(table, selected, sort, reverse)[:limit]
    stream = RowStream(
        _grids(table, ids, shown_columns, norm, to.style.rows),
        total=len(ids),
        above=[Facts({"table": table_summary(table)})],
        array_shape=(len(ids), table.dim if shown_columns is None else len(shown_columns)),
        heatmap=heatmap,
    )
    emit_rows(stream, to)


def _grids(
    table: Table, ids: Ids, columns: Ids | None, norm: bool, screenful: int
) -> Iterator[Grid]:
    names = None if columns is None else [f"d{column}" for column in columns]

    def grid(part: Ids, matrix: Matrix) -> Grid:
        in_a_run = len(part) > 0 and bool((np.diff(part) == 1).all())
        wanted = range(part[0], part[-1] + 1) if in_a_run else part.tolist()
        vectors = matrix.read(wanted[0], wanted[-1] + 1) if in_a_run else matrix.rows(part)
        labels: dict[str, Column] = {"id": part, "token": TokenColumn.of(table.vocab, wanted)}
        if norm:
            labels["norm"] = row_norms(vectors)
        shown = vectors if columns is None else vectors[:, columns]
        return Grid(labels, shown, names, remarks=padding_remarks(table, wanted))

    # The first rows come before any preparation, as a terminal or `head` may want no more.
    for span in spans(min(screenful, len(ids)), table.dim):
        yield grid(ids[span], table.matrix)
    if len(rest := ids[screenful:]):
        matrix = best_for(table.matrix, len(rest))
        yield from (grid(rest[span], matrix) for span in spans(len(rest), table.dim))
