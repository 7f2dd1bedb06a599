"""`s3://` and the other stores that fsspec knows, with each store's usual credentials.

No message here quotes a library's error, since it may hold a credential.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from embcli.core.errors import EmbcliError, require_extra
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name
from embcli.sources.folders import DeniedError, Entry, Folder, stays_inside
from embcli.sources.models.model import USUAL_FILES
from embcli.sources.remote.blobs import FIRST_BLOCK, RemoteFile, RemoteObject
from embcli.sources.remote.folder import RemoteFolder
from embcli.storage import open_files
from embcli.storage.blob import Blob, MemoryBlob, changed_error

_S3 = ("s3", "s3a")
_MOST_BYTES_A_REQUEST = 16 << 20
# What stores call an object's version, the most exact first.
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified")
_S3_CREDENTIALS = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def locate(url: str, options: OpenOptions, as_vocabulary: bool) -> Entry:
    store, name = _Store(url, options.no_cache), shown_name(url)
    named = StoreFolder(store, store.path.rstrip("/"), name.rstrip("/"))
    above = None if name.endswith("/") else named.parent()
    return Entry(above, named.own_name) if above else Entry(named, "")


class _Store:
    """A connection to one store. Nothing in it is shared with another source."""

    def __init__(self, url: str, no_cache: bool) -> None:
        self.url, self.no_cache, self._scheme = url, no_cache, url.partition("://")[0].lower()
        self._is_anonymous = False
        if self._scheme in _S3:
            require_extra("s3fs", "s3", "reading from S3")
            if shown_name(url) != url.partition("?")[0]:
                raise EmbcliError(
                    f"{shown_name(url)} was given with a login, which S3 does not take",
                    f"Leave it out, and {_S3_CREDENTIALS}.",
                )
        self._fsspec = require_extra("fsspec", "s3", f"reading {self._scheme}://")
        self._connect()

    def _connect(self) -> None:
        settings = {"anon": True} if self._is_anonymous else {}
        name = shown_name(self.url)
        if "::" in self.url or self._scheme not in self._fsspec.available_protocols():
            raise EmbcliError(
                f"{name} is not a URL that embcli can read",
                "Use https://, http://, s3:// or another store that fsspec knows.",
            )
        try:
            self._fsspec.get_filesystem_class(self._scheme)
        except ImportError as advice:
            raise EmbcliError(
                f"{name} needs a package that is not installed", str(advice)
            ) from None
        with self._explaining(name):
            self._system, self.path = self._fsspec.url_to_fs(
                self._scheme + self.url[len(self._scheme) :],
                skip_instance_cache=True,
                use_listings_cache=False,
                **settings,
            )
        self._process = os.getpid()

    def call(self, method: str, path: str, name: str, **arguments: Any) -> Any:
        """Raises FileNotFoundError, or an EmbcliError about `name`."""
        if self._process != os.getpid():
            self._connect()  # A forked worker cannot use its parent's connection.
        with self._explaining(name):
            try:
                return getattr(self._system, method)(path, **arguments)
            except Exception as error:
                if type(error).__name__ != "NoCredentialsError" or self._is_anonymous:
                    raise
        # A public bucket needs no credentials.
        self._is_anonymous = True
        self._connect()
        return self.call(method, path, name, **arguments)

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        is_s3 = self._scheme in _S3
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError from None
        except PermissionError:
            why = ", and no credentials were found" if self._is_anonymous else ""
            how = f": {_S3_CREDENTIALS}" if is_s3 else ""
            raise DeniedError(
                f"access to {name} was denied{why}", f"Check the name, and your credentials{how}."
            ) from None
        except Exception as error:  # noqa: BLE001 - each store raises its own kinds
            settings = "AWS_PROFILE and AWS_ENDPOINT_URL" if is_s3 else "the store's settings"
            raise EmbcliError(
                f"cannot read {name} ({type(error).__name__})",
                f"Check the name, the network, {settings}, and try again.",
            ) from None


class _StoreObject(RemoteObject):
    size: int

    def __init__(self, store: _Store, path: str, name: str, details: dict[str, Any]) -> None:
        self._store, self._path, self.name = store, path, name
        self.size, self._version = details["size"], _version(details)
        if self._version and not store.no_cache:
            self.cache_key = f"{name} {path} {self._version} {self.size}"
        open_files.add_remote(name, self._version)

    def download(self, start: int, stop: int | None) -> Iterator[bytes]:
        stop = self.size if stop is None else min(stop, self.size)
        for first in range(start, stop, _MOST_BYTES_A_REQUEST):
            end = min(first + _MOST_BYTES_A_REQUEST, stop)
            try:
                data = self._store.call("cat_file", self._path, self.name, start=first, end=end)
            except (FileNotFoundError, EmbcliError):
                self._require_unchanged()
                raise
            # fsspec does not say which version the bytes came from, so ask once they are here.
            self._require_unchanged()
            if len(data) != end - first:
                raise changed_error(self.name)
            yield data

    def _require_unchanged(self) -> None:
        with suppress(FileNotFoundError):
            details = self._store.call("info", self._path, self.name)
            if (details["size"], _version(details)) == (self.size, self._version):
                return
        raise changed_error(self.name) from None


def _version(details: dict[str, Any]) -> str | None:
    return next((str(details[field]) for field in _VERSION_FIELDS if details.get(field)), None)


class StoreFolder(RemoteFolder):
    def __init__(self, store: _Store, path: str, name: str) -> None:
        super().__init__(name)
        self._store, self._path = store, path
        self._details: dict[str, dict[str, Any] | None] = {}

    @property
    def has_listing(self) -> bool:
        return self._listing is not None

    @cached_property
    def _listing(self) -> dict[str, str] | None:
        """Whether each name is a "file" or a "directory". None if listing is not allowed."""
        try:
            entries = self._store.call("ls", self._path, self.name, detail=True)
        except FileNotFoundError:
            return {}
        except DeniedError:
            return None
        kinds = {entry["name"].rstrip("/"): entry["type"] for entry in entries}
        kinds.pop(self._path, None)
        names = {path.rpartition("/")[2]: kind for path, kind in kinds.items()}
        return {name: names[name] for name in sorted(names) if stays_inside(name)}

    @cached_property
    def names(self) -> Collection[str]:
        if self._listing is not None:
            return [name for name, kind in self._listing.items() if kind != "directory"]
        return sorted(filter(self.has, USUAL_FILES))

    @property
    def subfolder_names(self) -> Collection[str]:
        return [name for name, kind in (self._listing or {}).items() if kind == "directory"]

    @property
    def own_name(self) -> str:
        return self._path.rpartition("/")[2]

    def subfolder(self, name: str) -> Folder:
        return StoreFolder(self._store, f"{self._path}/{name}", self.path_of(name))

    def parent(self) -> "StoreFolder | None":
        if "/" not in self.name.partition("://")[2]:
            return None
        above = (text.rpartition("/")[0] for text in (self._path, self.name))
        return StoreFolder(self._store, *above)

    def _ask_for(self, name: str) -> bool:
        # A listing can be very long, so it is used only if something else has fetched it.
        listing = vars(self).get("_listing")
        if listing is not None and "/" not in name and stays_inside(name):
            return bool(listing.get(name, "directory") != "directory")
        return self._details_of(name) is not None

    def _details_of(self, name: str) -> dict[str, Any] | None:
        if name not in self._details:
            try:
                details = self._store.call("info", f"{self._path}/{name}", self.path_of(name))
            except FileNotFoundError:
                details = None
            self._details[name] = details if details and details["type"] != "directory" else None
        return self._details[name]

    def _open(self, name: str) -> Blob:
        details, shown = self._details_of(name), self.path_of(name)
        if details is None:
            raise EmbcliError(f"{shown}: no such file or folder", "Check the URL.")
        remote = _StoreObject(self._store, f"{self._path}/{name}", shown, details)
        if remote.size <= FIRST_BLOCK:
            return MemoryBlob(b"".join(remote.download(0, None)), shown)
        return RemoteFile(remote, remote.size, remote.span("header", 0, FIRST_BLOCK))
