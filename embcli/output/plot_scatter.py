"""A picture of points: their dots, their labels, and a legend or a colour scale."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from embcli.core.notices import note
from embcli.output.pictures import Scatter, Series
from embcli.output.plot_labels import Label, clipped, place_labels

INK, MUTED = "#1f2933", "#66717e"
_GREYS = {"crowd": "#8fa3b8", "faint": "#d3d8de"}
# Dark enough for text, since labels take the colour of their points.
_COLOURS = ("#d1495b", "#1769aa", "#22885f", "#c77700", "#7b4fb0", "#0e8a9a", "#8c5a3c", "#c2479b")
_CATEGORY_COLOURS = (
    *("#1769aa", "#f28e2b", "#22885f", "#d62839", "#8e5bd0", "#8c5a3c"),
    *("#f28bc8", "#3cc4d8", "#e3c800", "#8fd14f", "#1f2933", "#a1106e"),
)
_MOST_VECTOR_POINTS = 2000


def draw_scatter(figure: Figure, axes: Axes, picture: Scatter, halo: bool) -> None:
    labels: list[Label] = []
    legend: list[tuple[str, str]] = []
    colours = cycle(_COLOURS if picture.legend_title is None else _CATEGORY_COLOURS)
    all_dots = sum(len(series.points) for series in picture.series if series.has_dots)
    for series in picture.series:
        colour = (_GREYS.get(series.look) or next(colours)) if series.has_dots else INK
        if series.look == "scale":
            _draw_on_scale(figure, axes, series, picture.legend_title or "", all_dots)
        elif series.look == "line":
            axes.plot(*series.points.T, color=colour, marker="o", markersize=3.5)
        elif series.has_dots:
            # Categories get dots of one size, so that none looks more important than another.
            is_category = picture.legend_title is not None
            _draw_dots(axes, series, colour, all_dots if is_category else len(series.points))
        if series.look == "leader":
            face, edge = (colour, "white") if series.has_dots else ("none", INK)
            x, y = series.points[0]
            axes.scatter(x, y, s=75, facecolors=face, edgecolors=edge, zorder=4)
        legend += [(series.name, colour)] if series.name else []
        ink = INK if series.look == "crowd" else colour
        labels += [
            Label(clipped(text), tuple(point), ink, series.look == "leader" and place == 0)
            for place, (text, point) in enumerate(zip(series.labels, series.points, strict=False))
        ]
    _draw_axes(axes, picture)
    if legend:
        has_scale = any(series.look == "scale" for series in picture.series)
        _draw_legend(figure, legend, None if has_scale else picture.legend_title)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    placed = place_labels(axes, sorted(labels, key=lambda label: not label.is_main), halo)
    if placed < len(labels):
        note(f"{len(labels) - placed:,} of {len(labels):,} labels found no room, and were left out")


def _draw_axes(axes: Axes, picture: Scatter) -> None:
    axes.set(xlabel=picture.x_name, ylabel=picture.y_name)
    axes.grid()
    if picture.is_a_map:
        axes.margins(0.12, 0.1)
    else:
        axes.margins(0.03, 0.08)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if picture.linear_up_to:
        axes.set_yscale("symlog", linthresh=picture.linear_up_to)
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))


def _dot_size_and_opacity(count: int) -> tuple[int, float]:
    return (22, 0.85) if count < 300 else (7, 0.55) if count < 5000 else (2, 0.4)


def _draw_dots(axes: Axes, series: Series, colour: str, count: int) -> None:
    size, opacity = _dot_size_and_opacity(count)
    # A small dot's colour is hard to match with the legend.
    size = 36 if series.look == "category" and count < 300 else size
    is_background = series.look in _GREYS
    axes.scatter(
        series.points[:, 0],
        series.points[:, 1],
        s=size if is_background else max(size, 10),
        color=colour,
        alpha=opacity if is_background else 0.85,
        linewidths=0,
        zorder=1 if is_background else 2,
        rasterized=count > _MOST_VECTOR_POINTS,
    )


def _draw_on_scale(figure: Figure, axes: Axes, series: Series, name: str, count: int) -> None:
    given = np.asarray(series.values)
    are_dates = given.dtype.kind == "M"
    values = date2num(given) if are_dates else np.clip(given, -1e300, 1e300)  # type: ignore[no-untyped-call]
    # A few extreme values would squeeze all the others into one colour.
    low = np.percentile(values, 1, method="lower")
    high = np.percentile(values, 99, method="higher")
    low, high = (low, high) if low < high else (values.min(), values.max())
    # Prices and counts often span orders of magnitude, with most of them near the bottom.
    is_skewed = values.min() > 0 and low < high / 100 and np.median(values) < high / 10
    dots = axes.scatter(
        series.points[:, 0],
        series.points[:, 1],
        s=max(_dot_size_and_opacity(count)[0], 10),
        c=values,
        cmap="viridis",
        norm=(LogNorm if is_skewed and not are_dates else Normalize)(low, high),
        linewidths=0,
        zorder=2,
        rasterized=count > _MOST_VECTOR_POINTS,
    )
    is_cut = values.min() < low or values.max() > high
    bar = figure.colorbar(dots, label=clipped(name), aspect=35, extend="both" if is_cut else None)
    bar.outline.set_visible(False)
    if are_dates:
        bar.locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        bar.formatter = ConciseDateFormatter(bar.locator)  # type: ignore[no-untyped-call]
    elif is_skewed:
        bar.formatter = StrMethodFormatter("{x:,g}")


def _draw_legend(figure: Figure, entries: list[tuple[str, str]], title: str | None) -> None:
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in entries]
    legend = figure.legend(
        dots,
        ["entry"] * len(entries),
        loc="outside lower center" if title is None else "outside right center",
        ncols=5 if title is None else 1,
        title=title and clipped(title),
        title_fontproperties={"weight": "bold"},
        alignment="left",
        frameon=False,
    )
    # Set afterwards, because matplotlib leaves out an entry whose name starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(clipped(name, 60))
