"""Which row of one table stands for which of the other. Memory is a few numbers for each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from embcli.analysis.diff.token_join import partners_by_token
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix, SelectedMatrix, best_for
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab

By = Literal["token", "id"]
_CHUNK = 1 << 14


class Pairs(NamedTuple):
    """Two matrices whose rows correspond, place by place."""

    a: Matrix
    b: Matrix

    @property
    def rows(self) -> int:
        return self.a.shape[0]


@dataclass(frozen=True, eq=False)
class Matching:
    by: By
    by_readable_form: bool
    ids_a: Ids  # ascending
    ids_b: Ids  # the partner of each
    added: Ids  # rows of B with no partner
    removed: Ids  # rows of A with no partner

    @property
    def count(self) -> int:
        return len(self.ids_a)

    @cached_property
    def moved(self) -> Ids:
        """The places of the pairs whose IDs differ."""
        return np.flatnonzero(self.ids_a != self.ids_b)

    def pairs(self, a: Matrix, b: Matrix) -> Pairs:
        return Pairs(MatchedRows(a, self.ids_a), MatchedRows(b, self.ids_b))

    def pairs_for_scanning(self, a: Matrix, b: Matrix) -> Pairs:
        return self.pairs(best_for(a, self.count), best_for(b, self.count))

    def only(self, ids_b: Ids, removed: Ids) -> "Matching":
        """Those rows of B, with their partners, and those of A's rows that have no partner."""
        kept = np.isin(self.ids_b, ids_b)
        return replace(
            self,
            ids_a=self.ids_a[kept],
            ids_b=self.ids_b[kept],
            added=np.intersect1d(self.added, ids_b),
            removed=removed,
        )


class MatchedRows(SelectedMatrix):
    """Matched rows mostly follow each other, and then one plain read gets them."""

    def __init__(self, table: Matrix, ids: Ids) -> None:
        super().__init__(table, ids)
        self.table, self.ids = table, ids

    def read(self, start: int, stop: int) -> Values:
        ids = self._ids[start:stop]
        if len(ids) and (np.diff(ids) == 1).all():
            return self._inner.read(int(ids[0]), int(ids[-1]) + 1)
        return self._inner.rows(ids)

    def for_scanning(self) -> Matrix:
        return self


def _with_keys(table: Table, other: Table) -> Table:
    """Rows that a file names must not be matched by position."""
    keys, other_keys = table.contents.row_keys, other.contents.row_keys
    if keys.possible and not len(table.vocab) and (other_keys.possible or len(other.vocab)):
        raise keys.unclear_error(table.origin.source)
    if keys.column and not keys.own_ids and not len(table.vocab) and other_keys.key_type:
        # Its IDs are 0 to n-1, and the other file has dropped or added some.
        return replace(table, vocab=Vocab(TokenList(list(map(str, range(table.rows))))))
    return table


def match_rows(a: Table, b: Table, by: By | None) -> Matching:
    if by != "id":
        a, b = _with_keys(a, b), _with_keys(b, a)
    bare = [table for table in (a, b) if not len(table.vocab)]
    if by == "token" and bare:
        raise EmbcliError(
            f"{option('by', 'token')} needs tokens, and {bare[0].origin.source} has none",
            f"Supply them with {option('vocab_a' if bare[0] is a else 'vocab_b', 'FILE')}, "
            f"or use {option('by', 'id')}.",
        )
    if by == "id" or bare:
        ids = np.arange(min(a.rows, b.rows))
        return Matching(
            "id", False, ids, ids, np.arange(len(ids), b.rows), np.arange(len(ids), a.rows)
        )
    partners, readable = _by_stored_form(a, b), False
    # The spelling may be a wrong guess, so use readable forms only if they match as many rows.
    if a.vocab.spelling != b.vocab.spelling and (partners == NO_ROW).any():
        others = _by_readable_form(a, b)
        if (others != NO_ROW).sum() >= (partners != NO_ROW).sum():
            partners, readable = others, True
    ids_a = np.flatnonzero(partners != NO_ROW)
    ids_b = partners if len(ids_a) == a.rows else partners[ids_a]
    is_new = np.ones(b.rows, np.bool_)
    is_new[ids_b] = False
    added, removed = np.flatnonzero(is_new), np.flatnonzero(partners == NO_ROW)
    return Matching("token", readable, ids_a, ids_b, added, removed)


def _by_stored_form(a: Table, b: Table) -> Ids:
    shared, ours, theirs = min(a.rows, b.rows), a.vocab.tokens, b.vocab.tokens
    with progress("matching", shared, "tokens") as advance:
        for start in range(0, shared, _CHUNK):
            ids = range(start, min(start + _CHUNK, shared))
            if not ours.same_at(theirs, ids):
                return partners_by_token(a, b)
            advance(len(ids))
    # One vocabulary is the start of the other.
    partners = np.arange(a.rows)
    partners[shared:] = NO_ROW
    return partners


def _by_readable_form(a: Table, b: Table) -> Ids:
    matcher = _Matcher(a, b, lambda texts: b.vocab.match(texts, readable_first=True))
    spare: dict[int, str] = {}
    with progress("matching", a.rows, "tokens") as advance:
        for start in range(0, a.rows, _CHUNK):
            ids = range(start, min(start + _CHUNK, a.rows))
            texts = {}
            for row, token in zip(ids, a.vocab.tokens.at(ids), strict=True):
                text = token and a.vocab.readable(token, row)
                # SentencePiece's <0x41> reads as A, but must not take the partner of A itself.
                if token and text and text != token and token.startswith("<0x"):
                    spare[row] = text
                else:
                    texts[row] = text
            matcher.pair(list(texts), list(texts.values()))
            advance(len(ids))
    matcher.pair(list(spare), list(spare.values()))
    return matcher.partners


class _Matcher:
    """The nth use of a repeated token pairs with its nth. Rows with no token pair by ID."""

    def __init__(
        self, a: Table, b: Table, find: Callable[[Sequence[str]], list[tuple[int, ...]]]
    ) -> None:
        self.partners = np.full(a.rows, NO_ROW, np.int64)
        self._b, self._find = b, find
        self._taken = bytearray(b.rows)

    def pair(self, ids: Sequence[int], texts: Sequence[str | None]) -> None:
        if not len(ids):
            return
        asking: dict[str | None, list[int]] = {}
        for row, text in zip(ids, texts, strict=True):
            asking.setdefault(text, []).append(row)
        taken, rows = self._taken, self._b.rows
        bare = [row for row in asking.pop(None, []) if row < rows]
        theirs = zip(bare, self._b.vocab.tokens.at(bare), strict=True)
        pairs = [(row, row) for row, token in theirs if token is None]
        found = self._find([text for text in asking if text is not None])
        for ours, candidates in zip(asking.values(), found, strict=True):
            if len(candidates) == 1 and (other := candidates[0]) < rows and not taken[other]:
                taken[other] = True  # The usual case, which needs no loop.
                pairs.append((ours[0], other))
                continue
            free = (other for other in candidates if other < rows and not taken[other])
            for row, other in zip(ours, free, strict=False):
                taken[other] = True
                pairs.append((row, other))
        if pairs:
            sources, targets = np.array(pairs).T
            self.partners[sources] = targets
