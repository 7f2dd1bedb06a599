"""A result as Python shows it: text for `str()`, and HTML for a notebook."""

from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import Any

from embcli.core.escapes import visible
from embcli.core.messages import as_keywords
from embcli.output import readable
from embcli.output.cells import cell_text, column_text, fixed, histogram_grid
from embcli.output.report import (
    CodeBlock,
    Facts,
    Grid,
    Heading,
    Histogram,
    Renderable,
    Report,
    Section,
    TokenColumn,
    View,
)
from embcli.output.style import Style

_VIEW = View("table", screen_rows=60)
_STYLE = Style(100, _VIEW.screen_rows, colour=False, way_to_all="to_json() has all")
_MOST_HTML_COLUMNS = 20


def as_text(result: Renderable) -> str:
    shown = result.render(_VIEW)
    if isinstance(shown, Report):
        sections = list(map(_with_keywords, shown.sections))
        report = replace(shown, sections=sections, verdict=_spelled(shown.verdict))
        return "".join(readable.report_text(report, _STYLE)).rstrip("\n")
    return "".join(readable.stream_text(shown, _STYLE, _with_keywords)).rstrip("\n")


def as_html(result: Renderable) -> str:
    shown = result.render(_VIEW)
    if isinstance(shown, Report):
        parts = [*map(_html, shown.sections), f"<p><b>{_text(_spelled(shown.verdict))}</b></p>"]
    else:
        table = _table(*readable.first_rows(shown, _VIEW.screen_rows))
        parts = [*map(_html, shown.above), table, *map(_html, shown.below)]
    # The classes keep Jupyter from reading two $ tokens as a formula.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _spelled(cell: Any) -> Any:
    return str(as_keywords(cell)) if isinstance(cell, str) else cell


def _with_keywords(section: Section) -> Section:
    if isinstance(section, str):
        return str(_spelled(section))
    if isinstance(section, Heading):
        return Heading(_spelled(section.text))
    if isinstance(section, CodeBlock):
        return section
    if isinstance(section, Facts):
        return Facts({name: _spelled(value) for name, value in section.pairs.items()})
    if isinstance(section, Grid):
        columns = {
            name: column if isinstance(column, TokenColumn) else list(map(_spelled, column))
            for name, column in section.columns.items()
        }
        section = replace(section, columns=columns)
    return replace(section, caption=_spelled(section.caption))


def _html(section: Section) -> str:
    section = _with_keywords(section)
    if isinstance(section, str):
        return f"<p>{_text(section)}</p>"
    if isinstance(section, Heading):
        return f"<h4>{_text(section.text)}</h4>"
    if isinstance(section, CodeBlock):
        return f"<pre>{escape(section.code)}</pre>"
    if isinstance(section, Facts):
        rows = (
            f'<tr><th>{_text(name)}</th><td style="text-align: left">'
            f"{_text(cell_text(value, _VIEW.precision))}</td></tr>"
            for name, value in section.pairs.items()
        )
        return f"<table>{''.join(rows)}</table>"
    grid = histogram_grid(section, _VIEW.precision) if isinstance(section, Histogram) else section
    caption = f"<p>{_text(section.caption)}</p>" if section.caption else ""
    return caption + _table([grid[: _VIEW.screen_rows]], len(grid))


def _table(grids: list[Grid], total: int) -> str:
    names = grids[0].vector_header
    header = "".join(
        f"<th>{_text(name)}</th>" for name in [*grids[0].columns, *names[:_MOST_HTML_COLUMNS]]
    )
    rows = [
        "<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>"
        for grid in grids
        for row in _rows(grid)
    ]
    cuts = [f"{len(rows):,} of {total:,} rows"] * (len(rows) < total)
    cuts += [f"{_MOST_HTML_COLUMNS} of {len(names):,} columns"] * (len(names) > _MOST_HTML_COLUMNS)
    left_out = f"<p>Showing {' and '.join(cuts)}; {_STYLE.way_to_all}.</p>" if cuts else ""
    return (
        f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>{left_out}"
    )


def _rows(grid: Grid) -> Iterator[list[str]]:
    labels = [column_text(column, _VIEW.precision) for column in grid.columns.values()]
    for place in range(len(grid)):
        vector = [] if grid.vectors is None else grid.vectors[place, :_MOST_HTML_COLUMNS].tolist()
        yield [
            *(column[place] for column in labels),
            *(fixed(value, 0 if isinstance(value, int) else _VIEW.precision) for value in vector),
            *([grid.remarks[place]] if grid.remarks and any(grid.remarks) else []),
        ]


def _text(text: str) -> str:
    return escape(visible(text))
