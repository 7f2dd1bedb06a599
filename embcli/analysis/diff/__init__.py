"""What differs between two tables: which rows pair up, how they changed, and in what space."""

from dataclasses import dataclass
from typing import NamedTuple

from embcli.analysis.diff.changes import Changes, State, changes_between
from embcli.analysis.diff.drift import Drift, shared_drift
from embcli.analysis.diff.matching import Matching, Pairs
from embcli.analysis.diff.spaces import Likeness, likeness_of, share_coordinates
from embcli.analysis.scores import sampled_ids
from embcli.core.matrix import SelectedMatrix
from embcli.core.table import Table

_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_VALUES = 256, 2000, 1 << 20


class DiffSettings(NamedTuple):
    atol: float = 0.0
    remove_drift: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Diff:
    matching: Matching  # of the chosen rows
    changes: Changes | None  # None if the widths differ
    same_space: bool
    likeness: Likeness | None = None  # only of tables in different spaces, with rows in common
    drift: Drift | None = None  # only of tables in one space, if a row changed

    @property
    def differs(self) -> bool:
        matching = self.matching
        if self.changes is None or len(matching.added) or len(matching.removed):
            return True
        return bool(len(matching.moved)) or self.changes.count(State.IDENTICAL) < matching.count


def compare(a: Table, b: Table, whole: Matching, chosen: Matching, settings: DiffSettings) -> Diff:
    """Compare the `chosen` rows. The space and the drift are always those of the whole tables."""
    pairs, seed = chosen.pairs_for_scanning(a.matrix, b.matrix), settings.seed
    all_pairs = pairs if chosen is whole else whole.pairs(a.matrix, b.matrix)
    if a.dim != b.dim:
        return Diff(chosen, None, False, likeness_of(all_pairs, seed) if whole.count else None)
    sample = _sample(all_pairs, seed)
    drift = shared_drift(sample) if settings.remove_drift else None
    changes = changes_between(pairs, settings.atol, drift and drift.own_distances)
    if not changes.count(State.CHANGED):
        return Diff(chosen, changes, whole.count > 0, drift=drift)
    judged = (
        (pairs, changes) if chosen is whole else (sample, changes_between(sample, settings.atol))
    )
    if not share_coordinates(*judged, seed):
        return Diff(chosen, changes, False, likeness_of(all_pairs, seed))
    return Diff(chosen, changes, True, drift=drift or shared_drift(sample))


def _sample(pairs: Pairs, seed: int) -> Pairs:
    width = pairs.a.shape[1]
    size = max(4, min(_FEWEST_SAMPLED, 4 * _SAMPLED_VALUES // width))
    size = max(size, min(_MOST_SAMPLED, _SAMPLED_VALUES // width))
    places = sampled_ids(pairs.rows, size, seed)
    return Pairs(SelectedMatrix(pairs.a, places), SelectedMatrix(pairs.b, places))
