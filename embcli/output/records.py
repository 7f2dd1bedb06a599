"""How a result's fields become JSON, and how a table's rows become Python objects."""

from collections.abc import Iterator, Sequence
from dataclasses import field, fields
from typing import Any, TypeVar, overload

import numpy as np

from embcli.core.escapes import has_raw_bytes, to_bytes
from embcli.output.report import Grid, TokenColumn

Row = TypeVar("Row")


def when_present() -> Any:
    """Declare a field of a result that JSON leaves out while it is None."""
    return field(default=None, kw_only=True, metadata={"when present": True})


def json_fields(result: Any) -> dict[str, Any]:
    """A dataclass's public fields, or those of them that its `_json_keys` names."""
    only = getattr(result, "_json_keys", None)
    return {
        each.name: getattr(result, each.name)
        for each in fields(result)
        if not each.name.startswith("_")
        and (only is None or each.name in only)
        and not (each.metadata.get("when present") and getattr(result, each.name) is None)
    }


def readable_key(column: str) -> str:
    """The key that holds the readable form of a column of tokens."""
    return "text" if column == "token" else f"{column}_text"


class Records(Sequence[Row]):
    """A grid as a sequence of named tuples, for a field of a result that JSON gives as rows.

    A field of `row_type` that the grid lacks is None.
    """

    def __init__(self, grid: Grid, row_type: Any) -> None:
        self.grid, self._row_type = grid, row_type

    def __len__(self) -> int:
        return len(self.grid)

    def __iter__(self) -> Iterator[Row]:
        columns, nothing = self._columns(), [None] * len(self)
        wanted = [columns.get(name, nothing) for name in self._row_type._fields]
        return map(self._row_type._make, zip(*wanted, strict=True))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Records[Row]": ...
    def __getitem__(self, index: int | slice) -> "Row | Records[Row]":
        if isinstance(index, slice):
            return Records(self.grid[index], self._row_type)
        place = range(len(self))[index]
        return next(iter(self[place : place + 1]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        more = f", and {len(self) - 5:,} more" if len(self) > 5 else ""
        return f"[{', '.join(map(repr, self[:5]))}{more}]"

    def _columns(self) -> dict[str, Any]:
        grid = self.grid
        columns: dict[str, Any] = {**grid.json_fields}
        for name, column in grid.columns.items():
            if isinstance(column, TokenColumn):
                columns[name], columns[readable_key(name)] = column.stored, column.readable()
                columns[f"{name}_hex"] = [
                    to_bytes(token).hex() if token and has_raw_bytes(token) else None
                    for token in column.stored
                ]
            else:
                columns[name] = column.tolist() if isinstance(column, np.ndarray) else column
        if names := [name for name in grid.metadata_names if name in grid.columns]:
            rows = zip(*(columns[name] for name in names), strict=True)
            columns["metadata"] = [dict(zip(names, row, strict=True)) for row in rows]
        if grid.vectors is not None:
            columns[grid.vector_key] = grid.vectors
        return columns
