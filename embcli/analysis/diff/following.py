"""Some rows, followed from the last checkpoint of a run back to the first."""

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff import Diff
from embcli.analysis.diff.changes import State
from embcli.analysis.diff.drift import DOMINANT_SHARE
from embcli.analysis.diff.matching import Matching
from embcli.analysis.scores import Scores
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids

# Where drift moves every row, a row is in training if it goes this much further than a typical one.
_TIMES_TYPICAL = 3


class Followed:
    def __init__(self, ids: Ids) -> None:
        self.ids = ids  # in the last checkpoint
        self._current = ids  # in the checkpoint reached so far, or NO_ROW
        # One array for each step so far, the earliest first.
        self._distances: list[Scores] = []
        self._measured: list[NDArray[np.bool_]] = []
        self._trained: list[NDArray[np.bool_]] = []

    def rows_in(self, whole: Matching) -> Matching:
        return whole.only(self._current, whole.removed[:0])

    def step_back(self, found: Diff, without_drift: bool) -> None:
        """Record a comparison of `rows_in`, and go on to the earlier of its two checkpoints."""
        matching, changes, drift = found.matching, found.changes, found.drift
        paired = np.isin(self._current, matching.ids_b)
        order = np.argsort(matching.ids_b) if paired.any() else matching.ids_b[:0]
        places = order[np.searchsorted(matching.ids_b[order], self._current[paired])]
        distances, trained = np.zeros(len(self.ids)), np.zeros(len(self.ids), bool)
        if changes:
            distances[paired] = changes.distances[places]
            trained[paired] = changes.states[places] == State.CHANGED
        if without_drift and drift and drift.share >= DOMINANT_SHARE:
            trained &= distances > _TIMES_TYPICAL * drift.typical_distance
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
