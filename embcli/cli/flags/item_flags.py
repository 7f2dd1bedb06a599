"""The ITEMS argument, and the options that say how to read it."""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, value
from embcli.core.frozen import frozen
from embcli.core.resolve import Missing
from embcli.core.segment import SplitName

ItemArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ITEMS]...",
        help="IDs or tokens, or sentences with --text. - reads standard input.",
    ),
]


@frozen
class ItemFlags:
    SECTION = "Items"

    ids: Annotated[bool, flag("--ids", "The items are IDs.")] = False
    tokens: Annotated[
        bool, flag("--tokens", "The items are tokens, even if they look like IDs.")
    ] = False
    text: Annotated[bool, flag("--text", "Each item is a sentence, to split into tokens.")] = False
    no_special: Annotated[
        bool, flag("--no-special", "With --text, add no tokens such as [CLS].")
    ] = False
    lowercase: Annotated[bool, flag("--lowercase", "With --text, lowercase it first.")] = False
    split: Annotated[
        SplitName | None,
        value(
            "--split",
            "HOW",
            "With --text and no tokenizer: whitespace (the default), words (which also splits "
            "punctuation off) or char.",
        ),
    ] = None
    missing: Annotated[
        Missing | None,
        value("--missing", "HOW", "For an item with no row: error, unk, zero or skip."),
    ] = None
