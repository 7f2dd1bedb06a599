"""Work in the background, so that a key never waits for the disk or the network.

The threads are daemons, unlike Textual's own workers, so quitting does not wait for a scan either.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from embcli.core.errors import EmbcliError
from embcli.core.messages import as_flags
from embcli.core.notices import Advance, Listener, Notice, listening

# Runs a function on the thread that draws the screen.
Post = Callable[[Callable[[], None]], Any]


class _Cancelled(BaseException):
    """Not an Exception, so that a reader does not catch it and report a damaged file."""


class Job(Listener):
    """One background task. It receives the library's progress calls, and is cancelled in those."""

    def __init__(
        self, title: str, work: Callable[["Job"], Any], done: Callable[[Any], None]
    ) -> None:
        self.title, self.work, self.done = title, work, done
        self.is_cancelled = self.is_replaced = False
        self.notices: list[str] = []
        self._is_needed_anyway = False
        self._step, self._done_so_far, self._total = "", 0, 0

    @property
    def status(self) -> str:
        share = f" {min(self._done_so_far / self._total, 1):.0%}" if self._total else "…"
        step = f" ({self._step})" if self._is_needed_anyway and self._step else ""
        return f"{self.title}{step}{share}"

    @contextmanager
    def needed_anyway(self) -> Iterator[None]:
        """A step that the next job would need too.

        A new job does not stop it; only the user can.
        """
        self._is_needed_anyway = True
        try:
            yield
        finally:
            self._is_needed_anyway, self._total = False, 0
        self.stop_if_unwanted()

    def stop_if_unwanted(self) -> None:
        if self.is_cancelled or (self.is_replaced and not self._is_needed_anyway):
            raise _Cancelled

    def hear(self, notice: Notice) -> None:
        self.notices.append(as_flags(str(notice)))

    @contextmanager
    def progress(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        def advance(amount: int) -> None:
            self._done_so_far += amount
            self.stop_if_unwanted()

        self._step, self._done_so_far, self._total = label, 0, total or 0
        yield advance


class Worker:
    """Runs one job at a time. A new job replaces any that is waiting or running."""

    def __init__(self, post: Post, say: Callable[[str], None]) -> None:
        self._post, self._say = post, say
        self._waiting: Job | None = None
        self._running: Job | None = None
        self._latest: Job | None = None
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def job(self) -> Job | None:
        """The running job, or else the waiting one. None if no answer is wanted."""
        return self._latest and (self._running or self._latest)

    def start(self, title: str, work: Callable[[Job], Any], done: Callable[[Any], None]) -> None:
        with self._changed:
            self.forget()
            self._waiting = self._latest = Job(title, work, done)
            self._changed.notify()

    def forget(self) -> None:
        """Drop the latest job, whose answer is no longer wanted."""
        with self._changed:
            if self._running:
                self._running.is_replaced = True
            self._waiting = self._latest = None

    def cancel(self) -> bool:
        """Stop at once. False if there was nothing to stop."""
        with self._changed:
            was_busy = self._latest is not None
            if self._running:
                self._running.is_cancelled = True
            self.forget()
        return was_busy

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.cancel()
            self._changed.notify()

    def _serve(self) -> None:
        while job := self._next():
            self._run(job)

    def _next(self) -> Job | None:
        with self._changed:
            self._running = None
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            self._running, self._waiting = self._waiting, None
            return self._running

    def _run(self, job: Job) -> None:
        answer, failure = None, ""
        try:
            with listening(job):
                answer = job.work(job)
        except _Cancelled:
            return
        except EmbcliError as error:
            failure = as_flags(f"{error.cause}. {error.fix or ''}").strip()
        except Exception as error:  # noqa: BLE001 - the browser stays open, and says what happened
            failure = f"{job.title} failed: {type(error).__name__}: {error}"

        def deliver() -> None:
            if job is not self._latest:
                return
            self._latest = None
            if not failure:
                job.done(answer)
            if failure or job.notices:
                self._say(failure or job.notices[-1])

        self._post(deliver)
