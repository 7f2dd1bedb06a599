"""The tokens of a TextVectorization or StringLookup layer, in the order of their IDs."""

import re
from collections.abc import Callable
from typing import Any

from embcli.core import limits
from embcli.core.escapes import from_bytes, quoted
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.keras.layers import KerasLayer

# Gives the bytes of another file of the model, or None if it has no such file.
ReadMember = Callable[[str], bytes | None]


def lookup_vocab(lookup: KerasLayer, rows: int, read_member: ReadMember, source: str) -> Vocab:
    """Empty, with a warning, unless the tokens are in the file and fit what it says of them."""
    settings, origin = lookup.settings, f"the layer {quoted(lookup.name)}"
    # TextVectorization has no such settings, and always uses these values.
    mask, unknown = settings.get("mask_token", ""), settings.get("oov_token", "[UNK]")
    unknowns = settings.get("num_oov_indices", 1)
    tokens = None
    if type(unknowns) is int and 0 <= unknowns <= min(rows, limits.TOKEN_ID.most):
        reserved = [*([] if mask is None else [mask]), *[unknown] * unknowns]
        tokens = _stored_tokens(lookup, reserved, read_member)
    if tokens is None:
        fault = "are not in the file"
    elif len(tokens) > rows:
        fault = f"do not fit: {counted(len(tokens), 'token')} for {counted(rows, 'row')}"
    elif settings.get("vocabulary_size") not in (None, len(tokens)):
        fault = "are not as many as its configuration says"
    else:
        limits.TOKEN_BYTES.check(max(map(len, tokens), default=0), source)
        return Vocab(
            TokenList(tokens),
            f"{origin} in {source}",
            special_ids=frozenset(range(len(reserved))),
            # Among several rows for unknown tokens, Keras chooses by a hash.
            declared_unknown_id=len(reserved) - 1 if unknowns == 1 else None,
            declared_spelling="plain",
        )
    warn(f"the tokens of {origin} {fault}, so none are used; pass {option('vocab')}", source)
    return Vocab()


def _stored_tokens(
    lookup: KerasLayer, reserved: list[Any], read_member: ReadMember
) -> list[str] | None:
    """A list that was given is in the configuration. One that `adapt` found is an asset."""
    given = _unwrapped(lookup.settings.get("vocabulary"))
    if isinstance(given, list):
        tokens = list(map(_unwrapped, given))
    elif (text := read_member(f"assets/{lookup.path}/vocabulary.txt")) is not None:
        tokens = re.split(r"\r?\n", from_bytes(text))
    else:
        return None
    tokens = tokens if tokens[: len(reserved)] == reserved else reserved + tokens
    return tokens if all(isinstance(token, str) for token in tokens) else None


def _unwrapped(value: Any) -> Any:
    match value:
        case {"class_name": "__numpy__" | "__tensor__" | "__bytes__", "config": {"value": inner}}:
            return inner
    return value
