"""An opened source: its files, its configuration, its vocabulary and its tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embcli.core.contents import Contents, StoredTensor
from embcli.core.frozen import frozen_by_identity
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.sources import tables
from embcli.sources.files import STDIN
from embcli.sources.inline import PASTED_WEIGHTS, is_pasted
from embcli.sources.schemes import read_contents
from embcli.storage.open_files import OpenFiles

if TYPE_CHECKING:
    from embcli.sources.folders import Folder


@frozen_by_identity
class Source:
    """Made by `open_source`. Opening reads headers only. Values are read when a table is used."""

    name: str
    contents: Contents
    options: OpenOptions = field(default_factory=OpenOptions)
    open_files: OpenFiles = field(default_factory=OpenFiles)
    # What a relative name was relative to. None for an object in memory.
    working_folder: Path | None = None
    # What opens it again. Unlike `name`, it may hold a URL's credentials, so it is never shown.
    name_as_given: str = ""

    @classmethod
    def open(cls, name: str, options: OpenOptions) -> Source:
        open_files = OpenFiles()
        with open_files.collecting():
            contents = read_contents(name, options)
        if name == STDIN or is_pasted(name):
            shown = "standard input" if name == STDIN else PASTED_WEIGHTS
            return cls(shown, contents, options, open_files)
        return cls(shown_name(name), contents, options, open_files, _working_folder(), name)

    @property
    def format(self) -> str:
        return self.contents.format

    @property
    def folder(self) -> Folder | None:
        """The model's folder, on this machine or elsewhere. None for a file that stands alone."""
        return self.contents.folder

    @property
    def files(self) -> tuple[str, ...]:
        """The files of its folder, or else its one file and any that were read along with it."""
        in_folder = map(self.folder.path_of, self.folder.names) if self.folder else ()
        return tuple(in_folder) or (*map(str, self.open_files.inputs), *self.open_files.remote)

    @property
    def config(self) -> Mapping[str, Any]:
        """A model's config.json, or the format's equivalent. Empty if there is none."""
        return self.contents.config

    @property
    def tensors(self) -> Mapping[str, StoredTensor]:
        """Every tensor by name, with its shape, type and location."""
        return self.contents.tensors

    @property
    def tables(self) -> dict[str, str]:
        """The name of each tensor that is a table, with its role, such as "token" or "head"."""
        from embcli.sources.models.inventory import table_roles

        with self.open_files.collecting():
            return table_roles(self.contents)

    @property
    def vocab(self) -> Vocab:
        from embcli.sources.models.choose import NoChoiceError

        try:
            return self.table("token" if self.tensors else None).vocab
        except NoChoiceError:
            return self.contents.read_vocab(None)

    def table(self, tensor: str | None = None, *, seed_is_used: bool = False) -> Table:
        """The token table, or the table with that role or name.

        `seed_is_used` says that the caller is random too, so a stored table may be given a seed.
        """
        options = self.options if tensor is None else replace(self.options, tensor=tensor)
        with self.open_files.collecting():
            table = tables.make_table(self.name, self.contents, options, seed_is_used)
        return replace(table, source=self).as_opened(options)

    def pickled(self, table: Table) -> tuple[Any, ...]:
        """How pickle is to rebuild one of its tables."""
        from embcli.sources.pickling import recipe_for

        return recipe_for(table)

    def close(self) -> None:
        """Close its files, which its tables read from."""
        self.open_files.close()

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Source {self.name}: {self.format}>"


def _working_folder() -> Path | None:
    try:
        return Path.cwd()
    except OSError:  # It has been deleted.
        return None
