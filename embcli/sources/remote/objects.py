"""One version of a remote file: how its bytes are fetched, and the cache entries that keep them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import IO

from embcli.core.limits import Limit
from embcli.core.notices import progress
from embcli.storage.blob import Blob
from embcli.storage.cache import Build, cached, entry_path


class RemoteObject(ABC):
    name: str  # for messages: it holds no credential
    size: int | None = None  # where it is known yet
    # Differs for every file and version, and is only ever stored as a hash. None: cache nothing.
    cache_key: str | None = None
    cache_prefix = "remote"  # of its entries' kinds, as `embcli cache` lists them

    @abstractmethod
    def download(self, start: int, stop: int | None) -> Iterable[bytes]:
        """Raises an error if the file is no longer this version."""

    def is_offline(self) -> bool:
        return False

    def holds(self, kind: str, part: object = "") -> bool:
        """Whether the cache has that entry."""
        path = entry_path(f"{self.cache_prefix}-{kind}", f"{self.cache_key} {part}")
        try:
            return self.cache_key is not None and path.exists()
        except OSError:
            return False

    def keep(self, kind: str, part: object, build: Build) -> Blob:
        depends_on = self.cache_key and f"{self.cache_key} {part}"
        return cached(f"{self.cache_prefix}-{kind}", self.name, depends_on, build)

    def span(self, kind: str, start: int, stop: int) -> Blob:
        """Some of its bytes, through the cache."""
        return self.keep(kind, (start, stop), lambda out: self._copy(start, stop, out))

    def whole(self, limit: Limit | None = None) -> Blob:
        return self.keep("file", "", lambda out: self._copy(0, None, out, limit))

    def _copy(
        self, start: int, stop: int | None, out: IO[bytes], limit: Limit | None = None
    ) -> None:
        chunks = iter(self.download(start, stop))
        out.write(next(chunks, b""))  # the first answer may give the size
        total = self.size if stop is None else stop - start
        with progress(f"fetching {self.name}", total, "B") as advance:
            advance(out.tell())
            for chunk in chunks:
                advance(out.write(chunk))
                if limit:
                    limit.check(total or out.tell(), self.name)
