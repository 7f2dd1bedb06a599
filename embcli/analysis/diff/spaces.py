"""Whether two tables share coordinates, and if they do not, how alike they are all the same."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from embcli.analysis.diff.changes import Changes, State
from embcli.analysis.diff.matching import Pairs
from embcli.analysis.diff.rotation import Centres, Rotation, fit_rotation
from embcli.analysis.neighbors import Search
from embcli.analysis.norms import row_norms
from embcli.analysis.robust import mean_without_outliers
from embcli.analysis.scores import Prepared, Scores, centred, sampled_ids
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix, SelectedMatrix

_SAMPLED_ROWS, _SAMPLED_VALUES = 2000, 1 << 20
_NEIGHBORS, _QUERIES, _SEARCHED_VALUES = 10, 300, 1 << 26
# With fewer values than this, a random pair of tables is as alike as a trained one.
_FEWEST_VALUES = 8
_FEWEST_TO_CENTRE, _FEWEST_TO_ROTATE = 16, 30
_UNTOUCHED_SHARE = 0.1
_WEAK, _CLEAR, _CLOSE = 0.15, 0.5, 0.9  # mean cosines
_LITTLE = 0.2  # of a row's length


class Overlap(NamedTuple):
    share: float  # of a row's k nearest in A that are among its k nearest in B
    k: int
    by_chance: float
    queries: int
    searched: int


class Likeness(NamedTuple):
    """Each is None where there are too few rows for it."""

    mean_cosine: float | None  # and where the widths differ
    overlap: Overlap | None
    rotation: Rotation | None


def share_coordinates(pairs: Pairs, changes: Changes, seed: int) -> bool:
    """For tables of one width. In different spaces, a row is unrelated to its partner."""
    if not changes.count(State.CHANGED):
        return True
    places, a, b = _sample(pairs, seed)
    if len(places) < 2 or a.size < _FEWEST_VALUES:
        return True
    # A narrow bfloat16 table may have a few equal rows by chance, but never a tenth of them.
    if (changes.states[places] != State.CHANGED).mean() >= _UNTOUCHED_SHARE:
        return True
    centres = mean_without_outliers(a), mean_without_outliers(b)
    if len(places) >= _FEWEST_TO_CENTRE:
        # An offset that all rows have would make any two of them look alike.
        a, b = centred(a, centres[0]), centred(b, centres[1])
    cosine = np.nan_to_num(_cosines(a, b)).mean()
    # With few rows, one reversed row would pull the mean cosine down, so test distances too.
    barely_moved = row_norms(centred(b, a)) < _LITTLE * row_norms(a)
    if cosine >= _CLOSE or barely_moved.mean() >= 0.5:
        return True
    if cosine < min(_CLEAR, max(_WEAK, 4 / sqrt(a.size))):
        return False
    # In a narrow table, a rotation may leave the cosines fairly high. Test whether one fits.
    can_tell = len(places) >= max(_FEWEST_TO_ROTATE, 4 * a.shape[1])
    rotation = fit_rotation(pairs, centres, seed) if can_tell else None
    return rotation is None or 1 - rotation.cosine >= (1 - (rotation.before or 0.0)) / 4


def likeness_of(pairs: Pairs, seed: int) -> Likeness:
    _, a, b = _sample(pairs, seed)
    cosine = float(_cosines(a, b).mean()) if len(a) and a.shape == b.shape else None
    centres = mean_without_outliers(a), mean_without_outliers(b)
    overlap = _overlap(pairs, centres, seed) if len(a) > 2 else None
    return Likeness(cosine, overlap, fit_rotation(pairs, centres, seed))


def _sample(pairs: Pairs, seed: int) -> tuple[Ids, Values, Values]:
    """Pairs in which both rows have a direction."""
    width = max(side.shape[1] for side in pairs)
    places = sampled_ids(pairs.rows, min(_SAMPLED_ROWS, max(4, _SAMPLED_VALUES // width)), seed)
    a, b = (side.rows(places) for side in pairs)
    kept = np.isfinite(a).all(axis=1) & np.isfinite(b).all(axis=1) & a.any(axis=1) & b.any(axis=1)
    return places[kept], a[kept], b[kept]


def _cosines(a: Values, b: Values) -> Scores:
    return Prepared.of(a, "cosine").scores(Prepared.of(b, "cosine"))


def _overlap(pairs: Pairs, centres: Centres, seed: int) -> Overlap | None:
    width = max(side.shape[1] for side in pairs)
    searched = sampled_ids(pairs.rows, _SEARCHED_VALUES // width, seed)
    queries = sampled_ids(len(searched), min(_QUERIES, max(4, _SAMPLED_VALUES // width)), seed)
    k = min(_NEIGHBORS, (len(searched) - 1) // 2)

    def nearest(side: Matrix, centre: Values) -> Ids:
        matrix = side if len(searched) == pairs.rows else SelectedMatrix(side, searched)
        vectors = centred(matrix.rows(queries), centre)
        return Search(matrix, k, center=centre).nearest(vectors, queries[:, None].tolist()).ids

    ours, theirs = map(nearest, pairs, centres)
    answered = (ours[:, 0] != NO_ROW) & (theirs[:, 0] != NO_ROW)
    ours, theirs = ours[answered], theirs[answered]
    if not len(ours):
        return None
    shared = (ours[:, :, None] == theirs[:, None, :]).any(axis=2)[ours != NO_ROW]
    return Overlap(float(shared.mean()), k, k / (len(searched) - 1), len(ours), len(searched))
