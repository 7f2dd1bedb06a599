"""Rows that training never looked up, told from the weights alone.

Such rows all got the same updates (weight decay, and the push of a tied output head), so they end
up together. Rows that cannot have been looked up show where. The idea is from Land and Bartolo,
"Fishing for Magikarp".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.robust import lower_median
from embcli.analysis.scan import scan
from embcli.commands.shared.audit import chance
from embcli.commands.shared.audit.added_rows import are_at_the_mean
from embcli.commands.shared.audit.findings import Finding, Scored, check
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.value_stats import Floats, Mask, ValueStats, evenly_sampled
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.core.wording import counted

# A row is a candidate if its score is below the threshold. That is _DEVIATIONS standard deviations
# below the median score, clamped between the lowest and the highest threshold.
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD, _DEVIATIONS = 0.5, 0.7, 4.5
_PAIR_THRESHOLD = 0.01
# A row that scores above _CLOSE_ANYWAY must also point in the reference's direction: the distance
# between the two directions must be under _MOST_TURNED times that of a typical row.
_CLOSE_ANYWAY, _MOST_TURNED = 1 / 3, 0.85
_BORDERLINE = 1.05  # times the threshold
_CLUMP, _FEWEST_IN_CLUMP, _FEWEST_ROWS_TO_SEARCH = 10, 3, 30
_POOL_SHARE, _POOL_ROWS, _POOL_VALUES = 0.02, 700, 1 << 20


class _Reference(NamedTuple):
    kind: str  # "unused" rows, or a "clump" of ordinary ones
    ids: Ids
    fewest_close: int  # use the reference only if this many of its rows are close to its mean
    close: float  # the score below which a row is close
    highest_threshold: float


class _Scores(NamedTuple):
    of_rows: Floats  # each row's distance to the reference mean, in `unit`s
    unit: float  # the median such distance
    of_origin: float


@check(
    "undertrained",
    "warning",
    "Keep these tokens out of inputs, or train them before you rely on them.",
    item_advice="They are nearly equal. See whether their inputs are empty, or all but the same.",
)
def undertrained(subject: Subject) -> Iterator[Finding]:
    table, stats = subject.table, subject.value_stats
    # Neighbouring positions resemble each other by design, and no tokenizer skips one.
    if table.origin.role not in ("token", "head") or stats.live.sum() < 3:
        return
    # Untrained added tokens have a finding of their own, and must not hide the other candidates.
    ordinary = stats.live & ~subject.token_stats.unused
    ordinary[subject.added.untrained] = False
    for reference in _references(subject, ordinary):
        if reference.close < stats.step:  # Rounding alone would bring rows that close.
            return
        scored = _scores(table, stats, reference)
        if scored is None:
            continue
        scores = scored.of_rows
        threshold = _threshold(scores[ordinary], reference)
        close = np.flatnonzero(ordinary & (scores < threshold))
        close = close[~_are_only_short(stats, reference, scored, close)]
        if len(close) and (reference.kind == "unused" or not _are_copies(table, close)):
            borderline = np.flatnonzero(ordinary & (scores < _BORDERLINE * threshold))
            finding = _finding(subject, reference, close, scores, threshold)
            yield replace(finding, borderline_ids=borderline)
            return


def _threshold(scores: Floats, reference: _Reference) -> float:
    """Far enough below the median that ordinary rows do not reach it."""
    median = lower_median(scores)
    deviation = 1.4826 * lower_median(median - scores[scores <= median])
    return max(reference.close, min(reference.highest_threshold, median - _DEVIATIONS * deviation))


def _are_only_short(stats: ValueStats, reference: _Reference, scores: _Scores, ids: Ids) -> Mask:
    """Which rows are near the reference only because both are short, as common words' rows are."""

    def turn(ids: Ids) -> Floats:
        """The distance between a row's direction and the reference's, by the law of cosines."""
        with np.errstate(all="ignore"):
            lengths = stats.norms[ids] / scores.unit
            squares = scores.of_rows[ids] ** 2 - (lengths - scores.of_origin) ** 2
            return np.sqrt(np.maximum(squares, 0) / (lengths * scores.of_origin))

    typical = lower_median(turn(evenly_sampled(np.flatnonzero(stats.live), 1)))
    close_anyway = max(_CLOSE_ANYWAY, 1.5 * lower_median(scores.of_rows[reference.ids]))
    return (scores.of_rows[ids] > close_anyway) & ~(turn(ids) < _MOST_TURNED * typical)


def _are_copies(table: Table, ids: Ids) -> bool:
    """Whether the rows are all equal. Such rows are already reported as duplicates."""
    rows = table.matrix.rows(evenly_sampled(ids, table.dim))
    return bool((rows == rows[0]).all())


