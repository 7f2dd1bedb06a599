"""A file or a folder on this machine."""

import os
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.options import OpenOptions
from embcli.sources.files import STDIN, open_blob, read_blob
from embcli.sources.folders import LocalFolder
from embcli.sources.reading import read_file, read_folder


def read_path(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    path = Path(source)
    # Not Path.is_dir, which raises for a name that is too long.
    if source != STDIN and os.path.isdir(source):  # noqa: PTH112
        return read_folder(LocalFolder(path), options, as_vocabulary)
    file = open_blob(source)
    if file.path is None:  # a pipe, which is in no folder
        return read_blob(file, options, as_vocabulary)
    folder = LocalFolder(path.parent)
    return read_file(folder, path.name, options, as_vocabulary, folder.adopt(file, path.name))
