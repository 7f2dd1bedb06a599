"""A file, a folder or a pipe on this machine, named by a path, a `file:` URL or `-`."""

import os
from pathlib import Path

from embcli.core.options import OpenOptions
from embcli.core.urls import is_url
from embcli.sources.files import STDIN, open_path, open_stdin
from embcli.sources.folders import Entry, Folder, LocalFolder
from embcli.storage.blob import Blob


def locate(name: str, options: OpenOptions, as_vocabulary: bool) -> Folder | Entry | Blob:
    if name == STDIN:
        return open_stdin()
    if is_url(name):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        name = url2pathname(urlsplit(name).path)
    if folder := folder_at(name):
        return folder
    file = open_path(name)
    if file.path is None:  # a pipe, which is in no folder
        return file
    folder = LocalFolder(file.path.parent)
    return Entry(folder, file.path.name, folder.adopt(file, file.path.name))


def folder_at(path: str) -> Folder | None:
    # Not Path.is_dir, which raises for a name that is too long.
    return LocalFolder(Path(path)) if path != STDIN and os.path.isdir(path) else None  # noqa: PTH112
