"""`--fields`: keep some of the columns of a row command."""

from collections.abc import Sequence
from dataclasses import replace

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.frozen import frozen
from embcli.core.messages import option
from embcli.core.wording import listed
from embcli.output.records import readable_key
from embcli.output.report import Column, Grid, RowStream, TokenColumn, View

# Names with commas between them, or a list of names.
FieldsLike = str | Sequence[str]


@frozen
class Fields:
    """The chosen fields, by their JSON names. `None` stands for the command's usual ones."""

    names: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls, chosen: FieldsLike | None, available: Sequence[str], vector: str = "vector"
    ) -> "Fields":
        """`vector` names the field that becomes many columns, and so has to come last."""
        if chosen is None:
            return cls()
        parts = chosen.split(",") if isinstance(chosen, str) else chosen
        # A header may spell `title` as `TITLE`. An exact name comes first.
        spelled = {name.casefold(): name for name in reversed(available)}
        typed = (str(name).strip() for name in parts)
        names = tuple(
            dict.fromkeys(
                name if name in available else spelled.get(name.casefold(), name) for name in typed
            )
        )
        for name in names or [""]:
            if name not in available:
                raise EmbcliError(
                    f"{option('fields')} names {quoted(name)}, which is not a field here",
                    f"Choose from {listed(available, len(available))}.",
                )
        if vector in names[:-1]:
            reordered = ",".join([*(name for name in names if name != vector), vector])
            raise EmbcliError(
                f"{vector} has to be the last field", f"Use {option('fields', reordered)}."
            )
        return cls(names)

    def includes(self, name: str, usually: bool = True) -> bool:
        """Ask this before reading or computing a costly field."""
        return usually if self.names is None else name in self.names

    def applied_to(self, stream: RowStream, view: View) -> RowStream:
        if self.names is None:
            return stream
        if view.format == "npy" and self.names != ("vector",):
            raise EmbcliError(
                f"{option('fields')} can have no effect on npy, which holds only the vectors",
                f"Leave it out, or use {option('format', 'tsv')}.",
            )
        return replace(stream, grids=(self._picked(grid, view) for grid in stream.grids))

    def _picked(self, grid: Grid, view: View) -> Grid:
        names = [name for name in self.names or () if name != grid.vector_key]
        return replace(
            grid,
            columns={name: _column(grid, name, view) for name in names},
            vectors=grid.vectors if self.includes(grid.vector_key) else None,
            json_fields={},
        )


def _column(grid: Grid, name: str, view: View) -> Column:
    for key, column in grid.columns.items():
        if not isinstance(column, TokenColumn):
            continue
        if name == readable_key(key) and name not in grid.metadata_names:
            return TokenColumn(column.readable())
        if name == key and not view.is_for_people:
            # With no vocabulary attached, the JSON renderer does not add the readable form.
            return TokenColumn(column.stored)
    return {**grid.json_fields, **grid.columns}.get(name, [None] * len(grid))
