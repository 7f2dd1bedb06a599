"""What the columns of a grid hold: tokens, IDs, counts or vectors."""

import math
import re
from typing import Literal, NamedTuple

from embcli.formats.sheets.column_names import are_own_names, role_of
from embcli.formats.sheets.sheet_cells import is_integer, is_number
from embcli.formats.sheets.sheet_grid import SheetGrid

_NUMERIC = ("integer", "number", "mixed")
# lookup prints seq, pos and id before the token.
_LOOKUP_TOKEN_COLUMN = 3


class SheetLayout(NamedTuple):
    holds: Literal["vectors", "vocabulary", "unrelated"]
    token: int | None
    ids: int | None
    values: list[int]  # the columns that are, or could be, a vector's values
    is_own: bool = False  # as embcli prints it, with escaped tokens


def layout_of(grid: SheetGrid) -> SheetLayout:
    return _by_names(grid) if grid.header else _by_content(grid)


def _by_names(grid: SheetGrid) -> SheetLayout:
    roles, kinds = [role_of(name) for name in grid.header], grid.kinds

    def columns(*wanted: str) -> list[int]:
        return [at for at, role in enumerate(roles) if role in wanted]

    texts = [at for at, kind in enumerate(kinds) if kind in ("text", "mixed")]
    texts = [at for at in texts if roles[at] not in ("dimension", "count")]
    token = next(iter(columns("token") or texts), None)
    named_ids = [at for at in columns("id") if at != token and kinds[at] != "text"]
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
    if "token" not in roles:
        is_plain = token is not None and not others and not dimensions
        return SheetLayout("vocabulary" if is_plain else "unrelated", token, ids, values)
    are_vectors = (
        len(values) > 1 and "count" not in roles and "number" in map(kinds.__getitem__, values)
    )
    return SheetLayout("vectors" if are_vectors else "vocabulary", token, ids, values, is_own)


def _numbered_columns(grid: SheetGrid, dimensions: list[int]) -> list[int]:
    """The columns named like `d0 d1`. A full set of them is put in order."""
    found = {at: re.fullmatch(r"(\D*)([0-9]{1,7})\s*", grid.header[at]) for at in dimensions}
    numbers = {at: int(match[2]) for at, match in found.items() if match}
    if len(numbers) < 2:
        return [at for at in numbers if re.fullmatch("d[0-9]+", grid.header[at])]
    ordered = sorted(numbers.values())
    is_full = ordered[0] <= 1 and ordered == list(range(ordered[0], ordered[0] + len(ordered)))
    return sorted(numbers, key=numbers.__getitem__) if is_full else list(numbers)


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
    """Two columns of whole numbers, of which just one numbers the rows."""
    if any(grid.kinds[at] != "integer" for at in columns):
        return False
    numbers = [{int(cell) for cell in grid.column(at) if is_integer(cell)} for at in columns]
    numbering = [held == set(range(len(grid.body))) for held in numbers]
    return sum(numbering) == 1 and len(grid.body) > 1 and min(map(min, numbers)) >= 0


def _starts_with_norm(grid: SheetGrid, first: int) -> bool:
    """Whether column `first` is the length of the rest, as `show-table --norm` prints it."""
    rows = _telling_rows(grid, first)
    is_norm = (math.isclose(row[0], math.hypot(*row[1:]), rel_tol=1e-6) for row in rows)
    # Among whole numbers, 5 3 4 can be chance.
    return all(is_norm) and any(value % 1 for row in rows for value in row[1:])


def could_start_with_norm(grid: SheetGrid, layout: SheetLayout) -> bool:
    """Beside only some of a table's columns, a norm shows only by always being the largest."""
    rows = _telling_rows(grid, layout.values[0]) if len(layout.values) > 1 else []
    return len(rows) > 2 and all(row[0] >= math.hypot(*row[1:]) for row in rows)


def _telling_rows(grid: SheetGrid, first: int) -> list[list[float]]:
    rows = [row.cells[first : grid.width] for row in grid.body[:20]]
    numbers = [list(map(float, cells)) for cells in rows if cells and all(map(is_number, cells))]
    return [row for row in numbers if any(row) and all(map(math.isfinite, row))]
