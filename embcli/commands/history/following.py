"""Some rows, followed from the last checkpoint of a run back to the first."""

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff import Diff
from embcli.analysis.diff.changes import State, changes_between
from embcli.analysis.diff.drift import DOMINANT_SHARE
from embcli.analysis.diff.matching import Matching, Pairs
from embcli.analysis.scores import Scores
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids

# Where drift moves every row, a row is in training if it goes this much further than a typical one.
_TIMES_TYPICAL = 3
# Two rows moved as one if their changes differ by less than this share of their length.
_AS_ONE = 1e-3
_MOST_COMPARED, _NARROWEST_COMPARED = 1024, 16


class Followed:
    def __init__(self, ids: Ids) -> None:
        self.ids = ids  # in the last checkpoint
        self._current = ids  # in the checkpoint reached so far, or NO_ROW
        # Whether some rows of a head moved while the rest were frozen, so drift cannot be measured.
        self.may_hide_drift = False
        # One array for each step so far, the earliest first.
        self._distances: list[Scores] = []
        self._measured: list[NDArray[np.bool_]] = []
        self._trained: list[NDArray[np.bool_]] = []

    def rows_in(self, whole: Matching) -> Matching:
        return whole.only(self._current, whole.removed[:0])

    def step_back(self, found: Diff, pairs: Pairs, is_head: bool) -> None:
        """Record a comparison of `rows_in`, and go on to the earlier of its two checkpoints.

        `pairs` are the rows that were compared. `is_head` is also true of a table tied to a head.
        """
        matching, changes = found.matching, found.changes
        paired = np.isin(self._current, matching.ids_b)
        order = np.argsort(matching.ids_b) if paired.any() else matching.ids_b[:0]
        places = order[np.searchsorted(matching.ids_b[order], self._current[paired])]
        distances, trained = np.zeros(len(self.ids)), np.zeros(len(self.ids), bool)
        if changes and paired.any():
            distances[paired] = changes.distances[places]
            changed = changes.states == State.CHANGED
            trained[paired] = _beyond_drift(found, pairs, changed, is_head)[places]
        if is_head and trained.any() and found.drift and not found.drift.typical_distance:
            self.may_hide_drift |= not found.drift.share
        self._distances.insert(0, distances)
        self._measured.insert(0, paired & found.same_space)
        self._trained.insert(0, trained & found.same_space)
        self._current = np.full(len(self.ids), NO_ROW, np.int64)
        self._current[paired] = matching.ids_a[places]

    def distances(self) -> list[list[float | None]]:
        """For each row, how far it went in each step. None where that cannot be measured."""
        cells = np.array(self._distances, object)
        cells[~np.array(self._measured)] = None
        return [list(row) for row in cells.T]

    def first_steps(self) -> list[int | None]:
        """For each row, the first step in which it trained."""
        return [int(row.argmax()) if row.any() else None for row in np.array(self._trained).T]


def _beyond_drift(
    found: Diff, pairs: Pairs, changed: NDArray[np.bool_], is_head: bool
) -> NDArray[np.bool_]:
    """The rows that changed by more than drift, whether or not `remove_drift` was given."""
    drift = found.drift
    if drift and drift.share >= DOMINANT_SHARE:
        own = changes_between(pairs, 0.0, drift.own_distances).distances
        return changed & ~(own <= _TIMES_TYPICAL * drift.typical_distance)
    places = np.flatnonzero(changed)
    if is_head and 1 < len(places) <= _MOST_COMPARED and pairs.a.shape[1] >= _NARROWEST_COMPARED:
        changed = changed.copy()
        changed[places[_move_as_one(pairs, places)]] = False
    return changed


def _move_as_one(pairs: Pairs, places: Ids) -> NDArray[np.bool_]:
    """Which of these rows changed just as another of them did.

    Where only a few rows can train, as with PEFT's trainable tokens, the table as a whole shows no
    drift. But the head gives those that the data lacks the same gradient, so they move together.
    """
    with np.errstate(all="ignore"):
        steps = pairs.b.rows(places).astype(np.float64) - pairs.a.rows(places)
        products = steps @ steps.T
        squares = products.diagonal()
        squared_gaps = squares[:, None] + squares - 2 * products
        np.fill_diagonal(squared_gaps, np.inf)
        return np.asarray((squared_gaps < _AS_ONE**2 * squares[:, None]).any(axis=1))
