"""The panes, and the menus over them.

A pane draws only the lines on the screen, so ten million rows cost what ten do.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget

from embcli.commands.browse.drawing import cut_to, fitted, selected, wrapped
from embcli.commands.browse.session import Cursor
from embcli.core.escapes import visible

KEYS = {
    "↑ ↓ j k": "move (PageUp and PageDown: a screen)",
    "g G": "first row, last row",
    "Tab ← → h l": "switch between the rows and the neighbours",
    "Enter": "follow the marked neighbour",
    "Esc": "stop a scan, or go back",
    "/": "search by token, ID or pattern",
    "n N": "next match, previous match",
    "t": "type a sentence, to see its tokens and IDs",
    "s": "sort by norm; again to reverse",
    "d": "sort by distance moved (with --against)",
    "a": "all rows, by ID",
    "m": "the model's other tables",
    "c": "check the model, and open a finding's rows",
    "?": "these keys",
    "q": "quit",
}


class Pane(Widget):
    """Asks for its lines whenever it is drawn. They are `Text`, so nothing in them is markup."""

    def __init__(self, lines: Callable[[int, int], list[Text]], id: str) -> None:
        super().__init__(id=id)
        self._make_lines = lines
        self._lines: list[Text] | None = None

    def redraw(self) -> None:
        self._lines = None
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if self._lines is None:
            self._lines = self._make_lines(width, height)
        line = self._lines[y] if y < len(self._lines) else Text()
        segments = Segment.apply_style(line.render(self.app.console), self.rich_style)
        strip = Strip(segments).apply_style(self.app.console.get_style(line.style or "none"))
        return strip.adjust_cell_length(width, self.rich_style)


class ListPane(Pane):
    """Passes the wheel and clicks on to the app, as the actions that the keys have."""

    async def on_mouse_scroll_down(self) -> None:
        await self.run_action("app.move(3)")

    async def on_mouse_scroll_up(self) -> None:
        await self.run_action("app.move(-3)")

    async def on_click(self, event: events.Click) -> None:
        await self.run_action(f"app.pick_line({event.y})")


class MenuEntry(NamedTuple):
    line: str
    details: str = ""  # shown under the list while the entry is selected


class Menu(ModalScreen[int | None]):
    """Closes with the place of the chosen entry, or with None."""

    DEFAULT_CSS = """
    Menu { align: center middle; background: transparent; }
    Menu > Pane { width: 90%; max-width: 100; border: round ansi_default; padding: 0 1; }
    Menu > Pane { margin-top: 1; }  /* The header, which says how to quit, stays in view. */
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("g,home,pageup", "move(-1000000)"),
        Binding("G,end,pagedown", "move(1000000)"),
        Binding("enter", "choose"),
        Binding("escape,question_mark", "dismiss(None)"),
        Binding("q", "app.quit"),
    ]
    _DETAIL_LINES = 7

    def __init__(self, title: str, entries: Sequence[MenuEntry], place: int | None = 0) -> None:
        """With no `place` there is nothing to choose, and the entries are only read."""
        super().__init__()
        self._heading, self._entries = title, entries
        self._cursor, self._is_a_choice = Cursor(place or 0), place is not None
        self._below = self._DETAIL_LINES * any(entry.details for entry in entries)
        self._pane = Pane(self._lines, "menu")

    def compose(self) -> ComposeResult:
        self._pane.styles.height = len(self._entries) + self._below + 3
        self._pane.styles.max_height = "90%"
        yield self._pane

    def action_move(self, step: int) -> None:
        self._cursor.move_to(self._cursor.place + step, len(self._entries))
        self._pane.redraw()

    def action_choose(self) -> None:
        self.dismiss(self._cursor.place if self._is_a_choice else None)

    def _lines(self, width: int, height: int) -> list[Text]:
        chosen = self._cursor.place
        lines = [Text(fitted(visible(self._heading), width), "bold")]
        for place in self._cursor.window(len(self._entries), max(1, height - 1 - self._below)):
            line = Text(fitted(visible(self._entries[place].line), width - 1))
            lines.append(selected(line, self._is_a_choice and place == chosen))
        details = wrapped(self._entries[chosen].details, width, "dim")
        return [*lines, Text(), *cut_to(details, height - len(lines) - 1, width)]


def keys_menu() -> Menu:
    return Menu("Keys", [MenuEntry(f"{key:<13}{what}") for key, what in KEYS.items()], place=None)
