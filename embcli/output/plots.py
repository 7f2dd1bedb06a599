"""Pictures as PNG or SVG. Drawn without pyplot, so no window system is ever touched."""

import io
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import MaxNLocator

from embcli.core.escapes import quoted, visible
from embcli.core.notices import warn
from embcli.output.heat import heat_scale
from embcli.output.pictures import Cells, Scatter, Ticks, Unit
from embcli.output.plot_labels import clipped
from embcli.output.plot_scatter import INK, MUTED, draw_scatter

_GRID, _NO_VALUE = "#e8ebef", "#ffd43b"
_MOST_TICK_LABELS, _MOST_NUMBERED_CELLS, _LONGEST_SUBTITLE = 60, 16, 100
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # `$` is a dollar sign
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "embcli",  # the same picture gives the same bytes
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#c5ccd4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}
_BUNDLED = "DejaVu Sans"
# Upright faces made for screens, Japanese forms first. Any other font is tried after these.
_PREFERRED = ("CJK JP", "Sans JP", "Hiragino", "Yu Gothic", "Meiryo", "PGothic", "Gothic", "Sans")


def render(picture: Scatter | Cells, file_format: str) -> bytes:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    style = {**_STYLE, "font.family": families_for(map(visible, picture.texts))}
    # "default" first: a user's own settings could send the labels through TeX.
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each missing glyph, which was said once already
        figure = Figure(_size(picture), dpi=150, layout="constrained")
        FigureCanvasAgg(figure)
        axes = figure.add_subplot()
        subtitle = clipped(picture.subtitle, _LONGEST_SUBTITLE)
        axes.set_title(picture.title, loc="left", fontsize=13, fontweight="bold", pad=24)
        above = {"xycoords": "axes fraction", "textcoords": "offset points", "color": MUTED}
        axes.annotate(subtitle, (0, 1), (0, 9), **above).set_in_layout(False)  # type: ignore[arg-type]
        if isinstance(picture, Scatter):
            # An outline would turn the text of an SVG into paths.
            draw_scatter(figure, axes, picture, halo=file_format == "png")
        else:
            _draw_cells(figure, axes, picture)
        data = io.BytesIO()
        metadata = {"Date": None} if file_format == "svg" else None
        figure.savefig(
            data, format=file_format, metadata=metadata, bbox_inches="tight", pad_inches=0.2
        )
    return data.getvalue()


def _size(picture: Scatter | Cells) -> tuple[float, float]:
    if isinstance(picture, Scatter):
        crowded = len(picture.texts) > 60
        return (10.5, 7.5) if crowded else (9, 6) if picture.is_a_map else (9, 5)
    named = len(picture.rows.labels) if _is_named(picture.rows) else 0
    if picture.is_square:
        side = max(7, 2 + 0.17 * named)
        return side + 1, side
    return 9, max(2.4, 1.5 + 0.2 * named) if named else 6


def _draw_cells(figure: Figure, axes: Axes, picture: Cells) -> None:
    values = picture.values.astype(np.float64)
    scale = 1.0 if picture.is_square else heat_scale(values)
    unit = Unit.for_values_near(scale)
    shown = np.ma.masked_array(np.clip(values, -scale, scale) / unit.size, ~np.isfinite(values))
    image = axes.imshow(
        shown,
        cmap=matplotlib.colormaps["RdBu_r"].with_extremes(bad=_NO_VALUE),
        vmin=-scale / unit.size,
        vmax=scale / unit.size,
        aspect="equal" if picture.is_square else "auto",
        interpolation="nearest",
    )
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(
        image,
        cax=axes.inset_axes((1.025, 0, 0.03 if picture.is_square else 0.02, 1)),
        label=unit.named(picture.value_name)
        + (" (yellow: not finite)" if shown.mask.any() else ""),
        extend="both" if (np.abs(values) > scale).any() else "neither",
    )
    bar.outline.set_visible(False)
    _draw_ticks(axes.yaxis, picture.rows)
    _draw_ticks(axes.xaxis, picture.columns)
    if _is_named(picture.columns):
        for text in axes.get_xticklabels():
            text.set(rotation=55, ha="right", rotation_mode="anchor")
    if max(values.shape) <= _MOST_NUMBERED_CELLS and 0.1 < scale < 100:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if 0.6 * scale < abs(value) < np.inf else INK
            text_of_value = f"{value:.2f}" if abs(value) < 1000 else f"{value:.0e}"
            axes.text(column, row, text_of_value, ha="center", va="center", color=colour, size=8)


def _is_named(ticks: Ticks) -> bool:
    return 0 < len(ticks.labels) <= _MOST_TICK_LABELS


def _draw_ticks(axis: Axis, ticks: Ticks) -> None:
    count = len(ticks.numbers)
    if _is_named(ticks):
        axis.set_ticks(range(count), list(map(clipped, ticks.labels)), color=INK)
        axis.set_tick_params(length=0)
        return
    locator = MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    numbers = ticks.numbers
    if count > _MOST_TICK_LABELS and np.ptp(steps := np.diff(numbers)) == 0 and steps[0] > 0:
        # Evenly spaced, so round numbers have a place even if they were not sampled.
        marks = locator.tick_values(numbers[0], numbers[-1])
        marks = marks[(marks >= numbers[0]) & (marks <= numbers[-1])]
        places = (marks - numbers[0]) / steps[0]
    else:
        places = np.array([at for at in locator.tick_values(0, count) if 0 <= at < count], int)
        marks = numbers[places]
    axis.set_ticks(places, [f"{mark:,.0f}" for mark in marks])
    axis.set_label_text(ticks.name)


def families_for(texts: Iterable[str]) -> list[str]:
    """For matplotlib's font.family, which takes each character from the first font that has it."""
    families = [_BUNDLED]
    lacking = _lacking(font_manager.findfont(_BUNDLED), set().union(*texts))
    for font in _installed() if lacking else ():
        if (still := _lacking(font.fname, lacking)) != lacking:
            families.append(font.name)
            lacking = still
        if not lacking:
            break
    if lacking:
        warn(
            f"no installed font has {quoted(''.join(sorted(lacking)), 10)}, so some labels show "
            "boxes. For Chinese, Japanese or Korean, install Noto Sans CJK"
        )
    return [*families, "sans-serif"]


def _installed() -> Iterator[font_manager.FontEntry]:
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and never notices one that is installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)

    def preference(font: font_manager.FontEntry) -> tuple[int, str]:
        ranks = (rank for rank, part in enumerate(_PREFERRED) if part in font.name)
        return next(ranks, len(_PREFERRED)), font.name

    # A last-resort font claims every character, and draws a box for it.
    fonts = [font for font in manager.ttflist if "lastresort" not in _squeezed(font.name)]
    return iter(sorted((font for font in fonts if font.style == "normal"), key=preference))


def _squeezed(name: str) -> str:
    return name.replace(" ", "").lower()


def _lacking(path: str, characters: set[str]) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return characters
    return {character for character in characters if not font.get_char_index(ord(character))}
