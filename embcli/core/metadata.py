"""Named columns that describe a table's rows, such as each document's title and topic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from embcli.core.dtypes import Ids

if TYPE_CHECKING:
    import pyarrow as pa

# What a column without a name is called. pandas saves its index in one.
UNNAMED_COLUMN = "index"


class RowMetadata(ABC):
    """Columns with one value for each row. A value is read only when it is asked for."""

    names: Sequence[str]
    origin: str  # the file that holds the columns
    is_attached = False  # True if the user named a metadata file, and so expects its columns

    @abstractmethod
    def read(self, name: str, ids: Ids) -> pa.Array:
        """One column's values for valid IDs, which may repeat and come in any order.

        The Arrow type is the same in every call, even with no IDs, so a writer can keep it.
        """

    def values(self, name: str, ids: Ids) -> list[Any]:
        """The same values as Python's own, with objects and lists as they are stored."""
        return list(self.read(name, ids).to_pylist())

    def cells(self, name: str, ids: Ids) -> list[Any]:
        """The same values, as the numbers, strings, lists and None that output can print."""
        return [printable(value) for value in self.values(name, ids)]

    def select(self, ids: Ids) -> RowMetadata:
        """The columns of those rows, numbered again from 0."""
        return _SelectedMetadata(self, ids)


class _SelectedMetadata(RowMetadata):
    def __init__(self, inner: RowMetadata, ids: Ids) -> None:
        self._inner, self._ids = inner, ids
        self.names, self.origin = inner.names, inner.origin
        self.is_attached = inner.is_attached

    def read(self, name: str, ids: Ids) -> pa.Array:
        return self._inner.read(name, self._ids[ids])

    def values(self, name: str, ids: Ids) -> list[Any]:
        return self._inner.values(name, self._ids[ids])

    def cells(self, name: str, ids: Ids) -> list[Any]:
        return self._inner.cells(name, self._ids[ids])


def printable(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [printable(item) for item in value]
    if isinstance(value, dict):
        import json

        return json.dumps(value, ensure_ascii=False, default=printable)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def as_key(value: Any) -> str | None:
    """A value as the text of a key. pandas turns whole numbers into floats if one is missing."""
    value = int(value) if isinstance(value, float) and value.is_integer() else printable(value)
    return None if value is None else str(value)
