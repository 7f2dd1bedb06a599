"""One pass over a vocabulary: which IDs have a token, which are reserved, and which repeat."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embcli.commands.shared.audit.findings import Groups
from embcli.commands.shared.audit.repeats import digest, sharing_a_key
from embcli.commands.shared.audit.value_stats import Mask
from embcli.core.dtypes import Ids
from embcli.core.escapes import to_bytes
from embcli.core.notices import progress
from embcli.core.spelling import stored_forms
from embcli.core.table import Table
from embcli.core.vocab import Vocab

_CHUNK = 1 << 14
RESERVED_NAME = re.compile(
    r"\[unused_?\d+\]|<unused_?\d+>|<\|reserved[^|]*\|>|<reserved_?\d+>|madeupword\d+"
)
_RESERVED_HINTS = ("unused", "reserved", "madeupword")
# The bytes that UTF-8 never uses, as a token holds them.
_IMPOSSIBLE_BYTES = [chr(0xDC00 + byte) for byte in (0xC0, 0xC1, *range(0xF5, 0x100))]


@dataclass(frozen=True)
class TokenStats:
    has_token: Mask  # for each ID of the table or the vocabulary, whichever is longer
    reserved: Ids  # tokens that no text produces
    repeated: Groups
    unused: Mask  # for each row: reserved, or with no token in a table that has tokens
    _vocab: Vocab

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's ID, for checks that look many up."""
        return {token: row for row, token in enumerate(self._vocab) if token is not None}


def token_stats_of(table: Table) -> TokenStats:
    vocab = table.vocab
    has_token = np.zeros(max(table.rows, len(vocab)), np.bool_)
    # Only IDs that have a token are hashed: a sparse vocabulary may have millions that do not.
    hashes = [np.empty(0, np.int64)]
    reserved = [np.array(_impossible_bytes(vocab), np.int64)]
    with progress("reading tokens", len(vocab), "tokens") as advance:
        for start in range(0, len(vocab), _CHUNK):
            stop = min(start + _CHUNK, len(vocab))
            tokens = vocab.tokens.at(range(start, stop))
            advance(len(tokens))
            if (gaps := tokens.count(None)) == len(tokens):
                continue
            has_token[start:stop] = not gaps or [token is not None for token in tokens]
            hashes.append(np.fromiter(map(hash, tokens), np.int64)[has_token[start:stop]])
            reserved.append(start + _reserved_places(tokens))
    suspects = sharing_a_key(np.concatenate(hashes))
    suspects = np.flatnonzero(has_token)[suspects] if len(suspects) else suspects
    unused = ~has_token if len(vocab) else np.zeros(table.rows, np.bool_)
    unused[np.concatenate(reserved)] = True
    repeated = _repeated(vocab, suspects)
    return TokenStats(has_token, np.concatenate(reserved), repeated, unused[: table.rows], vocab)


def _reserved_places(tokens: list[str | None]) -> Ids:
    text = "".join(filter(None, tokens))
    if not any(hint in text for hint in _RESERVED_HINTS):
        return np.empty(0, np.int64)
    return np.flatnonzero([bool(token and RESERVED_NAME.fullmatch(token)) for token in tokens])


def _impossible_bytes(vocab: Vocab) -> list[int]:
    forms = [form for byte in _IMPOSSIBLE_BYTES for form in stored_forms(byte, vocab.spelling)]
    return [token_id for ids in vocab.tokens.find(forms) for token_id in ids] if forms else []


def _repeated(vocab: Vocab, suspects: Ids) -> Groups:
    """Different tokens may share Python's hash by chance, so a second hash confirms each match."""
    digests = bytearray()
    for start in range(0, len(suspects), _CHUNK):
        for token in vocab.tokens.at(suspects[start : start + _CHUNK].tolist()):
            digests += digest(to_bytes(token or ""))
    return Groups.by_key(suspects, np.frombuffer(digests, np.int64))
