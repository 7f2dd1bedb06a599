"""Rows as a table that fits the terminal.

A table that is too wide gives up, in this order: decimals, the words of its remarks (which become
footnotes), vector columns, and the end of long text. If its labels alone are still too wide, it
continues in a second table below.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tabulate import tabulate

from embcli.output.cells import clipped, column_text, is_numeric, text_width
from embcli.output.report import Grid, TokenColumn
from embcli.output.style import Style
from embcli.output.vector_columns import GAP, VectorColumns, VectorLines

_NARROWEST_TEXT = 8
_ROOM_FOR_VECTORS = 24
_FOOTNOTE_MARKS = "*+#^"
# tabulate is slow, so it formats only this many rows. The rest are padded to match.
_TABULATED_ROWS = 100


@dataclass(frozen=True)
class _Label:
    cells: list[str]  # the header first
    right: bool = False

    @cached_property
    def width(self) -> int:
        return max(map(text_width, set(self.cells)))

    def padded(self, start: int) -> list[str]:
        pad, width = str.rjust if self.right else str.ljust, self.width
        return [
            pad(cell, width if cell.isascii() else width - text_width(cell) + len(cell))
            for cell in self.cells[start:]
        ]


@dataclass(frozen=True)
class _Remarks:
    beside: list[str]  # each row
    footnotes: list[str]

    @cached_property
    def width(self) -> int:
        return max((GAP + len(remark) for remark in set(self.beside) if remark), default=0)

    def as_footnotes(self) -> "_Remarks":
        texts = [text for text in dict.fromkeys(self.beside) if text]
        if len(texts) > len(_FOOTNOTE_MARKS):
            return self
        marks = dict(zip(texts, _FOOTNOTE_MARKS, strict=False))
        footnotes = [f"{mark} {text}" for text, mark in marks.items()]
        return _Remarks([marks.get(text, "") for text in self.beside], footnotes)


def table_lines(
    grids: Sequence[Grid], style: Style, heatmap: bool = False
) -> tuple[list[str], list[str]]:
    """The lines of one table made of all the grids, and what was cut to make it fit."""
    labels = [_label(grids, name, style.precision) for name in _shown_columns(grids[0])]
    remarks = _Remarks([text for grid in grids for text in grid.remarks or [""] * len(grid)], [])
    vectors = None
    if grids[0].vector_header:
        vectors = VectorColumns(grids, style, heatmap and style.colour)
    legend = vectors.legend() if vectors else []
    for attempt in (remarks, remarks.as_footnotes()):
        room = style.width - attempt.width - _width(labels)
        whole = vectors.whole(room) if vectors else None
        if whole or (not vectors and (style.full or room + GAP >= 0)):
            return _lines(labels, whole, attempt, style) + legend, []

    if remarks.width > style.width // 4:
        remarks = remarks.as_footnotes()
    room = style.width - remarks.width
    short = _shortened(labels, room - (_ROOM_FOR_VECTORS if vectors else 0))
    *upper, last = _in_groups(short, room + GAP, GAP + vectors.least_room if vectors else 0)
    part = vectors.cut(room - _width(last)) if vectors else None
    cuts = ["the start of long text"] if short != labels else []
    if vectors and part and part.shown < vectors.count:
        cuts.insert(0, f"{part.shown:,} of {vectors.count:,} columns")
    unremarked = _Remarks([""] * len(remarks.beside), [])
    lines = [line for group in upper for line in [*_lines(group, None, unremarked, style), ""]]
    return lines + _lines(last, part, remarks, style) + legend, cuts


def _shown_columns(grid: Grid) -> list[str]:
    """A table that has no vocabulary gets no column of empty tokens."""
    names = [
        name
        for name, column in grid.columns.items()
        if not isinstance(column, TokenColumn)
        or column.vocab is None
        or len(column.vocab)
        or any(column.stored)
        or not column.stored  # With no rows, the header is all there is to show.
    ]
    return names or list(grid.columns)


def _label(grids: Sequence[Grid], name: str, precision: int) -> _Label:
    columns = [grid.columns[name] for grid in grids]
    cells = [text for column in columns for text in column_text(column, precision)]
    return _Label([name, *cells], all(map(is_numeric, columns)))


def _width(labels: Sequence[_Label]) -> int:
    """The total width of the columns, with the gap after each."""
    return sum(label.width + GAP for label in labels)


def _lines(
    labels: Sequence[_Label], vectors: VectorLines | None, remarks: _Remarks, style: Style
) -> list[str]:
    # Every cell is finished text. Left to itself, tabulate would turn the token 007 into 7.
    first = [[c.cells[0], "-" * c.width, *c.cells[1 : 1 + _TABULATED_ROWS]] for c in labels]
    rest = [label.padded(1 + _TABULATED_ROWS) for label in labels]
    aligned = ["right" if label.right else "left" for label in labels]
    if vectors:
        first.append([vectors.header, vectors.rule, *vectors.rows[:_TABULATED_ROWS]])
        rest.append(vectors.rows[_TABULATED_ROWS:])
        aligned.append("left")
    header, rule, *rows = tabulate(
        list(zip(*first, strict=True)),
        tablefmt="plain",
        disable_numparse=True,
        preserve_whitespace=True,
        colalign=aligned,
    ).split("\n")
    rows += [(" " * GAP).join(cells).rstrip() for cells in zip(*rest, strict=True)]
    for place, remark in enumerate(remarks.beside):
        if remark:
            short_by = 0 if "\x1b" in rows[place] else len(rule) - text_width(rows[place])
            rows[place] += " " * (short_by + GAP) + style.paint(remark, "dim")
    footnotes = [style.paint(footnote, "dim") for footnote in remarks.footnotes]
    return [style.paint(header, "bold"), style.paint(rule, "dim"), *rows, *footnotes]


def _shortened(labels: list[_Label], room: int) -> list[_Label]:
    """Cut the widest text columns until the labels fit, or cannot get any narrower."""
    widths = [label.width for label in labels]
    floors = [
        width if label.right else min(width, max(_NARROWEST_TEXT, text_width(label.cells[0])))
        for label, width in zip(labels, widths, strict=True)
    ]
    room -= GAP * (len(labels) - 1)
    allowed = widths
    for cap in range(min(max(widths, default=0), max(room, 1)), 0, -1):
        allowed = [max(floor, min(width, cap)) for floor, width in zip(floors, widths, strict=True)]
        if sum(allowed) <= room:
            break
    return [
        _Label([clipped(cell, width) for cell in label.cells], label.right)
        for label, width in zip(labels, allowed, strict=True)
    ]


def _in_groups(labels: list[_Label], room: int, room_for_vectors: int) -> list[list[_Label]]:
    """Groups of columns that each fit. Each starts with the first column, which names the row."""
    groups = [labels[:1]]
    for label in labels[1:]:
        if len(groups[-1]) > 1 and _width([*groups[-1], label]) > room:
            groups.append(labels[:1])
        groups[-1].append(label)
    if room_for_vectors and len(groups[-1]) > 1 and _width(groups[-1]) + room_for_vectors > room:
        groups.append(labels[:1])
    return groups
