"""Read a folder, or a file together with the files beside it.

Every scheme that has folders comes through here, so a source means the same on disk, on the hub and
in a store.
"""

import re

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.sources.companions import with_companions
from embcli.sources.files import read_blob
from embcli.sources.folder_kinds import FOLDER_KINDS, read_first_matching
from embcli.sources.folders import Entry, Folder
from embcli.storage.blob import Blob

CONFIG = "config.json"
# The names under which transformers saves weights, whole or in shards, and variants such as fp16.
_TRANSFORMERS_WEIGHTS = (
    r"model(\.\w+)?(-\d+-of-\d+)?\.safetensors|pytorch_model(\.\w+)?(-\d+-of-\d+)?\.bin"
)


def read_folder(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents:
    from embcli.sources.models import model
    from embcli.sources.models.model_vocab import has_vocabulary

    options.reject(("source_format", "member"), f"{folder.name} is not a file")
    is_model = (as_vocabulary and has_vocabulary(folder)) or any(
        map(folder.has, model.USUAL_WEIGHTS)
    )
    kinds = (k for k in FOLDER_KINDS if (k.before_weights or not is_model) and k.marks(folder))
    contents = read_first_matching(kinds, folder, options, as_vocabulary)
    return contents or model.read_model(folder, options, as_vocabulary)


def read_entry(entry: Entry, options: OpenOptions, as_vocabulary: bool) -> Contents:
    if entry.is_file():
        return _read_file(entry.folder, entry.name, options, as_vocabulary, entry.file)
    inner = entry.as_folder()
    if inner.names or inner.subfolder_names or any(kind.marks(inner) for kind in FOLDER_KINDS):
        return read_folder(inner, options, as_vocabulary)
    if not entry.name:
        raise EmbcliError(
            f"found no model's files at {inner.name}/",
            "Check the URL and your credentials, or name a file.",
        )
    # Opening it as a file gives the reason: it is missing, private or a web page.
    return _read_file(entry.folder, entry.name, options, as_vocabulary, entry.open())


def _read_file(
    folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool, file: Blob | None = None
) -> Contents:
    """Read the file `name`, which exists. `file` is that file, if it is already open."""
    if not options.source_format and (whole := _read_whole(folder, name, options, as_vocabulary)):
        return whole
    contents = read_blob(file or folder.open(name), options, as_vocabulary)
    if contents.format in ("onnx", "keras"):
        from embcli.sources import frameworks

        return frameworks.with_model_files(contents, folder, name, options)
    if contents.tensors and _is_model_weights(folder, name):
        return _as_model_weights(contents, folder, name, options)
    return with_companions(contents, folder, name, options, as_vocabulary)


def _read_whole(
    folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool
) -> Contents | None:
    """The source that this file describes or is a part of. None for a file that stands alone."""
    kinds = (kind for kind in FOLDER_KINDS if kind.has_part(name))
    if contents := read_first_matching(kinds, folder, options, as_vocabulary):
        return contents
    if name == CONFIG:
        return read_folder(folder, options, as_vocabulary)
    index = name if name.endswith(".json") and ".index." in name else _index_listing(folder, name)
    if index is None:
        return None
    from embcli.sources.models import model

    return model.with_model_files(model.read_shards(folder, index, options), folder, options)


def _index_listing(folder: Folder, name: str) -> str | None:
    """The index that lists this shard. Read alone, a shard misstates the model's size and tying."""
    if "-of-" not in name:
        return None
    from embcli.sources.models.shards import read_index

    whole, is_shard = re.subn(r"-\d+-of-\d+(?=\.(?:safetensors|bin)$)", "", name)
    index = f"{whole}.index.json"
    is_listed = is_shard and folder.has(index) and name in read_index(folder, index).values()
    return index if is_listed else None


def _is_model_weights(folder: Folder, name: str) -> bool:
    """Whether the file belongs with its folder's configuration and vocabulary.

    It does if it has one of transformers' names, or if it is one of the files of weights among
    which a transformers model's folder asks the user to choose.
    """
    if name.startswith(("model", "pytorch_model")) and re.fullmatch(_TRANSFORMERS_WEIGHTS, name):
        return True
    if not name.endswith((".safetensors", ".bin", ".pt", ".pth", ".ckpt")):
        return False
    if not folder.has(CONFIG):
        return False
    from embcli.sources.models import model

    return name in model.weights_in(folder, known=name) and has_model_config(folder)


def has_model_config(folder: Folder) -> bool:
    """Whether its config.json is a transformers model's. Another program's need not be JSON."""
    from embcli.sources.models.model_vocab import has_vocabulary

    data = folder.read_small(CONFIG)
    if data is None or (b'"model_type"' not in data and not has_vocabulary(folder)):
        return False
    return "model_type" in folder.read_settings(CONFIG)


def _as_model_weights(
    weights: Contents, folder: Folder, name: str, options: OpenOptions
) -> Contents:
    from embcli.sources.models import model
    from embcli.sources.models.model_vocab import has_vocabulary

    contents = model.with_model_files(weights, folder, options)
    is_doubtful = contents is not weights and not folder.has(CONFIG)
    if is_doubtful and options.vocab is None and has_vocabulary(folder):
        message = f"using the vocabulary in its folder; {option('vocab')} names another"
        note(message, folder.path_of(name))
    return contents
