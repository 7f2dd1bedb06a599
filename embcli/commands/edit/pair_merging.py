"""Byte-pair training that starts from words which are split already.

    words   [5 7 9] x 3   [5 7] x 1
    merges  5 7 -> 100, 4 times; then 100 9 -> 101, 3 times

The trainer of the tokenizers library starts from characters, takes no count for a word, gives none
for a merge, and cannot be told to pass over a pair. An extension needs all four.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.tokenising import SplitTexts
from embcli.core.dtypes import Ids

_Places = NDArray[np.int32]  # of the left symbol of a pair, ascending


class LearnedMerge(NamedTuple):
    left: int
    right: int
    made: int
    saved: int  # how many tokens it saves in the words


def commonest_pairs(
    words: SplitTexts, counts: Ids, first_id: int, may_join: Callable[[int, int], bool]
) -> Iterator[LearnedMerge]:
    """Join the commonest pair, again and again. A negative ID joins nothing."""
    text, new_ids = _LinkedText(words, counts), count(first_id)
    # A pair only ever gets rarer, so it is counted again when it comes to the top, and not before.
    # Of the pairs that arose together, only the commonest that is untried needs to be in the heap.
    heap: list[tuple[int, int, int, _Places, Iterator[Any]]] = []

    def offer(pairs: Iterator[tuple[int, int, int, _Places]]) -> None:
        if found := next(pairs, None):
            heapq.heappush(heap, (-found[0], *found[1:], pairs))

    offer(text.pairs_at(np.arange(len(text.symbols) - 1, dtype=np.int32)))
    while heap:
        negated, left, right, places, others = heapq.heappop(heap)
        offer(others)
        places = text.still_at(places, left, right)
        joined = text.without_overlaps(places) if left == right else places
        saved = int(text.counts[joined].sum())
        if 0 < saved < -negated:
            offer(iter([(saved, left, right, places)]))
        elif saved and may_join(left, right):
            made = next(new_ids)
            yield LearnedMerge(left, right, made, saved)
            offer(text.pairs_at(text.join(joined, made)))


class _LinkedText:
    """All the words end to end, with -1 between them, as a linked list."""

    def __init__(self, words: SplitTexts, counts: Ids) -> None:
        edges = np.append(0, np.cumsum(words.lengths))
        self.symbols = np.insert(words.ids.astype(np.int32), edges, -1)
        self.counts = np.append(np.repeat(counts, words.lengths + 1), 0)
        self._next = np.arange(1, len(self.symbols) + 1, dtype=np.int32)
        self._previous = self._next - 2

    def pairs_at(self, places: _Places) -> Iterator[tuple[int, int, int, _Places]]:
        """Each distinct pair's count, symbols and places, the commonest first."""
        left, right = self.symbols[places], self.symbols[self._next[places]]
        are_pairs = (left >= 0) & (right >= 0)
        keys = (left.astype(np.int64) << 32 | right)[are_pairs]
        order = keys.argsort(kind="stable")
        keys, places = keys[order], places[are_pairs][order]
        if not len(keys):
            return iter(())
        edges = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1], [True])))
        totals, pairs = np.add.reduceat(self.counts[places], edges[:-1]), keys[edges[:-1]]
        return (
            (int(totals[n]), *divmod(int(pairs[n]), 1 << 32), places[edges[n] : edges[n + 1]])
            for n in (-totals).argsort(kind="stable")
        )

    def still_at(self, places: _Places, left: int, right: int) -> _Places:
        is_there = (self.symbols[places] == left) & (self.symbols[self._next[places]] == right)
        return np.compress(is_there, places)

    def without_overlaps(self, places: _Places) -> _Places:
        """In a run of one symbol, the first joins the second, and the third the fourth."""
        index = np.arange(len(places))
        starts_run = np.ones(len(places), bool)
        starts_run[1:] = places[1:] != self._next[places[:-1]]
        return np.compress((index - np.maximum.accumulate(index * starts_run)) % 2 == 0, places)

    def join(self, places: _Places, made: int) -> _Places:
        """Returns the places of the pairs that are new."""
        gone = self._next[places]
        following = self._next[gone]
        self.symbols[places], self.symbols[gone] = made, -1
        self._next[places], self._previous[following] = following, places
        around = np.stack([self._previous[places], places], axis=1).ravel()
        return np.compress(np.append(True, around[1:] != around[:-1]), around)


def most_useful(merges: Sequence[LearnedMerge], wanted: int) -> list[LearnedMerge]:
    """For tokenizers that need no intermediate tokens: drop those that the words miss least."""
    kept = {merge.made: merge for merge in merges}
    halves = {merge.made: (merge.left, merge.right) for merge in merges}
    uses = {merge.made: merge.saved for merge in merges}
    for merge in merges:
        for half in filter(uses.__contains__, halves[merge.made]):
            uses[half] -= merge.saved

    def spelling_without(made: int) -> list[int]:
        parts, waiting = [], list(halves[made])
        while waiting:
            if (part := waiting.pop()) in halves and part not in kept:
                waiting += halves[part]
            else:
                parts.append(part)
        return parts

    heap = sorted((used, -made) for made, used in uses.items())
    while len(kept) > wanted:
        stated, negated = heapq.heappop(heap)
        parts = spelling_without(made := -negated)
        if (loss := uses[made] * (len(parts) - 1)) > stated:
            heapq.heappush(heap, (loss, negated))
            continue
        del kept[made]
        for part in filter(kept.__contains__, parts):
            uses[part] += uses[made]
    return list(kept.values())
