"""`hf:ORG/NAME[/PATH][@REVISION]`: a folder or a file on the hub, from the local caches first."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.sources.folders import Entry, Folder
from embcli.sources.hub import hub_cache
from embcli.sources.hub.repository import Address, Repository
from embcli.storage.blob import Blob, FileBlob

if TYPE_CHECKING:
    from embcli.sources.hub.client import HubFile


def locate(name: str, options: OpenOptions, as_vocabulary: bool) -> Folder | Entry:
    address = Address.parse(name)
    repository = Repository(address, options.no_cache, as_vocabulary)
    if address.path and repository.has(address.path):
        inside, _, file_name = address.path.rpartition("/")
        return Entry(HubFolder(repository, inside), file_name)
    folder = HubFolder(repository, address.path)
    if address.path and not (folder.names or folder.subfolder_names):
        raise EmbcliError(
            f"{name}: the model has no such file or folder", "Check the name on its page."
        )
    return folder


class HubFolder(Folder):
    def __init__(self, repository: Repository, path: str) -> None:
        self._repository, self._path, self._prefix = repository, path, f"{path}/" if path else ""
        self._snapshot = repository.snapshot.subfolder(path)
        self.name, self.revision = str(repository.address._replace(path=path)), repository.commit

    @property
    def names(self) -> Collection[str]:
        return sorted(name for name in self._paths_inside() if "/" not in name)

    @property
    def subfolder_names(self) -> Collection[str]:
        return sorted({name.partition("/")[0] for name in self._paths_inside() if "/" in name})

    def _paths_inside(self) -> list[str]:
        paths, prefix = self._repository.paths, self._prefix
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    @property
    def own_name(self) -> str:
        return self._path.rpartition("/")[2]

    def subfolder(self, name: str) -> Folder:
        return HubFolder(self._repository, self._prefix + name)

    def parent(self) -> Folder | None:
        return HubFolder(self._repository, self._path.rpartition("/")[0]) if self._path else None

    def has(self, name: str) -> bool:
        return self._repository.has(self._prefix + name)

    @property
    def has_listing(self) -> bool:
        return self._repository.complete_listing()

    @property
    def doubts(self) -> Collection[str]:
        return self._repository.doubts

    @property
    def is_offline(self) -> bool:
        return hub_cache.is_offline()

    def is_available_offline(self, name: str) -> bool:
        if self._snapshot.has(name):
            return True
        return self.has(name) and any(map(self._remote(name).holds, ("file", "header")))

    def can_read(self, name: str) -> bool:
        if not self.has(name):
            return False
        if hub_cache.is_offline() and not self.is_available_offline(name):
            why = "is not cached, and HF_HUB_OFFLINE is set"
            warn(f"going on without {name}: it {why}", self.name)
            self._repository.doubts.append(f"{name} {why}")
            return False
        return True

    def _open(self, name: str) -> Blob:
        return self._cached_copy(name) or self._remote(name).open()

    def open_whole(self, name: str) -> Blob:
        file = self._cached_copy(name) or self._remote(name).whole(limits.JSON_BYTES)
        return self.adopt(file, name)

    def _cached_copy(self, name: str) -> Blob | None:
        if self._snapshot.has(name):
            # If the cached copy cannot be read, the caller fetches the hub's own.
            with suppress(OSError):
                return FileBlob.open(self._snapshot.path / name, self.path_of(name))
        return None

    def path_of(self, name: str) -> str:
        return str(self._repository.address._replace(path=self._prefix + name))

    def for_transformers(self) -> tuple[str, str | None]:
        if not self._path:
            return self._repository.address.repository, self._repository.commit
        # A name and a revision cannot select a subfolder, so transformers gets a local copy.
        from embcli.sources.hub.client import download_files
        from embcli.sources.remote.local_copy import files_to_load

        wanted = files_to_load(self)
        paths = [self._prefix + name for name in wanted if not self._snapshot.has(name)]
        download_files(self._repository.address.repository, self._repository.commit, paths)
        return self._snapshot.for_transformers()

    def _remote(self, name: str) -> "HubFile":
        from embcli.sources.hub.client import HubFile, file_url

        repository = self._repository
        url = file_url(repository.address.repository, repository.commit, self._prefix + name)
        return HubFile(url, self.path_of(name), repository.no_cache)
