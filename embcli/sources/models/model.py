"""A model's files as one source: weights, configuration and vocabulary."""

import re
from dataclasses import replace
from functools import cache

from embcli.core.contents import Contents, Padding
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import listed
from embcli.formats.safetensors import saved
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder
from embcli.sources.models import model_config, vocab_files
from embcli.sources.models.model_vocab import has_vocabulary, read_model_vocab
from embcli.sources.models.shards import ShardedTensors, read_index

CONFIG = "config.json"
INDEX_SUFFIX = ".index.json"
# The names that transformers gives to weights, in order of preference.
USUAL_WEIGHTS = (
    "model.safetensors",
    f"model.safetensors{INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX_SUFFIX}",
)
# What to look for on a server that gives no listing of a folder.
USUAL_FILES = (
    CONFIG,
    *USUAL_WEIGHTS,
    *vocab_files.NAMES,
    vocab_files.MERGES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "preprocessor_config.json",
    "adapter_config.json",
)
_OTHER_WEIGHTS = (
    (f".safetensors{INDEX_SUFFIX}", f".bin{INDEX_SUFFIX}"),
    (".safetensors",),
    (".gguf",),
    (".bin", ".pt", ".pth", ".ckpt"),
)
_NOT_WEIGHTS = r"(training_args|optimizer|scheduler|scaler|rng_state\w*|mmproj.*)\.\w+"


def read_model(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents:
    if as_vocabulary and has_vocabulary(folder):
        return with_model_files(Contents("model"), folder, options)
    contents = _read_weights(folder, _weights_name(folder), options)
    return with_model_files(contents, folder, options)


def read_shards(folder: Folder, index: str, options: OpenOptions) -> Contents:
    tensors = ShardedTensors(folder, index, lambda name: read_blob(folder.open(name), options))
    return Contents("safetensors" if ".safetensors" in index else "torch", tensors)


def _read_weights(folder: Folder, name: str, options: OpenOptions) -> Contents:
    if name.endswith(INDEX_SUFFIX):
        return read_shards(folder, name, options)
    contents = read_blob(folder.open(name), options)
    if not contents.tensors and contents.format != "gguf":
        raise EmbcliError(f"{folder.path_of(name)} holds no tensors", "Get the file again.")
    return contents


def with_model_files(weights: Contents, folder: Folder, options: OpenOptions) -> Contents:
    """Add the configuration and the vocabulary, unless the weights' format has its own."""
    if saved.VERSION_KEY in weights.metadata or weights.format == "gguf":
        return weights
    config = folder.read_settings(CONFIG)
    padding_id = model_config.token_id(config, "pad_token_id")

    def read_vocab(rows: int | None) -> Vocab:
        vocab = read_model_vocab(folder, config, options, rows)
        return vocab if len(vocab) else weights.read_vocab(rows)

    return replace(
        weights,
        config=config or weights.config,
        padding=weights.padding if padding_id is None else Padding(padding_id, CONFIG),
        read_vocab=cache(read_vocab),
        folder=folder,
    )


def weights_in(folder: Folder, known: str = "") -> list[str]:
    """The folder's files of weights, of the most preferred kind that it has.

    `known` names a file that exists, though a server with no listing would not reveal it.
    """
    if usual := [name for name in USUAL_WEIGHTS if folder.has(name)]:
        return [next(filter(folder.is_available_offline, usual), usual[0])]
    for suffixes in _OTHER_WEIGHTS:
        names = [name for name in {*folder.names, known} if name.endswith(suffixes)]
        if names := sorted(name for name in names if not re.fullmatch(_NOT_WEIGHTS, name)):
            return _without_later_splits(names)
    return []


def _without_later_splits(names: list[str]) -> list[str]:
    """A split GGUF counts as one file, because its reader finds the other parts from any one."""
    first_parts: dict[str, str] = {}
    for name in names:
        first_parts.setdefault(re.sub(r"-\d+(?=-of-\d+\.gguf$)", "", name), name)
    return list(first_parts.values())


def shards_in(folder: Folder) -> set[str]:
    """The shards that the folder's index names, whether or not they are there."""
    indexes = [name for name in weights_in(folder) if name.endswith(INDEX_SUFFIX)]
    return {shard for index in indexes for shard in read_index(folder, index).values()}


def _weights_name(folder: Folder) -> str:
    names = weights_in(folder)
    if len(names) == 1:
        return names[0]
    if names:
        raise EmbcliError(
            f"{folder.name} holds several files of weights: {listed([*map(visible, names)])}",
            f"Name one, as in {visible(folder.path_of(names[0]))}",
        )
    hint = "Name a model folder, or a file."
    if inner := [name for name in folder.subfolder_names if not name.startswith(".")]:
        hint = (
            f"Name a file, or one of the folders in it: {listed([*map(visible, inner)], 8, 'or')}."
        )
    if has_vocabulary(folder):
        hint = f"To use its vocabulary, pass it as {option('vocab')}, or name the vocabulary file."
    raise EmbcliError(
        f"{folder.name} holds no weights: no safetensors, torch, GGUF, ONNX or Keras file",
        hint,
    )
