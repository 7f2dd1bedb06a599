"""Find the rows of word vectors written as text, without parsing their numbers.

A token may hold spaces, and only a count of its line's fields can tell. So the fields of every
line are counted in bulk, and the few lines whose count is unusual are looked at one by one.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import IO

import numpy as np

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.messages import option
from embcli.core.notices import note, progress, warn
from embcli.core.options import OpenOptions
from embcli.core.threads import ordered_map
from embcli.core.wording import counted
from embcli.formats.text.decoding import warn_of_raw_bytes
from embcli.formats.text.number_text import is_ascii_number, is_number
from embcli.formats.words import word_index
from embcli.formats.words.line_fields import LINE_END, LineBlock, fields_of, line_at, line_chunks
from embcli.formats.words.word_index import CountHeader, IndexWriter
from embcli.storage.blob import Blob

_FIRST_ROWS = 100
_FIELD = re.compile(rb"[^ \t]+")


def _guess_width(file: Blob, first_lines: bytes) -> int:
    """The commonest count of trailing numbers in the first rows. A tie takes the first row's."""
    lines = first_lines.lstrip(LINE_END).split(b"\n", _FIRST_ROWS)[:_FIRST_ROWS]
    rows = [fields for fields in map(fields_of, lines) if fields]
    limits.WIDTH.check(max(map(len, rows), default=0) - 1, file.name)
    widths = Counter(filter(None, map(_trailing_numbers, rows)))
    if not widths:
        raise EmbcliError(
            f"{file.name} does not begin with rows of a token and its numbers",
            f"Check that it is GloVe text, or leave {option('source_format')} out.",
        )
    return widths.most_common(1)[0][0]


def _skip_column_names(file: Blob, first_lines: bytes, width: int) -> int:
    """Where the rows start. A first line that has no values is a header or a title, not a row."""
    first = re.match(rb"[ \t\r\n]*([^\n]*)\n", first_lines)
    names = fields_of(first[1]) if first else []
    counts_columns = [[b"%d" % (start + at) for at in range(width)] for start in (0, 1)]
    if not first or (any(map(is_number, names[1:])) and names not in counts_columns):
        return 0
    # A row with decimal commas has no valid number either, but it is not a header.
    if names not in counts_columns and any(re.match(rb"[-+.]?[0-9]", name) for name in names[1:]):
        return 0
    note(
        f"line {line_at(file, first.start(1))}, {quoted(from_bytes(first[1].rstrip()))}, has no "
        "vector, so it is read as a header",
        file.name,
    )
    return first.end()


def _trailing_numbers(fields: list[bytes]) -> int:
    after_token = fields[:0:-1]
    return next((n for n, text in enumerate(after_token) if not is_number(text)), len(after_token))


@dataclass
class _Rows:
    """The rows of a chunk. Each has two places: where its values start, and where its line ends."""

    tokens: list[bytes]
    places: Ids
    spaced: list[int] = field(default_factory=list)
    misfits: list[int] = field(default_factory=list)


