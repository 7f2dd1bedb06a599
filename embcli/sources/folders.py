"""The files of one model, on this machine or on the hub."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.detect import refuse_impostor
from embcli.formats.text.decoding import parse_json
from embcli.sources.files import open_blob
from embcli.storage.blob import Blob


class UnavailableError(EmbcliError):
    """A file of the model is not here: a shard that was not copied, or anything while offline."""


def stays_inside(name: str) -> bool:
    """Whether a relative name from a file or a server points into its folder, on any system."""
    parts = name.split("/")
    odd = not name.isprintable() or any(character in name for character in "\\:")
    return not odd and all(part.strip(". ") for part in parts)


class Folder(ABC):
    name: str  # for messages

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """The files at the top of the folder."""

    @abstractmethod
    def open(self, name: str) -> Blob:
        """A file that is read at a few places only."""

    def open_whole(self, name: str) -> Blob:
        """A file that is about to be read from end to end."""
        return self.open(name)

    def has(self, name: str) -> bool:
        return name in self.names

    def is_at_hand(self, name: str) -> bool:
        """Whether the file can be read without the network."""
        return self.has(name)

    def can_read(self, name: str) -> bool:
        """For a file that a model can do without."""
        return self.has(name)

    def read_small(self, name: str) -> bytes | None:
        """The bytes of a file of settings, or None if there is no such file."""
        if not stays_inside(name) or not self.can_read(name):
            return None
        file = self.open_whole(name)
        limits.JSON_BYTES.check(file.size, file.name)
        refuse_impostor(file.name, file.head(1024))
        return file.read(0, file.size)

    def read_settings(self, name: str) -> dict[str, Any]:
        """A JSON object, which is empty if there is no such file."""
        data = self.read_small(name)
        settings = {} if data is None else parse_json(data, self.path_of(name))
        if not isinstance(settings, dict):
            raise EmbcliError(f"{self.path_of(name)} is not a JSON object", "Get the file again.")
        return settings

    def path_of(self, name: str) -> str:
        return f"{self.name.rstrip('/')}/{name}"

    def for_transformers(self) -> tuple[str, str | None]:
        """The name and the revision that make `from_pretrained` read these same files."""
        return self.name, None


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    @cached_property
    def names(self) -> Collection[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self.path) if self.has(entry.name))
        except OSError as error:
            raise EmbcliError(
                f"cannot read {self.name}: {error.strerror}", "Check its permissions."
            ) from error

    def has(self, name: str) -> bool:
        # Not Path.is_file, which raises for a name that is too long. Both follow links.
        return os.path.isfile(self.path / name)  # noqa: PTH113

    def open(self, name: str) -> Blob:
        return open_blob(self.path_of(name))

    def path_of(self, name: str) -> str:
        return str(self.path / name)
