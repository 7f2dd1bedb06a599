"""embcli cache"""

from typing import Annotated

from embcli.cli.flags.declare import flag
from embcli.cli.flags.output_flags import OutputFlags
from embcli.commands.cache.command import cache
from embcli.output.emit import emit


def command(
    clear: Annotated[bool, flag("--clear", "Remove every entry.")] = False, *, output: OutputFlags
) -> None:
    """List or empty the cache.

    The cache holds random tables, indexes of large files and downloaded tensors. It only saves
    time, so it is safe to clear. EMBCLI_CACHE_DIR moves it, and EMBCLI_CACHE_SIZE limits its size.

    \b
    Examples:
      embcli cache
      embcli cache --clear
    """
    to = output.for_report()
    emit(cache(clear=clear), to)
