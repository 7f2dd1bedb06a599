"""What embcli adds to a safetensors file when it saves a table: vocabulary, padding ID, version.

The tokens are stored as tensors, so a lookup finds one with a few small reads. As metadata they
would be in the header, which must be parsed whole and cannot exceed 100 MB.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from embcli.core import limits
from embcli.core.contents import Contents, Padding
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.spelling import Spelling
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.formats.text.json_text import parse_json
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.storage.blob import Blob
from embcli.storage.packed_tokens import FEW_TOKENS, PackedTokens, TokenPacker

VERSION = 1
WEIGHT = "weight"
VERSION_KEY = "embcli.format_version"
_PADDING_KEY = "embcli.padding_idx"
_VOCAB_KEY = "embcli.vocab"
_TOKEN_TENSORS = {
    "embcli.tokens.text": "u1",
    "embcli.tokens.ends": "<i8",
    "embcli.tokens.keys": "<i8",
}
_TOKENIZER = "embcli.tokenizer"
# Without these, every token must be read before one can be called unknown.
_NORMAL_FORMS = "embcli.tokens.normal_forms"


def describe(table: Table) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors and the metadata to store beside the weights."""
    vocab, padding = table.vocab, table.padding_idx
    metadata = {
        VERSION_KEY: str(VERSION),
        _PADDING_KEY: "none" if padding is None else str(padding),
    }
    if not len(vocab):
        return {}, metadata
    packed = zip(_TOKEN_TENSORS.items(), TokenPacker().add_all(vocab.tokens).arrays(), strict=True)
    arrays = {name: np.frombuffer(data, dtype) for (name, dtype), data in packed}
    if vocab.tokenizer and (tokenizer := vocab.tokenizer.to_json()):
        arrays[_TOKENIZER] = np.frombuffer(tokenizer.encode(), np.uint8)
    if len(vocab) > FEW_TOKENS and vocab.spelling == "plain":
        is_ascii = arrays["embcli.tokens.text"].max(initial=0) < 128
        forms = json.dumps({} if is_ascii else vocab.normal_forms)
        arrays[_NORMAL_FORMS] = np.frombuffer(forms.encode(), np.uint8)
    metadata[_VOCAB_KEY] = json.dumps(
        {
            "spelling": vocab.spelling,
            "special_ids": sorted(vocab.special_ids),
            "literal_ids": sorted(vocab.literal_ids),
            "unknown_id": vocab.declared_unknown_id,
            "end_id": vocab.end_id,
        }
    )
    return arrays, metadata


def restore(contents: Contents, bytes_of: Callable[[str], Blob], name: str) -> Contents:
    version = contents.metadata[VERSION_KEY]
    if version != str(VERSION):
        raise EmbcliError(
            f"{name} has format version {quoted(version)}, and this embcli reads up to {VERSION}",
            "A newer embcli saved it. Upgrade embcli to open it.",
        )
    try:
        rows, _ = contents.tensors[WEIGHT].shape
        padding = contents.metadata[_PADDING_KEY]
        padding_idx = None if padding == "none" else _checked_id(int(padding), rows)
        vocab = _vocab(contents, bytes_of, name) if _VOCAB_KEY in contents.metadata else Vocab()
    except (KeyError, TypeError, ValueError):
        raise _damaged(name) from None
    return replace(
        contents,
        tensors={
            key: tensor for key, tensor in contents.tensors.items() if not key.startswith("embcli.")
        },
        read_vocab=lambda rows: vocab,
        token_tensor=WEIGHT,
        padding=Padding(padding_idx, "the saved file"),
    )


def _vocab(contents: Contents, bytes_of: Callable[[str], Blob], name: str) -> Vocab:
    facts = parse_json(contents.metadata[_VOCAB_KEY].encode(), name)
    tokens = PackedTokens(*map(bytes_of, _TOKEN_TENSORS))
    if facts["spelling"] not in get_args(Spelling):
        raise ValueError(facts["spelling"])

    def optional_id(key: str) -> int | None:
        return None if facts[key] is None else _checked_id(facts[key], 1 << 32)

    def tokenizer_json() -> str:
        stored = bytes_of(_TOKENIZER)
        return stored.read(0, stored.size).decode(errors="replace")

    if _NORMAL_FORMS in contents.tensors:
        tokens.read_normal_forms = partial(_normal_forms, bytes_of(_NORMAL_FORMS), len(tokens))
    return Vocab(
        tokens,
        name,
        JsonTokenizer(tokenizer_json, name) if _TOKENIZER in contents.tensors else None,
        special_ids=frozenset(_checked_id(value, 1 << 32) for value in facts["special_ids"]),
        literal_ids=frozenset(_checked_id(value, 1 << 32) for value in facts["literal_ids"]),
        end_id=optional_id("end_id"),
        declared_unknown_id=optional_id("unknown_id"),
        declared_spelling=facts["spelling"],
    )


def _normal_forms(stored: Blob, count: int) -> dict[str, int]:
    limits.JSON_BYTES.check(stored.size, stored.name)
    forms = parse_json(stored.read(0, stored.size), stored.name)
    try:
        return {form: _checked_id(token_id, count) for form, token_id in forms.items()}
    except (AttributeError, ValueError):
        raise _damaged(stored.name) from None


def _damaged(name: str) -> EmbcliError:
    return EmbcliError(
        f"{name} is a damaged embcli table: its vocabulary or padding ID cannot be read",
        "Build it again, or restore it from a copy.",
    )


def _checked_id(value: object, count: int) -> int:
    if type(value) is not int or not 0 <= value < count:
        raise ValueError(value)
    return value
