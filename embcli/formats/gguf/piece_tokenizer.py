"""A SentencePiece model rebuilt from a GGUF file's keys."""

from collections.abc import Sequence
from functools import cached_property, partial

from embcli.core.escapes import quoted, to_bytes
from embcli.formats.gguf.tokenizer_keys import PREFIX, TokenizerKeys, cannot_split
from embcli.formats.protobuf import field
from embcli.formats.tokenizer import sentencepiece
from embcli.formats.tokenizer.sentencepiece import PieceType, SentencePieceTokenizer, ids_of

# By the value of tokenizer.ggml.model: SentencePiece's numbers for unigram and for BPE.
ALGORITHMS = {"t5": 1, "llama": 2}
# Field numbers in SentencePiece's trainer settings, and in its normaliser settings.
_ALGORITHM, _BYTE_FALLBACK = 3, 35
_CHARACTER_MAP, _ADD_SPACE_PREFIX, _REMOVE_EXTRA_SPACES = 2, 3, 4
# Stands in for the unknown token in a file that has none.
_SPARE_UNKNOWN = "<embcli: no such token>"


class PieceTokenizer:
    """Refuses a text that holds a special token, such as `</s>`.

    SentencePiece would split it into ordinary pieces, and models differ on whether that is right.
    """

    def __init__(self, keys: TokenizerKeys) -> None:
        self._keys, model = keys, keys.value("model")
        self._inner = SentencePieceTokenizer(
            partial(_model_file, keys),
            keys.file_name,
            keys.added_to_each_text("bos", model == "llama"),
            keys.added_to_each_text("eos", model == "t5"),
        )

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        keys, joined = self._keys, "\0".join(texts)
        for token in self._special_tokens:
            if token and token in joined:
                reason = f"the text holds the special token {quoted(token)}"
                raise cannot_split(keys.file_name, reason)
        encoded = self._inner.encode(texts, special)
        if any(len(keys.tokens) in ids for ids in encoded):
            reason = "it has no token for part of the text, and no unknown token"
            raise cannot_split(keys.file_name, reason)
        return encoded

    def to_json(self) -> None:
        return None

    @cached_property
    def _special_tokens(self) -> list[str]:
        ids = ids_of(self._keys.types, PieceType.UNKNOWN, PieceType.CONTROL)
        return [self._keys.tokens[index] for index in sorted(ids)]


def _model_file(keys: TokenizerKeys) -> bytes:
    """The parts of the original .model file that encoding depends on."""
    messages = (
        field(sentencepiece.TEXT, to_bytes(token.replace(" ", "▁")))
        + field(sentencepiece.SCORE, float(score))
        + field(sentencepiece.TYPE, int(kind))
        for token, score, kind in _pieces(keys)
    )
    trainer = field(_ALGORITHM, ALGORITHMS[keys.value("model")]) + field(
        _BYTE_FALLBACK, PieceType.BYTE in keys.types
    )
    character_map = keys.header.numbers(f"{PREFIX}precompiled_charsmap")
    normaliser = (
        field(_CHARACTER_MAP, bytes(int(byte) & 0xFF for byte in character_map))
        + field(_ADD_SPACE_PREFIX, bool(keys.value("add_space_prefix", True)))
        + field(_REMOVE_EXTRA_SPACES, bool(keys.value("remove_extra_whitespaces", False)))
    )
    settings = field(sentencepiece.TRAINER, trainer) + field(sentencepiece.NORMALISER, normaliser)
    return b"".join(field(sentencepiece.PIECE, message) for message in messages) + settings


def _pieces(keys: TokenizerKeys) -> list[tuple[str, float, int]]:
    """Each token with its score and type. SentencePiece wants exactly one of type UNKNOWN.

    A GGUF file may give `<unk>` the type CONTROL, or give UNKNOWN to all its filler tokens.
    """
    scores = keys.header.numbers(f"{PREFIX}scores")
    # A vocabulary converted from a tokenizer.json has one score for all, so merges have no order.
    scored = zip(scores, keys.types, strict=False)
    distinct = {score for score, kind in scored if kind == PieceType.NORMAL}
    if len(scores) != len(keys.tokens) or len(distinct) < 2:
        raise cannot_split(keys.file_name, "it has no scores")
    if not set(keys.types) <= set(PieceType):
        raise cannot_split(keys.file_name, "it has tokens of an unknown type")
    types = [PieceType.CONTROL if kind == PieceType.UNKNOWN else kind for kind in keys.types]
    pieces = list(zip(keys.tokens, scores, types, strict=True))
    unknown_id = keys.id_of("<unk>") if keys.unknown_id is None else keys.unknown_id
    if unknown_id is None:
        return [*pieces, (_SPARE_UNKNOWN, 0.0, PieceType.UNKNOWN)]
    pieces[unknown_id] = (keys.tokens[unknown_id], 0.0, PieceType.UNKNOWN)
    return pieces
