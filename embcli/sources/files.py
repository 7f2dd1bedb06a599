"""Open one file or pipe on this machine, and read the contents of any open file."""

import shutil
import stat
import sys
from pathlib import Path
from typing import IO

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.messages import retry
from embcli.core.options import OpenOptions
from embcli.formats import registry
from embcli.formats.detect import detect
from embcli.sources.archives import unpack
from embcli.storage import partial
from embcli.storage.blob import Blob, FileBlob
from embcli.storage.scratch import scratch

STDIN = "-"
STDIN_NAMES = {STDIN, "/dev/stdin"}


def open_stdin() -> Blob:
    if sys.stdin is None or sys.stdin.isatty():
        raise EmbcliError("`-` reads standard input, and nothing is piped in", "Name a file.")
    return _spooled(sys.stdin.buffer, "standard input")


def open_path(name: str) -> Blob:
    path = Path(name)
    if name.endswith(partial.SUFFIX):
        raise EmbcliError(
            f"{name} is an unfinished output, left by a run that was stopped",
            "Run that command again, which also removes this file.",
        )
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):
            return FileBlob.open(path, name)
        if stat.S_ISDIR(mode):
            raise EmbcliError(f"{name} is a folder", "Name a file.")
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise EmbcliError(f"{name} is a device, not a file", "Name a file, or a pipe.")
        with path.open("rb") as pipe:
            return _spooled(pipe, name)
    except FileNotFoundError:
        raise EmbcliError(f"{name}: no such file or folder", _not_found_hint(path)) from None
    except OSError as error:
        raise EmbcliError(
            f"cannot read {name}: {error.strerror}", "Check the path and its permissions."
        ) from error


def read_blob(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    """Unpack the file if it is compressed, tell its format, and read it."""
    file = unpack(file, options, is_source=not as_vocabulary)
    name = options.source_format or detect(file, options, as_vocabulary)
    return registry.by_name(name).read(file, options, as_vocabulary)


def _spooled(stream: IO[bytes], name: str) -> Blob:
    """A stream is copied to a temporary file, to be read at any offset."""
    return scratch(name, lambda file: shutil.copyfileobj(stream, file, 1 << 20))


def _not_found_hint(path: Path) -> str:
    from difflib import get_close_matches

    if path.is_symlink():
        return (
            f"It is a link to {path.readlink()}, which is gone. Restore that, or remove the link."
        )
    if path.parent.is_dir():
        close = get_close_matches(
            path.name, [entry.name for entry in path.parent.iterdir()], 1, 0.8
        )
        if close and close[0] != path.name:
            return f"Did you mean {path.with_name(close[0])}?"
    elif len(path.parts) == 2 and not path.is_absolute():
        model = f"hf:{path.as_posix()}"
        again = retry(renamed={str(path): model}) * ("." not in path.name[-12:])
        return f"Check the path. For a Hugging Face model, write {model}{again}"
    return "Check the path."
