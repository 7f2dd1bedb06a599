"""embcli similarity"""

from typing import Annotated

from embcli.cli.flags.declare import flag, keywords
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.row_flags import FieldNames
from embcli.cli.flags.score_flags import ScoreFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.shared.items.given import Written
from embcli.commands.similarity.command import similarity
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    items: ItemArguments = None,
    pairs: Annotated[
        bool, flag("--pairs", "Score the two items on each line of standard input.")
    ] = False,
    every_pair: Annotated[
        bool, flag("--all", "List every pair of rows that reaches --min-score.")
    ] = False,
    *,
    score_flags: ScoreFlags,
    fields: FieldNames = None,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Score items against each other, or find near-duplicate rows.

    With --text, each item is a sentence, and stands for the mean of its tokens' rows. With --pairs,
    a line holds two items with a tab or spaces between them; sentences need the tab.

    \b
    Examples:
      embcli similarity sample:vectors king queen cat dog
      embcli similarity sample:vectors --text "the cat sat" "a dog ran"
      echo king queen | embcli similarity sample:vectors --pairs
      embcli similarity sample:vectors --all --min-score 0.9
    """
    to = output.for_rows()
    options = keywords(score_flags, item_flags, source_flags)
    options |= {"pairs": pairs, "all": every_pair, "fields": fields}
    emit(similarity(source, Written.of(items), **options), to)
