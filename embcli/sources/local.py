"""A file or a model folder on this machine."""

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.sources.files import open_blob, read_blob


def read_file(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    return read_blob(open_blob(source), options, as_vocabulary)


def read_folder(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    raise EmbcliError(f"{source} is a folder", "Name a file.")
