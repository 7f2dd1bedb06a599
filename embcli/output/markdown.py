"""Reports and rows as Markdown, complete and with every token literal."""

import re
from collections.abc import Iterable, Iterator

from embcli.core.escapes import visible
from embcli.core.messages import as_flags
from embcli.output.cells import cell_text, column_text, fixed, histogram_grid, is_numeric
from embcli.output.report import (
    CodeBlock,
    Facts,
    Grid,
    Heading,
    Histogram,
    Report,
    RowStream,
    Section,
)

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


def stream_text(stream: RowStream, precision: int) -> Iterator[str]:
    for section in stream.above:
        yield from _section(section, precision)
        yield "\n"
    yield from table_text(stream.grids, precision)
    for section in stream.below:
        yield "\n"
        yield from _section(section, precision)


def table_text(grids: Iterable[Grid], precision: int) -> Iterator[str]:
    for index, grid in enumerate(grids):
        if index == 0:
            numeric = [*map(is_numeric, grid.columns.values()), *(True for _ in grid.vector_header)]
            yield _row(map(escape, [*grid.columns, *grid.vector_header]))
            yield _row("---:" if right else "---" for right in numeric)
        yield "".join(map(_row, _cells(grid, precision)))


def _cells(grid: Grid, precision: int) -> Iterator[list[str]]:
    labels = {name: column_text(column, precision) for name, column in grid.columns.items()}
    # A remark goes beside the token. It is in italics, which no escaped token can imitate.
    remarked = list(labels).index("token") if "token" in labels else -1
    for place in range(len(grid)):
        cells = [escape(column[place]) for column in labels.values()]
        vector = [] if grid.vectors is None else grid.vectors[place].tolist()
        cells += [fixed(value, 0 if isinstance(value, int) else precision) for value in vector]
        if grid.remarks and grid.remarks[place]:
            cells[remarked] = f"{cells[remarked]} *{escape(grid.remarks[place])}*".lstrip()
        yield cells


def _section(section: Section, precision: int) -> Iterator[str]:
    if isinstance(section, str):
        yield escape(section) + "\n"
    elif isinstance(section, Heading):
        yield f"## {escape(section.text)}\n"
    elif isinstance(section, CodeBlock):
        yield f"```python\n{section.code}```\n"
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
