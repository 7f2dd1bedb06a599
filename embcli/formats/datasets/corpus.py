"""The tokens of running text, counted."""

import codecs
from collections import Counter
from typing import Literal

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, to_bytes
from embcli.core.messages import option
from embcli.core.notices import progress, warn
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.text.checks import raw_byte_places, refuse_binary
from embcli.formats.text.decoding import as_utf8
from embcli.storage.blob import Blob

_NO_SPACES = f"For text written without spaces, pass {option('split', 'char')}."


def count_tokens(
    file: Blob, options: OpenOptions, split: Literal["whitespace", "char"]
) -> Counter[str]:
    """Each token's count, in the order first seen. A corpus may be one endless line."""
    text = as_utf8(file, options)
    refuse_binary(text.head(1 << 14), text.name)
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    counts: Counter[str] = Counter()
    unfinished, line, done = "", 1, 0
    with progress("counting", text.size, "B") as advance:
        for chunk in text.chunks():
            done += len(chunk)
            piece = unfinished + decoder.decode(chunk, final=done == text.size)
            _check_encoding(piece, line, text.name, options)
            tokens = piece.split()
            if split == "char":
                counts.update("".join(tokens))
            else:
                _check_lengths(tokens, piece, line, text.name)
                goes_on = tokens and done < text.size and not piece[-1].isspace()
                unfinished = tokens.pop() if goes_on else ""
                counts.update(tokens)
            line += piece.count("\n")
            advance(len(chunk))
    if not counts:
        raise EmbcliError(f"{file.name} is empty: it holds no text", "Give a file of running text.")
    if raw := sum(map(has_raw_bytes, counts)):
        warn(
            f"{counted(raw, 'token is', 'tokens are')} not valid UTF-8; the bytes are kept",
            text.name,
        )
    return counts


def _check_encoding(piece: str, first: int, name: str, options: OpenOptions) -> None:
    if has_raw_bytes(piece):
        lines = enumerate(piece.split("\n"), first)
        words = [(word, number) for number, line in lines for word in line.split()]
        raw_byte_places([word for word, _ in words], name, options, [number for _, number in words])


def _check_lengths(tokens: list[str], piece: str, first: int, name: str) -> None:
    if 4 * max(map(len, tokens), default=0) > limits.TOKEN_BYTES.most:
        longest = max(tokens, key=lambda token: len(to_bytes(token)))
        line = first + piece.count("\n", 0, piece.index(longest))
        limits.TOKEN_BYTES.check(len(to_bytes(longest)), f"{name}, line {line}", _NO_SPACES)
