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

    def cells(self, name: str, ids: Ids) -> list[Any]:
        """The same values, as the numbers, strings, lists and None that output can print."""
        return [_printable(value) for value in self.read(name, ids).to_pylist()]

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


def _printable(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if isinstance(value, dict):
        import json

        return json.dumps(value, ensure_ascii=False, default=_printable)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
