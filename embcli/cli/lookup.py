"""embcli lookup"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, real_number, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import Code, OutputFlags
from embcli.cli.flags.row_flags import ColumnFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.cli.flags.text_source import OptionalSource, source_and_items
from embcli.commands.lookup.command import Pooling, lookup
from embcli.core.batch import Side
from embcli.output.emit import emit


def command(
    context: typer.Context,
    source: OptionalSource = None,
    items: ItemArguments = None,
    pad: Annotated[bool, flag("--pad", "Fill short sequences with the padding ID.")] = False,
    side: Annotated[Side | None, value("--side", "SIDE", "Pad on the right or the left.")] = None,
    length: Annotated[int | None, whole_number("--length", "Pad to this length.")] = None,
    pool: Annotated[
        Pooling | None,
        value("--pool", "HOW", "Pool as nn.EmbeddingBag does: mean, sum or max."),
    ] = None,
    max_norm: Annotated[
        float | None, real_number("--max-norm", "Scale longer rows down to this norm.", 0)
    ] = None,
    code: Code = False,
    *,
    column_flags: ColumnFlags,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Print the row of each ID or token, as nn.Embedding does.

    On a terminal it prints a table, with the shapes of the input and the output. In a pipe it
    prints TSV, and -o FILE.npy saves an array. With no items, it reads one sequence from each
    line of standard input.

    \b
    Examples:
      embcli lookup --text "the cat sat the"
      embcli lookup random:4x5 0 1 2 3 1 --padding-idx 0
      embcli lookup '[[0,0],[1,2],[3,4]]' 2 1
      embcli lookup hf:google-bert/bert-base-uncased king queen
    """
    source, given = source_and_items(context, source, items, item_flags.text)
    to = output.for_code() if code else output.for_rows(arrays=True)
    if column_flags.norm:
        output.reject_for_npy("--norm", to)
    result = lookup(
        source,
        given,
        pad=pad,
        side=side,
        length=length,
        pool=pool,
        max_norm=max_norm,
        code=code,
        **keywords(column_flags, item_flags, source_flags),
    )
    emit(result, to)
