"""Tell from the weights alone whether the rows of added tokens were ever trained.

A new row starts in one of a few known ways: as zeros, at the mean of the old rows, as the mean of
the token's old pieces, or as random values. A row that is still there was not trained.
"""

from itertools import product
from math import sqrt
from typing import NamedTuple

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.robust import lower_median
from embcli.commands.shared.audit import chance
from embcli.commands.shared.audit.mixtures import LEAST_WIDTH, made_of_older_rows, made_of_pieces
from embcli.commands.shared.audit.template import template_ids
from embcli.commands.shared.audit.token_stats import TokenStats
from embcli.commands.shared.audit.value_stats import Floats, Mask, ValueStats, evenly_sampled
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.formats.tokenizer.chat_template import ChatTemplate

# Distance thresholds, as fractions of a typical row's distance from the table's mean.
AT_THE_MEAN, _TWINS, _TIGHT_REFERENCE, _FAR_FROM_THE_MEAN = 0.05, 0.01, 0.15, 0.5
_BLOCK, _MOST_SPARE = 512, 64
_USUAL_DEVIATIONS = (0.02, 1.0)  # transformers' default, and nn.Embedding's

TRAINED, UNTRAINED, UNKNOWN = "trained", "untrained", "unknown"
MADE_OF_PIECES, A_COPY = "made of its old pieces", "a copy of an older row"
MADE_OF_OLD_ROWS = "made of a few old rows"


class AddedRows(NamedTuple):
    ids: Ids
    verdicts: list[str]
    reasons: list[str | None]  # of each verdict but "trained"
    unsearched: int = 0  # rows that were compared with their pieces, but not with all old rows

    def by_id(self) -> dict[int, tuple[str | None, str | None]]:
        pairs = zip(self.verdicts, self.reasons, strict=True)
        return dict(zip(self.ids.tolist(), pairs, strict=True))

    @property
    def untrained(self) -> Ids:
        return self.ids[np.array([verdict == UNTRAINED for verdict in self.verdicts], np.bool_)]


def added_ids(
    table: Table, stats: ValueStats, token_stats: TokenStats, template: ChatTemplate | None
) -> Ids:
    """Tokens added after the vocabulary's end, and any special ones in the chat template."""
    vocab, ids = table.vocab, set[int]()
    if table.origin.role not in ("token", "head"):
        return np.empty(0, np.int64)
    for row in range(len(vocab) - 1, -1, -1):
        if row in vocab.literal_ids:
            ids.add(row)
        elif token_stats.has_token[row] or len(vocab) - row > len(vocab.literal_ids) + table.rows:
            break
    # A reserved token counts as a spare row, unless the chat template uses it.
    ids.difference_update(token_stats.reserved.tolist())
    ids |= template_ids(table, template)
    if len(vocab) or table.contents.config:
        ids.update(_last_rows_at_the_mean(table, stats, token_stats))
    if vocab.tokenizer and vocab.spelling != "byte-level" and table.dim >= LEAST_WIDTH:
        ids.update(_last_rows_made_of_pieces(table, stats, token_stats))
    return np.array(sorted(ids), np.int64)


def _last_rows_made_of_pieces(
    table: Table, stats: ValueStats, token_stats: TokenStats
) -> list[int]:
    """Unigram and WordPiece can take a new token into the vocabulary, where nothing marks it."""
    stop = end = min(table.rows, len(table.vocab))
    found: list[int] = []
    while stop > 0:
        ids = np.arange(max(stop - 8 - len(found), 0), stop)
        new = ids[made_of_pieces(table, stats, token_stats.ids, ids, np.arange(ids[0], end))]
        if not len(new):
            break
        found += new.tolist()
        stop = int(ids[0])
    return found


def _last_rows_at_the_mean(table: Table, stats: ValueStats, token_stats: TokenStats) -> list[int]:
    """The last rows that lie at the mean, where resizing puts them. This needs no tokenizer."""
    scale = _typical_distance(stats, stats.mean)
    reach, found = _limit(AT_THE_MEAN, table) * scale, list[int]()
    stop = min(table.rows, len(table.vocab) or table.rows)
    while stop > table.rows // 2:
        start = max(stop - 64, 0)
        is_near = _distances(_read(table, np.arange(start, stop)), stats.mean) < reach
        near = int(np.cumprod(is_near[::-1]).sum())
        found += range(stop - near, stop)
        if near < len(is_near):
            return [row for row in found if not token_stats.unused[row]]
        stop = start
    return []


