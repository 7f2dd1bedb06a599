"""embcli info"""

from typing import Annotated

from embcli.cli.flags.declare import flag, keywords
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.info.command import info
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    *,
    stats: Annotated[
        bool, flag("--stats", "Also read the whole table, for its norms and range of values.")
    ] = False,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Describe a source: its tables, tokens and padding.

    It reads only headers and the vocabulary, unless you add --stats.

    \b
    Examples:
      embcli info sample:tiny
      embcli info sample:vectors --stats --format json
      embcli info hf:google-bert/bert-base-uncased --tensor position
    """
    to = output.for_report()
    emit(info(source, stats=stats, **keywords(source_flags)), to)
