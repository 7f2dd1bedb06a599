"""A file or a model folder on this machine."""

from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.options import OpenOptions
from embcli.sources.files import open_blob, read_blob


def read_file(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    return read_blob(open_blob(source), options, as_vocabulary)


def read_folder(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    from embcli.sources.folders import LocalFolder
    from embcli.sources.model import read_model

    return read_model(LocalFolder(Path(source)), options, as_vocabulary)