def _references(subject: Subject, ordinary: Mask) -> Iterator[_Reference]:
    table, stats = subject.table, subject.value_stats
    by_chance = chance.ratio_range(int(stats.live.sum()), table.dim)[0]
    limits = min(_LOWEST_THRESHOLD, by_chance), min(_HIGHEST_THRESHOLD, by_chance)
    if len(ids := _unused_ids(subject)):
        yield _Reference("unused", ids, (len(evenly_sampled(ids, table.dim)) + 1) // 2, *limits)
    if (count := ordinary.sum()) <= _CLUMP:
        return
    pool = _pool(stats, ordinary)
    squares = _square_distances(table, pool)
    if count >= _FEWEST_ROWS_TO_SEARCH:
        yield _Reference("clump", pool[_tightest(squares, _CLUMP)], _FEWEST_IN_CLUMP, *limits)
    # Resizing starts new rows at almost one point, and may add only two. n rows make n² pairs, so
    # a close pair arises by chance more often than a close row. Use a lower threshold.
    close = min(_PAIR_THRESHOLD, limits[0] ** 2)
    yield _Reference("clump", pool[_tightest(squares, 2)], 2, close, close)


def _unused_ids(subject: Subject) -> Ids:
    """Rows that no text reaches, less those that were put at the table's mean after training."""
    table, stats = subject.table, subject.value_stats
    ids = np.flatnonzero(subject.token_stats.unused & stats.live)
    spare = ids[ids >= len(table.vocab)][-_POOL_ROWS * 8 :]
    if not len(spare):
        return ids
    # Spare rows at the end of a resized table were initialised along with its added tokens.
    is_new = are_at_the_mean(table, stats, spare)
    if len(added := subject.added.untrained) and added[-1] == len(table.vocab) - 1:
        is_new[:] = True
    return ids[~np.isin(ids, spare[is_new])] if is_new.any() else ids


def _pool(stats: ValueStats, ordinary: Mask) -> Ids:
    """The rows nearest the centroid, by distance or by cosine, and the shortest."""
    ids = np.flatnonzero(ordinary)
    norms, along = stats.norms[ids], stats.along_centroid[ids]
    most = min(int(_POOL_SHARE * len(ids)), _POOL_ROWS, _POOL_VALUES // len(stats.centroid))
    size = max(_CLUMP, most)
    with np.errstate(all="ignore"):
        places = [
            np.argpartition(norms**2 - 2 * along, size)[:size].copy(),
            np.argpartition(-along / norms, size)[:size].copy(),
            np.argpartition(norms, size)[:size].copy(),
        ]
    return ids[np.unique(places)]


def _square_distances(table: Table, pool: Ids) -> Floats:
    rows = table.matrix.rows(pool).astype(np.float64)
    rows /= np.abs(rows).max()
    squares: Floats = rows @ rows.T
    lengths = squares.diagonal().copy()
    squares *= -2
    squares += lengths
    squares += lengths[:, None]
    return squares


def _tightest(squares: Floats, size: int) -> Ids:
    """The places of the `size` rows that lie closest together."""
    spreads = [np.partition(row, size - 1)[:size].sum() for row in squares]
    return np.sort(np.argsort(squares[np.argmin(spreads)], kind="stable")[:size])


def _scores(table: Table, stats: ValueStats, reference: _Reference) -> _Scores | None:
    rows = table.matrix.rows(evenly_sampled(reference.ids, table.dim)).astype(np.float64)
    mean = (rows / len(rows)).sum(axis=0)

    def distances(block: Values) -> Floats:
        with np.errstate(all="ignore"):
            return row_norms(block - mean)

    # Reject a scattered reference on the sample alone, so that a sound table needs no second pass.
    reach = reference.close * lower_median(distances(stats.sample))
    if (distances(rows) < reach).sum() < reference.fewest_close:
        return None
    scores = np.empty(table.rows)
    for start, part in scan(table.matrix, lambda at, block: (at, distances(block)), "scoring"):
        scores[start : start + len(part)] = part
    median = lower_median(scores[stats.live])
    if not 0 < median < np.inf:
        return None
    with np.errstate(over="ignore"):
        return _Scores(scores / median, median, float(row_norms(mean[None])[0] / median))


def _finding(
    subject: Subject, reference: _Reference, close: Ids, scores: Floats, threshold: float
) -> Finding:
    def ranked(ids: Ids) -> Scored:
        ids = ids[np.argsort(scores[ids], kind="stable")]
        return Scored(ids, scores[ids])

    # An added token starts at the mean, and still scores low long after it began to train.
    is_special = np.isin(close, [*subject.table.vocab.special_ids, *subject.added.ids])
    ids, special = close[~is_special], close[is_special]
    where = "close to rows that no text reaches"
    if reference.kind == "clump":
        where = "in a tight clump" + ", as untrained rows do" * (not subject.table.holds_items)

    def wording(ids: Ids) -> str:
        if len(ids):
            return f"{counted(len(ids), 'candidate lies', 'candidates lie')} {where}"
        return f"{counted(len(special), 'special token lies', 'special tokens lie')} {where}"

    details = {
        "candidates": ranked(ids),
        "special": ranked(special),
        "reference": ranked(reference.ids),
        "reference_kind": reference.kind,
        "cut": threshold,
    }
    # A special token that is in use can score as low, so those alone are no cause for a warning.
    return Finding(ids, wording, details, is_only_a_note=not len(ids))
