"""Rows that training never looked up, told from the weights alone.

Such rows all got the same updates (weight decay, and the push of a tied output head), so they end
up together. Rows that cannot have been looked up show where. The idea is from Land and Bartolo,
"Fishing for Magikarp".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embcli.analysis.audit import chance
from embcli.analysis.audit.census import Census
from embcli.analysis.audit.findings import Finding, Scored, check
from embcli.analysis.audit.subject import Subject
from embcli.analysis.audit.survey import Floats, Mask, TableStatistics, spread_over
from embcli.analysis.norms import row_norms
from embcli.analysis.robust import middle
from embcli.analysis.scan import scan
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.core.wording import counted

_CUT, _PAIR_CUT = 0.5, 0.01
_CLUMP, _FEWEST_IN_CLUMP, _FEWEST_ROWS_TO_SEARCH = 10, 3, 30
_POOL_SHARE, _POOL_ROWS, _POOL_VALUES = 0.02, 700, 1 << 20


class _Reference(NamedTuple):
    kind: str  # "unused" rows, or a "clump" of ordinary ones
    ids: Ids
    fewest_close: int  # so many must lie close to their mean, or they mark no spot
    cut: float  # the score below which a row is close


@check(
    "undertrained",
    "warning",
    "Keep these tokens out of inputs, or train them before you rely on them.",
)
def undertrained(subject: Subject) -> Iterator[Finding]:
    table, survey, census = subject.table, subject.survey, subject.census
    count = int(survey.live.sum())
    # Neighbouring positions resemble each other by design, and no tokenizer skips one.
    if table.origin.role not in ("token", "head") or count < 3:
        return
    cut = min(_CUT, chance.ratio_range(count, table.dim)[0])
    unused = _unused_rows(table, census)
    for reference in _references(table, survey, unused, cut):
        if reference.cut < survey.step:  # Rounding alone would bring rows that close.
            return
        scores = _scores(table, survey, reference)
        if scores is None:
            continue
        close = np.flatnonzero(survey.live & ~unused & (scores < reference.cut))
        if len(close) and (reference.kind == "unused" or not _are_copies(table, close)):
            yield _finding(table, reference, close, scores)
            return


def _are_copies(table: Table, ids: Ids) -> bool:
    """Those are already reported as duplicates."""
    rows = table.matrix.rows(spread_over(ids, table.dim))
    return bool((rows == rows[0]).all())


def _unused_rows(table: Table, census: Census) -> Mask:
    unused = ~census.has_token if len(table.vocab) else np.zeros(table.rows, np.bool_)
    unused[census.reserved] = True
    return unused[: table.rows]


def _references(
    table: Table, survey: TableStatistics, unused: Mask, cut: float
) -> Iterator[_Reference]:
    if len(ids := np.flatnonzero(unused & survey.live)):
        yield _Reference("unused", ids, (len(spread_over(ids, table.dim)) + 1) // 2, cut)
    if (count := survey.live.sum()) <= _CLUMP:
        return
    pool = _pool(survey)
    squares = _square_distances(table, pool)
    if count >= _FEWEST_ROWS_TO_SEARCH:
        yield _Reference("clump", pool[_tightest(squares, _CLUMP)], _FEWEST_IN_CLUMP, cut)
    # Resizing starts new rows at almost one spot, and may add only two. Trained rows come in
    # close pairs too, and luck has the square of the rows to pick from, so this cut is far lower.
    yield _Reference("clump", pool[_tightest(squares, 2)], 2, min(_PAIR_CUT, cut**2))


def _pool(survey: TableStatistics) -> Ids:
    """The rows nearest the centroid, by distance or by cosine, and the shortest."""
    ids = np.flatnonzero(survey.live)
    norms, along = survey.norms[ids], survey.along_centroid[ids]
    most = min(int(_POOL_SHARE * len(ids)), _POOL_ROWS, _POOL_VALUES // len(survey.centroid))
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


def _scores(table: Table, survey: TableStatistics, reference: _Reference) -> Floats | None:
    """Each row's distance to the reference mean, over the median such distance."""
    rows = table.matrix.rows(spread_over(reference.ids, table.dim)).astype(np.float64)
    mean = (rows / len(rows)).sum(axis=0)

    def distances(block: Values) -> Floats:
        with np.errstate(all="ignore"):
            return row_norms(block - mean)

    # The sample is enough to dismiss a loose reference, which spares a sound table a second pass.
    reach = reference.cut * middle(distances(survey.sample))
    if (distances(rows) < reach).sum() < reference.fewest_close:
        return None
    scores = np.empty(table.rows)
    for start, part in scan(table.matrix, lambda at, block: (at, distances(block)), "scoring"):
        scores[start : start + len(part)] = part
    median = middle(scores[survey.live])
    with np.errstate(over="ignore"):
        return scores / median if 0 < median < np.inf else None


def _finding(table: Table, reference: _Reference, close: Ids, scores: Floats) -> Finding:
    def ranked(ids: Ids) -> Scored:
        ids = ids[np.argsort(scores[ids], kind="stable")]
        return Scored(ids, scores[ids])

    is_special = np.isin(close, list(table.vocab.special_ids))
    ids, special = close[~is_special], close[is_special]
    subject = counted(len(ids), "candidate lies", "candidates lie")
    if not len(ids):
        subject = counted(len(special), "special token lies", "special tokens lie")
    where = "close to rows that no text reaches"
    if reference.kind == "clump":
        where = "in a tight clump, as untrained rows do"
    details = {
        "candidates": ranked(ids),
        "special": ranked(special),
        "reference": ranked(reference.ids),
        "reference_kind": reference.kind,
        "cut": reference.cut,
    }
    # A special token that is in use can score as low, so those alone are no cause for a warning.
    return Finding(ids, f"{subject} {where}", details, is_only_a_note=not len(ids))
