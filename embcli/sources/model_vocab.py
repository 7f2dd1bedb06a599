"""A model's vocabulary: the tokens of one file, and what the files of settings add to them."""

from dataclasses import replace

from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.formats import registry
from embcli.sources import model_config
from embcli.sources.folders import Folder
from embcli.sources.model_config import Config

VOCABULARY_FILES = {"tokenizer.json": "tokenizer-json", "vocab.txt": "lines"}


def has_vocabulary(folder: Folder) -> bool:
    return any(map(folder.has, VOCABULARY_FILES))


def read_model_vocab(
    folder: Folder, config: Config, options: OpenOptions, rows: int | None
) -> Vocab:
    name = next(filter(folder.has, VOCABULARY_FILES), None)
    if name is None:
        return Vocab()
    own = OpenOptions(no_cache=options.no_cache)
    vocab = registry.by_name(VOCABULARY_FILES[name]).read(folder.open_whole(name), own)
    return replace(vocab.read_vocab(rows), end_id=model_config.token_id(config, "eos_token_id"))
