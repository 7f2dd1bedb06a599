"""An output folder that appears whole or not at all.

It is written under a hidden name, and then renamed. To replace a folder, whatever must survive is
first linked into the new one, so that at every moment one folder or the other is complete.
"""

import errno
import filecmp
import os
import shutil
import stat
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


# For a name in the new folder, or "" for the folder itself: the files that it is made from.
Originals = Callable[[str], Iterable[os.stat_result]]


class OutputFolder:
    def __init__(self, path: Path, replaced: Path, originals: Originals) -> None:
        self.path, self._replaced, self._originals = path, replaced, originals
        self._written: list[Path] = []

    def write(self, name: str, chunks: Iterable[Any]) -> None:
        """Make a file from buffers. `name` may start with subfolders."""
        path = self.path / name
        for inner in reversed(Path(name).parents[:-1]):
            (self.path / inner).mkdir(exist_ok=True)
            self.limit_access(inner.as_posix())
        with path.open("xb") as file:
            self.limit_access(name)
            handed_over = 0
            for chunk in chunks:
                file.write(chunk)
                if file.tell() - handed_over >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
                    # Start writing to the disk now, so that the final sync is quick. Naming the
                    # whole file also frees the cached pages that are already on the disk.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    handed_over = file.tell()
        self._written.append(path)

    def sync(self) -> None:
        """Wait for the disk. It has been at work meanwhile, as the caller checked the files."""
        for path in self._written:
            # Windows syncs only a file that is open for writing.
            with path.open("r+b" if os.name == "nt" else "rb") as file:
                os.fsync(file.fileno())

    def limit_access(self, name: str) -> None:
        old = self._replaced / name
        replaced = [old.stat()] if old.exists() else []
        _limit_access(self.path / name, [*self._originals(name), *replaced])


def _limit_access(path: Path, originals: Iterable[os.stat_result]) -> None:
    """Let no one else read or change `path` who may not do so to all of `originals`."""
    new = path.stat()
    mode = stat.S_IMODE(new.st_mode)
    for original in originals:
        group, others = original.st_mode >> 3 & 7, original.st_mode & 7
        if original.st_gid != new.st_gid:  # The new group's members were among the others.
            group = others = group & others
        allowed = group << 3 | others
        if path.is_dir() and not stat.S_ISDIR(original.st_mode):
            allowed |= (allowed & 0o44) >> 2  # To read a folder's files, one must enter it.
        mode &= ~0o77 | allowed
    if mode != stat.S_IMODE(new.st_mode):  # Some file systems refuse any change.
        path.chmod(mode)


@contextmanager
def writing_folder(
    path: Path, survivors: Callable[[], Iterable[str]], originals: Originals
) -> Iterator[OutputFolder]:
    """Rename the folder to `path` if the block raises no error.

    If `path` is a folder already, it is replaced, and `survivors` lists the entries to keep.
    """
    target = Path(os.path.realpath(path))
    try:
        partial.clear_leftovers(target.parent, partial.prefix_for(target))
        with partial.partial_folder(target) as temporary:
            folder = OutputFolder(temporary, target, originals)
            if target.is_dir():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode) | stat.S_IRWXU)
            folder.limit_access("")
            yield folder
            folder.sync()
            if target.is_dir():
                for name in survivors():
                    _carry_over(target / name, temporary / name)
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
        if not filecmp.cmp(old, new, shallow=False):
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
