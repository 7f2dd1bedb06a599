"""Output files that appear whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.storage import open_files, partial


def check_output(path: Path, force: bool) -> None:
    """Refuse a path that must not be written. Call it after opening the inputs, before the work."""
    if not path.exists():
        if not path.parent.is_dir():
            raise no_folder_error(path)
        return
    status = path.stat()
    if open_files.is_input(status):
        raise EmbcliError(
            f"cannot write {path}: it is a source of this command",
            f"Choose another name for {option('output')}.",
        )
    if stat.S_ISDIR(status.st_mode):
        raise EmbcliError(
            f"cannot write {path}: it is a folder", f"Give {option('output')} the name of a file."
        )
    if stat.S_ISREG(status.st_mode) and not force:
        raise EmbcliError(f"{path} already exists", f"Pass {option('force', True)} to replace it.")


def _is_stream(path: Path) -> bool:
    """Whether there is no file to replace, as for /dev/null, a named pipe or /dev/stdout."""
    if path.is_symlink():
        folder = path.parent.resolve().as_posix()
        if folder in ("/dev", "/dev/fd") or folder.startswith("/proc/"):
            return True
    return path.exists() and not path.is_file()


def no_folder_error(path: Path) -> EmbcliError:
    if len(path.parts) > 1 and len(path.parts[0]) > 2 and path.parts[0].endswith(":"):
        return EmbcliError(
            f"cannot write to {path.parts[0]}//, as embcli writes only on this machine",
            "Name a local path, and upload the result.",
        )
    return EmbcliError(f"cannot write {path}: no folder {path.parent}", "Create it first.")


def refuse_stale(*companions: Path) -> None:
    """Refuse to write a table beside an old file that would be read as its tokens."""
    for path in filter(Path.exists, companions):
        raise EmbcliError(
            f"{path} would be taken for the tokens of this table, and does not hold them",
            f"Remove it, or choose another name for {option('output')}.",
        )


class Outputs:
    """The files of one command. None takes its name until all have been written."""

    def __init__(self, force: bool) -> None:
        self.paths: list[Path] = []
        self._force = force
        self._files: list[IO[bytes]] = []
        self._renames: list[tuple[Path, IO[bytes], Path]] = []

    def create(self, path: Path) -> IO[bytes]:
        self.paths.append(path)
        check_output(path, self._force)
        if _is_stream(path):
            self._files.append(path.open("wb"))
            return self._files[-1]
        # A link is itself replaced. Its target may be shared, as files in the hub's cache are.
        target = path.absolute()
        partial.clear_leftovers(target.parent, partial.prefix_for(target))
        temporary, file = partial.create_partial(target)
        self._files.append(file)
        self._renames.append((temporary, file, target))
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        with suppress(PermissionError):  # Some file systems keep no modes.
            temporary.chmod(mode & open_files.widest_mode())
        return file

    def commit(self) -> None:
        for file in self._files:
            file.flush()
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())
        for path in self.paths:
            check_output(path, self._force)
        for temporary, file, target in self._renames:
            partial.publish(temporary, file, target)

    def discard(self) -> None:
        for file in self._files:
            with suppress(OSError):
                file.close()
        for temporary, _, _ in self._renames:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def writing(force: bool) -> Iterator[Outputs]:
    """Commit the files created in the block if it raises no error. Otherwise keep the old ones."""
    outputs = Outputs(force)
    try:
        yield outputs
        outputs.commit()
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not outputs.paths:
            raise
        raise EmbcliError(
            f"cannot write {' and '.join(map(str, outputs.paths))}: {error.strerror or error}",
            "Nothing was replaced. Check the folder's free space and permissions.",
        ) from error
    finally:
        outputs.discard()
