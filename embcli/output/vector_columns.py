"""The vector columns of a readable table, fitted to the room that the labels leave."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from embcli.output import heat
from embcli.output.cells import clipped, text_width
from embcli.output.report import Grid
from embcli.output.style import Style
from embcli.output.vector_text import VectorText

GAP = 2
_MORE = "  ..."
_FEWEST_DECIMALS = 2
_FEW_COLUMNS = 3  # if fewer than this fit, drop decimals to show more
_LONGEST_NAME = 16


class VectorLines(NamedTuple):
    """All the vector columns as one column of text."""

    header: str
    rule: str
    rows: list[str]
    shown: int  # columns


class VectorColumns:
    def __init__(self, grids: Sequence[Grid], style: Style, heatmap: bool) -> None:
        most = None if style.full else style.width
        self._values = np.concatenate(
            [grid.vectors[:, :most] for grid in grids if grid.vectors is not None]
        )
        names = grids[0].vector_header
        self.count, self._style = len(names), style
        self._names = names if style.full else [clipped(n, _LONGEST_NAME) for n in names[:most]]
        self._scale = heat.heat_scale(self._values) if heatmap else None
        self._text = VectorText(self._values, style.precision)

    @property
    def least_room(self) -> int:
        return self._widths(self._text)[0] + (len(_MORE) if self.count > 1 else 0)

    def legend(self) -> list[str]:
        return [] if self._scale is None else ["", heat.legend(self._scale, self._style.precision)]

    def whole(self, room: int) -> VectorLines | None:
        """Every column, closer together or with fewer decimals if that makes them fit."""
        if self._style.full:
            return self._lines(self._text, self._widths(self._text), GAP)
        if 2 * self.count - 1 > room:
            return None
        for text in (self._text, *(VectorText(self._values, n) for n in self._fewer_decimals())):
            tight = self._widths(text)
            # With one space between them, columns are easier to follow if they are equally wide.
            for widths, gap in ((tight, GAP), ([max(tight)] * len(tight), 1), (tight, 1)):
                if sum(widths) + gap * (self.count - 1) <= room:
                    return self._lines(text, widths, gap)
        return None

    def cut(self, room: int) -> VectorLines:
        """As many columns as fit."""
        if whole := self.whole(room):
            return whole
        if self._scale is not None:
            return self._swatches(room, self._scale)
        text = self._text
        if self._fitting(text, room) < _FEW_COLUMNS and (fewer := self._fewer_decimals()):
            shorter = VectorText(self._values, fewer[-1])
            text = max(text, shorter, key=lambda each: self._fitting(each, room))
        shown = self._fitting(text, room)
        header, rule, rows, _ = self._lines(text, self._widths(text)[:shown], GAP)
        more = _MORE if shown < self.count else ""
        return VectorLines(
            header + more, rule + more.replace(".", "-"), [row + more for row in rows], shown
        )

    def _fitting(self, text: VectorText, room: int) -> int:
        """How many columns fit before the dots that stand for the rest."""
        ends = accumulate(width + GAP for width in self._widths(text))
        return max(1, sum(end - GAP + len(_MORE) <= room for end in ends))

    def _fewer_decimals(self) -> list[int]:
        """Drop decimals, but keep at least two significant digits of the largest value."""
        if self._style.precision_was_chosen:
            return []
        largest = np.abs(self._values[np.isfinite(self._values)]).max(initial=0)
        fewer = range(self._style.precision - 1, _FEWEST_DECIMALS - 1, -1)
        return [decimals for decimals in fewer if not 0 < largest < 10 ** (1 - decimals)]

    def _widths(self, text: VectorText) -> list[int]:
        return list(map(max, map(text_width, self._names), text.widths))

    def _lines(self, text: VectorText, widths: list[int], gap: int) -> VectorLines:
        between = " " * gap
        rows = text.lines(widths, gap)
        if self._scale is not None:
            ends = [end - gap for end in accumulate(width + gap for width in widths)]
            rows = [
                "".join(
                    heat.heated(row[start:end], value, self._scale)
                    for start, end, value in zip([0, *ends], ends, values, strict=False)
                )
                for row, values in zip(rows, self._values.tolist(), strict=True)
            ]
        names = [
            " " * (width - text_width(name)) + name
            for name, width in zip(self._names, widths, strict=False)
        ]
        rule = between.join("-" * width for width in widths)
        return VectorLines(between.join(names), rule, rows, len(widths))

    def _swatches(self, room: int, scale: float) -> VectorLines:
        """Colour alone, where the numbers would not all fit."""
        shown = max(1, min(room, self._values.shape[1]))
        swatch = " " * max(1, min(room // shown, 4))
        rows = [
            "".join(heat.heated(swatch, value, scale) for value in row)
            for row in self._values[:, :shown].tolist()
        ]
        header = clipped(f"{self._names[0]} to {self._names[shown - 1]}", max(room, 2))
        return VectorLines(header, "-" * (shown * len(swatch)), rows, shown)
