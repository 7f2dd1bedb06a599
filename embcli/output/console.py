"""Standard error: notes, warnings, errors and progress bars."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from embcli.core.escapes import visible
from embcli.core.messages import as_flags, without_retry
from embcli.core.notices import Advance, Listener, Notice
from embcli.core.urls import without_credentials
from embcli.output.style import Style

_LOOKS = {"note": "dim", "warning": "yellow", "error": "red"}
_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_A_FRAME = 0.2


class Console(Listener):
    def __init__(self) -> None:
        self.quiet = False
        self.debug = False
        self.lines_written = 0
        # Writes the command line that was typed, with changes.
        self.retyped: Callable[[Mapping[str, Any]], str | None] = lambda changes: None
        self._heard: set[Notice] = set()
        self._bars: list[_Bar] = []

    def hear(self, notice: Notice) -> None:
        if not self.quiet and notice not in self._heard:
            self._heard.add(notice)
            self._say("warning" if notice.level == "warning" else "note", [str(notice)])

    def error(self, message: str, hint: str | None = None) -> None:
        self._say("error", [message, hint] if hint else [message])

    def traceback(self, error: BaseException) -> None:
        from traceback import format_exception

        self._write(
            "".join(f"{visible(line)}\n" for line in "".join(format_exception(error)).splitlines())
        )

    @contextmanager
    def progress(self, label: str, total: int | None, unit: str) -> Iterator[Advance]:
        if self.quiet or not sys.stderr.isatty():
            yield lambda amount: None
            return
        bar = _Bar(_without_secrets(visible(label)), total, unit)
        self._bars.append(bar)
        try:
            yield bar.advance
        finally:
            bar.close()
            self._bars.remove(bar)

    def close(self) -> None:
        """Clear the bars of work that was abandoned."""
        for bar in self._bars:
            bar.close()

    def _say(self, level: str, lines: list[str]) -> None:
        style, label = Style.of(sys.stderr), f"{level}:"
        changes = without_retry(lines[-1])[1]
        lines = [visible(as_flags(line)) for line in lines]
        lines[0] = f"{label} {lines[0]}"
        if sys.stderr.isatty():
            from embcli.output.cells import wrapped

            # Remove credentials first, because wrapping could split one across two lines.
            lines = [*map(_without_secrets, lines)]
            # A command stays one line, so that it can be copied.
            lines = [
                part
                for line in lines
                for part in (
                    [line] if _has_command(line) else wrapped(line, style.width, style.width)
                )
            ]
        if changes is not None and (command := self.retyped(changes)):
            lines.append(f"Try: {visible(command)}")
        self.lines_written += len(lines)
        text = "".join(f"{line}\n" for line in lines)
        self._write(style.paint(label, _LOOKS[level]) + text.removeprefix(label))

    def _write(self, text: str) -> None:
        for bar in self._bars:
            bar.clear()
        encoding = sys.stderr.encoding if sys.stderr.isatty() else "utf-8"
        with suppress(OSError):
            sys.stderr.buffer.write(_without_secrets(text).encode(encoding, "backslashreplace"))
            sys.stderr.buffer.flush()


def _has_command(line: str) -> bool:
    return re.search(r"^Run: |\| embcli ", line) is not None


def _without_secrets(text: str) -> str:
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        for secret in os.environ.get(name, "").split():
            text = text.replace(secret, "***") if len(secret) > 3 else text
    return re.sub(r"\bhf_[A-Za-z0-9]{30,}", "***", without_credentials(text))


class _Bar:
    """Appears only after a second, so quick work neither flickers nor imports tqdm."""

    def __init__(self, label: str, total: int | None, unit: str) -> None:
        self._label, self._total, self._unit = label, total, unit
        self._done = 0
        self._drawn: Any = None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._animate, daemon=True)
        self._thread.start()

    def advance(self, amount: int) -> None:
        self._done += amount

    def clear(self) -> None:
        if self._drawn is not None:
            self._drawn.clear()

    def close(self) -> None:
        self._finished.set()
        self._thread.join()

    def _animate(self) -> None:
        self._finished.wait(_SECONDS_BEFORE_A_BAR - _SECONDS_A_FRAME)
        while True:
            seen = self._done
            if self._finished.wait(_SECONDS_A_FRAME):
                break
            # If the count has not moved, the work may be waiting for a pager or input: do not draw.
            if self._done != seen or not self._unit:
                self._draw()
        if self._drawn is not None:
            self._drawn.close()

    def _draw(self) -> None:
        if self._drawn is None:
            from tqdm import tqdm

            self._drawn = tqdm(
                desc=self._label,
                total=self._total,
                initial=self._done,
                unit=self._unit if self._unit == "B" else f" {self._unit}",
                unit_scale=True,
                leave=False,
                dynamic_ncols=True,
                bar_format=None if self._unit else "{desc} [{elapsed}]",
            )
        self._drawn.n = self._done
        self._drawn.refresh()
