"""embcli history"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import keywords, value
from embcli.cli.flags.diff_flags import DiffFlags
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.commands.history.command import history
from embcli.output.emit import emit


def command(
    checkpoints: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run's folder, or a list of checkpoints."),
    ],
    plot: Annotated[str | None, value("--plot", "FILE", "Draw it, as .png or .svg.")] = None,
    *,
    diff_flags: DiffFlags,
    row_flags: RowFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Follow a table through the checkpoints of a training run.

    Compares each checkpoint with the next, in the order of their step numbers. Rows chosen with
    --rows, --match or --added get one line each, which shows when they began to train.

    \b
    Examples:
      embcli build sample:vocab -o 0.safetensors
      embcli train 0.safetensors sample:tagged --epochs 1 -o 1.safetensors
      embcli history 0.safetensors 1.safetensors --match '^(cat|dog)$'
    """
    to, options = output.for_report(), keywords(diff_flags, row_flags, source_flags)
    emit(history(checkpoints, plot=plot, force=output.force, **options), to)
