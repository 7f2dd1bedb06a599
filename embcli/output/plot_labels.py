"""Labels beside their points, none over another. One that finds no room is left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

Boxes = NDArray[np.float64]  # left, bottom, right and top, in pixels

# In typographic points. Beyond the first ring, a line joins a label to its point.
_RINGS = (4.5, 13, 22, 34, 48)
_DOT_RADIUS, _PADDING = 2.5, 0.8
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


class Label(NamedTuple):
    text: str
    point: tuple[float, float]
    colour: str
    is_main: bool


def place_labels(axes: Axes, labels: Sequence[Label], halo: bool) -> int:
    """Earlier labels choose first. Returns how many were placed. The layout must be final."""
    pixel = axes.figure.dpi / 72
    spots = axes.transData.transform(np.array([label.point for label in labels]).reshape(-1, 2))
    taken = np.hstack([spots - _DOT_RADIUS * pixel, spots + _DOT_RADIUS * pixel])
    frame, placed = np.array(axes.get_window_extent().extents), 0
    for label, spot in zip(labels, spots, strict=True):
        text = axes.text(
            *label.point,
            label.text,
            color=label.colour,
            fontsize=11.5 if label.is_main else 9,
            fontweight="bold" if label.is_main else "normal",
            ha="center",
            va="center",
            zorder=5,
            path_effects=[withStroke(linewidth=2.2, foreground="white")] if halo else [],
        )
        half = np.array(text.get_window_extent().size) / 2 + _PADDING * pixel
        ends = spot + np.concatenate([_DIRECTIONS * ring * pixel for ring in _RINGS])
        outward = np.tile(np.clip(1.5 * _DIRECTIONS, -1, 1), (len(_RINGS), 1))
        centres = ends + outward * half
        boxes = np.hstack([centres - half, centres + half])
        free = np.flatnonzero(_inside(boxes, frame) & ~_overlap(boxes, taken))
        if not len(free):
            text.remove()
            continue
        centre, end = axes.transData.inverted().transform([centres[free[0]], ends[free[0]]])
        text.set_position(tuple(centre))
        if free[0] >= len(_DIRECTIONS):
            line = np.array([label.point, end]).T
            axes.plot(*line, color=label.colour, lw=0.5, alpha=0.6, scalex=False, scaley=False)
        taken, placed = np.vstack([taken, boxes[free[0]]]), placed + 1
    return placed


def _inside(boxes: Boxes, frame: Boxes) -> NDArray[np.bool_]:
    return np.asarray(((boxes[:, :2] >= frame[:2]) & (boxes[:, 2:] <= frame[2:])).all(axis=1))


def _overlap(boxes: Boxes, others: Boxes) -> NDArray[np.bool_]:
    meet = (boxes[:, None, :2] < others[:, 2:]) & (boxes[:, None, 2:] > others[:, :2])
    return np.asarray(np.any(meet.all(axis=2), axis=1))
