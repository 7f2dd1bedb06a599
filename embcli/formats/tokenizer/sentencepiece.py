"""SentencePiece's .model. The pieces are read here, so that only `--text` needs the package."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError, damaged, require_extra
from embcli.core.escapes import from_bytes
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats import protobuf
from embcli.storage.blob import Blob

# Field numbers in the model, in a piece, and in the trainer's settings.
PIECE, TRAINER, NORMALISER = 1, 2, 3
TEXT, SCORE, TYPE = 1, 2, 3
_END_ID, _PADDING_ID = 42, 43
# The trainer's fields for the unknown, start, end and padding pieces, with their defaults.
_ROLE_IDS = {40: 0, 41: 1, _END_ID: 2, _PADDING_ID: -1}
_ROLE_NAMES = {45: b"<unk>", 46: b"<s>", 47: b"</s>", 48: b"<pad>"}


class PieceType(IntEnum):
    """GGUF numbers its token types in the same way."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def ids_of(types: Sequence[int], *wanted: PieceType) -> frozenset[int]:
    chosen = {int(kind) for kind in wanted}
    return frozenset(index for index, kind in enumerate(types) if kind in chosen)


@dataclass(frozen=True)
class SentencePieceTokenizer:
    """Runs a model with the sentencepiece package, which is imported on first use."""

    load_model: Callable[[], bytes]
    name: str
    # The special tokens around each text, as rows. SentencePiece itself adds none.
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    row_of: Callable[[int], int] = field(default=lambda piece_id: piece_id)

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        before, after = (self.before, self.after) if special else ((), ())
        try:
            encoded = [self._processor.encode(text) for text in texts]
        except (IndexError, OSError, RuntimeError, ValueError) as error:
            raise EmbcliError(
                f"the tokenizer of {self.name} failed: {error}",
                f"Pass another with {option('tokenizer')}, or give tokens or IDs in place of "
                f"{option('text', True)}.",
            ) from error
        return [[*before, *map(self.row_of, ids), *after] for ids in encoded]

    def to_json(self) -> None:
        return None

    @cached_property
    def _processor(self) -> Any:
        package = require_extra(
            "sentencepiece", "sentencepiece", f"{option('text', True)} with {self.name}"
        )
        return package.SentencePieceProcessor(model_proto=self.load_model())


@dataclass(frozen=True)
class SentencePieceModel:
    """A parsed .model file. ID is position, and None stands for SentencePiece's -1."""

    name: str
    data: bytes
    pieces: list[str]
    types: list[int]
    end_id: int | None
    padding_id: int | None

    def vocab(self) -> Vocab:
        """The pieces under their own IDs."""
        return Vocab(
            TokenList(self.pieces),
            self.name,
            SentencePieceTokenizer(lambda: self.data, self.name),
            special_ids=ids_of(self.types, PieceType.UNKNOWN, PieceType.CONTROL),
            end_id=self.end_id,
            declared_padding_id=self.padding_id,
            declared_unknown_id=min(ids_of(self.types, PieceType.UNKNOWN), default=None),
            declared_spelling="sentencepiece",
        )

    def is_shifted_in(self, rows: int | None) -> bool:
        """Whether a table is laid out by fairseq, as XLM-R's is.

        A model with byte pieces is from a later family, whose two extra rows are added tokens.
        """
        return (
            rows == len(self.pieces) + 2
            and self.pieces[:3] == ["<unk>", "<s>", "</s>"]
            and PieceType.BYTE not in self.types
        )

    def shifted_vocab(self) -> Vocab:
        """fairseq's four special tokens, each later piece one row on, and `<mask>` last."""
        tokens = ["<s>", "<pad>", "</s>", "<unk>", *self.pieces[3:], "<mask>"]
        controls = map(_shifted_row, ids_of(self.types, PieceType.CONTROL))
        return Vocab(
            TokenList(tokens),
            self.name,
            SentencePieceTokenizer(lambda: self.data, self.name, (0,), (2,), _shifted_row),
            special_ids=frozenset({0, 1, 2, 3, *controls, len(tokens) - 1}),
            end_id=2,
            declared_padding_id=1,
            declared_unknown_id=3,
            declared_spelling="sentencepiece",
        )

    def vocab_for(self, rows: int | None) -> Vocab:
        if not self.is_shifted_in(rows):
            return self.vocab()
        note(
            "the table has two more rows than there are pieces, so it is read as XLM-R's: "
            "<s> <pad> </s> <unk> first, each later piece one ID higher, and <mask> last",
            self.name,
        )
        return self.shifted_vocab()


def _shifted_row(piece_id: int) -> int:
    return (3, 0, 2)[piece_id] if piece_id < 3 else piece_id + 1


def read(file: Blob, options: OpenOptions) -> Contents:
    return Contents(
        "sentencepiece-model", read_vocab=lambda rows: parse(file, rows).vocab_for(rows)
    )


