"""The files that a call or a source has opened: to list them, close them and never replace one."""

from __future__ import annotations

import os
import stat
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from embcli.storage.blob import FileBlob

Resource = TypeVar("Resource")

_collecting: ContextVar[tuple[OpenFiles, ...]] = ContextVar("open files", default=())


class OpenFiles:
    def __init__(self) -> None:
        self.inputs: dict[Path, os.stat_result] = {}  # as each was when it was opened
        self.remote: dict[str, str | None] = {}  # each URL, with its version if it states one
        self._blobs: weakref.WeakSet[FileBlob] = weakref.WeakSet()
        self._resources = ExitStack()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Add each file that is opened inside the block."""
        token = _collecting.set((*_collecting.get(), self))
        try:
            yield
        finally:
            _collecting.reset(token)

    def share(self) -> None:
        """Count these as inputs of the running call, though an earlier call opened them."""
        for path, status in list(self.inputs.items()):
            add_input(path, status)

    def close(self) -> None:
        for blob in list(self._blobs):
            blob.close()


def add_open(blob: FileBlob) -> None:
    for files in _collecting.get():
        files._blobs.add(blob)


def add_input(path: Path, status: os.stat_result) -> None:
    for files in _collecting.get():
        files.inputs[path] = status


def add_remote(name: str, version: str | None) -> None:
    for files in _collecting.get():
        files.remote[name] = version


def until_call_ends(resource: AbstractContextManager[Resource]) -> Resource:
    """Enter a context now, and leave it when the outermost `tracking_inputs` block ends."""
    return _collecting.get()[0]._resources.enter_context(resource)


def is_input(status: os.stat_result) -> bool:
    inputs = (known for files in _collecting.get() for known in files.inputs.values())
    return any(os.path.samestat(status, known) for known in inputs)


def widest_mode() -> int:
    """The permissions that an output may have: none for those who could not read every input."""
    modes = [known.st_mode for files in _collecting.get() for known in files.inputs.values()]
    group = stat.S_IRWXG if all(mode & stat.S_IRGRP for mode in modes) else 0
    others = stat.S_IRWXO if all(mode & stat.S_IROTH for mode in modes) else 0
    return stat.S_IRWXU | group | others


@contextmanager
def tracking_inputs() -> Iterator[None]:
    """Remember standard input and the files opened inside the block, so no output replaces one."""
    files = OpenFiles()
    with files.collecting(), files._resources:
        with suppress(AttributeError, OSError, ValueError):
            status = os.fstat(sys.stdin.fileno())
            if stat.S_ISREG(status.st_mode):
                add_input(Path("-"), status)
        yield
