"""Read a folder, or a file together with the files beside it.

Every scheme that has folders comes through here, so a source means the same on disk, on the hub and
in a store.
"""

import re
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import Listener, Notice, announce, listening, note, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats import registry
from embcli.sources.files import read_blob
from embcli.sources.folder_kinds import FOLDER_KINDS, read_first_matching
from embcli.sources.folders import Entry, Folder
from embcli.storage.blob import Blob

CONFIG = "config.json"
# The names under which transformers saves weights, whole or in shards, and variants such as fp16.
_TRANSFORMERS_WEIGHTS = (
    r"model(\.\w+)?(-\d+-of-\d+)?\.safetensors|pytorch_model(\.\w+)?(-\d+-of-\d+)?\.bin"
)
_SHEETS = ("tsv", "numbers", "projector")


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
    return _with_companions(contents, folder, name, options, as_vocabulary)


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


class _Withheld(Listener):
    """Holds back a companion's notices, which matter only if the companion is used."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []

    def hear(self, notice: Notice) -> None:
        self.notices.append(notice)


def _with_companions(
    contents: Contents, folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    """Some vocabulary files belong to the table beside them by convention. Using one is noted."""
    if not contents.tensors:
        return _with_tokenizer_files(contents, folder, name, options, as_vocabulary)
    for companion, format_name in _vocabulary_names(contents, PurePosixPath(name)):
        if folder.can_read(companion):
            return _with_vocabulary(contents, folder, companion, format_name, options)
    return contents


def _vocabulary_names(contents: Contents, path: PurePosixPath) -> list[tuple[str, str]]:
    """Each name that this file's vocabulary may have, with its format."""
    stems = (path.name, path.stem)
    if contents.format == "npy":
        kinds = (("txt", "token-list"), ("json", "vocab-json"))
        return [(f"{stem}.vocab.{suffix}", kind) for stem in stems for suffix, kind in kinds]
    if contents.format in _SHEETS:
        names = [f"{stem}.metadata.tsv" for stem in stems]
        if path.name.endswith("tensors.tsv"):
            names.append(path.name.removesuffix("tensors.tsv") + "metadata.tsv")
        return [(name, "projector-metadata") for name in names]
    if contents.format == "torch" and any("embed_tokens" in name for name in contents.tensors):
        return [("dict.txt", "fairseq")]
    return []


def _with_vocabulary(
    contents: Contents, folder: Folder, name: str, format_name: str, options: OpenOptions
) -> Contents:
    path = folder.path_of(name)

    def read_vocab(rows: int | None) -> Vocab:
        own = contents.read_vocab(rows)
        if len(own):
            return own
        reader = registry.by_name(format_name)
        reading = OpenOptions(encoding=options.encoding, no_cache=options.no_cache)
        with listening(withheld := _Withheld()):
            vocab = reader.read(folder.open(name), reading).read_vocab(rows)
        if rows is None:
            return vocab
        if len(vocab) == rows:
            for notice in withheld.notices:
                announce(notice)
            note(f"using the tokens in {path}; {option('vocab')} names another file")
            return vocab
        # Probably left by another table. Its tokens would label the wrong rows.
        sizes = f"{counted(len(vocab), 'token')} for {counted(rows, 'row')}"
        warn(f"not used, as it has {sizes}; pass it as {option('vocab')} to use it anyway", path)
        return own

    return replace(contents, read_vocab=cache(read_vocab))


def _with_tokenizer_files(
    contents: Contents, folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    """Read vocab.json or vocab.txt as a tokenizer, if the tokenizer's other file is beside it."""
    if name == "vocab.json" and contents.format == "vocab-json":
        other = "merges.txt"
    elif name == "vocab.txt" and as_vocabulary and not options.source_format:
        other = "tokenizer_config.json"
    else:
        return contents
    if options.encoding or not folder.can_read(other):
        return contents
    from embcli.sources.models.model_vocab import read_model_vocab

    def read_vocab(rows: int | None) -> Vocab:
        note(f"read as a tokenizer, with the {other} beside it", folder.path_of(name))
        return read_model_vocab(folder, folder.read_settings(CONFIG), options, rows, name)

    return replace(contents, read_vocab=cache(read_vocab))
