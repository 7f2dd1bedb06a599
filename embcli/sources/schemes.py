"""Names that are not paths. A new scheme is one line here.

A scheme's reader is `read(name: str, options: OpenOptions, as_vocabulary: bool) -> Contents`.
Its module is imported only when the scheme is used.
"""

from importlib import import_module

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.urls import is_url
from embcli.sources.inline import is_pasted, read_pasted

# How a name starts, and its reader as "module.function" under embcli.sources.
SCHEMES = {
    "random:": "fresh.read_random",
    "sample:": "files.read_lone_file",
    "hf:": "hub.folder.read_hub_model",
}
_URL, _LOCAL = "remote.urls.read_url", "local.read_path"


def has_scheme(name: str) -> bool:
    return name.startswith(tuple(SCHEMES)) or is_url(name)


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
    return contents
