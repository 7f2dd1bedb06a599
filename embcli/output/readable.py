"""Reports and rows as text for people."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from embcli.core.escapes import display, has_raw_bytes, visible
from embcli.core.messages import as_flags, is_command
from embcli.core.wording import listed
from embcli.output.cells import cell_text, number, text_width, wrapped
from embcli.output.report import (
    CodeBlock,
    Facts,
    Grid,
    Heading,
    Histogram,
    Report,
    RowStream,
    Section,
    TokenColumn,
)
from embcli.output.style import Style
from embcli.output.tables import table_lines

_PROSE_WIDTH = 100
_FEWEST_ROWS = 3  # of a table that is cut to fit the screen
# With --full, a long table is lined up and printed this many rows at a time.
_PAGE_ROWS = 2000


def report_text(report: Report, style: Style, lines_taken: int = 0) -> Iterator[str]:
    text = _whole_report(report, style)
    if report.fits_screen and style.lines and not style.full:
        room = style.lines - lines_taken - 1  # The shell's prompt takes a line too.
        while text.count("\n") > room and style.rows > _FEWEST_ROWS:
            style = replace(style, rows=min(style.rows - 1, max(room, _FEWEST_ROWS)))
            text = _whole_report(report, style)
        if text.count("\n") > room:
            text = text.replace("\n\n", "\n", text.count("\n") - room)
    yield text


def _whole_report(report: Report, style: Style) -> str:
    text = "".join(_sections(report.sections, style))
    verdict = _joined([style.paint(line, "bold") for line in _wrapped(report.verdict, style)])
    return text + verdict if verdict else text.removesuffix("\n")


def stream_text(
    stream: RowStream, style: Style, reword: Callable[[Section], Section] = lambda section: section
) -> Iterator[str]:
    pages = _all_pages(stream) if style.full else [first_rows(stream, style.rows)]
    for index, (grids, total) in enumerate(pages):
        yield from _sections([*map(reword, stream.above)], style) if index == 0 else ["\n"]
        yield _joined(_table(grids, total, style, stream.heatmap))
    for section in stream.below:
        yield "\n" + _joined(_lines(reword(section), style))


def first_rows(stream: RowStream, most: int) -> tuple[list[Grid], int]:
    """The grids of the first rows, and how many rows there are in all."""
    kept: list[Grid] = []
    seen = 0
    for grid in stream.grids:
        if seen < most:
            kept.append(grid[: most - seen])
        seen += len(grid)
        if seen >= most and stream.total is not None:
            break
    return kept, seen if stream.total is None else stream.total


def _all_pages(stream: RowStream) -> Iterator[tuple[list[Grid], int]]:
    page: list[Grid] = []
    rows = 0
    for grid in stream.grids:
        if rows >= _PAGE_ROWS:
            yield page, rows
            page, rows = [], 0
        page.append(grid)
        rows += len(grid)
    yield page, rows


def _sections(sections: Sequence[Section], style: Style) -> Iterator[str]:
    for section in sections:
        yield _joined(_lines(section, style)) + ("" if isinstance(section, Heading) else "\n")


def _lines(section: Section, style: Style) -> list[str]:
    if isinstance(section, str):
        return _wrapped(section, style)
    if isinstance(section, Heading):
        return [style.paint(line, "bold") for line in _wrapped(section.text, style)]
    if isinstance(section, CodeBlock):
        return section.code.splitlines()
    if isinstance(section, Facts):
        return _facts(section, style)
    if isinstance(section, Histogram):
        return _wrapped(section.caption, style) + _histogram(section, style)
    shown = section if style.full or section.is_whole else section[: style.rows]
    return _table([shown], len(section), style)


def _table(grids: list[Grid], total: int, style: Style, heatmap: bool = False) -> list[str]:
    lines, cuts = table_lines(grids, style, heatmap)
    shown = sum(map(len, grids))
    if shown < total:
        cuts.insert(0, f"{shown:,} of {total:,} rows")
    left_out = f"Showing {listed(cuts)}; {style.way_to_all}." if cuts else ""
    return [
        *_wrapped(grids[0].caption, style),
        *lines,
        *(style.paint(line, "dim") for line in _wrapped(left_out, style)),
        *(style.paint(line, "dim") for line in _wrapped(_about_bytes(grids), style)),
    ]


def _about_bytes(grids: list[Grid]) -> str:
    columns = (column for grid in grids for column in grid.columns.values())
    texts = (text for each in columns if isinstance(each, TokenColumn) for text in each.readable())
    part = next((each for text in texts if text for each in text if has_raw_bytes(each)), None)
    if part is None:
        return ""
    return f"{display(part)} is one byte of a character. Several such tokens spell one character."


def _facts(facts: Facts, style: Style) -> list[str]:
    names = [visible(name) for name in facts.pairs]
    indent = max(map(text_width, names), default=0) + 2
    lines = []
    for name, value in zip(names, facts.pairs.values(), strict=True):
        text = cell_text(value, style.precision)
        if isinstance(value, str) and is_command(value):  # One line, so that it can be copied.
            lines.append(style.paint(name, "dim") + " " * (indent - text_width(name)) + text)
            continue
        if indent > style.width * 0.6:  # too little room is left beside the names
            lines += [style.paint(line, "dim") for line in _wrapped(name, style)]
            lines += [f"  {line}" for line in _wrapped(text, style, 2)]
            continue
        first, *rest = _wrapped(text, style, indent) or [""]
        lines.append(
            (style.paint(name, "dim") + " " * (indent - text_width(name)) + first).rstrip()
        )
        lines += [" " * indent + line for line in rest]
    return lines


def _histogram(histogram: Histogram, style: Style) -> list[str]:
    edges = [number(float(edge), style.precision) for edge in histogram.edges]
    counts = [f"{count:,}" for count in histogram.counts]
    edge_width, count_width = max(map(len, edges)), max(map(len, counts))
    room = max(1, min(40, style.width - 2 * edge_width - count_width - 8))
    tallest = max(*histogram.counts, 1)
    bars = ["█" * -(-count * room // tallest) for count in histogram.counts]
    return [
        f"{low:>{edge_width}} to {high:>{edge_width}}  {count:>{count_width}}  {bar}".rstrip()
        for low, high, count, bar in zip(edges, edges[1:], counts, bars, strict=False)
    ]


def _wrapped(text: str, style: Style, indent: int = 0) -> list[str]:
    edge = style.width - indent if style.has_edge else None
    return wrapped(visible(as_flags(text)), min(style.width, _PROSE_WIDTH) - indent, edge)


def _joined(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
