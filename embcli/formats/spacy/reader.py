"""spaCy's `vocab/vectors`: an .npy file, whose words are in the files beside it."""

from dataclasses import replace
from functools import cache

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.formats.arrays import npy
from embcli.formats.spacy.words import read_words
from embcli.formats.text.json_text import parse_json
from embcli.storage.blob import Blob

_EXPORT_FLORET = (
    'Save the words that you need: numpy.savez("words.npz", words=words, '
    "vectors=nlp.vocab.vectors.get_batch(words))"
)


def read(file: Blob, options: OpenOptions) -> Contents:
    _refuse_floret(file)
    contents = npy.read(file, options)
    table = contents.tensors.get(npy.WEIGHT)
    if table is None or len(table.shape) != 2:
        raise EmbcliError(f"{file.name} is not a matrix of spaCy's vectors", "Get the file again.")
    if 0 in table.shape:
        raise EmbcliError(
            f"{file.name} is empty: this spaCy pipeline has no word vectors",
            "Use one that has, such as a pipeline whose name ends in _md or _lg.",
        )
    rows = table.shape[0]

    @cache
    def read_vocab() -> Vocab:
        limits.TOKEN_ID.check(rows, file.name)
        key2row, strings = _beside(file, "key2row"), _beside(file, "strings.json")
        words = read_words(key2row, strings, rows, options.no_cache)
        return Vocab(words, strings.name, declared_spelling="plain")

    return replace(contents, format="spacy", read_vocab=lambda _: read_vocab())


def _beside(file: Blob, name: str) -> Blob:
    sibling = file.sibling(name)
    if sibling is None:
        raise EmbcliError(
            f"{file.name} has no {name} beside it, so its rows have no words",
            "Copy all of the pipeline's vocab folder.",
        )
    return sibling


def _refuse_floret(file: Blob) -> None:
    config = file.sibling("vectors.cfg")
    if config is None:  # spaCy 3.2 was the first to write it
        return
    limits.JSON_BYTES.check(config.size, config.name)
    settings = parse_json(config.read(0, config.size), config.name)
    if isinstance(settings, dict) and settings.get("mode") == "floret":
        raise EmbcliError(
            f"{file.name} holds floret vectors, which embcli does not read: "
            "its rows are hashed n-grams, and no word has one of its own",
            _EXPORT_FLORET,
        )
