"""Widgets that draw only the lines on the screen, so ten million rows cost what ten do."""

from collections.abc import Callable

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.strip import Strip
from textual.widget import Widget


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


class Cursor:
    """A place in a list, and the part of the list that is on the screen."""

    def __init__(self, place: int = 0) -> None:
        self.place, self.top = place, place

    def move_to(self, place: int, count: int) -> None:
        self.place = max(0, min(place, count - 1))

    def window(self, count: int, height: int) -> range:
        """The places to show. It scrolls no further than it has to."""
        self.top = max(min(self.top, self.place, count - height), self.place - height + 1, 0)
        return range(self.top, min(self.top + height, count))


class ListPane(Pane):
    """Passes the wheel and clicks on to the app, as the actions that the keys have."""

    async def on_mouse_scroll_down(self) -> None:
        await self.run_action("app.move(3)")

    async def on_mouse_scroll_up(self) -> None:
        await self.run_action("app.move(-3)")

    async def on_click(self, event: events.Click) -> None:
        await self.run_action(f"app.pick_line({event.y})")
