"""Every name that a user gives is opened here: a source, a corpus, metadata or an image.

A new scheme is one line in `SCHEMES`, and a module with

    locate(name: str, options: OpenOptions, as_vocabulary: bool) -> Place

The module is imported only when the scheme is used.
"""

from dataclasses import replace
from importlib import import_module
from typing import TypeAlias

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.urls import is_url, shown_name
from embcli.sources.archives import unpack
from embcli.sources.files import read_blob
from embcli.sources.folders import Entry, Folder
from embcli.sources.inline import is_layer, is_pasted, read_pasted
from embcli.storage.blob import Blob

# A folder, a name in a folder, a file that is in no folder, or a table that is in no file.
Place: TypeAlias = Folder | Entry | Blob | Contents

# How a name starts, and the module under embcli.sources that locates it.
SCHEMES = {
    "random:": "fresh",
    "sample:": "samples",
    "hf:": "hub.folder",
    "http://": "remote.web",
    "https://": "remote.web",
    "file:///": "local",
    "file://localhost/": "local",
}
_OTHER_URLS, _PATHS = "remote.store", "local"
# A source has weights to decode only if some tensor's name has one of these endings.
_QUANTISED_PARTS = ("scales", "weight_scale", "weight_scale_inv", "weight_packed")
_TABLE_PARTS = (".new_embedding", ".additional_embedding.weight", "mapping", "weights")


def has_scheme(name: str) -> bool:
    return name.startswith(tuple(SCHEMES)) or is_url(name) or is_layer(name)


def _locate(name: str, options: OpenOptions, as_vocabulary: bool = False) -> Place:
    if not name:
        raise EmbcliError("the source's name is empty", "Name a file, a folder or hf:ORG/NAME.")
    # A URL's scheme may be in any letter case.
    written, other = (name.lower(), _OTHER_URLS) if is_url(name) else (name, _PATHS)
    written = "random:" if is_layer(name) else written
    module = next((SCHEMES[start] for start in SCHEMES if written.startswith(start)), other)
    place: Place = import_module(f"embcli.sources.{module}").locate(name, options, as_vocabulary)
    return place


def open_file(name: str, options: OpenOptions, is_source: bool = False) -> Blob:
    """The bytes of any file, local or remote, and unpacked if it is compressed or archived.

    Such a file is read once, so what is fetched for it is not cached.
    """
    place = _locate(name, replace(options, no_cache=True))
    if isinstance(place, Entry) and place.name:
        place = place.open()
    if not isinstance(place, Blob):
        why = "" if isinstance(place, Contents) else ": it is a folder"
        raise EmbcliError(f"{shown_name(name)} is not a file{why}", "Name a file.")
    return unpack(place, options, is_source)


def folder_named(name: str, no_cache: bool) -> Folder | None:
    """The folder that a name stands for, or None. It never reads a pipe."""
    if not has_scheme(name):
        from embcli.sources.local import folder_at

        return folder_at(name)
    place = _locate(name, OpenOptions(no_cache=no_cache))
    if isinstance(place, Entry):
        return None if place.is_file() else place.as_folder()
    return place if isinstance(place, Folder) else None


def read_contents(name: str, options: OpenOptions, as_vocabulary: bool = False) -> Contents:
    """Everything that a source holds, with no table chosen yet."""
    if is_pasted(name):
        return read_pasted(name, options, as_vocabulary)
    contents = _read(_locate(name, options, as_vocabulary), options, as_vocabulary)
    if _may_be_one_part(contents):
        from embcli.sources.split.lone_part import refuse_if_alone

        refuse_if_alone(contents, name, options)
    return with_decoded_weights(contents)


def _read(place: Place, options: OpenOptions, as_vocabulary: bool) -> Contents:
    if isinstance(place, Contents):
        return place
    if isinstance(place, Blob):
        return read_blob(place, options, as_vocabulary)
    from embcli.sources.reading import read_entry, read_folder

    if isinstance(place, Entry):
        return read_entry(place, options, as_vocabulary)
    return read_folder(place, options, as_vocabulary)


def _may_be_one_part(contents: Contents) -> bool:
    """A quick test, so that other lookups do not import the readers of split checkpoints."""
    if contents.format == "torch":
        return "padded_vocab_size" in contents.config or "tok_embeddings.weight" in contents.tensors
    return contents.format == "safetensors" and "DCP_SHARDING_INFO" in contents.metadata


def with_decoded_weights(contents: Contents) -> Contents:
    """The same contents, with each weight that is stored in parts as one tensor."""
    if any(name.endswith(_QUANTISED_PARTS) for name in contents.tensors):
        from embcli.formats.quantised.tensors import DecodedTensors

        contents = replace(contents, tensors=DecodedTensors(contents.tensors, contents.config))
    if any(name.endswith(_TABLE_PARTS) for name in contents.tensors):
        from embcli.sources.models.composed import with_composed_tables

        contents = with_composed_tables(contents)
    return contents
