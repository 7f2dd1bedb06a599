"""embcli lookup"""

from typing import Annotated

from embcli.api.items.given import Written
from embcli.api.lookup import Pooling, lookup
from embcli.cli.flags.declare import flag, keywords, value
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    items: ItemArguments = None,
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
    to = output.for_rows(arrays=True)
    options = keywords(item_flags, source_flags)
    emit(lookup(source, Written.of(items), pad=pad, pool=pooling, **options), to)
