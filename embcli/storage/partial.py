"""Files that are written under a temporary name, and the leftovers of writers that died."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

SUFFIX = ".embcli-partial"


def prefix_for(target: Path) -> str:
    # Cut, so that a target whose name is as long as the system allows still has room.
    return f".{target.name[:48]}."


def create_partial(target: Path) -> tuple[Path, IO[bytes]]:
    """A new hidden file beside `target`, held as live for as long as it stays open."""
    path = target.with_name(f"{prefix_for(target)}{os.urandom(6).hex()}{SUFFIX}")
    file = path.open("x+b")
    _try_lock(file)
    return path, file


def clear_leftovers(folder: Path, prefix: str = ".") -> None:
    """Remove partial files that no living process is writing."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.name.startswith(prefix) and path.name.endswith(SUFFIX):
                with suppress(OSError):
                    with path.open("r+b") as file:
                        abandoned = _try_lock(file)
                    if abandoned:
                        path.unlink()


def _try_lock(file: IO[bytes]) -> bool:
    """False if another process holds the file. The system drops a dead process's locks."""
    if sys.platform == "win32":
        return True  # Windows itself refuses to delete a file that is open.
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
