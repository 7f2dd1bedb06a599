"""tokenizer.json, read as a vocabulary.

Read by hand because a lookup needs only the tokens: the tokenizers library takes seconds and
hundreds of megabytes to build a large model, and renumbers added tokens in silence.
"""

import json
import re
from typing import IO, Any, NamedTuple

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import damaged
from embcli.core.escapes import quoted, to_bytes
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.spelling import Spelling
from embcli.core.tokens import TokenList, Tokens
from embcli.core.vocab import Vocab
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.json_text import parse_strict_json
from embcli.formats.tokenizer.document import MALFORMED, TokenizerDocument
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

# JSON is slow to parse for its size, so an entry pays off sooner than for plain text.
_WORTH_CACHING = 256 << 10
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_MERGES_START = rb'[,{]\s*"merges"\s*:\s*\['
# Bounded, because the regular expression engine keeps memory for each repetition.
_SOME_MERGES = rb"(?:\s*(?:%b|\[\s*%b\s*,\s*%b\s*\])\s*,){1,1000}" % (_STRING, _STRING, _STRING)


class _Facts(NamedTuple):
    special_ids: list[int]
    literal_ids: list[int]
    padding_id: int | None
    unknown_id: int | None
    spelling: Spelling


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    limits.JSON_BYTES.check(text.size, file.name)

    def load_json() -> str:
        return text.read(0, text.size).decode(errors="replace")

    tokens, facts = _tokens_and_facts(text, options)
    vocab = Vocab(
        tokens,
        file.name,
        JsonTokenizer(load_json, file.name),
        special_ids=frozenset(facts.special_ids),
        literal_ids=frozenset(facts.literal_ids),
        declared_padding_id=facts.padding_id,
        declared_unknown_id=facts.unknown_id,
        declared_spelling=facts.spelling,
    )
    return Contents("tokenizer-json", read_vocab=lambda rows: vocab)


def _tokens_and_facts(text: Blob, options: OpenOptions) -> tuple[Tokens, _Facts]:
    if text.size < _WORTH_CACHING or options.no_cache:
        tokens, facts = _parse(text)
        return TokenList(tokens), facts

    def build(out: IO[bytes]) -> None:
        tokens, facts = _parse(text)
        header = json.dumps(facts).encode()
        out.write(len(header).to_bytes(8, "little") + header)
        TokenPacker().add_all(tokens).write(out)

    entry = cached_from("tokens", text, "tokenizer.json, library IDs", build, no_cache=False)
    length = int.from_bytes(entry.read(0, 8), "little")
    return PackedTokens.read(entry, 8 + length), _Facts(*json.loads(entry.read(8, length)))


def _parse(text: Blob) -> tuple[list[str | None], _Facts]:
    document = TokenizerDocument(parse_strict_json(without_merges(text), text.name), text.name)
    try:
        tokens = _model_tokens(document.option("vocab"), text.name)
        literal_ids = _place_added(tokens, document)
        to_bytes("".join(filter(None, tokens)))

        def id_of(token: object) -> int | None:
            return tokens.index(token) if isinstance(token, str) and token in tokens else None

        special = (token.content for token in document.added if token.special and token.content)
        return tokens, _Facts(
            special_ids=[document.added_ids[token] for token in special],
            literal_ids=literal_ids,
            # Files that enable padding often keep the default, [PAD] at 0, without that token.
            padding_id=id_of(document.padding and document.padding[0]),
            unknown_id=id_of(document.unknown_token),
            spelling=document.spelling,
        )
    except UnicodeError:
        raise damaged(text.name, "a token holds half of a surrogate pair") from None
    except MALFORMED:
        raise damaged(text.name, "model.vocab or added_tokens is missing or malformed") from None


def without_merges(text: Blob) -> bytes:
    """The file less its merges, which are most of a large one. Line numbers do not move."""
    data = text.array(0, text.size, np.uint8).data
    found = re.search(_MERGES_START, data) if text.size >= _WORTH_CACHING else None
    if not found:
        return bytes(data)
    some_merges, stop, lines = re.compile(_SOME_MERGES), found.end(), 0
    while run := some_merges.match(data, stop):
        stop, lines = run.end(), lines + bytes(run[0]).count(b"\n")
    return b"".join([data[: found.end()], b"\n" * lines, data[stop:]])


def _model_tokens(vocab: Any, name: str) -> list[str | None]:
    if isinstance(vocab, list):  # Unigram: a token and its score, in ID order
        if not all(type(entry) is list and entry and type(entry[0]) is str for entry in vocab):
            raise ValueError
        return [entry[0] for entry in vocab]
    if not all(type(token_id) is int and token_id >= 0 for token_id in vocab.values()):
        raise damaged(name, "an ID in model.vocab is not a whole number from 0 up")
    size = max(vocab.values(), default=-1) + 1
    limits.TOKEN_ID.check(size, name)
    tokens: list[str | None] = [None] * size
    for token, token_id in vocab.items():
        if (other := tokens[token_id]) is not None:
            raise damaged(name, f"{quoted(other)} and {quoted(token)} share ID {token_id}")
        tokens[token_id] = token
    return tokens


def _place_added(tokens: list[str | None], document: TokenizerDocument) -> list[int]:
    """Give each added token the ID that the library does. Returns the IDs that no piece has."""
    for token in document.added:
        if (
            type(token.stated_id) is not int
            or token.stated_id < 0
            or type(token.content) is not str
        ):
            raise ValueError
    ids, new_ids = document.added_ids, []
    for content, token_id in ids.items():
        tokens.extend([None] * (token_id + 1 - len(tokens)))
        if tokens[token_id] is None:
            tokens[token_id] = content
            new_ids.append(token_id)
    strays = [t for t in document.added if ids.get(t.content, t.stated_id) != t.stated_id]
    if strays:
        first, more = strays[0], f" (and {len(strays) - 1:,} more)" if strays[1:] else ""
        warn(
            f"the added token {quoted(first.content)} is said to have ID {first.stated_id}, which "
            f"does not follow on{more}: the tokenizer gives it ID {ids[first.content]}",
            document.name,
        )
    return new_ids
