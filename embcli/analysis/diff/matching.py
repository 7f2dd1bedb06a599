"""Which row of one table stands for which of the other. Memory is a few numbers for each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.diff.join_keys import with_join_keys
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix, SelectedMatrix, best_for
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.table import Table
from embcli.core.threads import ordered_map
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

By = Literal["token", "id"]
_CHUNK = 1 << 14
_JOIN_CHUNK = 1 << 18
_ID_BITS, _WORD = 32, 8
_ID_MASK = (1 << _ID_BITS) - 1
# Entry n keeps the first n bytes of a little-endian word.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], np.uint64)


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


def match_rows(a: Table, b: Table, by: By | None) -> Matching:
    if by != "id":
        a, b = with_join_keys(a, b, _partners_by_hash)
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
                return _partners_by_hash(a, b)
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


def _partners_by_hash(a: Table, b: Table) -> Ids:
    """For each row of A, its row in B or NO_ROW.

    The nth use of a repeated token pairs with its nth. Rows with no token pair by ID.

    No Python object is made for each token. Packed tokens come with their hashes in order, so
    merging two sorted arrays gives the candidates, which are then compared byte for byte.
    """
    packed_a, packed_b = _packed(a), _packed(b)
    partners = np.full(a.rows, NO_ROW, np.int64)
    keys_a, keys_b = ordered_map(
        lambda side: _keys(*side), [(packed_a, a.rows), (packed_b, b.rows)]
    )
    shared = min(a.rows, b.rows)
    bare = np.flatnonzero(
        _lacks_token(keys_a, a.rows)[:shared] & _lacks_token(keys_b, b.rows)[:shared]
    )
    crowded_a, crowded_b = _pair_by_hash(keys_a, keys_b, partners)
    del keys_a, keys_b
    ours, theirs = ordered_map(_Texts, [packed_a, packed_b])

    def only_hashes_agree(start: int) -> Ids:
        ids = np.flatnonzero(partners[start : start + _JOIN_CHUNK] != NO_ROW) + start
        return ids[~ours.equal(ids, theirs, partners[ids])]

    for ids in ordered_map(only_hashes_agree, range(0, a.rows, _JOIN_CHUNK)):
        partners[ids] = NO_ROW
    waiting: dict[bytes, list[int]] = {}
    for row, token in theirs.at(crowded_b[::-1]):
        waiting.setdefault(token, []).append(row)
    for row, token in ours.at(crowded_a):
        if rows := waiting.get(token):
            partners[row] = rows.pop()
    partners[bare] = bare
    return partners


def _packed(table: Table) -> PackedTokens:
    tokens = table.vocab.tokens
    if isinstance(tokens, PackedTokens):
        return tokens
    return TokenPacker().add_all(tokens).tokens(table.origin.source)


def _keys(tokens: PackedTokens, rows: int) -> Ids:
    """Each is a hash above an ID, in order. Tokens that have no row are left out."""
    keys = tokens.read_keys()
    return keys if len(tokens) <= rows else keys[keys & _ID_MASK < rows]


def _lacks_token(keys: Ids, rows: int) -> NDArray[np.bool_]:
    lacks = np.full(rows, len(keys) < rows)
    if len(keys) < rows:
        lacks[keys & _ID_MASK] = False
    return lacks


def _pair_by_hash(keys_a: Ids, keys_b: Ids, partners: Ids) -> tuple[Ids, Ids]:
    """Fill in the partner wherever a hash occurs once on each side.

    Returns the IDs, in order, whose hash is on both sides and on one of them more than once.
    """
    crowded_a, crowded_b = [keys_a[:0]], [keys_b[:0]]
    start = 0
    while start < len(keys_a):
        last = keys_a[min(start + _JOIN_CHUNK, len(keys_a)) - 1] | _ID_MASK
        ours = keys_a[start : np.searchsorted(keys_a, last, side="right")]
        low, high = np.searchsorted(keys_b, [ours[0] & ~_ID_MASK, last], side="left")
        theirs, start = keys_b[low:high], start + len(ours)
        if not len(theirs):
            continue
        hashes, other_hashes = ours >> _ID_BITS, theirs >> _ID_BITS
        places = np.searchsorted(other_hashes, hashes).clip(max=len(theirs) - 1)
        is_found = other_hashes[places] == hashes
        is_crowded = is_found & (_repeats(hashes) | _repeats(other_hashes)[places])
        is_single = is_found & ~is_crowded
        partners[ours[is_single] & _ID_MASK] = theirs[places[is_single]] & _ID_MASK
        crowded_a.append(ours[is_crowded])
        crowded_b.append(theirs[np.isin(other_hashes, hashes[is_crowded])])
    return np.sort(np.concatenate(crowded_a) & _ID_MASK), np.sort(
        np.concatenate(crowded_b) & _ID_MASK
    )


def _repeats(ascending: Ids) -> NDArray[np.bool_]:
    same_as_next = ascending[1:] == ascending[:-1]
    return np.asarray(np.append(same_as_next, False) | np.append(False, same_as_next))


class _Texts:
    """The bytes of all tokens, in memory."""

    def __init__(self, tokens: PackedTokens) -> None:
        self._text, self._edges = tokens.read_text(padding=_WORD)
        # The eight bytes that start at each offset, as one number.
        count = len(self._text) - _WORD + 1
        self._words = np.ndarray(count, "<u8", self._text.data, strides=(1,))

    def at(self, ids: Ids) -> Iterator[tuple[int, bytes]]:
        for row in ids.tolist():
            yield row, self._text[self._edges[row] : self._edges[row + 1]].tobytes()

    def equal(self, ids: Ids, other: "_Texts", other_ids: Ids) -> NDArray[np.bool_]:
        starts, other_starts = self._edges[ids], other._edges[other_ids]
        lengths = self._edges[ids + 1] - starts
        same: NDArray[np.bool_] = lengths == other._edges[other_ids + 1] - other_starts
        places, done = np.flatnonzero(same), 0
        while len(places):
            left = lengths[places] - done
            differing = (
                self._words[starts[places] + done] ^ other._words[other_starts[places] + done]
            )
            agree = differing & _FIRST_BYTES[left.clip(max=_WORD)] == 0
            same[places] = agree
            places, done = places[agree & (left > _WORD)], done + _WORD
        return same
