"""embcli diff"""

from typing import Annotated

import typer

from embcli.api.diff import By, diff
from embcli.cli.flags.declare import Suffix, keywords, real_number, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.output.emit import emit


def command(
    source_a: Annotated[str, typer.Argument(metavar="A", help="The table before. Any SOURCE.")],
    source_b: Annotated[str, typer.Argument(metavar="B", help="The table after.")],
    by: Annotated[
        By | None,
        value(
            "--by", "token|id", "How rows are matched. By default, by token if both have tokens."
        ),
    ] = None,
    atol: Annotated[
        float, real_number("--atol", "Values at most this far apart count as equal.", 0)
    ] = 0.0,
    top: Annotated[int, whole_number("--top", "How many rows to list.", 0)] = 10,
    *,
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
      embcli diff base-model/ tuned-model/
      embcli diff samples/vocab.txt trained.safetensors --dim 16
      embcli diff model/ model/ --dtype-b bfloat16 --atol 0.01
    """
    to, options = output.for_report(), keywords(shared)
    for letter, side in zip("ab", (side_a, side_b), strict=True):
        options |= {f"{name}_{letter}": given for name, given in keywords(side).items()}
    result = diff(source_a, source_b, by=by, atol=atol, top=top, **options)
    emit(result, to)
    return int(not result.equal)
