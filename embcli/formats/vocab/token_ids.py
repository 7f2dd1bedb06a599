"""The IDs that a file gives its tokens or rows: telling them from counts, and obeying them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.tokens import SparseList
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import are_integers

_MOST_LISTED_GAPS = 1 << 16
# With fewer rows than this, small counts can look like IDs by chance.
_FEWEST_ROWS_TO_GUESS = 4
# Programs reserve some IDs for special tokens. A run that starts later may be years, for example.
_LATEST_FIRST_ID = 1000


def place_tokens(
    tokens: Sequence[str | None], ids: list[int], name: str, lines: Sequence[int] | None = None
) -> Sequence[str | None]:
    """Each token at its ID, and None in the gaps. `lines` holds each token's line, for errors."""
    if ids == list(range(len(ids))):
        return list(tokens)

    def where(place: int) -> str:
        return f"{name}, line {lines[place]}" if lines else name

    lowest, highest = min(ids), max(ids)
    if lowest < 0:
        place = ids.index(lowest)
        raise EmbcliError(
            f"{where(place)}: {quoted(tokens[place] or '')} has the negative ID {lowest}",
            "IDs count from 0.",
        )
    limits.TOKEN_ID.check(highest, where(ids.index(highest)))
    placed: dict[int, str | None] = {}
    for place, (token, token_id) in enumerate(zip(tokens, ids, strict=True)):
        if (earlier := placed.get(token_id)) not in (None, token):
            raise EmbcliError(
                f"{where(place)}: {quoted(earlier or '')} and {quoted(token or '')} "
                f"both have ID {token_id}",
                "Give each token its own ID. If the numbers are counts, list the tokens alone.",
            )
        placed[token_id] = token
    distinct, size = len(placed), highest + 1
    if distinct < len(ids):
        note(f"{counted(len(ids) - distinct, 'entry repeats', 'entries repeat')} another", name)
    is_sparse = size - distinct > max(_MOST_LISTED_GAPS, distinct)
    by_id = SparseList(placed) if is_sparse else list(map(placed.get, range(size)))
    if distinct < size:
        gaps = counted(size - distinct, "ID has", "IDs have")
        note(f"{gaps} no token, starting at ID {by_id.index(None)}", name)
    return by_id


def rows_in_id_order(ids: Ids, name: str, column: str) -> Ids:
    """The position in the file of ID 0, ID 1 and so on. A table of vectors can have no gaps."""
    order = np.argsort(ids, kind="stable")
    wrong = np.flatnonzero(ids[order] != np.arange(len(ids)))
    if not len(wrong):
        return order
    expected = int(wrong[0])
    found = int(ids[order[expected]])
    fault = f"no row has ID {expected}" if found > expected else f"it holds {found}"
    raise EmbcliError(
        f"{name}: the column {quoted(column)} does not hold each ID from 0 to {len(ids) - 1} "
        f"once: {fault}{' twice' if 0 <= found < expected else ''}",
        f"Pass {option('token_column', column)} in place of {option('id_column')}, and look "
        f"the numbers up with {option('tokens', True)}.",
    )


def index_gives_ids(index: list[int], rows: int | None, name: str, column: int) -> bool:
    """Whether a data frame's index holds the IDs of its tokens, for a table of that many rows.

    With one token for each row, the frame is a slice of another, and goes by position.
    """
    if rows is None or len(set(index)) < len(index):
        return False
    if rows == len(index) and index != sorted(index) == list(range(rows)):
        raise EmbcliError(
            f"{name}: its index holds the row IDs out of order, so either the index or the order "
            "of the lines could give the IDs",
            f"For the index, pass {option('id_column', column)}. For the order of the lines, pass "
            f"{option('id_column', 'none')}.",
        )
    return rows != len(index)


def as_ids(cells: list[str], stated_rows: int | None = None) -> tuple[list[int], str] | None:
    """A column with no header as IDs, with the evidence for that. None if it holds counts.

    `stated_rows` is a count above the rows.
    """
    if not cells or not are_integers(cells):
        return None
    numbers = list(map(int, cells))
    count, lowest, highest = len(numbers), min(numbers), max(numbers)
    if lowest < 0 or len(set(numbers)) < count:
        return None
    has_no_gaps = highest - lowest == count - 1
    if has_no_gaps and lowest == 0:
        return numbers, f"holds each of 0 to {highest}"
    if stated_rows is not None and highest <= max(stated_rows, count):
        return numbers, "stays within the count above it"
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if set(steps) == {1} and lowest <= (_LATEST_FIRST_ID if count > 2 else 1):
        return numbers, f"counts up from {lowest}"
    if count < _FEWEST_ROWS_TO_GUESS:
        return None
    # A list that is sorted by its counts may well end 3, 2, 1.
    if has_no_gaps and lowest == 1 and set(steps) != {-1}:
        return numbers, f"holds each of 1 to {highest}"
    if lowest <= 1 and min(steps) > 0 and 2 * steps.count(1) > len(steps):
        return numbers, f"counts up from {lowest}, with gaps"
    return None
