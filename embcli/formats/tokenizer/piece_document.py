"""A SentencePiece model as a family lays it out: its rows, and the start of a tokenizer.json."""

from base64 import b64encode

from embcli.formats import protobuf
from embcli.formats.tokenizer import sentencepiece
from embcli.formats.tokenizer.document import AddedToken, TokenizerDocument
from embcli.formats.tokenizer.sentencepiece import PieceType, SentencePieceModel
from embcli.formats.tokenizer.tokenizer_assembly import implied_merges, numbered
from embcli.formats.tokenizer.tokenizer_families import Family, Settings

_CHARACTER_MAP = 2  # a field of the normaliser


def rows(model: SentencePieceModel, family: Family, settings: Settings) -> list[str]:
    kept = model.pieces[family.pieces_dropped :]
    return [*family.rows_before, *kept, *family.rows_after(settings)]


def matched_whole(
    model: SentencePieceModel, family: Family, settings: Settings
) -> list[AddedToken]:
    """The tokens that are found in the raw text. Unigram finds user-defined ones by itself."""
    kinds = {PieceType.CONTROL: True}
    if family.model == "BPE":
        kinds[PieceType.USER_DEFINED] = False
    pieces = zip(model.pieces, model.types, strict=True)
    own = [
        AddedToken(piece, special=kinds[PieceType(kind)]) for piece, kind in pieces if kind in kinds
    ]
    return own + [AddedToken(token) for token in family.rows_after(settings)]


def document(model: SentencePieceModel, family: Family, settings: Settings) -> TokenizerDocument:
    tokens = rows(model, family, settings)
    if family.model == "BPE":
        ids = numbered(tokens)
        return TokenizerDocument.of_model(model.name, vocab=ids, merges=implied_merges(ids))
    scores, normalisers = [], []
    for number, message in protobuf.fields(model.data):
        if isinstance(message, bytes) and number == sentencepiece.PIECE:
            scores.append(sentencepiece.score_of(message))
        elif isinstance(message, bytes) and number == sentencepiece.NORMALISER:
            table = dict(protobuf.fields(message)).get(_CHARACTER_MAP)
            if table and isinstance(table, bytes):
                encoded = b64encode(table).decode()
                normalisers = [{"type": "Precompiled", "precompiled_charsmap": encoded}]
    scores = [0.0] * len(family.rows_before) + scores[family.pieces_dropped :]
    scores += [0.0] * (len(tokens) - len(scores))
    pieces = list(zip(tokens, scores, strict=True))
    return TokenizerDocument.of_model(model.name, vocab=pieces).with_steps(normalizer=normalisers)
