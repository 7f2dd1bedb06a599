"""A model's files as one source: weights, configuration and vocabulary."""

import re
from dataclasses import replace
from functools import cache, partial

from embcli.core.contents import Contents, Padding
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.sources import model_config
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder
from embcli.sources.model_vocab import has_vocabulary, read_model_vocab
from embcli.sources.shards import ShardedTensors

CONFIG = "config.json"
INDEX_SUFFIX = ".index.json"
# In order of preference.
USUAL_WEIGHTS = (
    "model.safetensors",
    f"model.safetensors{INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX_SUFFIX}",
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
    return with_model_files(read_weights(folder, _weights_name(folder), options), folder, options)


def read_weights(folder: Folder, name: str, options: OpenOptions) -> Contents:
    """One file of weights, or all the shards that an index names."""

    def read_file(file: str) -> Contents:
        return read_blob(folder.open(file), options)

    if not name.endswith(INDEX_SUFFIX):
        contents = read_file(name)
        if not contents.tensors and contents.format != "gguf":
            raise EmbcliError(f"{folder.path_of(name)} holds no tensors", "Get the file again.")
        return contents
    format_name = "safetensors" if ".safetensors" in name else "torch"
    return Contents(format_name, ShardedTensors(folder, name, read_file))


def with_model_files(weights: Contents, folder: Folder, options: OpenOptions) -> Contents:
    """Add the configuration and the vocabulary, unless the weights' format has its own."""
    if weights.token_tensor or weights.format == "gguf":
        return weights
    config = folder.read_settings(CONFIG)
    padding_id = model_config.token_id(config, "pad_token_id")
    return replace(
        weights,
        config=config,
        padding=None if padding_id is None else Padding(padding_id, CONFIG),
        read_vocab=cache(partial(read_model_vocab, folder, config, options)),
        read_beside=folder.read_small,
    )


def _weights_name(folder: Folder) -> str:
    usual = [name for name in USUAL_WEIGHTS if folder.has(name)]
    if usual:
        return next(filter(folder.is_at_hand, usual), usual[0])
    for suffixes in _OTHER_WEIGHTS:
        names = [
            name
            for name in folder.names
            if name.endswith(suffixes) and not re.fullmatch(_NOT_WEIGHTS, name)
        ]
        if len(names) == 1:
            return names[0]
        if names:
            raise EmbcliError(
                f"{folder.name} holds several files of weights: {listed([*map(visible, names)])}",
                f"Name one, as in {visible(folder.path_of(names[0]))}",
            )
    hint = "To use its vocabulary, pass it as --vocab, or name the vocabulary file."
    raise EmbcliError(
        f"{folder.name} holds no weights: no safetensors, torch or GGUF file",
        hint if has_vocabulary(folder) else "Name a model folder, or a file.",
    )
