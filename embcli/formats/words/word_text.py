"""Word vectors as text: word2vec's form and fastText's .vec, with a header, and GloVe's, without.

gensim parses the whole file to answer for one word, and mends or drops odd rows in silence.
Here a lookup parses only its own rows, and a pass over the table parses it once, into the cache.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import IO

import numpy as np
from numpy.typing import NDArray

from embcli.core.contents import Contents
from embcli.core.dtypes import Ids, Values, encode
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix, block_rows
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.options import OpenOptions
from embcli.core.threads import ordered_map
from embcli.formats.sheets.totals import warn_if_last_row_is_a_total
from embcli.formats.text import number_text
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.precision import choose_dtype, sample_ids
from embcli.formats.words import word_index
from embcli.formats.words.line_fields import LINE_END, fields_of, line_at
from embcli.formats.words.word_index import CountHeader, WordIndex
from embcli.formats.words.word_lines import LineIndexer
from embcli.storage.blob import Blob
from embcli.storage.dense import dense_matrix

# Rows that are about this many bytes apart, the room for a token, are fetched in one read.
_TOKEN_ROOM = 64
# A table up to this size has all its numbers looked at to choose its type. A larger one is sampled.
_FEW_VALUES = 1 << 16
_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")


def read_word2vec(file: Blob, options: OpenOptions) -> Contents:
    text = _with_line_feeds(as_utf8(file, options), options)
    return _read("word2vec-text", text, word_index.read_header(text), options)


def read_glove(file: Blob, options: OpenOptions) -> Contents:
    return _read("glove-text", _with_line_feeds(as_utf8(file, options), options), None, options)


def _read(
    format_name: str, text: Blob, header: CountHeader | None, options: OpenOptions
) -> Contents:
    def build(out: IO[bytes]) -> None:
        LineIndexer(text, header, options).write(out)

    index = WordIndex(word_index.cached_bytes("word-index", text, options, format_name, build))
    matrix = _TextMatrix(text, index, format_name, options)
    if header is None:
        warn_if_last_row_is_a_total(matrix, index.tokens, text.name)
    return index.contents(format_name, text, matrix)


def _with_line_feeds(text: Blob, options: OpenOptions) -> Blob:
    """The text, with its line ends changed if they are CR throughout."""
    head = text.head(1 << 16)
    if b"\n" in head or b"\r" not in head[:-1]:
        return text

    def build(out: IO[bytes]) -> None:
        out.writelines(chunk.replace(b"\r", b"\n") for chunk in text.chunks())

    return word_index.cached_bytes("line-ends", text, options, None, build)


class _TextMatrix(Matrix):
    def __init__(
        self, text: Blob, index: WordIndex, format_name: str, options: OpenOptions
    ) -> None:
        self._text, self._index, self._format, self._options = text, index, format_name, options
        self.shape = index.shape
        self.dtype = self._cached_dtype() if text.is_remote else self._sampled_dtype()
        self._values_parsed = 0

    def _sampled_dtype(self) -> str:
        if self._options.dtype in ("float32", "float64"):
            return str(self._options.dtype)
        rows, width = self.shape
        ids = range(rows) if rows * width <= _FEW_VALUES else sample_ids(rows, width, 1 << 14)
        texts = self._texts(self._index.places(np.array(ids, np.int64)))
        # With so few digits and no exponent, a number is sure to fit.
        long = [text for text in texts if _may_be_long(text)]
        parsed = [(text, number_text.try_rows([_single_spaced(text)], width)) for text in long]
        # A faulty row is reported when it is read.
        sound = [(text, values) for text, values in parsed if values is not None]
        values = np.concatenate([np.empty((0, width)), *(values for _, values in sound)])
        return choose_dtype(
            values, lambda row: sound[row][0], lambda row: self._text.name, self._options.dtype
        )

    def _cached_dtype(self) -> str:
        """From a remote file, each sampled row costs a request."""

        def build(out: IO[bytes]) -> None:
            out.write(self._sampled_dtype().encode())

        settings = (self._format, self._options.dtype)
        kept = word_index.cached_bytes("word-dtype", self._text, self._options, settings, build)
        return kept.read(0, kept.size).decode()

    def rows(self, ids: Ids) -> Values:
        distinct, order = np.unique(ids, return_inverse=True)
        values = np.empty((len(distinct), self.shape[1]), self.dtype)
        self._values_parsed += values.size
        bulk, step = self._values_parsed >= number_text.BULK_VALUES, block_rows(self.shape[1])
        for start in range(0, len(distinct), step):
            places = self._index.places(distinct[start : start + step])
            values[start : start + step] = self._parse(self._texts(places), places, bulk)
        return values[order]

    def for_scanning(self) -> Matrix:
        return self._parsed

    @cached_property
    def _parsed(self) -> Matrix:
        settings = (self._format, self.dtype, self._options.dtype)
        blob = word_index.cached_bytes(
            "word-values", self._text, self._options, settings, self._write
        )
        return dense_matrix(blob, self.shape, self.dtype)

    def _write(self, out: IO[bytes]) -> None:
        rows, width = self.shape
        step, bulk = block_rows(width), rows * width >= number_text.BULK_VALUES

        def parse_block(start: int) -> Values:
            places = self._index.places_between(start, min(start + step, rows))
            return self._parse(self._texts(places), places, bulk)

        with progress("parsing", rows) as advance:
            for block in ordered_map(parse_block, range(0, rows, step)):
                out.write(encode(block, self.dtype).data)
                advance(len(block))

    def _texts(self, places: Ids) -> list[bytes]:
        """What follows the token of each row. The rows are in the file's order."""
        if not len(places):
            return []
        read, first, last = self._text.read, int(places[0, 0]), int(places[-1, 1])
        if last - first > 2 * np.diff(places).sum() + _TOKEN_ROOM * len(places):
            return [read(start, stop - start).rstrip(LINE_END) for start, stop in places.tolist()]
        span = read(first, last - first)
        return [span[start:stop].rstrip(LINE_END) for start, stop in (places - first).tolist()]

    def _parse(self, texts: Sequence[bytes], places: Ids, bulk: bool) -> Values:
        def attempt(rows: Sequence[bytes]) -> NDArray[np.float64] | None:
            return number_text.try_rows(rows, self.shape[1], bulk=bulk)

        def where(row: int) -> str:
            return f"{self._text.name}, line {line_at(self._text, int(places[row, 0]))}"

        def dtype_of(rows: slice) -> str:
            assert values is not None
            asked = self._options.dtype
            text_of = texts[rows].__getitem__
            return choose_dtype(values[rows], text_of, where, asked, False, self.dtype)

        values = attempt(texts) if b"\t" not in texts[0] else None
        if values is None:
            values = attempt(list(map(_single_spaced, texts)))
        if values is None:
            raise self._first_fault(texts, places)
        if dtype_of(slice(None)) != self.dtype:
            row = next(
                row for row in range(len(texts)) if dtype_of(slice(row, row + 1)) != self.dtype
            )
            raise EmbcliError(
                f"{where(row)}: a number has more digits than float32 holds, unlike those of the "
                "rows that were sampled",
                f"Pass {option('dtype', 'float64')} to keep them, or {option('dtype', 'float32')} "
                "to round it.",
            )
        return values.astype(self.dtype)

    def _first_fault(self, texts: Sequence[bytes], places: Ids) -> EmbcliError:
        width = self.shape[1]
        faults = (number_text.row_fault(fields_of(text), width) for text in texts)
        place, (fault, hint) = next((place, found) for place, found in enumerate(faults) if found)
        if len(fields_of(texts[place])) > width:
            hint = (
                f"Mend that line, or pass {option('spaces_in_tokens', True)} if the surplus is "
                "part of its token."
            )
        line = line_at(self._text, int(places[place, 0]))
        return EmbcliError(f"{self._text.name}, line {line}: {fault}", hint)


def _single_spaced(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ").lstrip(b" ")
    return b" ".join(fields_of(text)) if b"  " in text else text


def _may_be_long(text: bytes) -> bool:
    """Whether it has seven digits in a row, not counting the point, or an exponent."""
    shape = text.translate(_AS_ZEROS, b".")
    return b"0" * 7 in shape or b"e" in shape or not text.isascii()
