"""With no header to say so, decide whether a column of whole numbers holds IDs or counts."""

from itertools import pairwise

from embcli.formats.sheets.sheet_cells import are_integers

# With fewer rows than this, small counts can look like IDs by chance.
_FEWEST_ROWS_TO_GUESS = 4
# Programs reserve some IDs for special tokens. A run that starts later may be years, for example.
_LATEST_FIRST_ID = 1000


def as_ids(cells: list[str], stated_rows: int | None = None) -> tuple[list[int], str] | None:
    """The IDs and the evidence for them, or None. `stated_rows` is a count above the rows."""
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