class LineIndexer:
    def __init__(self, file: Blob, header: CountHeader | None, options: OpenOptions) -> None:
        self._file, self._options = file, options
        self._promised = header.rows if header else None
        if header:
            self._width, self._start = header.width, header.size
        else:
            first_lines = file.head(next(line_chunks(file, 0), (0, 0))[1])
            self._width = _guess_width(file, first_lines)
            self._start = _skip_column_names(file, first_lines, self._width)
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[bytes, int, int]] = {}

    def write(self, out: IO[bytes]) -> None:
        file, index = self._file, IndexWriter(out)
        raw_ids: list[int] = []
        cut_in, done = None, self._start
        with progress("indexing", file.size, "B") as advance:
            for stop, rows in ordered_map(self._find_rows, line_chunks(file, self._start)):
                if stop == file.size:
                    cut_in = self._drop_cut_row(rows, index.rows)
                raw_ids += [index.rows + at for at in word_index.places_of_raw_bytes(rows.tokens)]
                self._remember("spaced", rows, rows.spaced)
                self._remember("misfit", rows, rows.misfits)
                index.add(rows.tokens, rows.places)
                advance(stop - done)
                done = stop
        self._report(index.rows, cut_in)
        warn_of_raw_bytes(raw_ids, file.name)
        index.finish(self._width)

    def _find_rows(self, span: tuple[int, int]) -> tuple[int, _Rows]:
        start, stop = span
        lines = LineBlock(self._file, start, stop)
        rows = _Rows(lines.first_fields, np.stack([lines.second_starts, lines.ends], 1) + start)
        usual = (lines.field_counts == self._width + 1) & (lines.second_starts > lines.starts + 1)
        if usual.all():
            return stop, rows
        kept = lines.field_counts > 0
        dropped = 0
        renumbered = np.cumsum(kept) - 1
        for place in np.flatnonzero(kept & ~usual).tolist():
            line, offset = lines.text(place).rstrip(LINE_END), start + int(lines.starts[place])
            if not line:
                kept[place], dropped = False, dropped + 1
                continue
            token, values_at, fits = self._split(line, offset)
            rows.tokens[place], rows.places[place, 0] = token, offset + values_at
            if not fits:
                rows.misfits.append(int(renumbered[place]) - dropped)
            elif b" " in token or b"\t" in token:
                rows.spaced.append(int(renumbered[place]) - dropped)
        rows.tokens, rows.places = list(compress(rows.tokens, kept.tolist())), rows.places[kept]
        return stop, rows

    def _split(self, line: bytes, offset: int) -> tuple[bytes, int, bool]:
        """A line's token, where its values start, and whether they are as many as the width."""
        fields = fields_of(line)
        surplus = len(fields) - self._width
        if surplus == 0 and line[0] in b" \t" and is_number(fields[0]):
            return self._blank_token(line, offset)
        joins = surplus > 1 and (
            self._options.spaces_in_tokens or not is_ascii_number(fields[surplus - 1])
        )
        spans = [found.span() for found in islice(_FIELD.finditer(line), surplus if joins else 1)]
        token = line[spans[0][0] : spans[-1][1]]
        if len(token) > limits.TOKEN_BYTES.most:
            raise limits.TOKEN_BYTES.error(self._where(offset))
        return token, min(spans[-1][1] + 1, len(line)), joins or surplus == 1

    def _blank_token(self, line: bytes, offset: int) -> tuple[bytes, int, bool]:
        if not self._options.spaces_in_tokens:
            raise EmbcliError(
                f"{self._where(offset)}: a row with no token; was it a space or a line end?",
                f"Mend that line, or pass {option('spaces_in_tokens', True)} to take its blank "
                "start as the token.",
            )
        values_at = len(line) - len(line.lstrip(b" \t"))
        return line[: values_at - 1], values_at, True

    def _drop_cut_row(self, rows: _Rows, rows_before: int) -> str | None:
        """Take away a last row that the file ends inside, and name its line."""
        file = self._file
        if not rows.tokens or rows.places[-1, 1] < file.size:
            return None
        last, start = len(rows.tokens) - 1, int(rows.places[-1, 0])
        values = file.read(start, file.size - start)
        fields = fields_of(values)
        if len(fields) > self._width:
            return None
        if len(fields) == self._width and values[-1] in LINE_END:
            return None
        more_promised = rows_before + len(rows.tokens) < (self._promised or 0)
        if len(fields) == self._width and is_number(fields[-1]) and not more_promised:
            warn("the last line has no line end, so its last number may be cut short", file.name)
            return None
        rows.tokens, rows.places = rows.tokens[:last], rows.places[:last]
        rows.spaced = [place for place in rows.spaced if place < last]
        rows.misfits = [place for place in rows.misfits if place < last]
        return f"line {line_at(file, start)}"

    def _remember(self, kind: str, rows: _Rows, places: list[int]) -> None:
        if places:
            self._counts[kind] += len(places)
            start, stop = rows.places[places[0]].tolist()
            self._first.setdefault(kind, (rows.tokens[places[0]], start, stop))

    def _report(self, rows: int, cut_in: str | None) -> None:
        file, misfits = self._file, self._counts["misfit"]
        if misfits == rows > 0 and self._promised is not None:
            _, start, stop = self._first["misfit"]
            found = len(fields_of(file.read(start, stop - start)))
            other = (
                f", or pass {option('spaces_in_tokens', True)} if the surplus is part of each token"
            )
            raise EmbcliError(
                f"{self._where(start)}: {counted(found, 'value')}, "
                f"where the header gives a width of {self._width:,}, which no row has",
                f"Mend the header{other if found > self._width else ''}.",
            )
        word_index.check_ending(
            file.name, rows, self._promised, cut_in, self._options.allow_partial
        )
        if misfits:
            warn(
                f"{counted(misfits, 'row has', 'rows have')} the wrong width and cannot be read: "
                + self._example("misfit"),
                file.name,
            )
        if spaced := self._counts["spaced"]:
            what = counted(spaced, "token holds", "tokens hold")
            warn(f"{what} a space or a tab: {self._example('spaced')}", file.name)

    def _example(self, kind: str) -> str:
        token, offset, _ = self._first[kind]
        more = " is the first" if self._counts[kind] > 1 else ""
        return f"{quoted(from_bytes(token))} on line {line_at(self._file, offset)}{more}"

    def _where(self, offset: int) -> str:
        return f"{self._file.name}, line {line_at(self._file, offset)}"
