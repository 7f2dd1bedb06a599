"""Pair the equal tokens of two vocabularies, with no Python object for each token.

Packed tokens come with their hashes in order, so candidates are found by merging two sorted arrays.
Each candidate is then compared byte for byte.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.core.threads import ordered_map
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

_CHUNK = 1 << 18
_ID_BITS, _WORD = 32, 8
_ID_MASK = (1 << _ID_BITS) - 1
# Entry n keeps the first n bytes of a little-endian word.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], np.uint64)


def partners_by_token(a: Table, b: Table) -> Ids:
    """For each row of A, its row in B or NO_ROW.

    The nth use of a repeated token pairs with its nth. Rows with no token pair by ID.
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
        ids = np.flatnonzero(partners[start : start + _CHUNK] != NO_ROW) + start
        return ids[~ours.equal(ids, theirs, partners[ids])]

    for ids in ordered_map(only_hashes_agree, range(0, a.rows, _CHUNK)):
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
        last = keys_a[min(start + _CHUNK, len(keys_a)) - 1] | _ID_MASK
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
