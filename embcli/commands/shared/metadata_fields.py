"""A table's metadata, as extra fields in the rows that a command prints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.escapes import visible
from embcli.core.metadata import UNNAMED_COLUMN, RowMetadata
from embcli.core.table import Table
from embcli.output.fields import Fields
from embcli.output.report import Column, Grid, View


@dataclass(frozen=True)
class MetadataFields:
    _metadata: RowMetadata | None
    _columns: Mapping[str, str]  # each field's name, with the column that it shows

    @classmethod
    def of(cls, table: Table, taken: Sequence[str], prefix: str = "") -> "MetadataFields":
        """A column whose name is `taken` by a field of the command gets `metadata_` before it."""
        if table.vocab.spelling == "plain":
            # Documents often have a column `text`, and here the field would only repeat the token.
            taken = [name for name in taken if name != f"{prefix}text"]
        columns: dict[str, str] = {}
        for column in table.row_metadata.names if table.row_metadata else ():
            name = visible(column) or UNNAMED_COLUMN
            while prefix + name in (*taken, *columns, "metadata") or re.fullmatch("d[0-9]+", name):
                name = f"metadata_{name}"
            columns[prefix + name] = column
        return cls(table.row_metadata, columns)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def only(self, column: str) -> "MetadataFields":
        kept = {name: each for name, each in self._columns.items() if each == column}
        return replace(self, _columns=kept)

    def added_to(
        self,
        grid: Grid,
        ids: Any,
        fields: Fields,
        view: View,
        usually: bool = True,
    ) -> Grid:
        """Add the fields of these IDs. Without `usually`, only those that `fields` names.

        Scripts rely on the columns of TSV and CSV, so a source's own metadata stays out of those
        unless it is asked for.
        """
        if not self._metadata or view.format == "npy":
            return grid
        usually &= self._metadata.is_attached or view.format not in ("tsv", "csv")
        wanted = [name for name in self._columns if fields.includes(name, usually)]
        added = {name: _cells(self._metadata, self._columns[name], ids) for name in wanted}
        names = (*grid.metadata_names, *wanted)
        return replace(grid, columns={**grid.columns, **added}, metadata_names=names)


def _cells(metadata: RowMetadata, column: str, ids: Ids | Sequence[int | None]) -> Column:
    if isinstance(ids, np.ndarray):
        return metadata.cells(column, ids)
    known_ids = np.array([row for row in ids if row is not None], np.int64)
    known = iter(metadata.cells(column, known_ids))
    return [None if row is None else next(known) for row in ids]


def metadata_value(row: Any, name: str) -> Any:
    """For a row's `__getattr__`, so that `row.title` works as `title` does in its JSON."""
    if name in (row.metadata or ()):
        return row.metadata[name]
    raise AttributeError(f"{type(row).__name__} has no field {name!r}")
