"""Send a table to another process.

A table in a file travels as its name and options, and the other process opens the same file. Any
other table travels as its values, and so does one whose URL may hold a secret.
"""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from embcli.core.contents import Padding
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.layer import LayerOptions
from embcli.core.metadata import RowMetadata
from embcli.core.notices import Silence, listening
from embcli.core.options import OpenOptions
from embcli.core.table import Origin, Table
from embcli.core.tokens import TokenList
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.sources.memory.arrays import MemoryMatrix
from embcli.sources.memory.objects import read_table
from embcli.sources.memory.vocabs import LiveTokenizer, read_as
from embcli.sources.schemes import has_scheme
from embcli.sources.source import Source

# What pickle asks of __reduce__: a function, and the arguments with which it rebuilds the object.
Recipe = tuple[Any, tuple[Any, ...]]

_OPTIONS_THAT_NAME_FILES = ("vocab", "tokenizer", "base", "metadata")


def recipe_for(table: Table) -> Recipe:
    table.matrix.read(0, 0)  # A closed table raises its error here.
    source, options = table.source, table.opened_with
    if source and options and (name := _lasting_name(source.name_as_given, source)):
        given = {field.name: getattr(options, field.name) for field in fields(options)}
        for key, value in given.items():
            if isinstance(value, Vocab):
                given[key] = _PortableVocab(value)
            elif key in _OPTIONS_THAT_NAME_FILES and value is not None:
                given[key] = _lasting_name(value, source) if isinstance(value, str) else None
                if given[key] is None:
                    break
        else:
            return _reopen, (name, given, table.origin, _version(source))
    values, vocab = table.stored.to_array(), _PortableVocab(table.vocab)
    metadata = table.row_metadata and _copy_in_memory(table.row_metadata, table.rows)
    return _rebuild, (
        values,
        table.dtype,
        vocab,
        table.padding,
        table.origin,
        metadata,
        table.layer,
    )


def _copy_in_memory(metadata: RowMetadata, rows: int) -> RowMetadata:
    from embcli.sources.metadata import ColumnsInMemory

    columns = {name: metadata.read(name, np.arange(rows)) for name in metadata.names}
    copy = ColumnsInMemory(columns, metadata.origin)
    copy.is_attached = metadata.is_attached
    return copy


def _lasting_name(name: str, source: Source) -> str | None:
    """A name that means the same in any working folder. None for a pipe, an object or a secret."""
    if source.working_folder is None:
        return None
    if has_scheme(name):
        return name if shown_name(name) == name else None
    path = source.working_folder / name
    is_lasting = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113 - never raise
    return str(path) if is_lasting and not name.startswith(("/dev/", "/proc/")) else None


def _version(source: Source) -> dict[str, object]:
    """What tells whether a name still stands for the same values."""
    files: dict[str, object] = {
        str((source.working_folder or Path()) / path): (status.st_size, status.st_mtime_ns)
        for path, status in source.open_files.inputs.items()
    }
    return {
        **files,
        **source.open_files.remote,
        "revision": source.folder and source.folder.revision,
    }


def _reopen(name: str, options: dict[str, Any], origin: Origin, sent: dict[str, object]) -> Table:
    with listening(Silence()):  # the sending process has shown these notices
        source = Source.open(name, OpenOptions(**options))
        table = source.table(seed_is_used=True)
    if any(sent.get(key, now) != now for key, now in _version(source).items()):
        raise EmbcliError(
            f"{source.name} has changed since this table was opened", "Open it again."
        )
    return replace(table, origin=origin).as_opened(source.options, owns_source=True)


def _rebuild(
    values: Values,
    dtype: str,
    vocab: Vocab,
    padding: Padding,
    origin: Origin,
    metadata: RowMetadata | None,
    layer: LayerOptions,
) -> Table:
    matrix = MemoryMatrix(values, values.dtype.name)
    matrix.dtype = dtype  # The values are decoded already, and this still names their stored type.
    contents = read_table(Table(matrix, vocab, padding, row_metadata=metadata).with_layer(layer))
    source = Source(origin.source, contents)
    return replace(source.table(), origin=origin._replace(tensor=origin.tensor and "weight"))


class _PortableVocab:
    """Unpickles as a `Vocab` that needs no open file."""

    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab

    def __reduce__(self) -> Recipe:
        vocab, live = self._vocab, isinstance(self._vocab.tokenizer, LiveTokenizer)
        tokenizer_json = vocab.tokenizer.to_json() if vocab.tokenizer and not live else None
        if vocab.tokenizer and not live and tokenizer_json is None:
            raise EmbcliError(
                "this table's tokenizer cannot be pickled",
                "Pass the tokenizer as the name of its file, or open the table in the worker.",
            )
        tokens = TokenList(list(vocab.tokens))
        plain = replace(vocab, tokens=tokens, tokenizer=vocab.tokenizer if live else None)
        return _with_tokenizer, (plain, tokenizer_json)


def _with_tokenizer(vocab: Vocab, tokenizer_json: str | None) -> Vocab:
    if tokenizer_json is None:
        return vocab
    return replace(vocab, tokenizer=read_as("tokenizer-json", tokenizer_json.encode()).tokenizer)
