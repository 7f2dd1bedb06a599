"""A file or a model folder on this machine."""

import re
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.sources.files import STDIN, open_blob, read_blob

# The names under which transformers saves weights, whole or in shards, and variants such as fp16.
_MODEL_WEIGHTS = (
    r"model(\.\w+)?(-\d+-of-\d+)?\.safetensors|pytorch_model(\.\w+)?(-\d+-of-\d+)?\.bin"
)


def read_path(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    if source == STDIN or not Path(source).is_dir():
        return _read_file(source, options, as_vocabulary)
    options.reject(("source_format", "member"), f"{source} is not a file")
    return _read_folder(source, options, as_vocabulary)


def _read_file(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    path, file = Path(source), open_blob(source)
    if source == STDIN or file.path is None:
        return read_blob(file, options, as_vocabulary)
    if not options.source_format and (path.name == "config.json" or _is_index(path)):
        return _read_described_model(path, options, as_vocabulary)
    if not options.source_format and (index := _index_naming(path)):
        return _read_described_model(index, options, as_vocabulary)
    contents = read_blob(file, options, as_vocabulary)
    if contents.tensors and re.fullmatch(_MODEL_WEIGHTS, path.name):
        return _as_model_weights(contents, path, options)
    from embcli.sources.companions import with_companions

    return with_companions(contents, path, options, as_vocabulary)


def _read_folder(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    from embcli.sources.folders import LocalFolder
    from embcli.sources.models.model import read_model

    return read_model(LocalFolder(Path(source)), options, as_vocabulary)


def _is_index(path: Path) -> bool:
    return path.name.endswith(".json") and ".index." in path.name


def _index_naming(path: Path) -> Path | None:
    """A shard stands for its model: alone, it would misstate the size and the tying."""
    whole, is_shard = re.subn(r"-\d+-of-\d+(?=\.(?:safetensors|bin)$)", "", path.name)
    if not is_shard:
        return None
    from embcli.sources.folders import LocalFolder
    from embcli.sources.models.shards import read_index

    folder, index = LocalFolder(path.parent), f"{whole}.index.json"
    is_named = folder.has(index) and path.name in read_index(folder, index).values()
    return path.with_name(index) if is_named else None


def _read_described_model(path: Path, options: OpenOptions, as_vocabulary: bool) -> Contents:
    from embcli.sources.folders import LocalFolder
    from embcli.sources.models import model

    folder = LocalFolder(path.parent)
    if path.name == model.CONFIG:
        return model.read_model(folder, options, as_vocabulary)
    return model.with_model_files(model.read_shards(folder, path.name, options), folder, options)


def _as_model_weights(weights: Contents, path: Path, options: OpenOptions) -> Contents:
    from embcli.sources.folders import LocalFolder
    from embcli.sources.models import model
    from embcli.sources.models.model_vocab import has_vocabulary

    folder = LocalFolder(path.parent)
    contents = model.with_model_files(weights, folder, options)
    is_doubtful = contents is not weights and not folder.has(model.CONFIG)
    if is_doubtful and options.vocab is None and has_vocabulary(folder):
        note(f"using the vocabulary in its folder; {option('vocab')} names another", str(path))
    return contents
