"""Labels beside their points, none over another. One that finds no room is left out."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from embcli.core.escapes import visible

Boxes = NDArray[np.float64]  # left, bottom, right and top, in pixels

# In typographic points. Beyond the first ring, a line joins a label to its point.
_RINGS = (4.5, 13, 22, 34, 48)
_DOT_RADIUS, _PADDING = 2.5, 0.8
_FONT_SIZE, _MAIN_FONT_SIZE = 9, 11.5
_LONGEST_LABEL = 32
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


class Label(NamedTuple):
    text: str
    point: tuple[float, float]
    colour: str
    is_main: bool


def clipped(text: str, most: int = _LONGEST_LABEL) -> str:
    text = visible(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def place_labels(axes: Axes, labels: Sequence[Label], halo: bool) -> int:
    """Place the labels in order, and return how many fit. The figure's layout must be final."""
    pixel = axes.figure.dpi / 72
    spots = axes.transData.transform(np.array([label.point for label in labels]).reshape(-1, 2))
    space, placed = _Space(np.array(axes.get_window_extent().extents), spots, pixel), 0
    for label, spot in zip(labels, spots, strict=True):
        # Measuring a text is slow, and among many points most labels have no room. So first test a
        # cheap lower bound on the label's size.
        if space.find(spot, _least_size(label.text) * pixel) is None:
            continue
        text = axes.text(
            *label.point,
            label.text,
            color=label.colour,
            fontsize=_MAIN_FONT_SIZE if label.is_main else _FONT_SIZE,
            fontweight="bold" if label.is_main else "normal",
            ha="center",
            va="center",
            zorder=5,
            path_effects=[withStroke(linewidth=2.2, foreground="white")] if halo else [],
        )
        if (place := space.find(spot, np.array(text.get_window_extent().size))) is None:
            text.remove()
            continue
        centre = (place.box[:2] + place.box[2:]) / 2
        centre, end = axes.transData.inverted().transform([centre, place.anchor])
        text.set_position(tuple(centre))
        if place.needs_a_line:
            line = np.array([label.point, end]).T
            axes.plot(*line, color=label.colour, lw=0.5, alpha=0.6, scalex=False, scaley=False)
        space.take(place.box)
        placed += 1
    return placed


def _least_size(text: str) -> NDArray[np.float64]:
    """A lower bound on a label's width and height, in typographic points."""
    return np.array([0.9 * _FONT_SIZE * sum(map(_character_width, text)), 0.85 * _FONT_SIZE])


@cache
def _character_width(character: str) -> float:
    """As a share of the font size. Outside ASCII the font is not known here, so 0 is the bound."""
    if not character.isascii():
        return 0
    font = FontProperties(family=["DejaVu Sans"], size=1)
    return float(text_to_path.get_text_width_height_descent(character, font, ismath=False)[0])


class _Place(NamedTuple):
    box: Boxes
    anchor: NDArray[np.float64]  # where the box is nearest to its point
    needs_a_line: bool


class _Space:
    """The frame of a picture, and the boxes that dots and labels take up in it."""

    def __init__(self, frame: Boxes, dots: NDArray[np.float64], pixel: float) -> None:
        self._frame, self._padding = frame, _PADDING * pixel
        self._taken = np.hstack([dots - _DOT_RADIUS * pixel, dots + _DOT_RADIUS * pixel])
        self._offsets = np.concatenate([_DIRECTIONS * ring * pixel for ring in _RINGS])
        self._outward = np.tile(np.clip(1.5 * _DIRECTIONS, -1, 1), (len(_RINGS), 1))

    def take(self, box: Boxes) -> None:
        self._taken = np.vstack([self._taken, box])

    def find(self, spot: NDArray[np.float64], size: NDArray[np.float64]) -> _Place | None:
        """The nearest free place for a label of this size."""
        half, anchors = size / 2 + self._padding, spot + self._offsets
        centres = anchors + self._outward * half
        boxes = np.hstack([centres - half, centres + half])
        around = np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))
        nearby = self._taken[_overlaps(around[None], self._taken)[0]]
        inside = (boxes[:, :2] >= self._frame[:2]) & (boxes[:, 2:] <= self._frame[2:])
        free = np.flatnonzero(inside.all(axis=1) & ~_overlaps(boxes, nearby).any(axis=1))
        if not len(free):
            return None
        return _Place(boxes[free[0]], anchors[free[0]], free[0] >= len(_DIRECTIONS))


def _overlaps(boxes: Boxes, others: Boxes) -> NDArray[np.bool_]:
    """For each of `boxes`, which of `others` it overlaps."""
    left, bottom, right, top = boxes.T[:, :, None]
    sides = np.ascontiguousarray(others.T)
    return np.asarray(
        (left < sides[2]) & (right > sides[0]) & (bottom < sides[3]) & (top > sides[1])
    )
