"""Count how often a data set uses each row of a table, and where it uses IDs that have no row."""

from collections.abc import Collection, Sequence

import numpy as np

from embcli.commands.check.audit.findings import Scored
from embcli.core.dtypes import Ids

_MOST_PLACES = 1000
_LARGEST = 2**63 - 1


class InputCounts:
    """Takes a data set a batch of lines at a time, and keeps none of it.

    `ignored` are IDs with no row that are not to be reported.
    """

    def __init__(self, rows: int, name: str, ignored: Collection[int] = ()) -> None:
        self.rows, self.name, self.total = rows, name, 0
        self.counts = np.zeros(rows, np.int64)
        self.bad_ids: Ids = np.empty(0, np.int64)
        self.bad_occurrences = 0
        self.bad_lines: list[Ids] = []
        self.bad_places: list[dict[str, int]] = []  # the first fault on each of the first lines
        self._ignored = frozenset(ignored)

    def add_if_valid(self, ids: Ids) -> bool:
        """Count the IDs if they all have rows. If not, they must be given to `add`, by line."""
        valid = not len(ids) or bool(ids.min() >= 0 and ids.max() < self.rows)
        if valid:
            self.total += len(ids)
            self._count(ids)
        return valid

    def add(self, lines: Sequence[tuple[int, list[int]]]) -> None:
        """Each line's number, with its IDs."""
        found: set[int] = set()
        valid: list[int] = []
        numbers = []
        for number, ids in lines:
            self.total += len(ids)
            if not ids or (min(ids) >= 0 and max(ids) < self.rows):
                valid += ids
                continue
            valid += [token_id for token_id in ids if 0 <= token_id < self.rows]
            bad = {
                position: max(-_LARGEST, min(token_id, _LARGEST))
                for position, token_id in enumerate(ids)
                if not 0 <= token_id < self.rows and token_id not in self._ignored
            }
            if not bad:
                continue
            self.bad_occurrences += len(bad)
            found.update(bad.values())
            numbers.append(number)
            if len(self.bad_places) < _MOST_PLACES:
                position, token_id = next(iter(bad.items()))
                self.bad_places.append({"line": number, "pos": position, "id": token_id})
        self._count(np.array(valid, np.int64))
        if numbers:
            self.bad_ids = np.union1d(self.bad_ids, np.fromiter(found, np.int64, len(found)))
            self.bad_lines.append(np.array(numbers, np.int64))

    def usage(self, ids: Ids) -> Scored:
        """Those of the rows that the data uses, the most used first."""
        ids = ids[(ids >= 0) & (ids < self.rows)]
        ids = ids[self.counts[ids] > 0]
        ids = ids[np.argsort(-self.counts[ids], kind="stable")]
        return Scored(ids, self.counts[ids], "occurrences")

    def _count(self, ids: Ids) -> None:
        if 16 * len(ids) < self.rows:
            np.add.at(self.counts, ids, 1)
        else:
            self.counts += np.bincount(ids, minlength=self.rows)
