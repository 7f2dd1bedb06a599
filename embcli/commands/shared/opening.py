"""Open whatever a library function is given as its source."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from embcli.commands.shared.calls import command, pick
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.sources.files import STDIN_NAMES
from embcli.sources.inline import is_pasted
from embcli.sources.schemes import has_scheme
from embcli.sources.source import Source
from embcli.storage.open_files import OpenFiles

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

SourceLike: TypeAlias = (
    "str | os.PathLike[str] | Source | Table | np.ndarray[Any, Any] | torch.Tensor | "
    "torch.nn.Module"
)
_FOR_READING_FILES = ("source_format", "member", "base", "allow_partial", "spaces_in_tokens")


@command(OpenOptions, uses_metadata=True)
def open_source(source: SourceLike, **options: "Unpack[SourceKeywords]") -> Source:
    """Open a file, a model or an object in memory, to see its files, configuration and tables.

    The keywords are those of `open_table`, and apply to each table that is taken from the source.
    """
    return source_of(source, options)


@command(OpenOptions, uses_metadata=True)
def open_table(source: SourceLike, **options: "Unpack[SourceKeywords]") -> Table:
    """Open the token table of a source, or the table that `tensor=` names.

    Each keyword is the command-line option of the same name. `padding_idx=None` takes the padding
    row from the source, and "none" means that there is none. Raises `EmbcliError`, and reports
    doubtful input as an `EmbcliWarning`.
    """
    table = table_of(source, options)
    is_ours = isinstance(source, str | os.PathLike)
    return table.as_opened(table.opened_with, is_ours) if is_ours and table.opened_with else table


def source_of(source: SourceLike, options: Mapping[str, Any]) -> Source:
    """`options` may hold a function's other keywords too."""
    given = open_options(options)
    if isinstance(source, str | os.PathLike):
        return Source.open(os.fspath(source), given)
    unused = set(_FOR_READING_FILES) - (set() if given.metadata is None else {"allow_partial"})
    given.reject(sorted(unused), "the source is open already, or is no file")
    if isinstance(source, Table):
        source = _source_behind(source, given)
    if isinstance(source, Source):
        source.open_files.share()
        return replace(source, options=replace(source.options, **given.stated()))
    from embcli.sources.memory.objects import read_object

    return Source(*read_object(source), given)


def table_of(source: SourceLike, options: Mapping[str, Any], seed_is_used: bool = False) -> Table:
    """The source's table. With `seed_is_used` the caller needs the seed, so it is never refused."""
    if isinstance(source, Table):
        options = {**options, "seed": None} if seed_is_used else options
        if not open_options(options).stated():
            if source.source:
                source.source.open_files.share()
            return source
    return source_of(source, options).table(seed_is_used=seed_is_used)


def open_options(options: Mapping[str, Any]) -> OpenOptions:
    given = pick(OpenOptions, options)
    for name, value in given.items():
        if isinstance(value, os.PathLike):
            given[name] = os.fspath(value)
        elif isinstance(value, np.integer):
            given[name] = int(value)
        elif name in ("vocab", "tokenizer") and not isinstance(value, str | None):
            from embcli.sources.memory.vocabs import vocab_of

            given[name] = vocab_of(value, name)
    return OpenOptions(**given)


def _source_behind(table: Table, given: OpenOptions) -> Source:
    given.reject(("dim", "init", "seed"), "a Table has its values already")
    table.matrix.read(0, 0)  # A closed table raises its error here.
    if table.source and table.opened_with:
        return replace(table.source, options=table.opened_with)
    from embcli.sources.memory.objects import read_table

    open_files = table.source.open_files if table.source else OpenFiles()
    return Source(table.origin.source, read_table(table), open_files=open_files)


def names_a_source(name: str) -> bool:
    """Whether this is an existing path, a scheme, standard input or pasted weights."""
    return is_stdin(name) or has_scheme(name) or os.path.lexists(name) or is_pasted(name)


def is_stdin(source: object) -> bool:
    return isinstance(source, str) and source in STDIN_NAMES
