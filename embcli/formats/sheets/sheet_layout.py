"""What the columns of a grid hold: tokens, IDs, counts or vectors."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import (
    NUMBERS,
    ColumnChoice,
    ColumnKind,
    as_labels,
    chosen_columns,
    kind_of_text,
    named_token,
    refuse_unread_vectors,
    vector_candidates,
    wanted_columns,
)
from embcli.formats.columns.names import (
    are_own_names,
    key_rank,
    names_vectors,
    role_of,
)
from embcli.formats.sheets.grid_detection import DELIMITERS, find_grid
from embcli.formats.sheets.sheet_cells import is_code, is_integer, is_number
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
    """What the sheet holds. For vectors, the tokens and IDs are settled once all rows are read."""
    names, kinds = grid.header, column_kinds(grid)
    roles, is_own = [role_of(name) for name in names], are_own_names(names)
    named = named_token(names, kinds, choice)
    texts = [at for at, kind in enumerate(as_labels(kinds)) if kind == "text" and at != choice.ids]
    token = next((at for at in texts if roles[at] != "count"), None) if named is None else named
    numbered = [at for at, role in enumerate(roles) if role == "id" and at != token]
    numbered = [at for at in numbered if grid.kinds[at] != "text"]
    # Beside `id`, a column named `index` is only the place in some data frame.
    ids = min(numbered, key=lambda at: "id" not in names[at].lower(), default=None)
    ids = ids if choice.ids is None else choice.ids
    sets = vector_candidates(names, kinds, choice._replace(token=named))
    values = next(iter(sets.values()), [])
    if values and "" not in sets:
        return SheetLayout("vectors", token, ids, values, is_own)
    if alone := [at for at, name in enumerate(names) if re.fullmatch("d[0-9]+", name)]:
        return SheetLayout("vectors", token, ids, alone, is_own)
    # Loose columns of numbers are vectors if they are fractions beside tokens or row names.
    has_fractions = any(grid.kinds[at] == "number" for at in values)
    has_row_names = key_rank(names[0]) is not None and len(values) == grid.width - 1
    if roles.count("dimension") > 1 or (has_fractions and (named is not None or has_row_names)):
        return SheetLayout("vectors", token, ids, values, is_own)
    others = [
        at for at, role in enumerate(roles) if role in ("unknown", "dimension") and at != token
    ]
    values = [at for at in others if kinds[at] in NUMBERS]
    is_plain = named is not None or (token is not None and not others)
    return SheetLayout("vocabulary" if is_plain else "unrelated", token, ids, values, is_own)


def column_kinds(grid: SheetGrid) -> list[ColumnKind]:
    """What each column holds. Text has no types, so a value such as 3 counts as a float."""
    kinds: list[ColumnKind] = []
    for at, (name, kind) in enumerate(zip(grid.header, grid.kinds, strict=True)):
        role = role_of(name)
        if kind == "vector":
            kinds.append("float list")
        elif role == "token" or (kind in ("number", "mixed") and key_rank(name) and role != "id"):
            kinds.append("text")
        elif role == "dimension" and (kind != "text" or are_own_names(grid.header)):
            kinds.append("float")
        elif kind == "text" or (kind == "mixed" and role == "unknown"):
            kinds.append(kind_of_text(name, grid.column(at)))
        elif kind == "empty":
            kinds.append("other")
        else:
            is_label = key_rank(name) or (at == 0 and role_of(grid.header[-1]) == "dimension")
            is_value = kind == "number" or (role == "unknown" and not is_label)
            kinds.append("float" if is_value else "integer")
    return kinds


def refuse_vectors_beside_tokens(
    grid: SheetGrid, layout: SheetLayout, is_chosen: bool, name: str
) -> None:
    """For a sheet that would be read as a vocabulary, and so get random rows."""
    if layout.holds != "vectors" and grid.header and layout.token is not None:
        names, kinds = grid.header, column_kinds(grid)
        # The only text may be the vectors, as in `id,embedding`.
        is_sure = is_chosen or (
            kinds[layout.token] == "text" and not names_vectors(names[layout.token])
        )
        others = set(range(grid.width)) - {layout.token if is_sure else None, layout.ids}
        refuse_unread_vectors(names, kinds, sorted(others), name)


def _by_content(grid: SheetGrid) -> SheetLayout:
    kinds, token = grid.kinds, _token_column(grid)
    values = [at for at, kind in enumerate(kinds) if at != token and kind in _NUMERIC]
    if "vector" in kinds:
        ids = 0 if kinds[0] == "integer" and token != 0 else None  # as a database dumps a table
        return SheetLayout("vectors", token, ids, [kinds.index("vector")])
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
    if kinds[:2] == ["integer", "vector"]:
        return 0
    if any(map(is_code, grid.column(0))) and not any(map(is_code, grid.column(grid.width - 1))):
        return 0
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
    if min(first + second, default=-1) < 0 or len(grid.body) < 2:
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
