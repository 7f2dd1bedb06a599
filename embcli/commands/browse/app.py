"""The screen and its keys."""

import re
from collections.abc import Callable
from typing import Literal

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal, Vertical
from textual.message import Message

from embcli.commands.browse import drawing
from embcli.commands.browse.listings import Listing, OpenedAs, command_lines
from embcli.commands.browse.queries import NEIGHBORS_SHOWN, CheckedRows, Explorer
from embcli.commands.browse.session import Session
from embcli.commands.browse.widgets import ListPane, Menu, MenuEntry, Pane, keys_menu
from embcli.core.escapes import visible
from embcli.core.messages import as_flags

_HINTS = "/ search  Enter follow  Tab neighbours  Esc back  s sort  ? keys"
_LINES_ABOVE_ROWS = 2
INTERRUPTED = 130
_ERASED_BY = {"backspace": r".\Z", "ctrl+w": r"\S*\s*\Z", "ctrl+u": r".*"}
_PROMPTS = {"search": "Token, ID or pattern", "sentence": "A sentence"}
_ACTIONS = {
    "down,j": "move(1)",
    "up,k": "move(-1)",
    "pagedown,space": "page(1)",
    "pageup": "page(-1)",
    "g,home": "move_to(0)",
    "G,end": "move_to(-1)",
    "tab": "focus_neighbors(None)",
    "right,l": "focus_neighbors(True)",
    "left,h": "focus_neighbors(False)",
    "enter": "follow",
    "escape": "go_back",
    "slash": "prompt('search')",
    "t": "prompt('sentence')",
    "n": "next_match(1)",
    "N": "next_match(-1)",
    "s": "sort_by_norm",
    "d": "sort_by_distance",
    "a": "all_rows",
    "m": "tables",
    "c": "findings",
    "question_mark": "keys",
    "q": "quit",
}
_ACTION_OF_KEY = {key: action for keys, action in _ACTIONS.items() for key in keys.split(",")}
_KEYS_WHILE_TYPING = ("up", "down", "pageup", "pagedown", "escape")


class _FromWorker(Message):
    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self.action = action


