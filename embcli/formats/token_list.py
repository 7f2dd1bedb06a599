"""One token a line."""

from embcli.core.contents import Contents
from embcli.core.escapes import from_bytes
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.text import as_utf8
from embcli.storage.blob import Blob


def read_exact(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    lines = from_bytes(text.read(0, text.size)).removesuffix("\n").split("\n")
    return Contents("lines", read_vocab=lambda rows: Vocab(TokenList(lines), file.name))
