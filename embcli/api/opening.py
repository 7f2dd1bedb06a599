"""Open whatever a library function is given as its source."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from embcli.api.calls import library_function, pick
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.sources.files import STDIN_NAMES
from embcli.sources.source import Source

if TYPE_CHECKING:
    import numpy as np
    import torch
    from typing_extensions import Unpack

    from embcli.api.keywords import SourceKeywords

SourceLike: TypeAlias = (
    "str | os.PathLike[str] | Source | Table | np.ndarray[Any, Any] | torch.Tensor | "
    "torch.nn.Module"
)


@library_function(OpenOptions)
def open_source(source: SourceLike, **options: "Unpack[SourceKeywords]") -> Source:
    """Open a file, a model or an object in memory, to see its files, configuration and tables.

    The keywords are those of `open_table`, and apply to each table that is taken from the source.
    """
    return source_of(source, options)


@library_function(OpenOptions)
def open_table(source: SourceLike, **options: "Unpack[SourceKeywords]") -> Table:
    """Open the token table of a source, or the table that `tensor=` names.

    Each keyword is the command-line option of the same name. `padding_idx=None` takes the padding
    row from the source, and "none" means that there is none. Raises `EmbcliError`, and reports
    doubtful input as an `EmbcliWarning`.
    """
    return table_of(source, options)


def source_of(source: SourceLike, options: Mapping[str, Any]) -> Source:
    """`options` may hold a function's other keywords too."""
    return Source.open(os.fspath(source), open_options(options))  # type: ignore[arg-type]


def table_of(source: SourceLike, options: Mapping[str, Any], seed_is_used: bool = False) -> Table:
    """`seed_is_used` says that the caller is random too, so a stored table may be given a seed."""
    return source_of(source, options).table(seed_is_used=seed_is_used)


def open_options(options: Mapping[str, Any]) -> OpenOptions:
    given = pick(OpenOptions, options)
    paths = {name: os.fspath(path) for name, path in given.items() if isinstance(path, os.PathLike)}
    return OpenOptions(**given | paths)


def is_stdin(source: object) -> bool:
    return isinstance(source, str) and source in STDIN_NAMES
