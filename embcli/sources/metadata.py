"""`--metadata`: attach the columns of a file to a table's rows, in order or by a key column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.columns.names import PANDAS_INDEX
from embcli.formats.frames import metadata_file
from embcli.formats.frames.metadata_file import ColumnsInMemory
from embcli.sources.metadata_keys import NO_LINE, MetadataLines
from embcli.sources.schemes import open_file

_FEW_ROWS = 100


class _Column(NamedTuple):
    source: RowMetadata
    lines: Ids | None  # each row's place in the source; None if they are in the same order


class _AttachedMetadata(RowMetadata):
    """The table's own columns, if it has any, and then those of the file."""

    is_attached = True

    def __init__(self, columns: Mapping[str, _Column], origin: str) -> None:
        self._columns, self.names, self.origin = dict(columns), list(columns), origin

    def values(self, name: str, ids: Ids) -> list[Any]:
        source, lines = self._columns[name]
        return source.values(name, ids) if lines is None else super().values(name, ids)

    def cells(self, name: str, ids: Ids) -> list[Any]:
        source, lines = self._columns[name]
        return source.cells(name, ids) if lines is None else super().cells(name, ids)

    def read(self, name: str, ids: Ids) -> Any:
        source, lines = self._columns[name]
        if lines is not None and len(ids) > _FEW_ROWS and not isinstance(source, ColumnsInMemory):
            # The lines are scattered, so each block of rows would decode the whole file again.
            whole = source.read(name, np.arange(lines.max() + 1))
            source = ColumnsInMemory({name: whole}, source.origin)
            self._columns[name] = _Column(source, lines)
        wanted = ids if lines is None else lines[ids]
        missing = wanted == NO_LINE
        if not missing.any():
            return source.read(name, wanted)
        places = pa.array(np.cumsum(~missing) - 1, mask=missing)
        return source.read(name, wanted[~missing]).take(places)


def with_metadata(table: Table, options: OpenOptions) -> Table:
    if isinstance(options.metadata, str):
        own = OpenOptions(
            encoding=options.encoding, no_cache=options.no_cache, metadata_key=options.metadata_key
        )
        file = open_file(options.metadata, own)
        source, count = metadata_file.read(file, own, table.rows)
    else:
        source, count = _from_object(options.metadata)
    key, lines = MetadataLines(table, source, count, options).match()
    names = [name for name in source.names if name != key and not name.startswith("__index_level_")]
    if not names:
        raise EmbcliError(
            f"{source.origin} has no column to attach" + ", apart from its key" * (key is not None),
            f"Add the columns that describe the rows. For tokens, use {option('vocab')}.",
        )
    columns = _own_columns(table, names, source.origin)
    columns |= dict.fromkeys(names, _Column(source, lines))
    return replace(table, row_metadata=_AttachedMetadata(columns, source.origin))


def _own_columns(table: Table, replaced: Sequence[str], origin: str) -> dict[str, _Column]:
    if (own := table.row_metadata) is None:
        return {}
    for name in set(own.names) & set(replaced):
        note(f"its column {name!r} is used in place of the one in {own.origin}", origin)
    return dict.fromkeys(own.names, _Column(own, None))


def _from_object(value: Any) -> tuple[RowMetadata, int]:
    try:
        if type(value).__module__.startswith("pandas"):
            # An index with a name is a column to its owner. One without may hold tokens.
            is_numbering = not any(value.index.names) and (
                value.index.dtype.kind in "iu" or value.index.nlevels > 1
            )
            names = None if any(value.index.names) or value.index.nlevels > 1 else PANDAS_INDEX
            frame = value.reset_index(drop=is_numbering, names=names)
            table = pa.Table.from_pandas(frame, preserve_index=False)
        else:
            table = pa.table(dict(value) if isinstance(value, Mapping) else value)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise EmbcliError(
            f"{option('metadata')} cannot be read as columns: {str(error)[:200]}",
            'Pass a file name, a data frame, or lists of one length, as in {"topic": [...]}.',
        ) from None
    return ColumnsInMemory.of_arrow(table, "the metadata"), table.num_rows
