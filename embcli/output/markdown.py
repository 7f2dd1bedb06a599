"""Reports and rows as Markdown, complete and with every token literal."""

import re
from collections.abc import Iterable, Iterator

from embcli.core.escapes import visible
from embcli.core.messages import as_flags
from embcli.output.cells import cell_text, column_text, fixed, histogram_grid, is_numeric
from embcli.output.report import Facts, Grid, Heading, Histogram, Report, Section

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str) -> str:
    return re.sub(
        r"[\\`*_\[\]|~$&<>]|^#",
        lambda found: _ENTITIES.get(found[0], "\\" + found[0]),
        visible(as_flags(text)),
    )


def report_text(report: Report, precision: int) -> Iterator[str]:
    for section in report.sections:
        yield from _section(section, precision)
        yield "\n"
    if report.verdict:
        yield f"**{escape(report.verdict)}**\n"


def table_text(grids: Iterable[Grid], precision: int) -> Iterator[str]:
    for index, grid in enumerate(grids):
        if index == 0:
            numeric = [*map(is_numeric, grid.columns.values()), *(True for _ in grid.vector_header)]
            yield _row(map(escape, [*grid.columns, *grid.vector_header]))
            yield _row("---:" if right else "---" for right in numeric)
        labels = [map(escape, column_text(column, precision)) for column in grid.columns.values()]
        vectors = [[]] * len(grid) if grid.vectors is None else grid.vectors.tolist()
        yield "".join(
            _row(
                [
                    *cells,
                    *(fixed(value, 0 if isinstance(value, int) else precision) for value in vector),
                ]
            )
            for *cells, vector in zip(*labels, vectors, strict=True)
        )


def _section(section: Section, precision: int) -> Iterator[str]:
    if isinstance(section, str):
        yield escape(section) + "\n"
    elif isinstance(section, Heading):
        yield f"## {escape(section.text)}\n"
    elif isinstance(section, Facts):
        for name, value in section.pairs.items():
            yield f"- {escape(name)}: {escape(cell_text(value, precision))}\n"
    else:
        if section.caption:
            yield escape(section.caption) + "\n\n"
        yield from table_text(
            [histogram_grid(section, precision) if isinstance(section, Histogram) else section],
            precision,
        )


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"
