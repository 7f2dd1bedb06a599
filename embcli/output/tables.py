"""Rows as a table that fits the terminal.

tabulate only lines the cells up. Left to itself it would turn the token 007 into 7, so every
cell reaches it as finished text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from tabulate import tabulate
from wcwidth import wcswidth

from embcli.output import heat
from embcli.output.cells import column_text, fixed, is_numeric
from embcli.output.report import Grid
from embcli.output.style import Style

_GAP = "  "
_MORE = "..."
_NARROWEST_TEXT = 8
_ROOM_FOR_VECTORS = 24


@dataclass
class _Column:
    cells: list[str]  # the header first
    right: bool = False

    @property
    def width(self) -> int:
        return max(map(text_width, self.cells))


def text_width(text: str) -> int:
    return len(text) if text.isascii() else int(wcswidth(text))


def table_lines(
    grids: Sequence[Grid], style: Style, heatmap: bool = False
) -> tuple[list[str], list[str]]:
    """The lines of one table made of all the grids, and what was cut to make it fit."""
    first = grids[0]
    labels = [
        _Column(
            [
                name,
                *(
                    text
                    for grid in grids
                    for text in column_text(grid.columns[name], style.precision)
                ),
            ],
            all(is_numeric(grid.columns[name]) for grid in grids),
        )
        for name in first.columns
    ]
    remarks = [remark for grid in grids for remark in grid.remarks or [""] * len(grid)]
    room = style.width - max((len(_GAP + remark) for remark in remarks if remark), default=0)
    cuts = []
    if not style.full and _shorten(
        labels, room - (_ROOM_FOR_VECTORS if first.vector_header else 0)
    ):
        cuts.append("the start of long text")
    columns, rule, legend = list(labels), ["-" * column.width for column in labels], []
    if first.vector_header:
        room -= sum(column.width + len(_GAP) for column in labels)
        vectors = _VectorCells(grids, style, heatmap and style.colour)
        cells, shown = vectors.fitted(room)
        columns.append(_Column(cells[:1] + cells[2:]))
        rule.append(cells[1])
        legend = vectors.legend()
        if shown < len(first.vector_header):
            cuts.insert(0, f"{shown:,} of {len(first.vector_header):,} columns")
    header, *rows = zip(*(column.cells for column in columns), strict=True)
    lines = tabulate(
        [header, rule, *rows],
        tablefmt="plain",
        disable_numparse=True,
        preserve_whitespace=True,
        colalign=["right" if column.right else "left" for column in columns],
    ).split("\n")
    body = [
        _with_remark(line, style.paint(remark, "dim"), text_width(lines[1]))
        for line, remark in zip(lines[2:], remarks, strict=True)
    ]
    return [style.paint(lines[0], "bold"), style.paint(lines[1], "dim"), *body, *legend], cuts


def _with_remark(line: str, remark: str, width: int) -> str:
    if not remark:
        return line
    return line + " " * (0 if "\x1b" in line else width - text_width(line)) + _GAP + remark


def _shorten(columns: list[_Column], room: int) -> bool:
    """Take from the widest text columns until the table fits. True if any text was cut."""
    widths = [column.width for column in columns]
    floors = [
        width if column.right else min(width, max(_NARROWEST_TEXT, text_width(column.cells[0])))
        for column, width in zip(columns, widths, strict=True)
    ]
    room -= len(_GAP) * (len(columns) - 1)
    for cap in range(min(max(widths), max(room, 1)), 0, -1):
        allowed = [max(floor, min(width, cap)) for floor, width in zip(floors, widths, strict=True)]
        if sum(allowed) <= room:
            break
    for column, width in zip(columns, allowed, strict=True):
        column.cells = [_clip(cell, width) for cell in column.cells]
    return allowed != widths


def _clip(text: str, width: int) -> str:
    if text_width(text) <= width:
        return text
    text = text[: 2 * width]
    while text_width(text) >= width:
        text = text[:-1]
    return text + "…"


class _VectorCells:
    """All the vector columns as one column of text, which spares tabulate thousands of cells."""

    def __init__(self, grids: Sequence[Grid], style: Style, heatmap: bool) -> None:
        most = None if style.full else style.width
        self._values = np.concatenate(
            [grid.vectors[:, :most] for grid in grids if grid.vectors is not None]
        )
        self._names, self._style = grids[0].vector_header, style
        self._scale = heat.heat_scale(self._values) if heatmap else None

    def legend(self) -> list[str]:
        return [] if self._scale is None else ["", heat.legend(self._scale, self._style.precision)]

    def fitted(self, room: int) -> tuple[list[str], int]:
        """The header, the rule and each row, with the number of columns that they show."""
        precision = 0 if self._values.dtype.kind != "f" else self._style.precision
        values = self._values.tolist()
        texts = [[fixed(value, precision) for value in row] for row in values]
        names = [
            _clip(name, 1000 if self._style.full else 16)
            for name in self._names[: self._values.shape[1]]
        ]
        widths = [
            max([text_width(name), *(len(row[place]) for row in texts)])
            for place, name in enumerate(names)
        ]
        ends = list(accumulate(width + len(_GAP) for width in widths))
        if self._style.full or (len(ends) == len(self._names) and ends[-1] - len(_GAP) <= room):
            shown, more = len(widths), ""
        elif self._scale is not None:
            return self._swatches(room, self._scale)
        else:
            shown, more = max(1, sum(end + len(_MORE) <= room for end in ends)), _GAP + _MORE

        def line(cells: Sequence[str], numbers: Sequence[float] = ()) -> str:
            padded = [
                " " * (width - text_width(cell)) + cell
                for cell, width in zip(cells, widths[:shown], strict=False)
            ]
            if self._scale is None or not numbers:
                return _GAP.join(padded)
            spaced = [padded[0], *(_GAP + cell for cell in padded[1:])]
            return "".join(
                heat.heated(cell, value, self._scale)
                for cell, value in zip(spaced, numbers, strict=False)
            )

        rule_end = more.replace(".", "-")
        rows = [line(row, numbers) + more for row, numbers in zip(texts, values, strict=True)]
        return [
            line(names) + more,
            line(["-" * width for width in widths]) + rule_end,
            *rows,
        ], shown

    def _swatches(self, room: int, scale: float) -> tuple[list[str], int]:
        """Colour alone, where the numbers would not all fit."""
        shown = max(1, min(room, self._values.shape[1]))
        swatch = " " * max(1, min(room // shown, 4))
        rows = [
            "".join(heat.heated(swatch, value, scale) for value in row)
            for row in self._values[:, :shown].tolist()
        ]
        return [
            f"{self._names[0]} to {self._names[shown - 1]}",
            "-" * (shown * len(swatch)),
            *rows,
        ], shown
