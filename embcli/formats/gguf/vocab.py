"""A GGUF file's vocabulary, and the tokenizer that its keys describe.

A file names its kind of tokenizer without defining it. embcli builds only the kinds that are
tested against a reference. For any other, `--text` asks for the original tokenizer.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted
from embcli.core.spelling import Spelling
from embcli.core.tokens import TokenList
from embcli.core.vocab import Tokenizer, Vocab
from embcli.formats.gguf.header import GgufHeader
from embcli.formats.gguf.json_tokenizers import SPLITTINGS, bpe_json, wordpiece_json
from embcli.formats.gguf.piece_tokenizer import ALGORITHMS, PieceTokenizer
from embcli.formats.gguf.tokenizer_keys import PREFIX, TokenizerKeys, cannot_split
from embcli.formats.tokenizer.sentencepiece import PieceType, ids_of
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer

# By the value of tokenizer.ggml.model.
_SPELLINGS: dict[str, Spelling] = {
    "gpt2": "byte-level",
    "llama": "sentencepiece",
    "t5": "sentencepiece",
    "bert": "plain",
}
_WORD_START = "▁"


def read_vocab(header: GgufHeader) -> Vocab:
    tokens = header.strings(f"{PREFIX}tokens")
    if not tokens:
        return Vocab()
    types = header.numbers(f"{PREFIX}token_type") or [PieceType.NORMAL] * len(tokens)
    if len(types) != len(tokens):
        raise damaged(
            header.file.name, f"it has {len(tokens):,} tokens and {len(types):,} token types"
        )
    model = header.scalars.get(f"{PREFIX}model", "")
    if model == "bert":
        tokens = _as_bert_spells(tokens, types)
    keys = TokenizerKeys(header, tokens, types)
    roles = ("bos", "eos", "unknown", "padding")
    named = {token_id for token_id in map(keys.token_id, roles) if token_id is not None}
    spelling = _SPELLINGS.get(model)
    literal = ids_of(types, PieceType.CONTROL, PieceType.USER_DEFINED)
    return Vocab(
        _BertTokens(tokens) if model == "bert" else TokenList(tokens),
        header.file.name,
        _tokenizer(keys),
        special_ids=ids_of(types, PieceType.UNKNOWN, PieceType.CONTROL) | named,
        literal_ids=literal if spelling == "byte-level" else frozenset(),
        end_id=keys.token_id("eos"),
        declared_padding_id=keys.token_id("padding"),
        declared_unknown_id=keys.unknown_id,
        declared_spelling=spelling,
    )


def _as_bert_spells(tokens: list[str], types: list[int]) -> list[str]:
    """Undo llama.cpp's respelling: it stores BERT's `king` as `▁king`, and `##king` as `king`."""
    if 20 * sum(token.startswith(_WORD_START) for token in tokens) < len(tokens):
        return tokens  # Another program wrote the file, and kept BERT's spelling.

    def original(token: str, kind: int) -> str:
        # llama.cpp leaves control tokens alone. Its older versions left all [BRACKETED] ones.
        if kind == PieceType.CONTROL or (token.startswith("[") and token.endswith("]")):
            return token
        return token[1:] if token.startswith(_WORD_START) and token[1:] else f"##{token}"

    return list(map(original, tokens, types))


class _BertTokens(TokenList):
    """Also finds a word by the spelling that llama.cpp shows, such as `▁king`."""

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        words = super().find([token.removeprefix(_WORD_START) for token in tokens])
        return [exact or word for exact, word in zip(super().find(tokens), words, strict=True)]


def _tokenizer(keys: TokenizerKeys) -> Tokenizer:
    name, model, pre = keys.file_name, keys.value("model"), keys.value("pre")
    if isinstance(whole := keys.header.scalars.get("tokenizer.huggingface.json"), str):
        return JsonTokenizer(lambda: whole, name)
    if model == "gpt2" and pre in SPLITTINGS:
        return JsonTokenizer(partial(bpe_json, keys), name)
    if model == "bert":
        return _WordPieceTokenizer(partial(wordpiece_json, keys), name)
    if model in ALGORITHMS:
        return PieceTokenizer(keys)
    kind = pre if model == "gpt2" and pre else model
    return _UnknownTokenizer(name, f"its kind is {quoted(str(kind))}")


class _WordPieceTokenizer:
    """The keys may not be enough to build one. That is an error only when a text is encoded."""

    def __init__(self, build_json: Callable[[], str], file_name: str) -> None:
        self._inner = JsonTokenizer(build_json, file_name)

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        return self._inner.encode(texts, special)

    def to_json(self) -> str | None:
        try:
            return self._inner.to_json()
        except EmbcliError:
            return None


class _UnknownTokenizer(NamedTuple):
    file_name: str
    reason: str

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        raise cannot_split(self.file_name, self.reason)

    def to_json(self) -> None:
        return None
