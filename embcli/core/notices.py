"""Notes, warnings and progress. Any layer announces them, and a listener decides what to show.

The listener belongs to the running call, through a context variable, so calls on different threads
never hear each other. `threads.ordered_map` passes it on to its workers.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.messages import as_keywords, with_options_renamed
from embcli.core.urls import shown_name, without_credentials

Advance = Callable[[int], None]


class EmbcliWarning(UserWarning):
    """How a warning reaches a program that uses embcli as a library."""


class Notice(NamedTuple):
    # A guess is printed as a note. Python shows no notes, so there it is raised as a warning.
    level: Literal["note", "guess", "warning"]
    message: str
    # The file's name is kept apart, so that a cached notice can be replayed under another name.
    about: str | None = None

    def __str__(self) -> str:
        return f"{self.about}: {self.message}" if self.about else self.message


class Listener:
    """The default listener: warnings and guesses become Python warnings, and notes are dropped."""

    def hear(self, notice: Notice) -> None:
        if notice.level != "note":
            warnings.warn(as_keywords(str(notice)), EmbcliWarning, stacklevel=_depth_of_caller())

    @contextmanager
    def progress(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        yield lambda amount: None


class Silence(Listener):
    def hear(self, notice: Notice) -> None:
        pass


def _depth_of_caller() -> int:
    """The `stacklevel` that makes a warning point at the user's own line."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("embcli", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    return depth


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_recordings: ContextVar[tuple[list[Notice], ...]] = ContextVar("recordings", default=())


def announce(notice: Notice) -> None:
    level, message, about = notice
    notice = Notice(level, without_credentials(message), about and shown_name(about))
    for recorded in _recordings.get():
        recorded.append(notice)
    (_listener.get() or Listener()).hear(notice)


def note(message: str, about: str | None = None) -> None:
    """Say something that is normal but worth knowing."""
    announce(Notice("note", message, about))


def note_guess(message: str, about: str | None = None) -> None:
    """Say which interpretation was chosen, where a wrong choice would change the answer."""
    announce(Notice("guess", message, about))


def warn(message: str, about: str | None = None) -> None:
    """Say that something is probably not what the user meant."""
    announce(Notice("warning", message, about))


@contextmanager
def progress(label: str, total: int | None, unit: str = "rows") -> Iterator[Advance]:
    """Track long work: call the yielded function with each amount done.

    `unit` may be "B" for bytes, or "" for work that cannot be counted.
    """
    with (_listener.get() or Listener()).progress(label, total, unit) as advance:
        yield advance


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class _Renaming(Listener):
    def __init__(self, listener: Listener, new_names: Mapping[str, str]) -> None:
        self._listener, self._new_names = listener, new_names

    def hear(self, notice: Notice) -> None:
        message = with_options_renamed(notice.message, self._new_names)
        self._listener.hear(notice._replace(message=message))

    @contextmanager
    def progress(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        with self._listener.progress(label, total, unit) as advance:
            yield advance


@contextmanager
def renaming_options(**new_names: str) -> Iterator[None]:
    """Read a second input in this block, so that its errors and notices name its own options."""
    try:
        with listening(_Renaming(_listener.get() or Listener(), new_names)):
            yield
    except EmbcliError as error:
        raise error.renaming(**new_names) from error


@contextmanager
def recording() -> Iterator[list[Notice]]:
    """Collect the notices announced inside the block. They still go to the listener too."""
    recorded: list[Notice] = []
    token = _recordings.set((*_recordings.get(), recorded))
    try:
        yield recorded
    finally:
        _recordings.reset(token)
