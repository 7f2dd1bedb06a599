"""Notes, warnings and progress. Any layer announces them; only the listener prints."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

Advance = Callable[[int], None]


class EmbcliWarning(UserWarning):
    """How a warning reaches a program that uses embcli as a library."""


class Notice(NamedTuple):
    level: Literal["note", "warning"]
    message: str
    # The file's name stands apart, so that a cached notice can be replayed under another name.
    about: str | None = None

    def __str__(self) -> str:
        return f"{self.about}: {self.message}" if self.about else self.message


class Listener:
    """The library's behaviour: warnings become Python warnings, and the rest is dropped."""

    def hear(self, notice: Notice) -> None:
        if notice.level == "warning":
            warnings.warn(str(notice), EmbcliWarning, stacklevel=4)

    @contextmanager
    def progress(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        yield lambda amount: None


_listeners = [Listener()]
_recordings: list[list[Notice]] = []


def announce(notice: Notice) -> None:
    for recorded in _recordings:
        recorded.append(notice)
    _listeners[-1].hear(notice)


def note(message: str, about: str | None = None) -> None:
    """Say something that is normal but worth knowing."""
    announce(Notice("note", message, about))


def warn(message: str, about: str | None = None) -> None:
    """Say that something is probably not what the user meant."""
    announce(Notice("warning", message, about))


@contextmanager
def progress(label: str, total: int | None, unit: str = "rows") -> Iterator[Advance]:
    """Track long work: call the yielded function with each amount done.

    `unit` may be "B" for bytes, or "" for work that cannot be counted.
    """
    with _listeners[-1].progress(label, total, unit) as advance:
        yield advance


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@contextmanager
def recording() -> Iterator[list[Notice]]:
    """Collect the notices announced inside the block. The listener still hears them."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()
