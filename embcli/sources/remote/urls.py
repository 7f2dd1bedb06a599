"""A source that the user wrote as a URL."""

from urllib.parse import urlsplit

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.sources.folder_kinds import FOLDER_KINDS
from embcli.sources.folders import Folder
from embcli.sources.reading import read_file, read_folder
from embcli.sources.schemes import folder_named
from embcli.storage.blob import Blob

_WEB = ("http://", "https://")


def read_url(url: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    if path := _local_path(url):
        from embcli.sources.local import read_path

        return read_path(path, options, as_vocabulary)
    folder, name = _locate(url, options.no_cache)
    if name and folder.has(name):
        return read_file(folder, name, options, as_vocabulary)
    inner = folder.subfolder(name) if name else folder
    if inner.names or inner.subfolder_names or any(kind.marks(inner) for kind in FOLDER_KINDS):
        return read_folder(inner, options, as_vocabulary)
    if not name:
        raise EmbcliError(
            f"found no model's files at {folder.name}/",
            "Check the URL and your credentials, or name a file.",
        )
    # Opening it as a file gives the reason: it is missing, private or a web page.
    return read_file(folder, name, options, as_vocabulary, folder.open(name))


def open_url(url: str) -> Blob:
    """A file that a command reads once, such as a corpus or an image. Nothing is cached."""
    if path := _local_path(url):
        from embcli.sources.files import open_blob

        return open_blob(path)
    folder, name = _locate(url, no_cache=True)
    if not name:
        raise EmbcliError(f"{folder.name}/ is a folder", "Name a file.")
    return folder.open(name)


def folder_at(url: str, no_cache: bool) -> Folder | None:
    """None for a file, and for any name on a web server, which gives no listing."""
    if path := _local_path(url):
        return folder_named(path, no_cache)
    if url.lower().startswith(_WEB):
        return None
    folder, name = _locate(url, no_cache)
    if not name:
        return folder
    return None if folder.has(name) else folder.subfolder(name)


def _local_path(url: str) -> str | None:
    if not url.startswith(("file:///", "file://localhost/")):
        return None
    from urllib.request import url2pathname

    return url2pathname(urlsplit(url).path)


def _locate(url: str, no_cache: bool) -> tuple[Folder, str]:
    if url.lower().startswith(_WEB):
        from embcli.sources.remote.web import WebFolder

        return WebFolder.holding(url, no_cache)
    from embcli.sources.remote.store import StoreFolder

    return StoreFolder.holding(url, no_cache)
