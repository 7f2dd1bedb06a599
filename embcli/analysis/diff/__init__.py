"""What differs between two tables: which rows pair up, how they changed, and in what space."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from embcli.analysis.diff.changes import Changes, State, changes_between
from embcli.analysis.diff.drift import Drift, shared_drift
from embcli.analysis.diff.matching import Matching, Pairs, match_rows
from embcli.analysis.diff.overlap import Overlap, neighbor_overlap
from embcli.analysis.diff.spaces import Rotation, best_rotation, share_coordinates
from embcli.analysis.scores import sampled_ids
from embcli.analysis.shift import find_shift, usual_offset
from embcli.core.matrix import SelectedMatrix
from embcli.core.table import Table

_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_VALUES = 256, 2000, 1 << 20
_MOST_SUSPECTS = 20


class DiffSettings(NamedTuple):
    atol: float = 0.0
    remove_drift: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Diff:
    matching: Matching  # of the chosen rows
    changes: Changes | None  # None if the widths differ
    same_space: bool
    drift: Drift | None = None  # only of tables in one space, if a row changed
    # `with_causes` fills in these three, and `with_neighbors` the other two.
    shift: int | None = None
    equal_by_id: bool | None = None  # None unless tokens were matched, and some stand elsewhere
    alike_by_id: bool = False  # in two spaces by token, but in one by ID
    overlap: Overlap | None = None
    rotation: Rotation | None = None  # only of tables in two spaces

    @property
    def differs(self) -> bool:
        matching = self.matching
        if self.changes is None or len(matching.added) or len(matching.removed):
            return True
        return bool(len(matching.moved)) or self.changes.count(State.IDENTICAL) < matching.count


def compare(a: Table, b: Table, whole: Matching, chosen: Matching, settings: DiffSettings) -> Diff:
    """Compare the `chosen` rows. The space and the drift are always those of the whole tables."""
    if a.dim != b.dim:
        return Diff(chosen, None, False)
    pairs = chosen.pairs_for_scanning(a.matrix, b.matrix)
    sample = _sample(pairs if chosen is whole else whole.pairs(a.matrix, b.matrix), settings.seed)
    drift = shared_drift(sample) if settings.remove_drift else None
    changes = changes_between(pairs, settings.atol, drift and drift.own_distances)
    if not changes.count(State.CHANGED):
        return Diff(chosen, changes, whole.count > 0, drift)
    judged = (
        (pairs, changes) if chosen is whole else (sample, changes_between(sample, settings.atol))
    )
    if not share_coordinates(*judged, settings.seed):
        return Diff(chosen, changes, False)
    return Diff(chosen, changes, True, drift or shared_drift(sample))


def with_causes(a: Table, b: Table, found: Diff, settings: DiffSettings) -> Diff:
    """Look for the accidents that only seem to change rows: a shift, and another word order."""
    matching, changes = found.matching, found.changes
    if changes is None or not found.differs:
        return found
    is_identical = changes.states == State.IDENTICAL
    has_lost_rows = len(matching.removed) or not is_identical.all()
    if matching.by == "token" and has_lost_rows and (len(matching.moved) or len(matching.removed)):
        pairs = match_rows(a, b, "id").pairs(a.matrix, b.matrix)
        sample = _sample(pairs, settings.seed)
        sampled = changes_between(sample, settings.atol)
        is_equal = a.rows == b.rows and not sampled.states.any()
        if is_equal and not changes_between(pairs, settings.atol).states.any():
            return replace(found, equal_by_id=True, same_space=True, drift=None)
        is_alike = not found.same_space and share_coordinates(sample, sampled, settings.seed)
        found = replace(found, equal_by_id=False, alike_by_id=is_alike)
    if changes.most_differ and 2 * len(matching.moved) < matching.count:
        shift = find_shift(a.matrix.for_scanning(), b.matrix.for_scanning())
    else:
        moved = matching.moved[is_identical[matching.moved]]
        shift = usual_offset(matching.ids_b[moved] - matching.ids_a[moved], a.rows)
    return replace(found, shift=shift, same_space=True, drift=None) if shift else found


def with_neighbors(a: Table, b: Table, whole: Matching, found: Diff, seed: int) -> Diff:
    suspects = np.empty(0, np.int64)
    if found.changes and found.same_space:
        # A sample would miss the few rows that broke. Those that turned most are the likeliest.
        turns = np.nan_to_num(found.changes.turns, nan=2)
        most = min(_MOST_SUSPECTS, int(np.count_nonzero(turns)))
        suspects = np.argpartition(-turns, most - 1)[:most] if most else suspects
    overlap = neighbor_overlap(a.matrix, b.matrix, whole, found.matching, suspects, seed)
    has_rotation = whole.count and not found.same_space
    rotation = best_rotation(whole.pairs(a.matrix, b.matrix), seed) if has_rotation else None
    return replace(found, overlap=overlap, rotation=rotation)


def _sample(pairs: Pairs, seed: int) -> Pairs:
    width = pairs.a.shape[1]
    size = max(4, min(_FEWEST_SAMPLED, 4 * _SAMPLED_VALUES // width))
    size = max(size, min(_MOST_SAMPLED, _SAMPLED_VALUES // width))
    places = sampled_ids(pairs.rows, size, seed)
    return Pairs(SelectedMatrix(pairs.a, places), SelectedMatrix(pairs.b, places))
