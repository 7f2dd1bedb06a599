"""embcli show-table"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import Code, OutputFlags
from embcli.cli.flags.row_flags import ColumnFlags, RowFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.cli.flags.text_source import OptionalSource, source_and_items
from embcli.commands.show_table.command import SortKey, show_table
from embcli.output.emit import emit


def command(
    context: typer.Context,
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    row_flags: RowFlags,
    column_flags: ColumnFlags,
    sort: Annotated[SortKey | None, value("--sort", "KEY", "Order by id, token or norm.")] = None,
    reverse: Annotated[bool, flag("--reverse", "Reverse the order.")] = False,
    limit: Annotated[int | None, whole_number("--limit", "Stop after this many rows.", 0)] = None,
    heatmap: Annotated[bool, flag("--heatmap", "Colour the cells on a terminal.")] = False,
    code: Code = False,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Print the table, or part of it.

    On a terminal it prints what fits. In a pipe it prints everything as TSV, and -o FILE.npy saves
    an array. With items or --text, it prints only the rows that they use.

    \b
    Examples:
      embcli show-table --text "the cat sat the" --dim 5
      embcli show-table sample:vocab --match 'ing$' --columns 0:4
      embcli show-table hf:openai-community/gpt2 --norm --sort norm --limit 5
    """
    source, given = source_and_items(context, source, items, item_flags.text)
    to = output.for_code() if code else output.for_rows(arrays=True)
    if heatmap:
        output.check_table_only_option("--heatmap", to)
    if column_flags.norm:
        output.reject_for_npy("--norm", to)
    options = keywords(row_flags, column_flags, item_flags, source_flags)
    result = show_table(
        source,
        given,
        sort=sort,
        reverse=reverse,
        limit=limit,
        heatmap=heatmap,
        code=code,
        **options,
    )
    emit(result, to)
