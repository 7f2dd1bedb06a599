"""Start the terminal browser. This serves the command, and is not part of the public library."""

import sys
from typing import Annotated, Any

from embcli.commands.shared.calls import command
from embcli.commands.shared.options import SourceArgument
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.options import OpenOptions, Option
from embcli.core.urls import shown_name


@command(
    OpenOptions,
    prints="screen",
    uses_metadata=True,
    examples=[
        "embcli browse sample:vectors",
        "embcli browse hf:openai-community/gpt2 --against hf:distilbert/distilgpt2",
    ],
)
def browse(
    source: SourceArgument,
    *,
    against: Annotated[
        str | None, Option("Show how far each row is from its row in OTHER.", "OTHER")
    ] = None,
    **options: Any,
) -> int:
    """Explore a table by hand, in the terminal.

    Scroll the rows, search for a token, and walk from it to its neighbours. ? lists the keys and q
    quits. The last line always shows the command that prints what you see.
    """
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise EmbcliError(
            "browse needs a terminal, and its input or output is redirected",
            "Run it on its own (over SSH, with ssh -t). In a pipe, use show-table or neighbors.",
        )
    require_extra("textual", "browse", "browse")
    from embcli.commands.browse.app import Browser
    from embcli.commands.browse.listings import OpenedAs
    from embcli.commands.browse.queries import Explorer

    explorer = Explorer.open(source, options, against)
    started = OpenedAs(shown_name(str(source)), against and shown_name(against))
    # A search holds the GIL on another thread. This cuts a key's wait from 5 ms to 0.5 ms.
    sys.setswitchinterval(0.0005)
    browser = Browser(explorer, started)
    browser.run()
    return 2 if browser.return_code == 1 else browser.return_code or 0
