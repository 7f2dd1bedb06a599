"""The vector columns of a readable table, fitted to the room that the labels leave."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.output import heat
from embcli.output.cells import HUGE, clipped, fixed, text_width
from embcli.output.report import Grid
from embcli.output.style import Style

GAP = 2
_MORE = "  ..."
_FEWEST_DECIMALS = 2
_FEW_COLUMNS = 3  # if fewer than this fit, drop decimals to show more
_LONGEST_NAME = 16
_SPACE = ord(" ")
# A float32 times 10^8 is still exact in float64, so it rounds just as Python's formatting does.
_MOST_FAST_DECIMALS = 8


class VectorText:
    """The values of a matrix, each written with the same number of decimals."""

    def __init__(self, values: NDArray[Any], precision: int) -> None:
        is_float = values.dtype.kind == "f"
        is_fast = values.dtype == np.float32 and 0 < precision <= _MOST_FAST_DECIMALS
        # One ASCII code for each [row, column, character], with each number aligned right.
        if is_fast and values.size and np.abs(values).max() < HUGE:
            self._cells = _by_arithmetic(values, precision)
        else:
            self._cells = _one_by_one(values, precision if is_float else 0)
        self.widths: list[int] = (self._cells != _SPACE).any(axis=0).sum(axis=1).tolist()

    def lines(self, widths: Sequence[int], gap: int) -> list[str]:
        """One line for each row, with the first `len(widths)` columns at those widths."""
        rows, _, cell = self._cells.shape
        slot = max(cell, *widths) + gap
        slots = np.full((rows, len(widths), slot), _SPACE, np.uint8)
        slots[:, :, slot - cell :] = self._cells[:, : len(widths)]
        kept = np.arange(slot) >= slot - gap - np.array(widths)[:, None]
        text = np.compress(kept.ravel(), slots.reshape(rows, kept.size), axis=1).tobytes().decode()
        length = int(kept.sum())
        return [text[start + gap : start + length] for start in range(0, len(text), length)]


def _by_arithmetic(values: NDArray[Any], precision: int) -> NDArray[np.uint8]:
    scaled = np.rint(np.abs(values, dtype=np.float64) * 10**precision)
    largest = int(scaled.max())
    rest = scaled.astype(np.min_scalar_type(largest))
    digits = max(len(str(largest)), precision + 1)
    planes = np.full((digits + 2, *values.shape), _SPACE, np.uint8)
    planes[-1 - precision] = ord(".")
    needs_sign = np.signbit(values)
    for place in range(digits + 1):
        plane = planes[-1 - place - (place >= precision)]
        tens = rest // 10
        plane[...] = rest - tens * 10 + ord("0")
        if place > precision:
            # Where a number has no more leading digits, write its sign, and then spaces.
            is_over = rest == 0
            sign = (needs_sign & is_over).view(np.uint8) * np.uint8(ord("-") - _SPACE)
            plane -= is_over.view(np.uint8) * np.uint8(ord("0") - _SPACE) - sign
            needs_sign &= ~is_over
        rest = tens
    return planes.transpose(1, 2, 0)


def _one_by_one(values: NDArray[Any], precision: int) -> NDArray[np.uint8]:
    texts = [fixed(value, precision) for value in values.ravel().tolist()]
    width = max(map(len, texts), default=0)
    codes = np.frombuffer("".join(text.rjust(width) for text in texts).encode(), np.uint8)
    return codes.reshape(*values.shape, width)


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