def judge_added_rows(
    table: Table,
    stats: ValueStats,
    token_stats: TokenStats,
    ids: Ids,
    copies: Ids,
    deviation: float | None,
) -> AddedRows:
    """`copies` are those of `ids` whose row equals an older token's."""
    if not len(ids):
        return AddedRows(ids, [], [])
    judge = _Judge(table, stats, token_stats, ids, deviation)
    found = [
        verdict
        for start in range(0, len(ids), _BLOCK)
        for verdict in judge.verdicts(ids[start : start + _BLOCK])
    ]
    by_id = dict(zip(ids.tolist(), found, strict=True))

    def doubtful() -> Ids:
        has_verdict = np.array([verdict == UNTRAINED for verdict, _ in by_id.values()])
        rows: Ids = ids[~has_verdict & ~np.isnan(stats.norms[ids])]
        return rows

    def mark(rows: Ids, reason: str) -> None:
        by_id.update(dict.fromkeys(rows.tolist(), (UNTRAINED, reason)))

    if len(rows := doubtful()):
        mark(rows[made_of_pieces(table, stats, token_stats.ids, rows, ids)], MADE_OF_PIECES)
    mark(np.intersect1d(doubtful(), copies), A_COPY)
    made = np.array([row for row, (_, why) in by_id.items() if why == MADE_OF_PIECES], np.int64)
    mark(judge.beside(doubtful(), made), "almost equal to another")
    sums, unsearched = made_of_older_rows(table, stats, doubtful(), ids)
    mark(sums, MADE_OF_OLD_ROWS)
    found = list(by_id.values())
    return AddedRows(
        ids, [verdict for verdict, _ in found], [reason for _, reason in found], unsearched
    )


