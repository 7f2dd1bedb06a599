"""Names that are not paths. A new scheme is one line here.

A scheme's reader is `read(name: str, options: OpenOptions, as_vocabulary: bool) -> Contents`.
Its module is imported only when the scheme is used.
"""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.urls import is_url
from embcli.sources.archives import unpack
from embcli.sources.files import open_blob
from embcli.sources.inline import is_pasted, read_pasted
from embcli.storage.blob import Blob

if TYPE_CHECKING:
    from embcli.sources.folders import Folder

# How a name starts, and its reader as "module.function" under embcli.sources.
SCHEMES = {
    "random:": "fresh.read_random",
    "sample:": "files.read_lone_file",
    "hf:": "hub.folder.read_hub_model",
}
_URL, _LOCAL = "remote.urls.read_url", "local.read_path"
# A source has weights to decode only if some tensor's name has one of these endings.
_QUANTISED_PARTS = ("scales", "weight_scale", "weight_scale_inv", "weight_packed")


def has_scheme(name: str) -> bool:
    return name.startswith(tuple(SCHEMES)) or is_url(name)


def folder_named(name: str, no_cache: bool) -> "Folder | None":
    """The folder that a name stands for. None for a file, or where there is no listing."""
    if name.startswith("hf:"):
        from embcli.sources.hub.folder import hub_folder

        return hub_folder(name, no_cache)
    if is_url(name):
        from embcli.sources.remote.urls import folder_at

        return folder_at(name, no_cache)
    from embcli.sources.folders import LocalFolder

    # Not Path.is_dir, which raises for a name that is too long.
    is_folder = not has_scheme(name) and os.path.isdir(name)  # noqa: PTH112
    return LocalFolder(Path(name)) if is_folder else None


def open_file(name: str, options: OpenOptions) -> Blob:
    """The bytes of any file, local or remote, and unpacked if it is compressed or archived."""
    return unpack(open_blob(name), options)


def read_contents(name: str, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    """Everything that a source holds, with no table chosen yet."""
    if not name:
        raise EmbcliError("the source's name is empty", "Name a file, a folder or hf:ORG/NAME.")
    if is_pasted(name):
        return read_pasted(name, options, as_vocabulary)
    other = _URL if is_url(name) else _LOCAL
    reader = next((reader for start, reader in SCHEMES.items() if name.startswith(start)), other)
    module, function = reader.rsplit(".", 1)
    read = getattr(import_module(f"embcli.sources.{module}"), function)
    contents: Contents = read(name, options, as_vocabulary)
    if _may_be_one_part(contents):
        from embcli.sources.split.lone_part import refuse_if_alone

        refuse_if_alone(contents, name, options)
    return with_decoded_weights(contents)


def _may_be_one_part(contents: Contents) -> bool:
    """A quick test, so that other lookups do not import the readers of split checkpoints."""
    if contents.format == "torch":
        return "padded_vocab_size" in contents.config or "tok_embeddings.weight" in contents.tensors
    return contents.format == "safetensors" and "DCP_SHARDING_INFO" in contents.metadata


def with_decoded_weights(contents: Contents) -> Contents:
    """The same contents, with each quantised weight as one tensor of the values the model uses."""
    if not any(name.endswith(_QUANTISED_PARTS) for name in contents.tensors):
        return contents
    from embcli.formats.quantised.tensors import DecodedTensors

    return replace(contents, tensors=DecodedTensors(contents.tensors, contents.config))
