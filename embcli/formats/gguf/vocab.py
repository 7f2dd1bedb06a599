"""A GGUF file's vocabulary, and the tokenizer that its keys describe.

A file names its way of splitting text without defining it. A tokenizer is built only for the ways
that the tests hold against a reference. For the rest, `--text` asks for the original tokenizer.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, to_bytes
from embcli.core.messages import option
from embcli.core.spelling import Spelling
from embcli.core.tokens import TokenList
from embcli.core.vocab import Tokenizer, Vocab
from embcli.formats.gguf.header import GgufHeader, damaged
from embcli.formats.tokenizer import sentencepiece
from embcli.formats.tokenizer.protobuf import field
from embcli.formats.tokenizer.sentencepiece import PieceType, SentencePieceTokenizer, ids_of
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer

_PREFIX = "tokenizer.ggml."
_SPELLINGS: dict[str, Spelling] = {
    "gpt2": "byte-level",
    "llama": "sentencepiece",
    "t5": "sentencepiece",
}
# SentencePiece's own numbers for its algorithms: unigram and BPE.
_ALGORITHMS = {"t5": 1, "llama": 2}
_PASS_THE_ORIGINAL = (
    f"Pass the original model's tokenizer: {option('tokenizer')} hf:ORG/NAME, or its file."
)


class _Splitting(NamedTuple):
    """What comes before the merges in byte-level BPE."""

    steps: list[dict[str, Any]]
    normaliser: dict[str, Any] | None = None
    ignore_merges: bool = False
    adds_start: bool = False  # where the file does not say


def _bytes_step(split_as_gpt2: bool) -> dict[str, Any]:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": split_as_gpt2,
    }


def _word_steps(most_digits: int) -> list[dict[str, Any]]:
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
        rf"|\p{{N}}{{1,{most_digits}}}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    return [split, _bytes_step(False)]


# By the value of tokenizer.ggml.pre.
_SPLITTINGS = {
    "gpt-2": _Splitting([_bytes_step(True)]),
    "smollm": _Splitting([{"type": "Digits", "individual_digits": True}, _bytes_step(True)]),
    "qwen2": _Splitting(_word_steps(1), {"type": "NFC"}),
    "llama-bpe": _Splitting(_word_steps(3), ignore_merges=True, adds_start=True),
}


@dataclass(frozen=True)
class _Keys:
    header: GgufHeader
    tokens: list[str]
    types: list[int]

    def value(self, name: str, default: object = None) -> Any:
        return self.header.scalars.get(_PREFIX + name, default)

    def token_id(self, role: str) -> int | None:
        """None also for -1, which files hold as a large unsigned number."""
        found = self.value(f"{role}_token_id")
        return found if type(found) is int and 0 <= found < len(self.tokens) else None

    def added(self, role: str, by_default: bool) -> tuple[int, ...]:
        """The ID that goes at the start (bos) or the end (eos) of each text, if any does."""
        token_id = self.token_id(role)
        is_added = self.value(f"add_{role}_token", by_default)
        return (token_id,) if is_added and token_id is not None else ()


def read_vocab(header: GgufHeader) -> Vocab:
    tokens = header.strings(f"{_PREFIX}tokens")
    if not tokens:
        return Vocab()
    types = header.numbers(f"{_PREFIX}token_type") or [PieceType.NORMAL] * len(tokens)
    if len(types) != len(tokens):
        raise damaged(header.file, f"it has {len(tokens):,} tokens and {len(types):,} token types")
    keys = _Keys(header, tokens, types)
    named = {keys.token_id(role) for role in ("bos", "eos", "unknown", "padding")}
    special = ids_of(types, PieceType.UNKNOWN, PieceType.CONTROL)
    spelling = _SPELLINGS.get(keys.value("model"))
    literal = ids_of(types, PieceType.CONTROL, PieceType.USER_DEFINED)
    unknown_id = keys.token_id("unknown")
    if unknown_id is None:
        unknown_id = next((i for i in sorted(special) if types[i] == PieceType.UNKNOWN), None)
    return Vocab(
        TokenList(tokens),
        header.file.name,
        _tokenizer(keys, special),
        special_ids=special | {token_id for token_id in named if token_id is not None},
        literal_ids=literal if spelling == "byte-level" else frozenset(),
        end_id=keys.token_id("eos"),
        declared_padding_id=keys.token_id("padding"),
        declared_unknown_id=unknown_id,
        declared_spelling=spelling,
    )


def _tokenizer(keys: _Keys, special: frozenset[int]) -> Tokenizer:
    name, model, pre = keys.header.file.name, keys.value("model"), keys.value("pre")
    if isinstance(whole := keys.header.scalars.get("tokenizer.huggingface.json"), str):
        return JsonTokenizer(lambda: whole, name)
    if model == "gpt2" and pre in _SPLITTINGS:
        return JsonTokenizer(partial(_bpe_json, keys, _SPLITTINGS[pre]), name)
    if model in _ALGORITHMS:
        before, after = keys.added("bos", model == "llama"), keys.added("eos", model == "t5")
        inner = SentencePieceTokenizer(partial(_sentencepiece_model, keys), name, before, after)
        return _PlainTextOnly(inner, [keys.tokens[index] for index in sorted(special)], name)
    return _Unbuildable(
        name, f"its kind is {quoted(str(pre if model == 'gpt2' and pre else model))}"
    )


def _bpe_json(keys: _Keys, splitting: _Splitting) -> str:
    tokens = keys.tokens
    added = [
        {
            "id": index,
            "content": tokens[index],
            "special": keys.types[index] == PieceType.CONTROL,
            **dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False),
        }
        for index in sorted(ids_of(keys.types, PieceType.CONTROL, PieceType.USER_DEFINED))
    ]
    model = {
        "type": "BPE",
        "ignore_merges": splitting.ignore_merges,
        "vocab": {token: index for index, token in reversed(list(enumerate(tokens)))},
        "merges": keys.header.strings(f"{_PREFIX}merges"),
    }
    before, after = keys.added("bos", splitting.adds_start), keys.added("eos", False)
    template = [
        *({"SpecialToken": {"id": tokens[index], "type_id": 0}} for index in before),
        {"Sequence": {"id": "A", "type_id": 0}},
        *({"SpecialToken": {"id": tokens[index], "type_id": 0}} for index in after),
    ]
    wrapping = {
        "type": "TemplateProcessing",
        "single": template,
        "pair": [*template, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {
            tokens[index]: {"id": tokens[index], "ids": [index], "tokens": [tokens[index]]}
            for index in (*before, *after)
        },
    }
    return json.dumps(
        {
            "added_tokens": added,
            "normalizer": splitting.normaliser,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting.steps},
            "post_processor": wrapping,
            "model": model,
        }
    )


def _sentencepiece_model(keys: _Keys) -> bytes:
    """The .model file that the keys were taken from, as far as encoding depends on it."""
    scores = keys.header.numbers(f"{_PREFIX}scores")
    pieces = list(zip(keys.tokens, scores, keys.types, strict=False))
    # A vocabulary converted from a tokenizer.json has one score throughout, and so no order.
    distinct = {score for _, score, kind in pieces if kind == PieceType.NORMAL}
    if len(scores) != len(keys.tokens) or len(distinct) < 2:
        raise _cannot_split(keys.header.file.name, "it has no scores")
    if not set(keys.types) <= set(PieceType):
        raise _cannot_split(keys.header.file.name, "it has tokens of an unknown type")
    messages = [
        field(sentencepiece.TEXT, to_bytes(token.replace(" ", "▁")))
        + field(sentencepiece.SCORE, float(score))
        + field(sentencepiece.TYPE, int(kind))
        for token, score, kind in pieces
    ]
    # Fields: the algorithm and byte fallback; the map of characters, whether a space is put
    # first, and whether runs of spaces shrink.
    trainer = field(3, _ALGORITHMS[keys.value("model")]) + field(35, PieceType.BYTE in keys.types)
    normaliser = (
        field(
            2,
            bytes(
                int(byte) & 0xFF for byte in keys.header.numbers(f"{_PREFIX}precompiled_charsmap")
            ),
        )
        + field(3, bool(keys.value("add_space_prefix", True)))
        + field(4, bool(keys.value("remove_extra_whitespaces", False)))
    )
    settings = field(sentencepiece.TRAINER, trainer) + field(sentencepiece.NORMALISER, normaliser)
    return b"".join(field(sentencepiece.PIECE, message) for message in messages) + settings


@dataclass(frozen=True)
class _PlainTextOnly:
    """SentencePiece spells out a special token in a text, and models differ on what is right."""

    inner: Tokenizer
    special_tokens: list[str]
    name: str

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        joined = "\0".join(texts)
        for token in self.special_tokens:
            if token and token in joined:
                raise _cannot_split(self.name, f"the text holds the special token {quoted(token)}")
        return self.inner.encode(texts, special)

    def to_json(self) -> None:
        return None


class _Unbuildable(NamedTuple):
    name: str
    reason: str

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        raise _cannot_split(self.name, self.reason)

    def to_json(self) -> None:
        return None


def _cannot_split(name: str, reason: str) -> EmbcliError:
    return EmbcliError(
        f"{option('text', True)} cannot use the tokenizer in {name}: {reason}", _PASS_THE_ORIGINAL
    )
