"""A list, a dict or a tokenizer, given as `vocab=` or `tokenizer=`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats import registry
from embcli.storage.blob import MemoryBlob

_TOKENIZER = "the tokenizer"


def vocab_of(given: Any, keyword: str) -> Vocab:
    if isinstance(given, Vocab | Table):
        return given if isinstance(given, Vocab) else given.vocab
    if hasattr(given, "all_special_ids"):
        return _from_transformers(given)
    if hasattr(given, "to_str"):  # the tokenizers library
        return read_as("tokenizer-json", given.to_str().encode())
    if hasattr(given, "serialized_model_proto"):
        return read_as("sentencepiece-model", given.serialized_model_proto())
    if isinstance(given, Mapping):
        return Vocab(TokenList(_in_id_order(given, keyword)), "the dict")
    # A set has no order, and so gives no IDs.
    if isinstance(given, Iterable) and not isinstance(given, set | frozenset | bytes):
        return Vocab(TokenList([_token(token, keyword) for token in given]), "the list")
    raise EmbcliError(
        f"{option(keyword)} cannot be a {type(given).__name__}",
        "Pass a file, a list of tokens, a dict from token to ID, or a tokenizer.",
    )


def read_as(format_name: str, data: bytes) -> Vocab:
    file = MemoryBlob(data, _TOKENIZER)
    return registry.by_name(format_name).read(file, OpenOptions()).read_vocab(None)


def _from_transformers(tokenizer: Any) -> Vocab:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        vocab = read_as("tokenizer-json", backend.to_str().encode())
    else:
        vocab = Vocab(TokenList(_in_id_order(tokenizer.get_vocab(), "vocab")), _TOKENIZER)
    return replace(
        vocab,
        tokenizer=LiveTokenizer(tokenizer),
        special_ids=vocab.special_ids | set(tokenizer.all_special_ids),
        end_id=tokenizer.eos_token_id,
        declared_padding_id=tokenizer.pad_token_id,
        declared_unknown_id=tokenizer.unk_token_id,
    )


class LiveTokenizer:
    """One of transformers' tokenizers, which splits the text itself."""

    def __init__(self, tokenizer: Any) -> None:
        self.wrapped = tokenizer

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        if not texts:
            return []
        encoded = self.wrapped(list(texts), add_special_tokens=special, verbose=False)
        return list(encoded["input_ids"])

    def to_json(self) -> str | None:
        backend = getattr(self.wrapped, "backend_tokenizer", None)
        return backend and backend.to_str()


def _token(token: object, keyword: str) -> str | None:
    if token is not None and not isinstance(token, str):
        raise EmbcliError(
            f"{option(keyword)} holds {token!r:.60}, which is not a token",
            "Tokens are strings. Use None for an ID that has no token.",
        )
    return token if token is None else str(token)


def _in_id_order(mapping: Mapping[Any, Any], keyword: str) -> list[str | None]:
    """From token to ID, or from ID to token."""
    is_by_id = all(isinstance(key, Integral) for key in mapping)
    by_id: dict[int, str | None] = {}
    for key, value in mapping.items():
        token_id, token = (key, value) if is_by_id else (value, key)
        token = _token(token, keyword)
        if not isinstance(token_id, Integral) or isinstance(token_id, bool) or int(token_id) < 0:
            raise EmbcliError(
                f"{option(keyword)} gives {quoted(token or '')} the ID {token_id!r:.60}",
                "An ID is a whole number, 0 or more.",
            )
        if by_id.setdefault(int(token_id), token) != token:
            both = f"{quoted(by_id[int(token_id)] or '')} and {quoted(token or '')}"
            raise EmbcliError(
                f"{option(keyword)} gives {both} the same ID, {token_id}",
                "Give each token its own ID. If these numbers are counts, pass a list of tokens.",
            )
    limits.TOKEN_ID.check(max(by_id, default=0), option(keyword))
    return [by_id.get(token_id) for token_id in range(max(by_id, default=-1) + 1)]
