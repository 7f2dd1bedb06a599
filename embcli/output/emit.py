"""Send rows or a report to standard output or to a file, in the format that was asked for."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, hex_escape, to_bytes, visible
from embcli.core.frozen import frozen
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.output import delimited
from embcli.output.report import FormatName, Grid, Renderable, Report, RowStream, View
from embcli.output.style import DEFAULT_PRECISION, Style
from embcli.output.write_behind import write_all


@frozen
class Destination:
    format: FormatName
    path: Path | None = None  # None is standard output
    force: bool = False
    header: bool = True
    precision: int = DEFAULT_PRECISION
    full: bool = False
    precision_was_chosen: bool = False
    lines_taken: int = 0  # of the screen, by notes
    # Writes the command line that was typed, with changes.
    retyped: Callable[[Mapping[str, Any]], str | None] | None = None

    @property
    def is_terminal(self) -> bool:
        return self.path is None and sys.stdout.isatty()

    @property
    def style(self) -> Style:
        style = Style.of(sys.stdout if self.path is None else None)
        return replace(
            style,
            precision=self.precision,
            full=self.full,
            precision_was_chosen=self.precision_was_chosen,
        )

    @property
    def view(self) -> View:
        return View(self.format, self.precision, self.full, self.style.rows)


def check_output(path: Path, force: bool) -> None:
    from embcli.storage import outputs

    outputs.check_output(path, force)


def emit(result: Renderable, to: Destination) -> None:
    """Print or save a result. It is not an error if the reader closes the pipe, as `head` does."""
    _send(chunks(result, to.view, to), to)


def chunks(result: Renderable, view: View, to: Destination | None = None) -> Iterable[bytes]:
    """The bytes of a result. Rows are read as the bytes are taken, so memory stays flat."""
    shown, to = result.render(view), to or Destination(view.format)
    ending = _next_line(shown.next_command, to)
    if isinstance(shown, Report):
        taken = to.lines_taken + -(-len(ending) // to.style.width)
        body = _report_chunks(shown, result, replace(to, lines_taken=taken))
        gap = "" if shown.fits_screen else "\n"
    else:
        stream = shown if to.is_terminal else replace(shown, grids=_with_progress(shown))
        body, gap = _row_chunks(stream, to), "" if shown.below else "\n"
    return chain(body, _for_people([f"{gap}{ending}\n"], to)) if ending else body


def _next_line(changes: Mapping[str, Any] | None, to: Destination) -> str:
    """The lesson's next command, for a person at a terminal."""
    if changes and to.retyped and to.is_terminal and to.format == "table":
        command = to.retyped(changes)
        return f"Next: {visible(command)}" if command else ""
    return ""


def _with_progress(stream: RowStream) -> Iterator[Grid]:
    with progress("writing", stream.total) as advance:
        for grid in stream.grids:
            yield grid
            advance(len(grid))


def _row_chunks(stream: RowStream, to: Destination) -> Iterable[bytes]:
    if to.format in delimited.DIALECTS:
        return _delimited(stream.grids, to)
    if to.format in ("json", "jsonl"):
        return _json_rows(stream.grids, as_array=to.format == "json")
    if to.format == "npy":
        return _npy(stream)
    if to.format == "torch":
        from embcli.output.torch_text import tensor_text

        return [tensor_text(stream, to.precision, to.full).encode()]
    if to.format == "markdown":
        from embcli.output import markdown

        return map(to_bytes, markdown.stream_text(stream, to.precision))
    from embcli.output.readable import stream_text

    # Away from a terminal there is no size to fit, unless COLUMNS gives one.
    fitted = to.is_terminal or "COLUMNS" in os.environ
    return _for_people(
        stream_text(stream, to.style if fitted else replace(to.style, full=True)), to
    )


def _report_chunks(report: Report, result: object, to: Destination) -> Iterable[bytes]:
    if to.format in delimited.DIALECTS:
        return _delimited([report.main], to)
    if to.format in ("json", "jsonl"):
        from embcli.output.json_text import dump

        return [dump(result) + b"\n"]
    if to.format == "markdown":
        from embcli.output import markdown

        return map(to_bytes, markdown.report_text(report, to.precision))
    from embcli.output.readable import report_text

    return _for_people(report_text(report, to.style, to.lines_taken), to)


def _for_people(texts: Iterable[str], to: Destination) -> Iterator[bytes]:
    encoding = sys.stdout.encoding if to.is_terminal else "utf-8"
    return (text.encode(encoding, "backslashreplace") for text in texts)


def _delimited(grids: Iterable[Grid], to: Destination) -> Iterator[bytes]:
    dialect = delimited.DIALECTS[to.format]
    if to.is_terminal:
        dialect = dialect.on_one_line()
    for index, grid in enumerate(grids):
        if index == 0 and to.header:
            yield delimited.header_line(grid, dialect)
        yield delimited.row_lines(grid, dialect)


def _json_rows(grids: Iterable[Grid], as_array: bool) -> Iterator[bytes]:
    from embcli.output.json_text import row_objects

    started = False
    for rows in filter(None, map(row_objects, grids)):
        if as_array:
            yield (b",\n" if started else b"[\n") + b",\n".join(rows)
        else:
            yield b"\n".join(rows) + b"\n"
        started = True
    if as_array:
        yield b"\n]\n" if started else b"[]\n"


def _npy(stream: RowStream) -> Iterator[bytes]:
    from numpy.lib import format as npy

    for index, grid in enumerate(stream.grids):
        if grid.vectors is None or stream.array_shape is None:
            raise EmbcliError("these rows are not an array", f"Use {option('format')} tsv or json.")
        if index == 0:
            header = io.BytesIO()
            facts = {
                "descr": grid.vectors.dtype.str,
                "fortran_order": False,
                "shape": stream.array_shape,
            }
            npy.write_array_header_1_0(header, facts)
            yield header.getvalue()
        yield grid.vectors.tobytes()


def _send(chunks: Iterable[bytes], to: Destination) -> None:
    if to.is_terminal and to.format != "table":
        chunks = (_with_controls_escaped(chunk, to.format) for chunk in chunks)
    try:
        with _opened(to) as file:
            write_all(file, chunks)
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        is_closed = isinstance(error, BrokenPipeError) or (
            os.name == "nt" and error.errno == errno.EINVAL
        )
        if not is_closed:
            raise


@contextmanager
def _opened(to: Destination) -> Iterator[IO[bytes]]:
    if to.path is None:
        yield sys.stdout.buffer
        return
    from embcli.storage.outputs import writing

    with writing(to.force) as outputs:
        yield outputs.create(to.path)


def _with_controls_escaped(chunk: bytes, format_name: str) -> bytes:
    """Escape the control characters in data that is printed on a terminal."""

    def escape(character: str) -> str:
        if format_name not in ("json", "jsonl"):
            return hex_escape(character)
        units = character.encode("utf-16-be").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units)

    text = from_bytes(chunk)
    unsafe = {character for character in set(text) - {"\t", "\n"} if not character.isprintable()}
    return to_bytes(text.translate({ord(character): escape(character) for character in unsafe}))
