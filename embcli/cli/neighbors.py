"""embcli neighbors"""

from dataclasses import dataclass
from typing import Annotated

from embcli.cli.flags.declare import flag, keywords, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.row_flags import FieldNames
from embcli.cli.flags.score_flags import ScoreFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.neighbors.command import neighbors
from embcli.commands.shared.items.given import Written
from embcli.output.emit import emit


@dataclass(frozen=True)
class QueryFlags:
    SECTION = "Options"

    k: Annotated[int, whole_number("-k", "How many neighbours for each query.")] = 10
    plus: Annotated[
        list[str] | None, value("--plus", "ITEM", "Add this to each query. May be repeated.")
    ] = None
    minus: Annotated[
        list[str] | None, value("--minus", "ITEM", "Subtract this. May be repeated.")
    ] = None
    vectors: Annotated[
        bool, flag("--vectors", "Read the queries as vectors from standard input.")
    ] = False
    all: Annotated[bool, flag("--all", "Make every row a query, to find isolated rows.")] = False
    within: Annotated[int | None, whole_number("--within", "Search only the first N rows.")] = None


def command(
    source: SourceArgument,
    items: ItemArguments = None,
    *,
    query_flags: QueryFlags,
    score_flags: ScoreFlags,
    fields: FieldNames = None,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Find the nearest rows, or solve an analogy.

    The search is exact, and leaves out the rows that a query was made from. With no items, each
    line of standard input is a query.

    \b
    Examples:
      embcli neighbors sample:vectors king river -k 3
      embcli neighbors sample:vectors king --minus man --plus woman
      embcli neighbors hf:openai-community/gpt2 " king" --center
    """
    to = output.for_rows()
    options = keywords(query_flags, score_flags, item_flags, source_flags)
    options |= {"plus": Written.of(query_flags.plus), "minus": Written.of(query_flags.minus)}
    emit(neighbors(source, Written.of(items), fields=fields, **options), to)
