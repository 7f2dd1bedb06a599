"""Vectors as lines of aligned numbers, made with numpy because a table may hold millions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.output.cells import HUGE, fixed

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
