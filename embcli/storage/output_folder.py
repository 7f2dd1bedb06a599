"""An output folder that appears whole or not at all.

It is written under a hidden name, and then renamed. To replace a folder, whatever must survive is
first linked into the new one, so that at every moment one folder or the other is complete.
"""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.storage import partial

_WRITE_BACK_BYTES = 32 << 20
# Unlike a partial folder, a folder with this suffix is never cleared away as a leftover.
_REPLACED_SUFFIX = ".embcli-replaced"
_AT_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, chunks: Iterable[Any]) -> None:
        """Make a file from buffers. `name` may start with subfolders."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            handed_over = 0
            for chunk in chunks:
                file.write(chunk)
                if file.tell() - handed_over >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
                    # Start writing to the disk now, so that the final sync is quick. Naming the
                    # whole file also frees the cached pages that are already on the disk.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    handed_over = file.tell()
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def writing_folder(path: Path, survivors: Callable[[], Iterable[str]]) -> Iterator[OutputFolder]:
    """Rename the folder to `path` if the block raises no error.

    If `path` is a folder already, it is replaced, and `survivors` lists the entries to keep.
    """
    target = Path(os.path.realpath(path))
    try:
        partial.clear_leftovers(target.parent, partial.prefix_for(target))
        with partial.partial_folder(target) as temporary:
            yield OutputFolder(temporary)
            if target.is_dir():
                for name in survivors():
                    _carry_over(target / name, temporary / name)
                shutil.copymode(target, temporary)
                _swap(temporary, target)
            else:
                temporary.rename(target)
    except OSError as error:
        raise EmbcliError(
            f"cannot write {path}: {error.strerror or error}",
            "Nothing was replaced. Check the folder's free space and permissions.",
        ) from error


def _carry_over(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    if old.is_symlink():
        new.symlink_to(old.readlink())
    elif old.is_dir():
        shutil.copytree(old, new, symlinks=True, copy_function=_link_or_copy, dirs_exist_ok=True)
    else:
        _link_or_copy(str(old), str(new))


def _link_or_copy(old: str, new: str) -> None:
    try:
        os.link(old, new)
    except FileExistsError:
        raise
    except OSError as error:
        if error.errno == errno.EXDEV:  # Removing the old folder would empty that file system.
            raise EmbcliError(
                f"{old} is on another file system, so the folder that holds it cannot be replaced",
                f"Nothing was replaced. Choose another name for {option('output')}.",
            ) from error
        shutil.copy2(old, new)


def _swap(new: Path, old: Path) -> None:
    """Exchange the names of two folders: in one step where the system can, else in three."""
    if _exchange(new, old):
        return
    aside = partial.temporary_name(old, _REPLACED_SUFFIX)
    try:
        old.rename(aside)
        new.rename(old)
    finally:
        if aside.exists():
            aside.rename(new if old.exists() else old)


def _exchange(first: Path, second: Path) -> bool:
    if sys.platform != "linux":
        return False
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    here = _AT_CURRENT_FOLDER
    return bool(rename and rename(here, bytes(first), here, bytes(second), _RENAME_EXCHANGE) == 0)
