"""Choose some of a table's rows (`rows=`, `match=`) and columns (`columns=`, `fields=`)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.selection import RangesLike, chosen_indexes, matching
from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.frozen import frozen
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.output.fields import Fields, FieldsLike
from embcli.output.report import Grid, TorchStep


def select_rows(table: Table, rows: RangesLike | None = None, match: str | None = None) -> Ids:
    """The IDs in `rows`, or all of them, whose token contains the regular expression `match`.

    `rows` is text such as "0:10,42", an ID, a range, a slice, or a list or array of IDs.
    """
    if rows is None:
        ids = np.arange(table.rows, dtype=np.int64)
    else:
        ids = chosen_indexes(rows, table.rows, "rows")
    return ids if match is None else matching(table, ids, match)


def taking(indexes: Ids) -> TorchStep:
    """How torch code takes these rows or columns: as `[0:4]`, or as `[[0, 2]]`."""
    return "slice" if len(indexes) > 1 and bool((np.diff(indexes) == 1).all()) else "index"


@frozen
class Columns:
    """What `lookup` and `show_table` print of each row."""

    indexes: Ids | None  # of the vector's columns; None for all
    norm: bool
    fields: Fields

    @classmethod
    def of(
        cls,
        table: Table,
        columns: RangesLike | None,
        norm: bool,
        fields: FieldsLike | None,
        available: Sequence[str],
    ) -> "Columns":
        chosen = Fields.of(fields, available)
        for name, value, field in (("columns", columns, "vector"), ("norm", norm, "norm")):
            if not chosen.includes(field):
                reject_unused({name: value}, f"{option('fields')} leaves out {field}")
        indexes = None if columns is None else chosen_indexes(columns, table.dim, "columns")
        return cls(indexes, chosen.includes("norm", usually=norm), chosen)

    @property
    def need_values(self) -> bool:
        return self.norm or self.fields.includes("vector")

    def require_vectors(self) -> None:
        if not self.fields.includes("vector"):
            raise EmbcliError(
                f"{option('fields')} left the vectors out", "Add vector to the fields."
            )

    def width(self, table: Table) -> int:
        return table.dim if self.indexes is None else len(self.indexes)

    def tensor(self, table: Table, step: TorchStep) -> tuple[str, TorchStep]:
        """The rows' type in torch, and the last step that makes them: `step`, or taking columns."""
        return dtypes.computing_dtype(table.dtype), step if self.indexes is None else taking(
            self.indexes
        )

    def cut(self, vectors: Values) -> Values:
        return vectors if self.indexes is None else vectors[:, self.indexes]

    def applied_to(self, grid: Grid) -> Grid:
        """Add the norm of each whole row, and then cut the row to the chosen columns."""
        if grid.vectors is None:
            return grid
        return replace(
            grid,
            columns={**grid.columns, **({"norm": row_norms(grid.vectors)} if self.norm else {})},
            vectors=self.cut(grid.vectors),
            vector_names=None if self.indexes is None else [f"d{index}" for index in self.indexes],
        )
