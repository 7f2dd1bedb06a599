"""A file on the hub. A commit never changes, so whatever is fetched from it can be kept."""

from collections.abc import Iterator
from typing import IO

from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.sources.hub import hub_cache
from embcli.sources.hub.client import HubDownload
from embcli.sources.remote.blobs import FIRST_BLOCK, RemoteFile, RemoteObject
from embcli.sources.remote.download import NoRangesError
from embcli.storage.blob import Blob


class HubFile(RemoteObject):
    cache_prefix = "hub"

    def __init__(self, url: str, name: str, no_cache: bool) -> None:
        self._url, self.name, self.cache_key = url, name, None if no_cache else url

    def download(self, start: int, stop: int | None) -> Iterator[bytes]:
        download = HubDownload(self._url, self.name, start, stop, self.size)
        for chunk in download:
            self.size = download.size
            yield chunk
        self.size = download.size

    def is_offline(self) -> bool:
        return hub_cache.is_offline()

    def open(self) -> Blob:
        """To be read by ranges, or downloaded whole where that cannot be done."""
        if self.holds("file"):
            return self.whole()
        file_name = self._url.rpartition("/")[2]
        why = "weights in a .bin file are not read row by row"
        if not file_name.endswith(".bin"):
            try:
                # The size is kept with the first block, so that the file opens offline.
                entry = self.keep("header", "", self._fetch_start)
                self.size = int.from_bytes(entry.read(0, 8), "little")
                return RemoteFile(self, self.size, entry.part(8, entry.size - 8))
            except NoRangesError as error:
                if file_name.endswith((".safetensors", ".gguf")):
                    raise
                why = f"the server {error.fault}"
        if not self.is_offline():
            note(f"downloading all of {file_name}: {why}", self.name)
        return self.whole()

    def _fetch_start(self, out: IO[bytes]) -> None:
        start = b"".join(self.download(0, FIRST_BLOCK))
        if self.size is None:
            raise EmbcliError(f"the server did not give the size of {self.name}", "Try again.")
        out.write(self.size.to_bytes(8, "little") + start)
