"""What the library's functions return: a report, or a sequence of rows.

A result is a frozen dataclass. Its fields are the keys of its JSON, in order, except those that
start with an underscore, which hold what only the readable report needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

import numpy as np

from embcli.core.errors import EmbcliError, require_extra
from embcli.output.records import Records
from embcli.output.report import Grid, Report, RowStream, View

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

Row = TypeVar("Row")


class Computed(property):
    """A result's public property. A result that came through pickle holds its value instead."""

    def __get__(self, result: Any, owner: type | None = None, /) -> Any:
        kept = None if result is None else vars(result).get("_computed")
        if kept is None:
            return super().__get__(result, owner)
        value = kept[self.fget.__name__]  # type: ignore[union-attr]
        if isinstance(value, EmbcliError):
            raise value
        return value.copy() if isinstance(value, np.ndarray) else value


class Result(ABC):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if isinstance(member, property) and not name.startswith("_"):
                setattr(cls, name, Computed(member.fget, doc=member.__doc__))

    def __reduce__(self) -> tuple[Any, ...]:
        from embcli.commands.shared.result_pickling import recipe_for

        return recipe_for(self)

    @abstractmethod
    def render(self, view: View) -> Report | RowStream:
        """The words and tables that `output` prints. Import the report's module inside this."""

    @property
    def exit_code(self) -> int:
        """What the command exits with: 1 if its answer is no."""
        return 0

    def to_json(self) -> str:
        """What the command prints with `--format json`."""
        from embcli.output.emit import chunks

        return b"".join(chunks(self, View("json"))).decode()

    def to_pandas(self) -> pd.DataFrame:
        """The main table: the rows and columns that the command prints with `--format tsv`."""
        require_extra("pandas", "pandas", "to_pandas()")
        from embcli.output.frames import data_frame

        shown = self.render(View("tsv"))
        return data_frame([shown.main] if isinstance(shown, Report) else shown.grids)

    def __str__(self) -> str:
        from embcli.output.in_python import as_text

        return vars(self).get("_text") or as_text(self)

    def _repr_html_(self) -> str:
        from embcli.output.in_python import as_html

        return vars(self).get("_html") or as_html(self)


class ReportResult(Result):
    """An answer with a verdict. Its JSON is one object."""

    @abstractmethod
    def render(self, view: View) -> Report: ...


class RowsResult(Result, Sequence[Row]):
    """An answer that is a list of rows, as its JSON is. Iterating reads them block by block."""

    row_type: ClassVar[Any]  # a NamedTuple with a field for each JSON key

    @abstractmethod
    def render(self, view: View) -> RowStream: ...

    def __iter__(self) -> Iterator[Row]:
        for grid in self._grids():
            yield from Records[Row](grid, self.row_type)

    def __len__(self) -> int:
        total = self.render(View("json")).total
        return len(self._all_rows) if total is None else total

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self._all_rows[index]

    def __repr__(self) -> str:
        return str(self)

    def _grids(self) -> Iterator[Grid]:
        return iter(self.render(View("json")).grids)

    def _stacked_vectors(self) -> NDArray[Any]:
        return np.concatenate([grid.vectors for grid in self._grids() if grid.vectors is not None])

    @cached_property
    def _all_rows(self) -> list[Row]:
        return list(iter(self))
