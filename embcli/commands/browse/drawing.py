"""Rows, values and neighbours as lines of styled text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from embcli.commands.browse.queries import NEIGHBORS_SHOWN, Explorer, NearRow, RowDetails
from embcli.commands.browse.session import Session
from embcli.core.escapes import display, visible
from embcli.output.cells import cell_text, fixed
from embcli.output.heat import shade_of

_CONSOLE = Console()  # Rich wants one to wrap text. Nothing is printed to it.
_HEIGHTS = "▁▂▃▄▅▆▇█"
_MARK_STYLES = {"padding": "yellow", "special": "cyan", "added": "green"}
_NUMBER_WIDTH, _MARK_WIDTH = 8, 7


def fitted(text: str, width: int) -> str:
    """Exactly that many cells wide, where a CJK character takes two."""
    line = Text(text if width > 0 else "")
    line.truncate(max(width, 0), overflow="ellipsis", pad=True)
    return line.plain


def wrapped(text: str, width: int, style: str = "") -> list[Text]:
    return list(Text(visible(text), style).wrap(_CONSOLE, max(width, 2), overflow="fold"))


def cut_to(lines: list[Text], height: int, width: int) -> list[Text]:
    """No more lines than that. An ellipsis shows that some are missing."""
    if len(lines) <= height or height < 1:
        return lines
    last = lines[height - 1]
    return [*lines[: height - 1], Text(fitted(f"{last.plain} …", width), last.style)]


def token_label(text: str | None) -> str:
    return "" if text is None else display(text)


def selected(line: Text, is_selected: bool, has_focus: bool = True) -> Text:
    if not is_selected:
        return Text(" ") + line
    line = Text(">") + line
    line.stylize("reverse" if has_focus else "bold")
    return line


class RowColumns(NamedTuple):
    """The widths of the list's columns, and how values become colours."""

    id: int
    token: int
    metadata: int
    has_distance: bool
    strip: int
    scale: float
    has_colour: bool

    @classmethod
    def fitting(
        cls, explorer: Explorer, width: int, scale: float, has_colour: bool
    ) -> "RowColumns":
        table, has_distance = explorer.table, explorer.other is not None
        id_width = max(2, len(str(table.rows - 1)))
        room = width - id_width - 4 - (_NUMBER_WIDTH + 1) * (1 + has_distance)
        token = min(max(room // 2, 8), 30) if len(table.vocab) else _MARK_WIDTH
        has_columns = table.row_metadata is not None and table.row_metadata.names
        if explorer.title_column:
            token, has_columns = min(max(room - 6, 8), 60), False
        metadata = max(0, min(room - token - 6, 40)) if has_columns and room - token > 14 else 0
        strip = max(0, room - token - (metadata + 1 if metadata else 0))
        return cls(id_width, token, metadata, has_distance, strip, scale, has_colour)

    def header(self, explorer: Explorer) -> Text:
        columns, shown = explorer.table.row_metadata, min(self.strip, explorer.table.dim)
        cells = [
            f"{'id':>{self.id}}",
            fitted(visible(explorer.title_column or "token"), self.token),
        ]
        cells += (
            [fitted(visible(columns.names[0]), self.metadata)] if columns and self.metadata else []
        )
        cells += [f"{name:>{_NUMBER_WIDTH}}" for name in ("norm", "moved")[: 1 + self.has_distance]]
        return Text(f" {' '.join(cells)} {fitted(f'd0-d{shown - 1}', self.strip)}", "dim")

    def line(self, row_id: int, row: RowDetails | None, is_selected: bool, has_focus: bool) -> Text:
        line = Text(f"{row_id:>{self.id}} ")
        if row is None:
            return selected(line + Text("…", "dim"), is_selected, has_focus)
        mark = row.mark[:3] if row.mark == "padding" or self.token < 16 else row.mark
        mark = "spec" if mark == "spe" else mark
        line.append(fitted(token_label(row.text), self.token - (len(mark) + 1 if mark else 0)))
        line.append(f" {mark}" if mark else "", _MARK_STYLES.get(row.mark))
        if self.metadata:
            line.append(
                " " + fitted(cell_text(next(iter(row.metadata.values())), 4), self.metadata)
            )
        line.append(f" {_number(row.norm):>{_NUMBER_WIDTH}}")
        if self.has_distance:
            line.append(f" {_distance(row.distance):>{_NUMBER_WIDTH}}")
        return selected(line, is_selected, has_focus) + Text(" ") + self._strip(row)

    def _strip(self, row: RowDetails) -> Text:
        values = row.values[: self.strip].tolist()
        repeats = max(1, min(self.strip // max(len(values), 1), 4))
        return _swatches(values, self.scale, self.has_colour, repeats)


def _swatches(values: Sequence[float], scale: float, has_colour: bool, repeats: int = 1) -> Text:
    strip = Text()
    for value in values:
        if not math.isfinite(value):
            strip.append("!" * repeats, "black on yellow")
        elif has_colour:
            strip.append("█" * repeats, f"color({shade_of(value, scale)})")
        else:
            height = (max(-1.0, min(1.0, value / scale)) + 1) / 2
            strip.append(_HEIGHTS[round(height * (len(_HEIGHTS) - 1))] * repeats)
    return strip


def legend(scale: float, has_colour: bool, width: int) -> Text:
    """Which colour is which value, with the explanations that there is room for."""
    swatches = _swatches([step / 5 for step in range(-5, 6)], 1.0, has_colour)
    line = Text.assemble((f" {-scale:.2g} ", "dim"), swatches, (f" {scale:+.2g}", "dim"))
    if line.cell_len + len(" values") <= width:
        line = Text.assemble((" values", "dim"), line)
    not_finite = Text.assemble("  ", _swatches([math.nan], 1.0, has_colour), (" NaN or inf", "dim"))
    return line + not_finite if line.cell_len + not_finite.cell_len <= width else line


def row_lines(row: RowDetails, width: int, height: int) -> list[Text]:
    """The selected row: its name, its metadata, and as many values as there is room for."""
    number = f"ID {row.id}"
    name = fitted(token_label(row.text), width - len(number) - 2).rstrip()
    lines = [Text(f"{name}  {number}".strip(), "bold")]
    facts = [f"norm {_number(row.norm)}", *([row.mark] if row.mark else [])]
    facts += [] if row.distance is None else [f"moved {_distance(row.distance)}"]
    lines += wrapped(", ".join(facts), width)
    for name, value in row.metadata.items():
        lines += wrapped(f"{name}: {cell_text(value, 4)}"[: 2 * width], width)[:2]
    lines = lines[: max(height - 1, 1)]
    per_line = max(1, (width + 1) // (_NUMBER_WIDTH + 1))
    room = per_line * (height - len(lines))
    cells = [f"{_number(value):>{_NUMBER_WIDTH}}" for value in row.values[:room].tolist()]
    if room < len(row.values) and cells:
        cells[-1] = f"{f'+{len(row.values) - room + 1:,}':>{_NUMBER_WIDTH}}"
    return lines + [
        Text(" ".join(cells[start : start + per_line])) for start in range(0, len(cells), per_line)
    ]


def neighbor_lines(
    rows: Sequence[NearRow], places: range, chosen: int, has_focus: bool, width: int
) -> list[Text]:
    id_width = max((len(str(row.id)) for row in rows), default=1)
    return [
        selected(
            Text(
                f"{rows[place].score:7.4f} {rows[place].id:>{id_width}} "
                + fitted(token_label(rows[place].text), width - id_width - 10)
            ),
            place == chosen,
            has_focus,
        )
        for place in places
    ]


def _number(value: float) -> str:
    for decimals in (4, 2, 0):
        text = fixed(value, decimals) if value == 0 or not abs(value) < 1e-4 else f"{value:.0e}"
        if len(text) <= _NUMBER_WIDTH:
            break
    return text


def _distance(distance: float | None) -> str:
    if distance is None:
        return "…"
    return "new" if math.isnan(distance) else _number(distance) if distance else "0"


def header(explorer: Explorer, way_out: str, width: int) -> Text:
    table, origin = explorer.table, explorer.table.origin
    parts = [f"{table.rows:,} x {table.dim:,} {table.dtype}"]
    parts += ["random and untrained"] * table.is_fresh
    parts += [str(origin.tensor)] * (len(explorer.source.tensors) > 1) + [origin.source]
    parts += [f"against {explorer.against.name}"] if explorer.against and explorer.other else []
    ending = f" {way_out} "
    about = fitted(visible(" " + "  ".join(parts)), width - len(ending))
    return Text.assemble(about, (ending, "bold"), style="reverse")


def prompt(label: str, typed: str, status: str, width: int) -> Text:
    """The end of a long text stays in view."""
    shown, ending = visible(typed), f"  {status}" if status else ""
    while shown and cell_len(f"{label}: {shown} {ending}") > width:
        shown = shown[1:]
    return Text.assemble((f"{label}: ", "bold"), shown, (" ", "reverse"), (ending, "dim"))


def list_lines(session: Session, window: range, width: int, has_colour: bool) -> list[Text]:
    listing, place = session.listing, session.cursor.place
    where = f" {min(place + 1, len(listing)):,} of {len(listing):,} "
    title = Text(fitted(visible(f" {listing.title}"), width - len(where)), "bold") + Text(
        where, "dim"
    )
    columns = RowColumns.fitting(session.explorer, width, session.scale or 1.0, has_colour)
    rows = [
        columns.line(row, session.rows.get(row), at == place, not session.is_among_neighbors)
        for at, row in zip(window, listing.ids(window.start, window.stop).tolist(), strict=True)
    ]
    if listing is session.matches and session.no_match:
        return [title, Text(), *wrapped(f" {session.no_match}", width, "yellow")]
    return [title, columns.header(session.explorer), *rows]


def side_lines(session: Session, width: int, height: int) -> list[Text]:
    row = session.rows.get(-1 if session.selected_id is None else session.selected_id)
    if row is None:
        return []
    shown = max(1, min(NEIGHBORS_SHOWN, height - 7))
    lines = [*row_lines(row, width, height - shown - 2), Text(), Text("Nearest, by cosine", "bold")]
    found, cursor = session.neighbors, session.neighbor_cursor
    if found:
        window = cursor.window(len(found), shown)
        return lines + neighbor_lines(
            found, window, cursor.place, session.is_among_neighbors, width
        )
    if found is None:
        return lines + wrapped(session.neighbor_status or "Tab searches the table.", width, "dim")
    return lines + wrapped("None: a cosine needs rows that are finite and not zero.", width, "dim")