class _Judge:
    def __init__(
        self,
        table: Table,
        stats: ValueStats,
        token_stats: TokenStats,
        added: Ids,
        deviation: float | None,
    ) -> None:
        self._table, self._stats = table, stats
        self._deviations = (*_USUAL_DEVIATIONS, *([deviation] if deviation else []))
        self._means = [stats.mean, _mean_without(table, stats, added)]
        self._scale = _typical_distance(stats, stats.mean)
        unused = np.setdiff1d(np.flatnonzero(token_stats.unused & stats.live), added)
        self._unused = _read(table, evenly_sampled(unused, table.dim))
        is_old = ~token_stats.unused
        is_old[added] = False
        self._last_old = int(np.flatnonzero(is_old).max(initial=-1))
        sample = stats.sample
        self._is_noise_unusual = len(sample) > 20 and self._look_random(sample).mean() < 0.02

    def verdicts(self, ids: Ids) -> list[tuple[str, str | None]]:
        rows, stats = _read(self._table, ids), self._stats
        from_mean = np.minimum(*(_distances(rows, mean) for mean in self._means))
        look_random = self._look_random(rows)
        has_twin, was_copied = self._twins(ids, rows, from_mean)
        rules: list[tuple[Mask, str, str]] = [
            (np.isnan(stats.norms[ids]), UNKNOWN, "NaN or infinity"),
            (stats.zero[ids], UNTRAINED, "zero"),
            (from_mean < self._reach(AT_THE_MEAN), UNTRAINED, "still at the mean"),
            (self._among_unused(rows), UNTRAINED, "among the unused rows"),
            (has_twin, UNTRAINED, "almost equal to another"),
            (look_random & self._is_noise_unusual, UNTRAINED, "still looks random"),
            (look_random, UNKNOWN, "old rows look random too"),
            (was_copied, UNKNOWN, "a later row equals it"),
        ]
        return [
            next(((verdict, why) for hits, verdict, why in rules if hits[place]), (TRAINED, None))
            for place in range(len(ids))
        ]

    def beside(self, ids: Ids, untrained: Ids) -> Ids:
        """Anagrams have the same pieces, so one of them starts with a little noise."""
        if not len(ids) or not len(untrained):
            return ids[:0]
        found = np.zeros(len(ids), np.bool_)
        for start, first in product(range(0, len(ids), _BLOCK), range(0, len(untrained), _BLOCK)):
            ours = _read(self._table, ids[start : start + _BLOCK])
            theirs = _read(self._table, untrained[first : first + _BLOCK])
            squares = row_norms(ours)[:, None] ** 2 + row_norms(theirs) ** 2 - 2 * ours @ theirs.T
            found[start : start + _BLOCK] |= squares.min(axis=1) < self._reach(AT_THE_MEAN) ** 2
        return ids[found]

    def _reach(self, share: float) -> float:
        return _limit(share, self._table) * self._scale

    def _among_unused(self, rows: Floats) -> Mask:
        """Which rows lie among the unused ones.

        Unseen rows get the same updates, so they cluster.
        """
        if len(self._unused) >= 2:
            centre = self._unused.mean(axis=0)
            scatter = lower_median(_distances(self._unused, centre))
            if scatter < self._reach(_TIGHT_REFERENCE):
                return _distances(rows, centre) < max(1.5 * scatter, self._reach(_TWINS))
        return np.zeros(len(rows), np.bool_)

    def _twins(self, ids: Ids, rows: Floats, from_mean: Floats) -> tuple[Mask, Mask]:
        """The rows that share their start with another, and those that may only have been copied.

        Unseen tokens that began alike stay alike. But a new token may also begin as a copy of a
        trained one, and then the older row must not be called untrained.
        """
        with np.errstate(all="ignore"):
            others = (np.vstack([rows, self._unused[-_MOST_SPARE:]]) - self._means[0]) / self._scale
            ours, lengths = others[: len(rows)], np.einsum("ij,ij->i", others, others)
            squares = lengths[: len(rows), None] + lengths - 2 * ours @ others.T
        np.fill_diagonal(squares, np.inf)
        # n rows make n² pairs, so a close pair arises by chance more often than a close row.
        close = squares < min(_TWINS, _limit(1.0, self._table) ** 2) ** 2
        has_twin, was_copied = close.any(axis=1), np.zeros(len(ids), np.bool_)
        for place in np.flatnonzero(has_twin):
            twins = np.flatnonzero(close[place])
            if twins[0] < place or twins[-1] >= len(ids) or ids[twins[0]] <= self._last_old:
                continue
            equal = (rows[twins] == rows[place]).all(axis=1)
            has_left = (
                ids[place] < self._last_old or from_mean[place] > _FAR_FROM_THE_MEAN * self._scale
            )
            if has_left or equal.sum() == 1:
                has_twin[place], was_copied[place] = False, not has_left
                has_twin[twins[equal]] = False  # They are reported as copies.
        return has_twin, was_copied

    def _look_random(self, rows: Floats) -> Mask:
        """Which rows have the norm of a random initialisation, and no correlation with the mean."""
        width, mean = self._table.dim, self._means[1]
        norms = row_norms(rows)
        with np.errstate(all="ignore"):
            leaning = np.abs(rows @ mean) / (norms * np.linalg.norm(mean))
            ratios = norms[:, None] / (sqrt(width) * np.array(self._deviations))
        # Four standard deviations each.
        fits: Mask = (np.abs(ratios - 1) < 4 / sqrt(2 * width)).any(axis=1)
        return fits & ~(leaning > 4 / sqrt(width))


def _limit(share: float, table: Table) -> float:
    """The threshold `share`, lowered in a narrow table, where rows lie close by chance."""
    return min(share, chance.ratio_range(table.rows, table.dim)[0])


def _mean_without(table: Table, stats: ValueStats, ids: Ids) -> Floats:
    finite = ~np.isnan(stats.norms)
    ids, count = ids[finite[ids]], int(finite.sum())
    blocks = (_read(table, ids[start : start + _BLOCK]) for start in range(0, len(ids), _BLOCK))
    with np.errstate(all="ignore"):
        theirs = sum((block.sum(axis=0) for block in blocks), np.zeros(table.dim))
        return (stats.mean * count - theirs) / max(count - len(ids), 1)


def _typical_distance(stats: ValueStats, centre: Floats) -> float:
    return lower_median(
        _distances(stats.sample[::8] if len(stats.sample) > 512 else stats.sample, centre)
    )


def _read(table: Table, ids: Ids) -> Floats:
    return table.matrix.rows(ids).astype(np.float64)


def _distances(rows: Floats, point: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return row_norms(rows - point)


def are_at_the_mean(table: Table, stats: ValueStats, ids: Ids) -> Mask:
    reach = _limit(AT_THE_MEAN, table) * _typical_distance(stats, stats.mean)
    return _distances(_read(table, ids), stats.mean) < reach
