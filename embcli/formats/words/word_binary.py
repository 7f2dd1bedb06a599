"""word2vec's binary form: a header line, then each token, a space and its float32 values.

Read by hand: gensim loads the whole file, and silently misreads a token that contains a space.
"""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.text.decoding import codec_name, warn_of_raw_bytes
from embcli.formats.text.number_text import is_number
from embcli.formats.words import word_index
from embcli.formats.words.word_index import CountHeader, IndexWriter, WordIndex
from embcli.storage.blob import Blob
from embcli.storage.dense import read_records

_CHUNK = 1 << 20
_CONTROL_BYTES = bytes({*range(32), 127} - set(b"\t\n\r"))
_SUSPECTS_EXAMINED = 20


def recognise(file: Blob) -> bool:
    """Whether the rows after a word2vec header are binary. Nothing in the file says so."""
    head = file.head(1 << 16)
    header = word_index.parse_header(head)
    if header is None or not 0 < header.width <= limits.WIDTH.most:
        return False
    body = head[header.size :]
    if _looks_like_text(body):
        return False
    size = 4 * header.width
    vectors = b" ".join(re.findall(b"(?s)[^ ]* (.{1,%d})|.+" % size, body))
    if _has_control(vectors):
        return True
    # A tiny binary file may have no control byte. Its rows must then fill it exactly.
    rows = re.fullmatch(b"(?s)(?:[^ ]* .{%d}){%d}\n?" % (size, min(header.rows, len(body))), body)
    return bool(rows) and has_raw_bytes(from_bytes(vectors))


def _looks_like_text(body: bytes) -> bool:
    """Whether most of the first lines end in a number that is written out."""
    last_fields = [line.split()[-1] for line in body.splitlines()[:20] if line.strip()]
    return 2 * sum(map(is_number, last_fields)) > len(last_fields)


def _has_control(text: bytes) -> bool:
    return len(text.translate(None, _CONTROL_BYTES)) < len(text)


def read(file: Blob, options: OpenOptions) -> Contents:
    header = word_index.read_header(file)
    body = file.head(1 << 16, header.size)
    if _looks_like_text(body) and not _has_control(body):
        raise EmbcliError(
            f"{file.name} looks like text, so it cannot be read as word2vec-binary",
            f"Leave {option('source_format')} out.",
        )
    encoding = codec_name(options.encoding or "utf-8").removesuffix("-sig")

    def build(out: IO[bytes]) -> None:
        _Indexer(file, header, encoding).write(out, options.allow_partial)

    index = WordIndex(word_index.cached_bytes("word-index", file, options, "binary", build))
    return index.contents("word2vec-binary", file, _BinaryMatrix(file, index))


class _BinaryMatrix(Matrix):
    def __init__(self, file: Blob, index: WordIndex) -> None:
        self._file, self._index = file, index
        self.shape, self.dtype = index.shape, "float32"

    def rows(self, ids: Ids) -> Values:
        offsets = self._index.places(ids)[:, 0]
        return read_records(self._file, offsets, 4 * self.shape[1]).view("<f4")

    def read(self, start: int, stop: int) -> Values:
        if start == stop:
            return np.empty((0, self.shape[1]), np.float32)
        offsets, size = self._index.places_between(start, stop)[:, 0], 4 * self.shape[1]
        first = int(offsets[0])
        span = self._file.array(first, int(offsets[-1]) - first + size, np.uint8)
        # A view with a vector starting at every byte offset, so one indexing gathers the rows.
        vectors = np.ndarray(len(span) - size + 1, f"V{size}", span.data, strides=(1,))
        return vectors[offsets - first].view("<f4").reshape(stop - start, -1)


