"""Tokens with commas, semicolons, tabs or spaces between them: `fig, yam, oat`."""

import re

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.escapes import from_bytes
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import is_numeric
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import as_utf8, warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths
from embcli.storage.blob import Blob

_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "、": "commas", "，": "commas"}
# Text from a web page or an East Asian keyboard has other spaces after its commas.
_SPACES = " \xa0\u3000"
_MOST_WORDS_IN_A_TOKEN = 3
_SAMPLE_CHARACTERS = 2000


def recognise(line: str) -> bool:
    """Whether a file's only line is a list. With only spaces, it could as well be a sentence."""
    start = line[:_SAMPLE_CHARACTERS]
    separator = _separator(start)
    tokens = _split(start, separator)
    if separator == " " or len(tokens) < 2 or 2 * sum(map(is_numeric, tokens)) >= len(tokens):
        return False
    ends_a_sentence = re.search(r"\w[.!?。！？]\s*$", line[-20:])
    return not ends_a_sentence and all(len(t.split()) <= _MOST_WORDS_IN_A_TOKEN for t in tokens)


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    limits.LINE_BYTES.check(text.size, text.name)

    def read_vocab(rows: int | None) -> Vocab:
        content = from_bytes(text.read(0, text.size))
        separator = _separator(content[:_SAMPLE_CHARACTERS])
        tokens = _split(content, separator)
        check_token_lengths(tokens, text.name, "token")
        warn_of_raw_bytes(raw_byte_places(tokens, text.name, options, [1] * len(tokens)), text.name)
        if options.source_format is None:
            note(
                f"its one line is split at {_SEPARATORS[separator]} into "
                f"{counted(len(tokens), 'token')}; {option('source_format', 'token-list')} "
                "takes the whole line as one",
                text.name,
            )
        return Vocab(TokenList(tokens), text.name)

    return Contents("token-line", read_vocab=read_vocab)


def _separator(start: str) -> str:
    """The commonest one. Among words with spaces between them, a lone comma is a token."""
    separator = max(_SEPARATORS, key=start.count)
    is_rare = start.count(separator) * 2 * _MOST_WORDS_IN_A_TOKEN < len(start.split())
    return " " if is_rare or separator not in start else separator


def _split(text: str, separator: str) -> list[str]:
    """A token may be in double quotes, as in CSV, or in single quotes, as in Python."""
    ends = rf"(?= *(?:[{separator}\r\n]|\Z))"
    cell = rf""" *(?:"((?:[^"\n]|"")+)"{ends}|'([^'\n]+)'{ends}|([^{separator}\r\n]+))"""
    cells = re.findall(cell, re.sub(" {100,}", " ", text))
    tokens = (
        double.replace('""', '"') or single or bare.strip(_SPACES) or bare.strip(" ")
        for double, single, bare in cells
    )
    return list(filter(None, tokens))
