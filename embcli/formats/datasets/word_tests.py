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
from embcli.formats.datasets.typed_lines import cells_of, delimiters_of, find_header, named_columns
from embcli.formats.sheets.sheet_cells import SPACE, Row, commonest, is_numeric
from embcli.formats.text.decoding import as_utf8
from embcli.storage.blob import Blob

_WORD_NAMES = [
    rf"(?:word|term|token|w)?{letter}|(?:word|term|token|w){number}"
    for number, letter in enumerate("abcd", 1)
]
_SCORE_NAME = r"\w*(?:score|similarity|rating)|sim|simlex999|human|mean|gold"
_SECTION_NAME = r"section|category|relation|type"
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
    numbers: Sequence[int]  # that may hold the score, the likeliest first; none in analogies
    header: int = -1  # its place among the lines
    section: int | None = None

    def fits(self, cells: Sequence[str]) -> bool:
        if not self.numbers:
            needed = max(*self.words, self.section or 0) + 1
            has_width = len(cells) == needed or (len(cells) > needed and self.header >= 0)
            return has_width and all(cells[at] for at in self.words)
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
    delimiters, is_declared = delimiters_of(lines[0][1] if lines else "")
    lines = lines[is_declared:]
    layout = _find_layout([text for _, text in lines[:_SAMPLE_LINES]], delimiters, file.name)
    rows = [
        Row(number, cells_of(text, layout.delimiter)) for number, text in lines[layout.header + 1 :]
    ]
    rows = _fitting(rows, layout, file.name)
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
        sections.append(section if layout.section is None else row.cells[layout.section])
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


def _score(cell: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return float(cell.replace(",", ".")) if is_numeric(cell) else math.nan


def _find_layout(sample: Sequence[str], delimiters: Sequence[str], name: str) -> _Layout:
    """The delimiter and the columns that make sense of the most lines."""
    best, most = None, 0
    for delimiter in delimiters:
        rows = [cells_of(line, delimiter) for line in sample]
        layout = _under_header(rows, delimiter) or _columns(
            [cells for cells in rows if len(cells) > 2], delimiter
        )
        if layout and (fitting := sum(map(layout.fits, rows[layout.header + 1 :]))) > most:
            best, most = layout, fitting
    if best is None or 4 * most < len(sample):
        raise EmbcliError(
            f"{name} holds neither word pairs nor analogies",
            "A line is two words and a score, or four words: man king woman queen.",
        )
    return best


def _under_header(rows: Sequence[Sequence[str]], delimiter: str) -> _Layout | None:
    """The columns that a header names, in any order."""
    if (at := find_header(rows, *_WORD_NAMES[:2])) is None or any(map(is_numeric, rows[at])):
        return None
    words = [found[0] for name in _WORD_NAMES if (found := named_columns(rows[at], name))]
    if len(words) == 4:
        section = next(iter(named_columns(rows[at], _SECTION_NAME)), None)
        return _Layout(delimiter, words, (), at, section)
    scores = named_columns(rows[at], _SCORE_NAME)
    return _Layout(delimiter, words[:2], scores, at) if scores else None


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
