"""A folder of files, whether it is on this machine, on the hub or in a store."""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.detect import refuse_impostor
from embcli.sources.files import open_path
from embcli.storage.blob import Blob


class UnavailableError(EmbcliError):
    """A file of the model is not here: a shard that was not copied, or anything while offline."""


class DeniedError(EmbcliError):
    """A server will not give out a file. That does not mean that there is no such file."""


def stays_inside(name: str) -> bool:
    """Whether a relative name from a file or a server points into its folder, on any system."""
    parts = name.split("/")
    odd = not name.isprintable() or any(character in name for character in "\\:")
    return not odd and all(part.strip(". ") for part in parts)


class Folder(ABC):
    """A file's name may reach into subfolders, as in `vocab/vectors`."""

    name: str  # for messages
    revision: str | None = None  # the commit, for a folder on the hub

    @property
    def has_listing(self) -> bool:
        """False where `names` may be incomplete, and `has` costs a request for each name."""
        return True

    @property
    def doubts(self) -> Collection[str]:
        """Why a file that seemed absent may exist. Empty if every absence so far was certain."""
        return ()

    def require_certainty(self, work: str) -> None:
        """Call this after reading, before a verdict or an output that needs every file."""
        for doubt in self.doubts:
            raise EmbcliError(
                f"could not {work} {self.name}: {doubt}",
                "Download the model's folder, and name the copy.",
            )

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """The files at the top of the folder.

        Some servers give no listing, and there this holds only the usual names of a model's
        files. To look for one name, use `has`, which works everywhere.
        """

    @property
    @abstractmethod
    def subfolder_names(self) -> Collection[str]: ...

    @property
    @abstractmethod
    def own_name(self) -> str:
        """The last part of the folder's path."""

    @abstractmethod
    def subfolder(self, name: str) -> "Folder":
        """A folder inside this one. If it does not exist, it has no files."""

    @abstractmethod
    def parent(self) -> "Folder | None": ...

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether there is a file of that name. A failure to find out is an error."""

    @abstractmethod
    def _open(self, name: str) -> Blob: ...

    def open(self, name: str) -> Blob:
        """Open a file of which only some parts will be read."""
        return self.adopt(self._open(name), name)

    def open_whole(self, name: str) -> Blob:
        """Open a small file that will be read from end to end."""
        return self.open(name)

    def adopt(self, file: Blob, name: str) -> Blob:
        """Record that an open file is `name` in this folder, so that it can open its siblings."""
        inside, slash, file.file_name = name.rpartition("/")
        file.open_sibling = partial(self._open_if_present, inside + slash)
        return file

    def _open_if_present(self, prefix: str, name: str) -> Blob | None:
        if not stays_inside(name):
            from embcli.core.escapes import quoted

            raise EmbcliError(
                f"a file in {self.name} refers to {quoted(name, 200)}, outside its folder",
                "embcli reads only the folder it was given. Put the files together.",
            )
        return self.open(prefix + name) if self.has(prefix + name) else None

    @property
    def is_offline(self) -> bool:
        """Whether the server may not be asked, so that a file can exist and yet seem absent."""
        return False

    def is_available_offline(self, name: str) -> bool:
        """Whether the file can be read without the network."""
        return self.has(name)

    def can_read(self, name: str) -> bool:
        """Like `has`, for an optional file: offline, one that is not cached joins `doubts`."""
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
        from embcli.formats.text.json_text import parse_json

        data = self.read_small(name)
        settings = {} if data is None else parse_json(data, self.path_of(name))
        if not isinstance(settings, dict):
            raise EmbcliError(f"{self.path_of(name)} is not a JSON object", "Get the file again.")
        return settings

    def path_of(self, name: str) -> str:
        """The file's name as a user would write it."""
        return f"{self.name.rstrip('/')}/{name}"

    def for_transformers(self) -> tuple[str, str | None]:
        """The name and the revision that make `from_pretrained` read these same files."""
        from embcli.sources.remote.local_copy import temporary_copy

        return temporary_copy(self), None


class Entry(NamedTuple):
    """A name in a folder. On a server, only a request tells whether it is a file or a subfolder."""

    folder: Folder
    name: str  # "" for the folder itself
    file: Blob | None = None  # if it is open already

    def is_file(self) -> bool:
        try:
            return self.file is not None or (bool(self.name) and self.folder.has(self.name))
        except DeniedError:
            return False  # Servers answer so for a folder. If it is none, `open` gives the reason.

    def open(self) -> Blob:
        return self.file or self.folder.open(self.name)

    def as_folder(self) -> Folder:
        return self.folder.subfolder(self.name) if self.name else self.folder


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, _as_source(path)

    @cached_property
    def names(self) -> Collection[str]:
        return [name for name in self._entries if self.has(name)]

    @cached_property
    def subfolder_names(self) -> Collection[str]:
        return [name for name in self._entries if os.path.isdir(self.path / name)]  # noqa: PTH112

    @cached_property
    def _entries(self) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise EmbcliError(
                f"cannot read {self.name}: {error.strerror}", "Check its permissions."
            ) from error

    @property
    def own_name(self) -> str:
        return Path(os.path.abspath(self.path)).name  # noqa: PTH100 - links are not followed

    def subfolder(self, name: str) -> "LocalFolder":
        return LocalFolder(self.path / name)

    def parent(self) -> "LocalFolder":
        return LocalFolder(Path(os.path.normpath(self.path / "..")))

    def has(self, name: str) -> bool:
        path = self.path / name
        try:
            return stat.S_ISREG(path.stat().st_mode)
        except ValueError:  # The name holds a character that no file's name has.
            return False
        except OSError as error:
            # A broken link counts as a file, so that whatever needs it fails and says why.
            if os.path.islink(path):  # noqa: PTH114 - never raises
                return True
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL):
                return False
            raise EmbcliError(
                f"cannot read {self.path_of(name)}: {error.strerror}", "Check its permissions."
            ) from error

    def _open(self, name: str) -> Blob:
        return open_path(self.path_of(name))

    def path_of(self, name: str) -> str:
        return _as_source(self.path / name)

    def for_transformers(self) -> tuple[str, str | None]:
        return self.name, None


def _as_source(path: Path) -> str:
    """A path that cannot be taken for `hf:ORG/NAME` or another scheme when it is opened."""
    text = str(path)
    return f"./{text}" if text.find(":") > 1 and ":" in path.parts[0] else text
