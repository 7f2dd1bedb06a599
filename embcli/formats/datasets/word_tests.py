"""Word pairs with scores, and analogy questions, as they are published, typed or exported."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.wording import counted, listed
from embcli.formats.sheets.sheet_cells import (
    SPACE,
    Row,
    SheetDialect,
    commonest,
    filled_width,
    is_numeric,
    split_rows,
)
from embcli.formats.text.decoding import as_utf8
from embcli.storage.blob import Blob

_DELIMITERS = ("\t", ";", ",", "|", SPACE)
_SAMPLE_LINES = 300
_SECTION = re.compile(r"""["']*:\s*(\w[^\t;,|"]*)[\s;,|"]*|: (.*)""")
_BLANKS = " \t\u00a0\u3000"


class WordPairs(NamedTuple):
    words: list[tuple[str, ...]]  # two on a line
    scores: list[float]


class Analogies(NamedTuple):
    words: list[tuple[str, ...]]  # the first is to the second as the third is to the fourth
    sections: list[str]  # of each question


class _Layout(NamedTuple):
    delimiter: str
    words: Sequence[int]  # columns
    numbers: Sequence[
        int
    ]  # columns that may hold the score, the likeliest first; none in analogies

    def fits(self, cells: Sequence[str]) -> bool:
        if not self.numbers:
            return len(cells) == self.words[-1] + 1 and all(cells[at] for at in self.words)
        return (
            len(cells) > max(*self.words, self.numbers[0])
            and (self.delimiter != SPACE or len(cells) <= max(*self.words, *self.numbers) + 1)
            and all(cells[at] for at in self.words)
            and math.isfinite(_score(cells[self.numbers[0]]))
        )


def read(file: Blob, options: OpenOptions) -> WordPairs | Analogies:
    lines = _lines(file, options)
    titles = {number: found for number, text in lines if (found := _SECTION.fullmatch(text))}
    lines = [(number, text) for number, text in lines if number not in titles]
    layout = _find_layout([text for _, text in lines[:_SAMPLE_LINES]], file.name)
    rows = _fitting(
        [Row(n, _cells(text, layout.delimiter)) for n, text in lines], layout, file.name
    )
    words = [tuple(row.cells[at] for at in layout.words) for row in rows]
    if layout.numbers:
        if len(layout.numbers) > 1:
            note(f"the scores were taken from column {layout.numbers[0] + 1}", file.name)
        return WordPairs(words, [_score(row.cells[layout.numbers[0]]) for row in rows])
    sections, section, coming = [], "", sorted(titles, reverse=True)
    for row in rows:
        while coming and coming[-1] < row.line:
            title = titles[coming.pop()]
            section = (title[1] or title[2]).strip()
        sections.append(section)
    return Analogies(words, sections)


def _lines(file: Blob, options: OpenOptions) -> list[tuple[int, str]]:
    """With their numbers, and without blank lines and comments."""
    text = as_utf8(file, options)
    limits.WORD_TEST_BYTES.check(text.size, file.name)
    data = text.read(0, text.size)
    try:
        content = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EmbcliError(
            f"{file.name}, line {line}: not UTF-8",
            f"Name its encoding with {option('file_encoding')}.",
        ) from None
    lines = (line.lstrip("\ufeff").strip(" ") for line in re.split(r"\r*\n|\r", content))
    return [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line.strip(f'{_BLANKS};,|"\x1a') and not line.startswith(("#", '"#'))
    ]


def _cells(line: str, delimiter: str) -> list[str]:
    is_quoted = bool(re.search(f'(^|{re.escape(delimiter)})"[^{delimiter}]', line))
    try:
        rows = list(split_rows([line], SheetDialect(delimiter, is_quoted), ""))
    except EmbcliError:  # A quote that is never closed belongs to its word.
        rows = list(split_rows([line], SheetDialect(delimiter), ""))
    cells = [cell.strip(_BLANKS) for row in rows for cell in row.cells]
    return cells[: filled_width(cells)]


def _score(cell: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return float(cell.replace(",", ".")) if is_numeric(cell) else math.nan


def _find_layout(sample: Sequence[str], name: str) -> _Layout:
    """The delimiter and the columns that make sense of the most lines."""
    best, most = None, 0
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in sample]
        layout = _columns([cells for cells in rows if len(cells) > 2], delimiter)
        if layout and (fitting := sum(map(layout.fits, rows))) > most:
            best, most = layout, fitting
    if best is None or 4 * most < len(sample):
        raise EmbcliError(
            f"{name} holds neither word pairs nor analogies",
            "A line is two words and a score, or four words: man king woman queen.",
        )
    return best


def _columns(rows: Sequence[Sequence[str]], delimiter: str) -> _Layout | None:
    width = commonest(map(len, reversed(rows)))
    columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))[:50]
    numbers, words = [], []
    for at, column in enumerate(columns):
        if 2 * sum(not math.isnan(_score(cell)) for cell in column) >= len(column):
            numbers.append(at)
        elif 2 * sum(map(bool, column)) > len(column):
            words.append(at)
    if len(words) == 4 and words[-1] == width - 1:
        return _Layout(delimiter, words, ())
    if len(words) < 2 or not numbers:
        return None
    # Numbers before the words count the lines, unless there are no others.
    return _Layout(delimiter, words[:2], [at for at in numbers if at > words[1]] or numbers[::-1])


def _fitting(rows: Sequence[Row], layout: _Layout, name: str) -> list[Row]:
    kept, odd = list[Row](), list[Row]()
    for row in rows:
        (kept if layout.fits(row.cells) else odd).append(row)
    if above := [row.line for row in odd if row.line < kept[0].line]:
        last = quoted(" ".join(odd[len(above) - 1].cells))
        note(f"line {listed(above)} left out as a title or a header: {last}", name)
    if odd := odd[len(above) :]:
        wanted = "two words and a score" if layout.numbers else "four words"
        warn(
            f"{counted(len(odd), 'line')} left out for not being {wanted}, "
            f"first line {odd[0].line}: {quoted(' '.join(odd[0].cells))}",
            name,
        )
    return kept
