"""embcli evaluate"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.evaluate.command import evaluate
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Word pairs with scores, or analogies.")
    ],
    ignore_case: Annotated[bool, flag("--ignore-case", "Match words in any letter case.")] = False,
    leading_space: Annotated[
        bool, flag("--leading-space", 'Look up " king" for king, as GPT-2 needs.')
    ] = False,
    within: Annotated[int | None, whole_number("--within", "Use only the first N rows.")] = None,
    file_encoding: Annotated[
        str | None, value("--file-encoding", "NAME", "For FILEs that are not UTF-8.")
    ] = None,
    *,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Score the table on word pairs and analogies.

    A line of a FILE is two words and a score, or four words. Lines with a word that the table lacks
    are left out, and the coverage counts the rest. gensim's defaults are --ignore-case --within
    300000.

    \b
    Examples:
      embcli evaluate sample:vectors sample:pairs
      embcli evaluate sample:vectors sample:analogies --ignore-case
    """
    to = output.for_report()
    result = evaluate(
        source,
        files,
        ignore_case=ignore_case,
        leading_space=leading_space,
        within=within,
        file_encoding=file_encoding,
        **keywords(source_flags),
    )
    emit(result, to)