class _Indexer:
    def __init__(self, file: Blob, header: CountHeader, encoding: str) -> None:
        self._file, self._header, self._encoding = file, header, encoding
        self._vector_bytes = 4 * header.width
        self._end = header.size  # of the last whole row
        self._previous = b""  # that row's token
        self._raw_ids: list[int] = []
        self._suspects = 0
        self._shifted: list[tuple[int, bytes]] = []

    def write(self, out: IO[bytes], allow_partial: bool) -> None:
        file, index, longest = self._file, IndexWriter(out), limits.TOKEN_BYTES.most
        for text, offsets in self._walk():
            tokens = text.split(b" ")
            are_short = len(text) <= longest or max(map(len, tokens)) <= longest
            is_sound = are_short and all(tokens) and self._is_plain(text)
            if not is_sound:
                self._check(tokens, offsets, index.rows)
            self._previous = tokens[-1]
            if self._encoding != "utf-8":
                tokens = self._recoded(tokens, index.rows)
            elif not is_sound:
                self._raw_ids += [index.rows + at for at in word_index.places_of_raw_bytes(tokens)]
            index.add(tokens, offsets)
        if 2 * len(self._shifted) > self._suspects:
            raise self._out_of_step(*self._shifted[0])
        unfinished = file.size - self._end > 2 or file.head(2, self._end).strip()
        if unfinished and index.rows == self._header.rows > 0 and not allow_partial:
            raise self._surplus_bytes(index.rows - 1)
        cut_in = f"the row of ID {index.rows}" if unfinished else None
        word_index.check_ending(file.name, index.rows, self._header.rows, cut_in, allow_partial)
        warn_of_raw_bytes(self._raw_ids, file.name)
        index.finish(self._header.width)

    def _walk(self) -> Iterator[tuple[bytes, Ids]]:
        """For each chunk of whole rows: its tokens joined by spaces, and their vectors' offsets."""
        file, size, rows = self._file, self._vector_bytes, 0
        # The regex skips each vector in one step. `.+` matches a last, incomplete row.
        row = re.compile(b"([^ ]* ).{%d}|.+" % size, re.DOTALL)
        buffer = memoryview(bytearray(min(file.size, max(_CHUNK, 2 * size))))
        with progress("indexing", file.size, "B") as advance:
            while self._end < file.size:
                chunk = buffer[: file.size - self._end]
                file.read_into(chunk, self._end)
                found = row.findall(chunk)
                if not found[-1]:
                    found.pop()
                if not found:
                    token = chunk[: limits.TOKEN_BYTES.most + 2].tobytes().partition(b" ")[0]
                    self._check_length(len(token) - 1, rows)
                    return
                text = b"".join(found)
                spaces = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(" "))
                offsets = self._end + spaces + 1 + size * np.arange(len(spaces))
                # The C tool puts a line feed after each vector, and gensim does not.
                yield text.removeprefix(b"\n").replace(b" \n", b" ")[:-1], offsets
                walked = len(text) + size * len(found)
                self._end, rows = self._end + walked, rows + len(found)
                advance(walked)

    def _check(self, tokens: list[bytes], offsets: Ids, first_id: int) -> None:
        """Look for vector bytes inside a token, the only sign that the reader is misaligned."""
        for place, token in enumerate(tokens):
            previous = tokens[place - 1] if place else self._previous
            if not token or b"\n" in token or b"\0" in token:
                raise self._out_of_step(first_id + place, previous)
            self._check_length(len(token), first_id + place)
            if self._suspects < _SUSPECTS_EXAMINED and not self._is_plain(token):
                self._suspects += 1
                if previous and self._follows_a_space(token, int(offsets[place])):
                    self._shifted.append((first_id + place, previous))

    def _follows_a_space(self, token: bytes, offset: int) -> bool:
        """Whether the previous token held a space, which would explain this token's junk."""
        start = offset - 1 - len(token) - self._vector_bytes
        if self._file.read(start + self._vector_bytes - 1, 1) == b"\n":
            return False  # with a line feed after each vector, it would be inside this token
        before = self._file.head(min(len(token) - 1, self._vector_bytes), start)
        words = (before[: space.start()] for space in re.finditer(b" ", before))
        return any(
            word and self._is_plain(word) and self._is_plain(token[len(word) + 1 :])
            for word in words
        )

    def _is_plain(self, text: bytes) -> bool:
        try:
            text.decode(self._encoding)
        except UnicodeError:
            return False
        return b"\n" not in text and not _has_control(text)

    def _recoded(self, tokens: list[bytes], first_id: int) -> list[bytes]:
        recoded: list[bytes] = []
        try:
            recoded.extend(token.decode(self._encoding).encode() for token in tokens)
        except UnicodeError:
            raise EmbcliError(
                f"{self._file.name}: the token of ID {first_id + len(recoded)} "
                f"is not valid {self._encoding}",
                f"Name the file's real encoding with {option('encoding')}, or leave it out to "
                "keep the bytes.",
            ) from None
        return recoded

    def _check_length(self, length: int, row: int) -> None:
        limits.TOKEN_BYTES.check(length, f"{self._file.name}, the row of ID {row}")

    def _surplus_bytes(self, row: int) -> EmbcliError:
        surplus = counted(self._file.size - self._end, "byte follows", "bytes follow")
        return EmbcliError(
            f"{self._file.name}: {surplus} the last row (ID {row}, "
            f"{quoted(from_bytes(self._previous))}), which is misread if its token holds a space",
            f"Export the vectors again, as text, or pass {option('allow_partial', True)} to "
            "ignore those bytes.",
        )

    def _out_of_step(self, row: int, previous: bytes) -> EmbcliError:
        before = f"the row before it (ID {row - 1}, {quoted(from_bytes(previous))})"
        return EmbcliError(
            f"{self._file.name}: the row of ID {row} does not begin with a token"
            + (f", so {before} may be misread too" if row else ""),
            f"Either a token holds a space or a line end, or the width is not {self._header.width}."
            " Export the vectors again, as text.",
        )