def parse(file: Blob, rows: int | None = None) -> SentencePieceModel:
    limits.HEADER_BYTES.check(file.size, file.name)
    data = file.read(0, file.size)
    pieces, types, sections = [], [], {}
    try:
        for number, message in protobuf.fields(data):
            if not isinstance(message, bytes):
                continue
            if number == PIECE:
                text, kind = _piece(message)
                pieces.append(from_bytes(text))
                types.append(kind)
            else:
                sections[number] = message
        # The settings follow the pieces, so their presence shows that the file is not truncated. A
        # hand-made model may have none, and then its size must fit the table's rows.
        fits = rows in (len(pieces), len(pieces) + 2)
        if not pieces or not (fits or sections.keys() >= {TRAINER, NORMALISER}):
            raise ValueError("its pieces or its settings are missing")
        settings = dict(protobuf.fields(sections.get(TRAINER, b"")))
    except ValueError as error:
        raise damaged(file.name, str(error)) from None

    def control_id(number: int, default: int) -> int | None:
        piece_id = settings.get(number, default)
        if not isinstance(piece_id, int) or not 0 <= piece_id < len(types):
            return None
        return piece_id if types[piece_id] == PieceType.CONTROL else None

    ids = control_id(_END_ID, 2), control_id(_PADDING_ID, -1)
    return SentencePieceModel(file.name, data, pieces, types, *ids)


def _piece(message: bytes) -> tuple[bytes, int]:
    # Nearly every piece is a short text and a score. Slicing those is five times as fast.
    size = len(message) - 7
    if 0 < size < 0x80 and message[0] == 0x0A and message[1] == size and message[-5] == 0x15:
        return message[2:-5], 1
    parts = dict(protobuf.fields(message))
    text, kind = parts.get(TEXT), parts.get(TYPE, 1)
    if not isinstance(text, bytes) or not isinstance(kind, int):
        raise ValueError("a piece has no text")
    return text, kind


def with_pieces_changed(data: bytes, new_name: Callable[[str], str | None]) -> bytes:
    """The model with its pieces renamed, less those whose new name is None.

    Raises ValueError for a model that is not written in the usual way.
    """
    message, new_ids, old_id = [], dict[int, int](), -1
    for number, value in protobuf.fields(data):
        if number == PIECE and isinstance(value, bytes):
            text, old_id = _piece(value)[0], old_id + 1
            if (name := new_name(text.decode())) is None:
                continue
            if not value.startswith(head := protobuf.field(TEXT, text)):
                raise ValueError("a piece does not start with its text")
            value = protobuf.field(TEXT, name.encode()) + value[len(head) :]
            new_ids[old_id] = len(new_ids)
        elif number == TRAINER and isinstance(value, bytes):
            # Of a field that is given twice, the last counts.
            stated = dict(protobuf.fields(value))
            for key, default in _ROLE_IDS.items():
                was = stated.get(key, default)
                if isinstance(was, int) and new_ids.get(was, was) != was:
                    value += protobuf.field(key, new_ids[was])
            for key, usual in _ROLE_NAMES.items():
                was = stated.get(key, usual)
                if isinstance(was, bytes) and (name := new_name(was.decode())):
                    value += protobuf.field(key, name.encode()) * (name.encode() != was)
        message.append(protobuf.field(number, value))
    return b"".join(message)


def with_pieces_added(
    data: bytes, tokens: Sequence[str | None], is_special: Mapping[str, bool]
) -> bytes:
    """A BPE model with the tokens that follow its own, which merge after those, in order.

    `is_special` lists the tokens that are matched whole. Raises ValueError if the IDs do not fit.
    """
    fields = list(protobuf.fields(data))
    pieces = [value for number, value in fields if number == PIECE and isinstance(value, bytes)]
    if [_piece(each)[0].decode() for each in pieces] != tokens[: len(pieces)] or None in tokens:
        raise ValueError("the model numbers its pieces in its own way")
    score = min(map(score_of, pieces))
    for token in filter(None, tokens[len(pieces) :]):
        score -= max(1.0, abs(score) / 2**22)  # a step that 32 bits can tell
        piece = protobuf.field(TEXT, token.encode()) + protobuf.field(SCORE, score)
        if token in is_special:
            kind = PieceType.CONTROL if is_special[token] else PieceType.USER_DEFINED
            piece += protobuf.field(TYPE, kind)
        pieces.append(piece)
    others = (protobuf.field(number, value) for number, value in fields if number != PIECE)
    return b"".join([*(protobuf.field(PIECE, each) for each in pieces), *others])


def score_of(piece: bytes) -> float:
    stored = dict(protobuf.fields(piece)).get(SCORE)
    return struct.unpack("<f", stored)[0] if isinstance(stored, bytes) and len(stored) == 4 else 0.0
