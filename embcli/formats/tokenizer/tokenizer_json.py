"""tokenizer.json, read as a vocabulary.

Read by hand because a lookup needs only the tokens: the tokenizers library takes seconds and
hundreds of megabytes to build a large model, and renumbers added tokens in silence.
"""

import json
import re
from collections.abc import Iterator, Sequence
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
    document = parse_strict_json(without_merges(text), text.name)
    try:
        model = document["model"]
        tokens = _model_tokens(model["vocab"], text.name)
        added = document.get("added_tokens") or []
        stored = tokens[:]
        ids = _place_added(tokens, added, text.name)
        to_bytes("".join(filter(None, tokens)))
        return tokens, _Facts(
            special_ids=[
                ids[each["content"]] for each in added if each.get("special") and each["content"]
            ],
            literal_ids=[row for row in ids.values() if row >= len(stored) or stored[row] is None],
            padding_id=_padding_id(document.get("padding") or {}, tokens),
            unknown_id=_unknown_id(model, tokens),
            spelling=_spelling(document),
        )
    except UnicodeError:
        raise damaged(text.name, "a token holds half of a surrogate pair") from None
    except (AttributeError, KeyError, TypeError, ValueError):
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


def _place_added(tokens: list[str | None], added: Sequence[Any], name: str) -> dict[str, int]:
    """Give each added token the ID that the library does. It ignores the stated one.

    Returns every added token's ID. One that the model lacks takes the next after the model's count.
    """
    contents = {entry["content"] for entry in added}
    ids = {token: index for index, token in enumerate(tokens) if token and token in contents}
    next_id, strays = len(tokens) - tokens.count(None), []
    for entry in added:
        token_id, content = entry["id"], entry["content"]
        if type(token_id) is not int or token_id < 0 or not isinstance(content, str):
            raise ValueError
        if content and content not in ids:
            ids[content], next_id = next_id, next_id + 1
            tokens.extend([None] * (next_id - len(tokens)))
            tokens[next_id - 1] = tokens[next_id - 1] or content
        if ids.get(content, token_id) != token_id:
            strays.append((content, token_id))
    if strays:
        content, token_id = strays[0]
        more = f" (and {len(strays) - 1:,} more)" if len(strays) > 1 else ""
        warn(
            f"the added token {quoted(content)} is said to have ID {token_id}, which does not "
            f"follow on{more}: the tokenizer gives it ID {ids[content]}",
            name,
        )
    return ids


def _padding_id(padding: dict[str, Any], tokens: list[str | None]) -> int | None:
    """Files that enable padding often keep the default, `[PAD]` at 0, without having that token."""
    token = padding.get("pad_token")
    return tokens.index(token) if isinstance(token, str) and token in tokens else None


def _unknown_id(model: dict[str, Any], tokens: list[str | None]) -> int | None:
    token_id, token = model.get("unk_id"), model.get("unk_token")
    if type(token_id) is int and 0 <= token_id < len(tokens):
        return token_id
    return tokens.index(token) if isinstance(token, str) and token in tokens else None


def _spelling(document: dict[str, Any]) -> Spelling:
    steps = [
        step for key in ("normalizer", "pre_tokenizer", "decoder") for step in _steps(document, key)
    ]
    if any(step.get("type") == "ByteLevel" for step in steps):
        return "byte-level"
    marks_spaces = any(step.get("type") == "Metaspace" or "▁" in step.values() for step in steps)
    return "sentencepiece" if marks_spaces else "plain"


def _steps(parent: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    """A stage of the pipeline, and each step inside it if it is a sequence."""
    value = parent.get(key)
    for step in value if isinstance(value, list) else [value]:
        if isinstance(step, dict):
            yield step
            for inner in ("normalizers", "pretokenizers", "decoders"):
                yield from _steps(step, inner)
