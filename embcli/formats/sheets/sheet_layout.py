"""What the columns of a grid hold: tokens, IDs, counts or vectors."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import ColumnChoice, chosen_columns, wanted_columns
from embcli.formats.columns.names import (
    Role,
    are_own_names,
    in_numbered_order,
    role_of,
    split_number,
)
from embcli.formats.sheets.grid_detection import DELIMITERS, find_grid
from embcli.formats.sheets.sheet_cells import is_integer, is_number
from embcli.formats.sheets.sheet_grid import SheetGrid
from embcli.formats.text.lines import Sample
from embcli.formats.text.number_text import in_ascii

_NUMERIC = ("integer", "number", "mixed")
# lookup prints seq, pos and id before the token.
_LOOKUP_TOKEN_COLUMN = 3


class SheetLayout(NamedTuple):
    holds: Literal["vectors", "vocabulary", "unrelated"]
    token: int | None
    ids: int | None
    values: list[int]  # the columns that are, or could be, a vector's values
    is_own: bool = False  # as embcli prints it, with escaped tokens


def find_sheet(
    sample: Sample, options: OpenOptions, delimiters: Sequence[str] = DELIMITERS
) -> SheetGrid | None:
    """`find_grid`, helped by the names of the columns that the user chose."""
    names = [part for name in filter(None, wanted_columns(options)) for part in name.split(",")]
    return find_grid(sample, delimiters, names)


def choice_in(grid: SheetGrid, options: OpenOptions, name: str) -> ColumnChoice:
    return chosen_columns(grid.header or [""] * grid.width, options, name)


def layout_of(grid: SheetGrid, choice: ColumnChoice = ColumnChoice()) -> SheetLayout:  # noqa: B008
    """The columns that the user chose, with the rest inferred from the header or the cells."""
    layout = _by_names(grid, choice) if grid.header else _with_choice(grid, choice)
    if choice.vectors:
        token, ids = (None if at in choice.vectors else at for at in (layout.token, layout.ids))
        layout = SheetLayout("vectors", token, ids, list(choice.vectors), layout.is_own)
    return layout._replace(ids=None) if choice.ignores_ids else layout


def _with_choice(grid: SheetGrid, choice: ColumnChoice) -> SheetLayout:
    layout = _by_content(grid)
    if choice.token is None and choice.ids is None:
        return layout
    token = layout.token if choice.token is None else choice.token
    ids = layout.ids if choice.ids is None else choice.ids
    if token == ids:  # one of them was only a guess
        token, ids = choice.token, choice.ids
    values = [at for at in layout.values if at not in (token, ids)]
    if len(values) > 1 or "vector" in grid.kinds:
        return SheetLayout("vectors", token, ids, values)
    if token is None and grid.width == 2:
        token, values = int(ids == 0), []
    return SheetLayout("unrelated" if token is None else "vocabulary", token, ids, values)


def _by_names(grid: SheetGrid, choice: ColumnChoice) -> SheetLayout:
    roles, kinds = [role_of(name) for name in grid.header], grid.kinds
    chosen: dict[Role, int | None] = {"token": choice.token, "id": choice.ids}
    for role, column in chosen.items():
        if column is not None:
            roles = ["index" if other == role else other for other in roles]
            roles[column] = role

    def columns(*wanted: str) -> list[int]:
        return [at for at, role in enumerate(roles) if role in wanted]

    texts = [at for at, kind in enumerate(kinds) if kind in ("text", "mixed")]
    texts = [at for at in texts if roles[at] not in ("dimension", "count") and at != choice.ids]
    token = next(iter(columns("token") or texts), None)
    named_ids = [at for at in columns("id") if at != token and kinds[at] != "text"]
    named_ids = named_ids if choice.ids is None else [choice.ids]
    # Beside `id`, a column named `index` is only the place in some data frame.
    ids = min(named_ids, key=lambda at: "id" not in grid.header[at].lower(), default=None)
    is_own = are_own_names(grid.header)
    if "vector" in kinds:
        return SheetLayout("vectors", token, ids, [kinds.index("vector")])
    others = [at for at in columns("unknown") if at != token]
    numeric = [at for at in others if kinds[at] in _NUMERIC]
    dimensions = [at for at in columns("dimension") if kinds[at] != "text" or is_own]
    values = sorted(numeric + dimensions)
    if numbered := _numbered_columns(grid, dimensions):
        return SheetLayout("vectors", token, ids, numbered, is_own)
    if len(dimensions) > 1:
        return SheetLayout("vectors", token, ids, values)
    # pandas and R leave the column of row names with no name of its own.
    if (
        token == 0
        and not grid.header[0]
        and "number" in kinds
        and len(values) == grid.width - 1 > 1
    ):
        return SheetLayout("vectors", token, ids, values)
    if "token" not in roles:
        is_plain = token is not None and not others and not dimensions
        return SheetLayout("vocabulary" if is_plain else "unrelated", token, ids, values)
    are_vectors = (
        len(values) > 1 and "count" not in roles and "number" in map(kinds.__getitem__, values)
    )
    return SheetLayout("vectors" if are_vectors else "vocabulary", token, ids, values, is_own)


def _numbered_columns(grid: SheetGrid, dimensions: list[int]) -> list[int]:
    """The columns named like `d0 d1`. A full set of them is put in order."""
    numbered = [at for at in dimensions if split_number(grid.header[at])]
    if len(numbered) < 2:
        return [at for at in numbered if re.fullmatch("d[0-9]+", grid.header[at])]
    return in_numbered_order(grid.header, numbered)


def _by_content(grid: SheetGrid) -> SheetLayout:
    kinds, token = grid.kinds, _token_column(grid)
    values = [at for at, kind in enumerate(kinds) if at != token and kind in _NUMERIC]
    if "vector" in kinds:
        return SheetLayout("vectors", token, None, [kinds.index("vector")])
    if kinds.count("text") > 1 or len(values) < (2 if token is None else 1):
        return SheetLayout("unrelated", token, None, values)
    if token is None:
        return SheetLayout("vectors", None, None, list(range(values[0], grid.width)))
    is_own = token in (1, _LOOKUP_TOKEN_COLUMN) and set(kinds[:token]) == {"integer"}
    if is_own and token + 1 < grid.width:
        values = list(range(token + 1, grid.width))
        holds_vectors = len(values) > 1 or token == _LOOKUP_TOKEN_COLUMN
        values = values[1:] if _starts_with_norm(grid, token + 1) else values
        return SheetLayout(
            "vectors" if holds_vectors else "vocabulary", token, token - 1, values, True
        )
    if len(values) == 1 or (len(values) == 2 and _are_id_and_count(grid, values)):
        return SheetLayout("vocabulary", token, None, values)
    # An empty cell among the values is missing, which the reader reports.
    return SheetLayout(
        "vectors", token, None, [at for at in range(values[0], values[-1] + 1) if at != token]
    )


def _token_column(grid: SheetGrid) -> int | None:
    kinds = grid.kinds
    if "text" in kinds:
        return kinds.index("text")
    integers = next((at for at, kind in enumerate(kinds) if kind != "integer"), len(kinds))
    after = kinds[integers] if integers in (0, 1, _LOOKUP_TOKEN_COLUMN) and kinds[integers:] else ""
    if after == "mixed" or (integers and after == "empty"):
        return integers
    # Whole numbers before fractions are labels: tokens such as 1990, perhaps after their IDs.
    if integers in (1, 2, _LOOKUP_TOKEN_COLUMN + 1) and set(kinds[integers:]) == {"number"}:
        labels = grid.column(integers - 1)
        values = [cell for row in grid.body[:5] for cell in row.cells[integers : grid.width]]
        if integers > 1 or len(set(labels)) == len(labels) > 1:
            return None if 2 * sum(map(is_integer, values)) > len(values) else integers - 1
    return None


def _are_id_and_count(grid: SheetGrid, columns: list[int]) -> bool:
    if any(grid.kinds[at] != "integer" for at in columns):
        return False
    first, second = ([int(cell) for cell in grid.column(at) if is_integer(cell)] for at in columns)
    if min(first + second) < 0 or len(grid.body) < 2:
        return False
    from_zero = [set(numbers) == set(range(len(grid.body))) for numbers in (first, second)]
    return sum(from_zero) == 1 or are_ranked_counts(first, second)


def are_ranked_counts(first: list[int], second: list[int]) -> bool:
    """Whether one column is 1, 2, 3, and the other falls from a high number as sorted counts do."""
    return len(first) > 2 and any(
        ids == list(range(1, len(ids) + 1))
        and counts == sorted(counts, reverse=True)
        and counts[0] > 10 * len(ids) ** 0.5
        for ids, counts in ((first, second), (second, first))
    )


def _starts_with_norm(grid: SheetGrid, first: int) -> bool:
    """Whether column `first` is the length of the rest, as `show-table --norm` prints it."""
    rows = _finite_nonzero_rows(grid, first)
    is_norm = (math.isclose(row[0], math.hypot(*row[1:]), rel_tol=1e-6) for row in rows)
    # Whole numbers such as 5 3 4 may fit by chance, so require a fraction.
    return all(is_norm) and any(value % 1 for row in rows for value in row[1:])


def could_start_with_norm(grid: SheetGrid, layout: SheetLayout) -> bool:
    """Whether the first value could be the norm of a longer vector, as with `--columns`."""
    rows = _finite_nonzero_rows(grid, layout.values[0]) if len(layout.values) > 1 else []
    return len(rows) > 2 and all(row[0] >= math.hypot(*row[1:]) for row in rows)


def _finite_nonzero_rows(grid: SheetGrid, first: int) -> list[list[float]]:
    rows = [row.cells[first : grid.width] for row in grid.body[:20]]
    numbers = [
        [float(in_ascii(cell)) for cell in cells]
        for cells in rows
        if cells and all(map(is_number, cells))
    ]
    return [row for row in numbers if any(row) and all(map(math.isfinite, row))]
