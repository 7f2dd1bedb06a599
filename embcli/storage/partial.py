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
    while True:
        path = target.with_name(f"{prefix_for(target)}{os.urandom(6).hex()}{SUFFIX}")
        file = path.open("x+b")
        # Until it is locked, another process can take it for a leftover.
        if _try_lock(file) and path.exists():
            return path, file
        file.close()


def publish(path: Path, file: IO[bytes], target: Path) -> None:
    """Give a partial file its name. It stays open, and so live, until it has it."""
    file.flush()
    if sys.platform == "win32":
        file.close()  # Windows renames no open file.
    path.replace(target)


def clear_leftovers(folder: Path, prefix: str = ".") -> None:
    """Remove partial files that no living process is writing."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.name.startswith(prefix) and path.name.endswith(SUFFIX):
                with suppress(OSError):
                    _remove_if_abandoned(path)


def _remove_if_abandoned(path: Path) -> None:
    if sys.platform == "win32":
        path.unlink()  # Windows itself refuses to delete a file that is open.
        return
    # Opened for writing where that is allowed, because NFS locks no other file.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
        if _try_lock(file):
            path.unlink()


def _try_lock(file: IO[bytes]) -> bool:
    """False if another process holds the file. The system drops a dead process's locks."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
