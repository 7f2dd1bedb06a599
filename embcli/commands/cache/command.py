"""List or empty the cache. This serves the command, and is not part of the public library."""

import time
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from embcli.commands.shared.calls import command
from embcli.commands.shared.results import ReportResult
from embcli.core.options import Option
from embcli.core.wording import byte_size, counted
from embcli.output.records import Records
from embcli.output.report import Column, Facts, Grid, Report, Section, View
from embcli.storage import cache as store


class CacheEntry(NamedTuple):
    kind: str
    bytes: int
    last_used: str
    source: str


@dataclass(frozen=True)
class CacheResult(ReportResult):
    folder: str
    bytes: int
    cap_bytes: int
    entries: Records[CacheEntry]
    removed: int
    _removed_bytes: int | None = field(repr=False)  # None if the cache was only listed

    def render(self, view: View) -> Report:
        sections: list[Section] = [Facts({"folder": self.folder, "cap": byte_size(self.cap_bytes)})]
        if self._removed_bytes is None:
            verdict = f"The cache holds {_amount(len(self.entries), self.bytes)}."
        else:
            verdict = f"Removed {_amount(self.removed, self._removed_bytes)}."
        rows = self.entries.grid
        return Report([*sections, rows] if self.entries else sections, verdict, rows)


@command(examples=["embcli cache", "embcli cache --clear"])
def cache(*, clear: Annotated[bool, Option("Remove every entry.")] = False) -> CacheResult:
    """List or empty the cache.

    The cache holds random tables, indexes of large files and downloaded tensors. It only saves
    time, so it is safe to clear. EMBCLI_CACHE_DIR moves it, and EMBCLI_CACHE_SIZE limits its size.
    """
    folder, cap = store.cache_folder(), store.size_cap()
    removed = store.clear() if clear else []
    entries = store.entries()
    rows: dict[str, Column] = {
        "kind": [entry.kind for entry in entries],
        "bytes": [entry.size for entry in entries],
        "last_used": [
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)) for entry in entries
        ],
        "source": [entry.source for entry in entries],
    }
    return CacheResult(
        folder=str(folder),
        bytes=sum(entry.size for entry in entries),
        cap_bytes=cap,
        entries=Records(Grid(rows), CacheEntry),
        removed=len(removed),
        _removed_bytes=sum(entry.size for entry in removed) if clear else None,
    )


def _amount(entries: int, size: int) -> str:
    return f"{counted(entries, 'entry', 'entries')}, {byte_size(size)}"
