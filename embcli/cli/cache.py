"""embcli cache"""

import time
from typing import Annotated

from embcli.cli.flags.declare import flag
from embcli.cli.flags.output_flags import OutputFlags
from embcli.core.wording import byte_size, counted
from embcli.output.emit import emit_report
from embcli.output.report import Facts, Grid, OldReport, Section
from embcli.storage import cache


def command(
    clear: Annotated[bool, flag("--clear", "Remove every entry.")] = False, *, output: OutputFlags
) -> None:
    """List or empty the cache.

    It holds seeded tables, indexes and fetched tensors, and only ever saves time.
    EMBCLI_CACHE_DIR moves it, and EMBCLI_CACHE_SIZE caps it.

    \b
    Example:
      embcli cache --clear
    """
    to = output.for_report()
    folder, cap = cache.cache_folder(), cache.size_cap()
    removed = cache.clear() if clear else []
    entries = cache.entries()
    size = sum(entry.size for entry in entries)
    rows = Grid(
        {
            "kind": [entry.kind for entry in entries],
            "bytes": [entry.size for entry in entries],
            "last_used": [
                time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
                for entry in entries
            ],
            "source": [entry.source for entry in entries],
        }
    )
    sections: list[Section] = [Facts({"folder": str(folder), "cap": byte_size(cap)})]
    count = counted(len(removed if clear else entries), "entry", "entries")
    amount = f"{count}, {byte_size(sum(entry.size for entry in removed) if clear else size)}"
    data = {
        "folder": str(folder),
        "bytes": size,
        "cap_bytes": cap,
        "entries": rows,
        "removed": len(removed),
    }
    verdict = f"Removed {amount}." if clear else f"The cache holds {amount}."
    emit_report(OldReport([*sections, rows] if entries else sections, verdict, data, rows), to)
