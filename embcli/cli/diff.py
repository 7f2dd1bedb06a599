"""embcli diff"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import Suffix, keywords
from embcli.cli.flags.diff_flags import DiffFlags
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.commands.diff.command import diff
from embcli.output.emit import emit


def command(
    source_a: Annotated[str, typer.Argument(metavar="A", help="The table before. Any SOURCE.")],
    source_b: Annotated[str, typer.Argument(metavar="B", help="The table after.")],
    *,
    diff_flags: DiffFlags,
    row_flags: RowFlags,
    shared: SourceFlags,
    side_a: Annotated[SourceFlags, Suffix("a")],
    side_b: Annotated[SourceFlags, Suffix("b")],
    output: OutputFlags,
) -> int:
    """Show what training, resizing or quantising changed.

    Counts the rows that are identical, only scaled, changed, added or removed, and lists those that
    went furthest. Tables that do not share coordinates are compared by their neighbours, and after
    a rotation. Exits with 1 if the tables differ.

    A source option applies to each side that can take it. With the suffix -a or -b, as in
    --tensor-a or --seed-b, it applies to that side alone.

    \b
    Examples:
      embcli diff sample:vectors sample:vectors --dtype-b bfloat16 --atol 0.05
      embcli diff hf:openai-community/gpt2 hf:distilbert/distilgpt2 --remove-drift
    """
    to, options = output.for_report(), keywords(diff_flags, row_flags, shared)
    for letter, side in zip("ab", (side_a, side_b), strict=True):
        options |= {f"{name}_{letter}": given for name, given in keywords(side).items()}
    result = diff(source_a, source_b, **options)
    emit(result, to)
    return int(not result.equal)
