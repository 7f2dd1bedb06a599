"""The terminal size and the colours that readable output may use."""

import os
from typing import IO, Any

from embcli.core.frozen import frozen
from embcli.core.messages import option

DEFAULT_PRECISION = 4
_WIDTH_OFF_TERMINAL = 100
_FEWEST_ROWS = 20
_LINES_AROUND_A_TABLE = 10
_CODES = {"bold": "1", "dim": "2", "red": "1;31", "yellow": "33"}


@frozen
class Style:
    width: int
    rows: int  # of one table
    colour: bool
    precision: int = DEFAULT_PRECISION
    full: bool = False  # cut nothing to fit
    way_to_all: str = f"{option('full', True)} shows all"
    precision_was_chosen: bool = False  # if not, a table may use fewer decimals to fit
    has_edge: bool = False  # the width is that of a real screen, so even a long word is broken
    lines: int = 0  # of the screen; 0 away from a terminal

    @classmethod
    def of(cls, stream: IO[Any] | None) -> "Style":
        """For a stream, or for a file if there is none. COLUMNS and LINES override a terminal."""
        terminal = stream is not None and stream.isatty()
        width, lines = _size_of(stream) if stream and terminal else (0, 0)
        has_edge = terminal or bool(_from_environment("COLUMNS"))
        width = _from_environment("COLUMNS") or width or (80 if terminal else _WIDTH_OFF_TERMINAL)
        lines = _from_environment("LINES") or lines
        colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        rows = max(lines - _LINES_AROUND_A_TABLE, _FEWEST_ROWS)
        return cls(max(width, 20), rows, colour, has_edge=has_edge, lines=lines if terminal else 0)

    def paint(self, text: str, look: str) -> str:
        return f"\x1b[{_CODES[look]}m{text}\x1b[0m" if self.colour and text else text


def _size_of(terminal: IO[Any]) -> tuple[int, int]:
    try:
        return os.get_terminal_size(terminal.fileno())
    except OSError:  # Windows calls NUL a terminal, but gives it no size.
        return 0, 0


def _from_environment(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isascii() and value.isdigit() else 0
