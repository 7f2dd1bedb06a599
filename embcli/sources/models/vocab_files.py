"""Each kind of file in which a model keeps its tokens, and the tokenizer that it implies."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats import registry
from embcli.formats.detect import refuse_impostor
from embcli.formats.text.json_text import parse_strict_json
from embcli.formats.tokenizer import tokenizer_assembly, tokenizer_families
from embcli.formats.tokenizer.document import AddedToken, TokenizerDocument
from embcli.formats.tokenizer.tokenizer_families import Family
from embcli.sources.folders import Folder
from embcli.sources.models.tokenizer_settings import TokenizerSettings
from embcli.storage.blob import Blob

TOKENIZER_JSON, MERGES = "tokenizer.json", "merges.txt"
# Each file's format, in order of preference.
NAMES = {
    TOKENIZER_JSON: "tokenizer-json",
    "vocab.txt": "lines",
    "vocab.json": "vocab-json",
    **dict.fromkeys(
        ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
        "sentencepiece-model",
    ),
    "dict.txt": "fairseq",
}
# Tokenizer classes and model types whose IDs are not those of their SentencePiece model.
_RENUMBERS_PIECES = r"mbart|plbart|nllb|m2m|seamless|xglm|pegasus|bigbirdpegasus|bart(?:hez|pho)"


class StoredVocab(NamedTuple):
    vocab: Vocab
    family: Family | None = None
    # As much of a tokenizer.json as the files give. None if embcli cannot make one of them.
    load: Callable[[], TokenizerDocument] | None = None
    matched_whole: Sequence[AddedToken] = ()


def read(
    folder: Folder, name: str, settings: TokenizerSettings, options: OpenOptions, rows: int | None
) -> StoredVocab:
    file, format_name = folder.open_whole(name), NAMES[name]
    family = settings.family(has_tokenizer_json=name == TOKENIZER_JSON)
    refuse_impostor(file.name, file.head(1024))
    if name == "tokenizer.model" and _holds_tiktoken_ranks(file):
        format_name = "tiktoken"
    if format_name == "sentencepiece-model":
        return _from_pieces(file, family, settings, rows)
    vocab = registry.by_name(format_name).read(file, options).read_vocab(rows)
    if name == TOKENIZER_JSON:
        return _from_tokenizer_json(file, vocab, family)
    is_undeclared = not (settings.class_name or settings.model_type)
    if name == "vocab.txt":
        if is_undeclared and all(vocab.tokens.find(["[UNK]", "[CLS]", "[SEP]"])):
            family = tokenizer_families.BERT
        return _word_pieces(vocab, family)
    if name == "vocab.json" and folder.can_read(MERGES):
        if is_undeclared and vocab.spelling == "byte-level":
            family = tokenizer_families.GPT2
        return _with_merges(folder, vocab, family)
    return StoredVocab(vocab)


def _holds_tiktoken_ranks(file: Blob) -> bool:
    """Some models keep SentencePiece's file name for tiktoken's list of tokens."""
    from embcli.formats.vocab import tiktoken_ranks

    return tiktoken_ranks.recognise(file.head(1024).decode("latin-1").splitlines())


def _from_tokenizer_json(file: Blob, vocab: Vocab, family: Family | None) -> StoredVocab:
    # Many byte-level models name Llama's class, whose steps are for SentencePiece's spelling.
    if family and family.from_pieces and vocab.spelling == "byte-level":
        family = None

    def load() -> TokenizerDocument:
        return TokenizerDocument(parse_strict_json(file.read(0, file.size), file.name), file.name)

    return StoredVocab(vocab, family, load)


def _from_pieces(
    file: Blob, family: Family | None, settings: TokenizerSettings, rows: int | None
) -> StoredVocab:
    from embcli.formats.tokenizer import piece_document, sentencepiece

    model = sentencepiece.parse(file, rows)
    if family is None or not family.from_pieces:
        vocab, kind = model.vocab_for(rows), settings.class_name or settings.model_type
        if kind and rows not in (None, len(vocab)):
            if re.match(_RENUMBERS_PIECES, kind.lower().replace("_", "")):
                warn(
                    f"{quoted(kind)} gives these pieces other IDs, so they are not used; pass its "
                    f"tokenizer.json as {option('vocab')}",
                    file.name,
                )
                return StoredVocab(Vocab())
            warn(
                f"these are SentencePiece's own IDs, and {quoted(kind)} may number its rows "
                f"otherwise; pass its tokenizer.json as {option('vocab')} to be sure",
                file.name,
            )
        return StoredVocab(vocab)
    layout = (model, family, settings.values)
    vocab = Vocab(
        TokenList(piece_document.rows(*layout)), file.name, declared_spelling="sentencepiece"
    )
    load = partial(piece_document.document, *layout)
    return StoredVocab(vocab, family, load, piece_document.matched_whole(*layout))


def _word_pieces(vocab: Vocab, family: Family | None) -> StoredVocab:
    if family is None or family.model != "WordPiece":
        return StoredVocab(vocab)

    def load() -> TokenizerDocument:
        ids = tokenizer_assembly.numbered(vocab.tokens)
        return TokenizerDocument.of_model(str(vocab.origin), type="WordPiece", vocab=ids)

    return StoredVocab(replace(vocab, declared_spelling="plain"), family, load)


def _with_merges(folder: Folder, vocab: Vocab, family: Family | None) -> StoredVocab:
    if family is None or family.model != "BPE" or family.from_pieces:
        return StoredVocab(vocab)

    def load() -> TokenizerDocument:
        text = (folder.read_small(MERGES) or b"").decode("utf-8-sig", "replace")
        merges = tokenizer_assembly.parse_merges(text, folder.path_of(MERGES))
        ids = tokenizer_assembly.numbered(vocab.tokens)
        return TokenizerDocument.of_model(folder.name, vocab=ids, merges=merges)

    return StoredVocab(replace(vocab, declared_spelling="byte-level"), family, load)
