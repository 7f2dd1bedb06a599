"""Files and folders written under a temporary name, and cleaning up after a writer that died."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

SUFFIX = ".embcli-partial"


def prefix_for(target: Path) -> str:
    # Truncated, so that the temporary name stays within the system's limit on length.
    return f".{target.name[:48]}."


def temporary_name(target: Path, suffix: str = SUFFIX) -> Path:
    return target.with_name(f"{prefix_for(target)}{os.urandom(6).hex()}{suffix}")


def create_partial(target: Path) -> tuple[Path, IO[bytes]]:
    """A new hidden file beside `target`. It is locked while open, so no cleanup removes it."""
    while True:
        path = temporary_name(target)
        file = path.open("x+b")
        # Another process may have removed it as a leftover before it was locked.
        if _try_lock(file.fileno()) and path.exists():
            return path, file
        file.close()


@contextmanager
def partial_folder(target: Path) -> Iterator[Path]:
    """A new hidden folder beside `target`. Whatever has its name after the block is removed."""
    import shutil

    while True:
        path = temporary_name(target)
        try:
            path.mkdir()
            with _holding_folder(path) as is_held:
                if is_held and path.exists():
                    yield path
                    return
        finally:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _holding_folder(path: Path) -> Iterator[bool]:
    """Yields False if another process holds the folder."""
    if sys.platform == "win32":
        yield True
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield _try_lock(descriptor)
    finally:
        os.close(descriptor)


def publish(path: Path, file: IO[bytes], target: Path) -> None:
    """Rename a partial file to `target`. It stays open, and so locked, until then."""
    file.flush()
    if sys.platform == "win32":
        file.close()  # Windows cannot rename an open file.
    path.replace(target)


def clear_leftovers(folder: Path, prefix: str = ".") -> None:
    """Remove partial files and folders that no living process is writing."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.name.startswith(prefix) and path.name.endswith(SUFFIX):
                with suppress(OSError):
                    _remove_if_abandoned(path)


def _remove_if_abandoned(path: Path) -> None:
    if sys.platform == "win32":
        # Windows itself refuses to delete an open file. It cannot lock a folder, so a partial
        # folder is left alone: another process may be writing it.
        path.unlink()
        return
    if path.is_dir():
        import shutil

        with _holding_folder(path) as is_held:
            if is_held:
                shutil.rmtree(path)
        return
    # Open it for writing if allowed, because NFS locks only files that are open for writing.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
        if _try_lock(file.fileno()):
            path.unlink()


def _try_lock(descriptor: int) -> bool:
    """False if another process holds the file. The system drops a dead process's locks."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
