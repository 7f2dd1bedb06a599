"""Tagged sentences: CoNLL-U, or a token and a tag on each line and a blank line after each."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted
from embcli.core.messages import option, retry
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.wording import counted, listed
from embcli.formats.datasets.typed_lines import cells_of, delimiters_of, find_header, named_columns
from embcli.formats.text.checks import encoding_error, refuse_binary
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.lines import line_batches
from embcli.storage.blob import Blob

_CONLLU_COLUMNS, _UPOS = 10, 4
_CONLLU_ID = r"[0-9]{1,9}(?:[-.][0-9]{1,9})?"
_TOKEN_NAME = r"(?:token|word|form|text)s?"
_TAG_NAME = r"[ux]?pos|ner|(?:[ux]?pos|ner)?(?:tag|label)s?"
_SENTENCE_NAME = r"sent(?:ence)?(?:id|idx|no|num|number|#)?"
_SAMPLED_LINES = 200
_SHORTEST_LINE = len("a X\n")
_TOO_LONG = "Train on a part of it."
_ENOUGH_TO_REPEAT_TAGS = 100  # words
_LAYOUTS = "Give CoNLL-U, or a token and a tag on each line with a blank line after each sentence."
_IF_PLAIN_TEXT = (
    f"For plain text, pass {option('task', 'word2vec')} or {option('task', 'next-word')}."
    + retry(task="word2vec")
)


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]


class _Line(NamedTuple):
    number: int
    text: str


class _Word(NamedTuple):
    line: int
    form: str
    tag: str
    starts_sentence: bool


def read_tagged(file: Blob, options: OpenOptions, tag_column: int | None = None) -> list[Sentence]:
    """`tag_column` counts from 1, and is needed where a line offers several tags."""
    text = as_utf8(file, options)
    refuse_binary(text.head(1 << 14), text.name)
    lines = _lines(text, options)
    start = list(islice(lines, _SAMPLED_LINES))
    delimiters, is_declared = delimiters_of(start[0].text if start else "")
    separator, width = _layout(_sample(start[is_declared:]), delimiters)
    start, names = _below_titles(start[is_declared:], separator, width, file.name)
    sample = _sample(start)
    first_cells = [_split(line, separator)[:1] for line in sample]
    numbered = sum(bool(re.fullmatch(_CONLLU_ID, "".join(cell))) for cell in first_cells)
    reader = _Reader(file.name, separator, width, chain(start, lines))
    is_conllu = not names and width > 3 and 2 * numbered > len(sample)
    if is_conllu:
        words = reader.conllu(tag_column or _UPOS)
    else:
        words = reader.under_header(names, tag_column) if names else reader.pairs(tag_column)
    # Report a file that is not a tagged corpus as that, and not as too long.
    first_words = list(islice(words, _SAMPLED_LINES))
    _check_word_count(text, separator, is_conllu)
    return _sentences(chain(first_words, words), file.name)


def _check_word_count(text: Blob, separator: str, is_conllu: bool) -> None:
    """Refuse a corpus that is too long, by counting lines, which is much faster than parsing them.

    A line that may hold no word is not counted, so no corpus within the limit is refused.
    """
    if text.size < _SHORTEST_LINE * limits.TAGGED_WORDS.most:
        return
    between = re.escape(separator)
    filler = f'(?:[ \t\r\x1a"{between}]|\ufeff)*'
    no_word = f'(?![ "]*[0-9]+[ "]*{between})' if is_conllu else f"(?={filler}(?:$|#|-DOCSTART-))"
    pattern = re.compile(f"\n{no_word}".encode(), re.MULTILINE)
    words = 0 if is_conllu else -1  # The first line may be a header.
    for lines in line_batches(text, "counting"):
        words += len(lines) - len(pattern.findall(b"\n".join([b"", *lines])))
        limits.TAGGED_WORDS.check(words, text.name, _TOO_LONG)


def _lines(text: Blob, options: OpenOptions) -> Iterator[_Line]:
    for number, data in enumerate(chain.from_iterable(line_batches(text, "reading")), 1):
        # Concatenated files keep a byte order mark at each join, and DOS ends a file with ^Z.
        line = from_bytes(data).lstrip("\ufeff").rstrip("\r\x1a")
        if has_raw_bytes(line) and options.encoding is None:
            raise encoding_error(data, f"{text.name}, line {number}")
        yield _Line(number, line)


def _sample(lines: Sequence[_Line]) -> list[str]:
    filled = [line.text for line in lines if line.text.strip()]
    return [line for line in filled if not line.startswith("#")] or filled


def _layout(sample: list[str], delimiters: Sequence[str]) -> tuple[str, int]:
    """The separator that gives the most lines the same number of fields, and that number."""
    best = (0, "\t", 2)
    for separator in delimiters:
        widths = Counter(len(_split(line, separator)) for line in sample)
        for width, count in widths.items():
            if width > 1 and count > best[0]:
                best = (count, separator, width)
    return best[1:]


def _below_titles(
    lines: list[_Line], separator: str, width: int, name: str
) -> tuple[list[_Line], list[str]]:
    """The lines below any titles and header, and the names in the header."""
    rows = [cells_of(line.text, separator) for line in lines]
    at = find_header(rows, _TOKEN_NAME, _TAG_NAME)
    # Under a word and its tag, `word TAG` is one more of them.
    if at is not None and (at == 0 or len(rows[at - 1]) != len(rows[at])):
        note(f"line {lines[at].number} is taken as a header", name)
        return lines[at + 1 :], rows[at]
    end = next((at for at, row in enumerate(rows) if not row), 0)
    titles = [line for line in lines[:end] if not line.text.startswith("#")]
    if 0 < len(titles) <= 3 and all(len(_split(line.text, separator)) != width for line in titles):
        note(f"line {titles[0].number} is taken as a title: {quoted(titles[0].text)}", name)
        return lines[end:], []
    return lines, []


def _split(line: str, separator: str) -> list[str]:
    cells = cells_of(line, separator)
    # Several tabs may line a column up.
    return list(filter(None, cells)) if separator == "\t" else cells


class _Reader:
    def __init__(self, name: str, separator: str, width: int, lines: Iterable[_Line]) -> None:
        self._name, self._separator, self._width, self._lines = name, separator, width, lines

    def conllu(self, column: int) -> Iterator[_Word]:
        previous = 0
        for number, text in self._lines:
            fields = _split(text, self._separator)
            if not fields or fields[0].startswith("#"):
                continue
            if not re.fullmatch(_CONLLU_ID, fields[0]):
                raise self._error(number, f"{quoted(fields[0])} is not a CoNLL-U word number")
            # `1-2` spells out words that follow on their own lines, and `3.1` is not in the text.
            if not fields[0].isdigit():
                continue
            if len(fields) != _CONLLU_COLUMNS:
                found = counted(len(fields), "column")
                raise self._error(number, f"{found}, where CoNLL-U has {_CONLLU_COLUMNS}")
            if int(fields[0]) not in (1, previous + 1):
                raise self._error(number, f"word {fields[0]} follows word {previous}")
            previous, tag = int(fields[0]), self._tag(number, fields, column)
            if tag == "_":
                raise self._error(
                    number,
                    f"{quoted(fields[1])} has no tag in column {column}",
                    f"Tag it, or choose another column with {option('tag_column')}.",
                )
            yield _Word(number, fields[1], tag, previous == 1)

    def pairs(self, column: int | None) -> Iterator[_Word]:
        starts_sentence = True
        for number, text in self._lines:
            fields = _split(text, self._separator)
            if not fields or fields[0] == "-DOCSTART-":
                starts_sentence = True
                continue
            # A comment may hold the separator, and `#` alone, or a hashtag, may be a word.
            if text.startswith("#") and (len(fields) != self._width or fields[0].startswith("# ")):
                continue
            if len(fields) != self._width:
                found = counted(len(fields), "field")
                hint = f"{_LAYOUTS} {_IF_PLAIN_TEXT}" if number == 1 else _LAYOUTS
                raise self._error(number, f"{quoted(text)} has {found}, not {self._width}", hint)
            if column is None and self._width > 2:
                raise self._error(
                    number,
                    f"{quoted(text)} has {self._width} fields, not a token and a tag",
                    "If the first is the token, name the tag's column with "
                    f"{option('tag_column', 'N')}. {_IF_PLAIN_TEXT}",
                )
            yield _Word(number, fields[0], self._tag(number, fields, column or 2), starts_sentence)
            starts_sentence = False

    def under_header(self, names: list[str], column: int | None) -> Iterator[_Word]:
        """A sheet may number its sentences in a column, in every row or only in the first."""
        token, tags = named_columns(names, _TOKEN_NAME)[0], named_columns(names, _TAG_NAME)
        if column is None and tags[1:]:
            choices = [f"{option('tag_column', at + 1)} for {quoted(names[at])}" for at in tags]
            raise EmbcliError(
                f"{self._name} has several columns of tags", f"Pass {listed(choices, last='or')}."
            )
        numbering = named_columns(names, _SENTENCE_NAME)
        starts_sentence, sentence = True, ""
        for number, text in self._lines:
            fields = cells_of(text, self._separator)
            if len(fields) > len(names):
                fields = _split(text, self._separator)
            if not fields or "-DOCSTART-" in fields:
                starts_sentence = True
                continue
            if text.startswith("#") and (len(fields) != len(names) or fields[0].startswith("# ")):
                continue
            if not max(token, tags[0]) < len(fields) <= len(names):
                found = counted(len(fields), "field")
                raise self._error(number, f"{quoted(text)} has {found}, not {len(names)}")
            if (stated := "".join(fields[at] for at in numbering if at < len(fields))) not in (
                "",
                sentence,
            ):
                starts_sentence, sentence = True, stated
            tag = self._tag(number, fields, column or tags[0] + 1)
            yield _Word(number, fields[token], tag, starts_sentence)
            starts_sentence = False

    def _tag(self, number: int, fields: list[str], column: int) -> str:
        if column > len(fields):
            raise self._error(
                number,
                f"there is no column {column}",
                f"Use a {option('tag_column')} up to {len(fields)}.",
            )
        return fields[column - 1].strip()

    def _error(self, number: int, fault: str, hint: str = _LAYOUTS) -> EmbcliError:
        return EmbcliError(f"{self._name}, line {number}: {fault}", hint)


def _sentences(words: Iterable[_Word], name: str) -> list[Sentence]:
    sentences: list[Sentence] = []
    first_lines: dict[str, int] = {}
    for count, word in enumerate(words, 1):
        where = f"{name}, line {word.line}"
        if not word.form or not word.tag:
            raise EmbcliError(f"{where}: the {'tag' if word.form else 'token'} is empty", _LAYOUTS)
        limits.TOKEN_BYTES.check(max(len(word.form), len(word.tag)), where)
        limits.TAGGED_WORDS.check(count, name, _TOO_LONG)
        if word.starts_sentence:
            sentences.append(Sentence([], []))
        sentences[-1].words.append(sys.intern(word.form))
        sentences[-1].tags.append(sys.intern(word.tag))
        first_lines.setdefault(word.tag, word.line)
    if not sentences:
        raise EmbcliError(f"{name} holds no tagged words", _LAYOUTS)
    _warn_of_stray_tags(Counter(tag for _, tags in sentences for tag in tags), first_lines, name)
    return sentences


def _warn_of_stray_tags(counts: Counter[str], first_lines: dict[str, int], name: str) -> None:
    """A mistyped tag, or a title above the data, would become one more class to learn."""
    spellings: dict[str, str] = {}
    for tag, _ in counts.most_common():
        plain = unicodedata.normalize("NFKC", tag).casefold().rstrip(".") or tag
        if (usual := spellings.setdefault(plain, tag)) != tag:
            line = first_lines[tag]
            warn(f"line {line}: the tags {quoted(tag)} and {quoted(usual)} count as two", name)
            return
    once = [f"{quoted(tag)} (line {first_lines[tag]})" for tag in counts if counts[tag] == 1]
    if once and counts.total() >= _ENOUGH_TO_REPEAT_TAGS:
        note(f"{counted(len(once), 'tag occurs', 'tags occur')} only once: {listed(once, 3)}", name)
