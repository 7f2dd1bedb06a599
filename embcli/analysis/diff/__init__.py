"""What differs between two tables: which rows pair up, how they changed, and in what space."""

from dataclasses import dataclass, replace

from embcli.analysis.diff.changes import Changes, State, changes_between
from embcli.analysis.diff.matching import By, Matching, match_rows
from embcli.analysis.diff.spaces import Likeness, likeness_of, share_coordinates
from embcli.core.matrix import best_for
from embcli.core.table import Table


@dataclass(frozen=True)
class Diff:
    matching: Matching
    changes: Changes | None  # None if the widths differ
    same_space: bool
    likeness: Likeness | None  # only of tables in different spaces, with rows in common

    @property
    def differs(self) -> bool:
        matching = self.matching
        if self.changes is None or len(matching.added) or len(matching.removed):
            return True
        return bool(len(matching.moved)) or self.changes.count(State.IDENTICAL) < matching.count


def compare(a: Table, b: Table, by: By | None = None, atol: float = 0.0, seed: int = 0) -> Diff:
    matching = match_rows(a, b, by)
    a, b = (replace(table, matrix=best_for(table.matrix, matching.count)) for table in (a, b))
    pairs = matching.pairs(a.matrix, b.matrix)
    changes = changes_between(pairs, atol) if a.dim == b.dim else None
    if not matching.count:
        return Diff(matching, changes, False, None)
    if changes and share_coordinates(pairs, changes, seed):
        return Diff(matching, changes, True, None)
    return Diff(matching, changes, False, likeness_of(pairs, seed))
