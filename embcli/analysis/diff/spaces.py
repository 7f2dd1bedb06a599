"""Whether two tables share coordinates, and the rotation that best lays one over the other."""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff.changes import Changes, State
from embcli.analysis.diff.matching import Pairs
from embcli.analysis.norms import row_norms
from embcli.analysis.robust import mean_without_outliers
from embcli.analysis.scores import Prepared, Scores, centred, sampled_ids, unit_rows
from embcli.core.dtypes import Ids, Values
from embcli.core.notices import progress

Rows = NDArray[np.float32]
Centres = tuple[Values, Values]  # the mean row of each side

_FITTED_ROWS, _FITTED_VALUES, _TESTED_ROWS = 20_000, 1 << 25, 2000
# The fit takes time as the cube of the width. Wider tables keep only their main directions.
_WIDEST, _MAIN_DIRECTIONS = 1024, 256
_FEWEST_ROWS = 6
# Not the tunable block size: the order of a sum's additions shows in its last bits.
_VALUES_A_SUM, _VALUES_FOR_DIRECTIONS = 1 << 20, 1 << 22
_SAMPLED_ROWS, _SAMPLED_VALUES = 2000, 1 << 20
# With fewer values than this, a random pair of tables is as alike as a trained one.
_FEWEST_VALUES = 8
_FEWEST_TO_CENTRE, _FEWEST_TO_ROTATE = 16, 30
_UNTOUCHED_SHARE = 0.1
_WEAK, _CLEAR, _CLOSE = 0.15, 0.5, 0.9  # mean cosines
_LITTLE = 0.2  # of a row's length


class Rotation(NamedTuple):
    cosine: float  # the mean over the tested rows
    before: float | None  # the same with no rotation, where that exists
    fitted_rows: int
    tested_rows: int
    directions: int | None  # if only so many main directions were compared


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
    rotation = _fit_rotation(pairs, centres, seed) if can_tell else None
    return rotation is None or 1 - rotation.cosine >= (1 - (rotation.before or 0.0)) / 4


def best_rotation(pairs: Pairs, seed: int) -> Rotation | None:
    _, a, b = _sample(pairs, seed)
    return _fit_rotation(pairs, (mean_without_outliers(a), mean_without_outliers(b)), seed)


def _sample(pairs: Pairs, seed: int) -> tuple[Ids, Values, Values]:
    """Pairs in which both rows have a direction."""
    width = max(side.shape[1] for side in pairs)
    places = sampled_ids(pairs.rows, min(_SAMPLED_ROWS, max(4, _SAMPLED_VALUES // width)), seed)
    a, b = (side.rows(places) for side in pairs)
    kept = np.isfinite(a).all(axis=1) & np.isfinite(b).all(axis=1) & a.any(axis=1) & b.any(axis=1)
    return places[kept], a[kept], b[kept]


def _cosines(a: Values, b: Values) -> Scores:
    return Prepared.of(a, "cosine").scores(Prepared.of(b, "cosine"))


def _fit_rotation(pairs: Pairs, centres: Centres, seed: int) -> Rotation | None:
    """Orthogonal Procrustes. None if there are too few rows to fit a rotation and to test it.

    It is judged on rows that it was not fitted on: it can lay any few rows over any others.
    """
    if pairs.rows < _FEWEST_ROWS:
        return None
    width = max(side.shape[1] for side in pairs)
    wanted = min(_FITTED_ROWS, _FITTED_VALUES // width)
    tested_count = min(_TESTED_ROWS, wanted // 4, max(2, pairs.rows // 5))
    drawn = np.random.default_rng(seed).choice(
        pairs.rows, min(pairs.rows, wanted + tested_count), replace=False
    )
    tested, fitted = np.sort(drawn[:tested_count]), np.sort(drawn[tested_count:])
    directions, bases = None, None
    if width > min(_WIDEST, len(fitted)):
        few = drawn[tested_count:][: min(_WIDEST, _VALUES_FOR_DIRECTIONS // width)]
        a, b = _units(pairs, centres, few)
        directions = min(_MAIN_DIRECTIONS, len(a) // 2, a.shape[1], b.shape[1])
        if directions < 2:
            return None
        bases = _main_directions(a, directions), _main_directions(b, directions)
    product, fitted_rows = np.zeros((1, 1)), 0
    for a, b in _chunks(pairs, centres, fitted, bases):
        product, fitted_rows = product + a.T @ b, fitted_rows + len(a)
    left, _, right = np.linalg.svd(product, full_matrices=False)
    turn = (left @ right).astype(np.float32)
    after, before = [], []
    for a, b in _chunks(pairs, centres, tested, bases):
        after.append((unit_rows(a @ turn) * unit_rows(b)).sum(axis=1))
        if a.shape == b.shape and not bases:
            before.append((a * b).sum(axis=1))
    cosines = np.nan_to_num(np.concatenate(after))
    if not len(cosines) or not fitted_rows:
        return None
    unturned = float(np.concatenate(before).mean()) if before else None
    return Rotation(float(cosines.mean()), unturned, fitted_rows, len(cosines), directions)


def _units(pairs: Pairs, centres: Centres, places: Ids) -> tuple[Rows, Rows]:
    """The rows centred and normalised, to weigh equally. Non-finite pairs are left out."""
    a, b = (
        unit_rows(centred(side.rows(places), centre)).astype(np.float32)
        for side, centre in zip(pairs, centres, strict=True)
    )
    kept = ~np.isnan(a[:, 0] + b[:, 0])
    return a[kept], b[kept]


def _chunks(
    pairs: Pairs, centres: Centres, places: Ids, bases: tuple[Rows, Rows] | None
) -> Iterator[tuple[Rows, Rows]]:
    step = max(1, _VALUES_A_SUM // max(side.shape[1] for side in pairs))
    with progress("rotating", len(places)) as advance:
        for start in range(0, len(places), step):
            a, b = _units(pairs, centres, places[start : start + step])
            yield (a @ bases[0], b @ bases[1]) if bases else (a, b)
            advance(min(step, len(places) - start))


def _main_directions(rows: Rows, count: int) -> Rows:
    """Orthonormal columns, found from the Gram matrix, which a rotation does not change."""
    weights = np.linalg.eigh((rows @ rows.T).astype(np.float64))[1][:, -count:]
    return np.asarray(np.linalg.qr(rows.T @ weights.astype(np.float32))[0], np.float32)
