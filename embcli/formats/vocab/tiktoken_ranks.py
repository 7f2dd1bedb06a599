"""tiktoken's list of tokens: on each line, a token's bytes in base64 and then its ID (its rank).

Llama 3's `tokenizer.model` is such a file. The pattern that splits text, and the special tokens,
are in each model's code and not in the file.
"""

import re
from binascii import a2b_base64
from collections.abc import Sequence

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.lines import check_token_lengths, line_batches
from embcli.formats.vocab.token_ids import place_tokens
from embcli.storage.blob import Blob

_BASE64 = "[A-Za-z0-9+/]"
# A lone `=` is the empty token. A spreadsheet may have put a tab or a comma for the space.
_TOKEN = rf"(?=[^\s,;])(?:{_BASE64}{{4}})*(?:{_BASE64}{{2}}==|{_BASE64}{{3}}=)?|="
_LINE = rf"\s*({_TOKEN})[ \t,;]+([0-9]{{1,18}})\s*"


def recognise(lines: Sequence[str]) -> bool:
    """Words of four letters are base64 too, so some of the tokens must end in its padding."""
    fitting = [found for line in lines if (found := re.fullmatch(_LINE, line[:1000]))]
    padded = sum(len(found[1]) > 1 and found[1].endswith("=") for found in fitting)
    return 2 * len(fitting) > len(lines) and 4 * padded >= len(fitting)


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    limits.JSON_BYTES.check(text.size, text.name)
    return Contents("tiktoken", read_vocab=lambda rows: _vocab(text))


def _vocab(text: Blob) -> Vocab:
    tokens, ids, numbers = [], [], []
    lines = (line for batch in line_batches(text, "reading") for line in batch)
    parse = re.compile(_LINE.encode()).fullmatch
    for number, line in enumerate(lines, 1):
        if not line.strip(b" \t\r,;"):
            continue
        found = parse(line) if len(line) < 2 * limits.TOKEN_BYTES.most else None
        if not found:
            raise EmbcliError(
                f"{text.name}, line {number}: {quoted(from_bytes(line))} is not a token in "
                "base64 and its ID",
                "Mend that line, or get the file again.",
            )
        tokens.append(from_bytes(a2b_base64(found[1])))
        ids.append(int(found[2]))
        numbers.append(number)
    check_token_lengths(tokens, text.name, "line", numbers)
    placed = TokenList(place_tokens(tokens, ids, text.name, numbers))
    return Vocab(placed, text.name, _NoSplitPattern(text.name), declared_spelling="plain")


class _NoSplitPattern:
    """A tokenizer that refuses all text, since splitting at spaces would give the wrong IDs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        raise EmbcliError(
            f"{option('text', True)} needs a tokenizer, and {self._name} has tiktoken's tokens "
            "without the pattern that splits text",
            f"Pass the model's tokenizer.json, or hf:ORG/NAME, as {option('tokenizer')}.",
        )

    def to_json(self) -> None:
        return None
