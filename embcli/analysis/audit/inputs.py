"""The IDs of a data set that a table has no row for."""

from collections.abc import Sequence

import numpy as np

from embcli.analysis.audit.findings import Finding, check
from embcli.analysis.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.wording import counted

_MOST_PLACES = 1000
_LARGEST = 2**63 - 1


class InputTally:
    """Takes a data set a batch of lines at a time. Only what is wrong with it is kept."""

    def __init__(self, rows: int, name: str) -> None:
        self.name, self.total = name, 0
        self._rows, self._occurrences = rows, 0
        self._ids: Ids = np.empty(0, np.int64)
        self._lines: list[Ids] = []
        self._places: list[dict[str, int]] = []

    def all_have_rows(self, ids: Ids) -> bool:
        """Count the IDs if they are all valid. If not, they must be given to `add`, by line."""
        valid = not len(ids) or bool(ids.min() >= 0 and ids.max() < self._rows)
        self.total += len(ids) if valid else 0
        return valid

    def add(self, lines: Sequence[tuple[int, list[int]]]) -> None:
        """Each line's number, with its IDs."""
        found: set[int] = set()
        numbers = []
        for number, ids in lines:
            self.total += len(ids)
            if not ids or (min(ids) >= 0 and max(ids) < self._rows):
                continue
            bad = {
                position: max(-_LARGEST, min(token_id, _LARGEST))
                for position, token_id in enumerate(ids)
                if not 0 <= token_id < self._rows
            }
            self._occurrences += len(bad)
            found.update(bad.values())
            numbers.append(number)
            if len(self._places) < _MOST_PLACES:
                position, token_id = next(iter(bad.items()))
                self._places.append({"line": number, "pos": position, "id": token_id})
        if numbers:
            self._ids = np.union1d(self._ids, np.fromiter(found, np.int64, len(found)))
            self._lines.append(np.array(numbers, np.int64))

    def findings(self) -> list[Finding]:
        if not self._lines:
            return []
        lines = np.concatenate(self._lines)
        message = (
            f"{counted(len(self._ids), 'ID')} outside 0 to {self._rows - 1}, "
            f"used {counted(self._occurrences, 'time')} on {counted(len(lines), 'line')} "
            f"of {self.name}"
        )
        details = {"lines": lines, "occurrences": self._occurrences, "places": self._places}
        return [Finding(self._ids, message, details)]


@check(
    "bad-input-ids",
    "error",
    "Tokenise the data again with this table's tokenizer, or resize the table.",
)
def bad_input_ids(subject: Subject) -> list[Finding]:
    return subject.tally.findings() if subject.tally else []