class Browser(App[None]):
    CSS = """
    #header, #legend, #status, #command { height: 1; }
    Horizontal { height: 1fr; }
    Vertical { width: 3fr; }
    #rows { height: 1fr; }
    #side { width: 2fr; max-width: 56; height: 100%; padding-left: 1; }
    #side { border-left: solid ansi_bright_black; }
    """
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None

    def __init__(self, explorer: Explorer, started: OpenedAs) -> None:
        super().__init__(ansi_color=True)
        self._started = started
        self._panes = {
            "header": Pane(self._header_lines, "header"),
            "rows": ListPane(self._row_lines, "rows"),
            "legend": Pane(self._legend_lines, "legend"),
            "side": Pane(self._side_lines, "side"),
            "status": Pane(self._status_lines, "status"),
            "command": Pane(self._command_lines, "command"),
        }
        self._typed = ""
        self._prompt: Literal["search", "sentence"] | None = None
        self._finding_place = 0
        self.session = Session(
            Listing(explorer),
            lambda action: self.post_message(_FromWorker(action)),
            self.redraw,
        )

    def compose(self) -> ComposeResult:
        yield self._panes["header"]
        yield Horizontal(Vertical(self._panes["rows"], self._panes["legend"]), self._panes["side"])
        yield self._panes["status"]
        yield self._panes["command"]

    def on_mount(self) -> None:
        self.set_interval(0.1, self._redraw_progress)

    def on_unmount(self) -> None:
        self.session.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self.redraw)  # `size` is updated only after the refresh

    def on__from_worker(self, message: _FromWorker) -> None:
        message.action()
        self.redraw()

    async def on_event(self, event: events.Event) -> None:
        # Keys are handled here, one at a time. Through bindings and an Input widget, text that
        # arrives in one burst, as it does over SSH, would overtake the key that opens the prompt.
        if isinstance(event, events.Key) and event.key == "ctrl+c":
            self.exit(return_code=INTERRUPTED)
        elif isinstance(event, events.Key) and not isinstance(self.screen, Menu):
            self.session.say("")
            if self._prompt and event.key not in _KEYS_WHILE_TYPING:
                self._edit(event)
            elif event.key in _ACTION_OF_KEY:
                await self.run_action(_ACTION_OF_KEY[event.key])
        elif isinstance(event, events.Paste) and self._prompt:
            self._set_typed(self._typed + " ".join(event.text.splitlines()))
        else:
            await super().on_event(event)

    def redraw(self) -> None:
        width, height = self.size
        for name, lines in (("command", self._command_lines), ("status", self._status_lines)):
            self._panes[name].styles.height = len(lines(width, max(height // 4, 1)))
        for pane in self._panes.values():
            pane.redraw()

    @property
    def command(self) -> list[str]:
        """The words after `embcli` in the command that prints what is on the screen."""
        session, row = self.session, self.session.selected_id
        if session.is_among_neighbors and row in session.rows:
            return session.listing.neighbors_command(self._started, row, session.rows[row].text)
        window = self._window()
        return session.listing.command(self._started, window.start, max(len(window), 1))

    def action_move(self, step: int) -> None:
        session = self.session
        if session.is_among_neighbors:
            cursor = session.neighbor_cursor
            cursor.move_to(cursor.place + step, len(session.neighbors or ()))
            self.redraw()
        else:
            session.move_to(session.cursor.place + step)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(len(self._window()) - 1, 1))

    def action_move_to(self, end: int) -> None:
        self.action_move((1 if end else -1) * max(len(self.session.listing), NEIGHBORS_SHOWN))

    def action_pick_line(self, line: int) -> None:
        self.session.is_among_neighbors = False
        self.session.move_to(self._window().start + max(line - _LINES_ABOVE_ROWS, 0))

    def action_focus_neighbors(self, wanted: bool | None) -> None:
        session = self.session
        session.is_among_neighbors = not session.is_among_neighbors if wanted is None else wanted
        if session.is_among_neighbors:
            session.find_neighbors()
        self.redraw()

    def action_follow(self) -> None:
        session = self.session
        if session.neighbors:
            session.go_to_row(session.neighbors[session.neighbor_cursor.place].id)
        self.action_focus_neighbors(True)

    def action_go_back(self) -> None:
        if self._prompt:
            was_searching = self._close_prompt() == "search"
            if was_searching:
                self.session.scanner.cancel()
                self.session.go_back()
        elif not self.session.cancel():
            self.session.go_back()

    def action_prompt(self, kind: Literal["search", "sentence"]) -> None:
        session, self._prompt = self.session, kind
        session.is_among_neighbors = False
        if kind == "search":
            session.show(session.listing, session.cursor.place)  # so that Esc comes back here
        self._set_typed("")

    def _edit(self, key: events.Key) -> None:
        if key.key == "enter":
            self._submit()
        elif key.key in _ERASED_BY:
            self._set_typed(re.sub(_ERASED_BY[key.key], "", self._typed))
        elif key.is_printable:
            self._set_typed(self._typed + (key.character or ""))

    def _set_typed(self, text: str) -> None:
        self._typed = text
        if self._prompt == "search" and text:
            self.session.search(text)
        self.redraw()

    def _submit(self) -> None:
        session, text, kind = self.session, self._typed, self._close_prompt()
        if kind == "sentence" and text.strip():
            session.show_sentence(text)
        elif kind == "search" and not text:
            session.scanner.cancel()
            session.go_back()
        elif kind == "search" and session.matches and session.listing is session.matches:
            session.go_to_match(session.cursor.place)
        elif kind == "search":
            session.search(text, then=lambda: session.go_to_match(0))

    def action_next_match(self, step: int) -> None:
        self.session.go_to_match(step, is_relative=True)

    def action_sort_by_norm(self) -> None:
        self.session.sort_by_norm()

    def action_sort_by_distance(self) -> None:
        self.session.sort_by_distance()

    def action_all_rows(self) -> None:
        self.session.go_to_row(self.session.selected_id or 0)

    def action_keys(self) -> None:
        self.push_screen(keys_menu())

    def action_tables(self) -> None:
        def offer(tables: dict[str, str]) -> None:
            if len(tables) < 2:
                self.session.say("This source has only one table.")
                return
            names, current = list(tables), self.session.explorer.table.origin.tensor
            entries = [MenuEntry(f"{role:<9}{name}") for name, role in tables.items()]
            menu = Menu("Tables", entries, names.index(current) if current in names else 0)
            self._ask(menu, lambda place: self.session.switch_to(names[place]))

        self.session.list_tables(offer)

    def action_findings(self) -> None:
        explorer = self.session.explorer
        subject = "this table" if explorer.source.options.tensor else explorer.source.name

        def offer(checked: CheckedRows) -> None:
            findings = checked.findings

            def choose(place: int) -> None:
                self._finding_place = place
                if place < len(findings):
                    self.session.show_finding(findings[place])

            entries = [
                MenuEntry(
                    f"{each.severity:<8}{each.code}  {each.tensor or ''}",
                    f"{as_flags(each.message)}. {as_flags(each.advice)}",
                )
                for each in findings
            ]
            entries += [MenuEntry("not checked", as_flags(why)) for why in checked.not_checked]
            if entries:
                place = min(self._finding_place, len(entries) - 1)
                self._ask(Menu(f"Findings in {subject}", entries, place), choose)
            else:
                self.session.say(f"The audit found nothing in {subject}.")

        self.session.check(offer)

    def _ask(self, menu: Menu, chosen: Callable[[int], None]) -> None:
        self.session.is_among_neighbors = False
        self.push_screen(menu, lambda place: None if place is None else chosen(place))

    def _close_prompt(self) -> str | None:
        kind, self._prompt = self._prompt, None
        self.redraw()
        return kind

    def _redraw_progress(self) -> None:
        if self.session.is_busy:
            self._panes["status"].redraw()
            self._panes["side"].redraw()

    def _window(self) -> range:
        height = max(self._panes["rows"].size.height - _LINES_ABOVE_ROWS, 1)
        return self.session.cursor.window(len(self.session.listing), height)

    def _header_lines(self, width: int, height: int) -> list[Text]:
        way_out = "Ctrl+C quit" if self._prompt else "q quit"  # At a prompt, q is a letter.
        return [drawing.header(self.session.explorer, way_out, width)]

    def _row_lines(self, width: int, height: int) -> list[Text]:
        self.session.load(self._window())
        return drawing.list_lines(self.session, self._window(), width, not self.no_color)

    def _legend_lines(self, width: int, height: int) -> list[Text]:
        scale = self.session.scale
        return [] if scale is None else [drawing.legend(scale, not self.no_color, width)]

    def _side_lines(self, width: int, height: int) -> list[Text]:
        return drawing.side_lines(self.session, width, height)

    def _status_lines(self, width: int, height: int) -> list[Text]:
        session = self.session
        message = drawing.wrapped(session.message, width, "yellow") if session.message else []
        if self._prompt:
            line = drawing.prompt(_PROMPTS[self._prompt], self._typed, session.scan_status, width)
            return [*message[: height - 1], line]
        if session.scan_status:
            return [Text(visible(f"{session.scan_status}  (Esc stops it)"), "yellow")]
        return drawing.cut_to(message, height, width) or [
            Text(drawing.fitted(_HINTS, width), "dim")
        ]

    def _command_lines(self, width: int, height: int) -> list[Text]:
        lines = command_lines(["embcli", *self.command], width)
        return drawing.cut_to([Text(line, "bold") for line in lines], height, width)
